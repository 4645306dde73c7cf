"""What a curve fitter over the masked design is: the contract of `"ebm"` and of a user's own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.curve import Curve
from calm_service.engine.data.targets import Task
from calm_service.errors import ModelError


@dataclass(frozen=True)
class FitterContext:
    """The masked columns that a fitter will get.

    Attributes
    ----------
    task : {"regression", "classification"}
        What is fitted.
    dim : int
        The number of masked columns.
    feature_names : tuple of str
        Each column's name: its feature's, and its region in words.
    feature_types : tuple of str
        For each column `"continuous"`, or `"nominal"` if its feature is a category.
    sources : tuple of (int, str)
        The index and the name of the feature that each column comes from.
    """

    task: Task
    dim: int
    feature_names: tuple[str, ...]
    feature_types: tuple[str, ...]
    sources: tuple[tuple[int, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class AdditiveTerms:
    """A `MaskedFitter`'s model as functions. The score is the sum of all its parts.

    Parameters
    ----------
    intercept : float
        What every row gets.
    columns : sequence of Curve
        For each masked column, what it adds where it is active.
    inactive : array-like of shape (columns,)
        For each masked column, what it adds where it is not.
    link : {"identity", "logit"}, default="identity"
        Whether the score is the prediction, or the positive class's log-odds.
    """

    intercept: float
    columns: Sequence[Curve]
    inactive: Floats
    link: Literal["identity", "logit"] = "identity"

    def __post_init__(self) -> None:
        inactive = np.asarray(self.inactive, dtype=np.float64)
        if inactive.shape != (len(self.columns),):
            raise ModelError(
                f"{len(self.columns)} columns need as many inactive values, "
                f"not an array of shape {inactive.shape}"
            )
        vars(self).update(inactive=inactive)


class NoCurvesError(ModelError, NotImplementedError, AttributeError):
    """The model's fitter predicts, but does not say what its curves are.

    It is an `AttributeError` so that `hasattr(estimator, "feature_importances_")` is false.
    """

    @classmethod
    def of(cls, fitter: object) -> "NoCurvesError":
        return cls(
            f"{type(fitter).__name__} has no curves(), so the model predicts "
            "but can be neither drawn nor saved"
        )


class MaskedFitter:
    """An additive model over the masked design: one column for each (feature, region).

    Subclass it to fit curves in a way of your own. A `fit` that has a `sample_weight` parameter
    is given the rows' weights, where there are any.
    """

    def fit(self, X: Floats, y: Floats, mask: Booleans) -> Any:
        """Fit the model.

        Parameters
        ----------
        X : ndarray of shape (rows, columns)
            Coded values, with zero where `mask` is false and NaN for an active missing value.
        y : ndarray of shape (rows,)
            The target, which is 0 or 1 when classifying.
        mask : ndarray of bool, of shape (rows, columns)
            Whether each row lies in each column's region.
        """
        raise NotImplementedError

    def predict(self, X: Floats, mask: Booleans) -> ArrayLike:
        """A value for each row; when classifying, the positive class's probability.

        Parameters
        ----------
        X, mask : ndarray of shape (rows, columns)
            The masked design and its active entries, as in `fit`.
        """
        raise NotImplementedError

    def curves(self) -> AdditiveTerms:
        """The fitted model as functions. Optional, but needed to draw or save it."""
        raise NoCurvesError.of(self)
