"""What a curve fitter is: the contract that `"boost"`, `"ebm"` and a user's own all keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calm_service.errors import ModelError
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.curve import Curve
from calm_service.model.masked import MaskedTransform
from calm_service.model.terms import FeatureTerms, ModelTerms

Task: TypeAlias = Literal["regression", "classification"]


@dataclass(frozen=True)
class FitterContext:
    """The masked columns that a fitter will get.

    A column's type is its feature's: `"continuous"`, or `"nominal"` for a category.
    """

    task: Task
    dim: int
    feature_names: tuple[str, ...]
    feature_types: tuple[str, ...]
    # The (index, name) of the feature that each column comes from.
    _sources: tuple[tuple[int, str], ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class AdditiveTerms:
    """A score: `intercept` plus, for each column, its curve when active, else `inactive[c]`."""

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

    def _folded(self, transform: MaskedTransform) -> ModelTerms:
        """The same score, as each feature's whole contribution in each of its regions."""
        if len(self.columns) != len(transform.columns):
            raise ModelError(
                f"curves() gave {len(self.columns)} curves for {len(transform.columns)} columns"
            )
        features = []
        for j, columns in transform.foi_2_cols.items():
            total = float(self.inactive[columns].sum())
            curves = [self.columns[c].shifted(total - self.inactive[c]) for c in columns]
            if j in transform.partitions:
                leaves = transform.partitions[j].leaves
                features.append(FeatureTerms(j, curves, leaves, Curve.constant(total)))
            else:
                features.append(FeatureTerms.unsplit(j, curves[0]))
        return ModelTerms(float(self.intercept), self.link, features)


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

    `X` holds coded values, with zero where `mask` is false and NaN where an active value is
    missing. When classifying, `y` is 0 or 1. A `fit` that has a `sample_weight` parameter is
    given the rows' weights, where there are any.
    """

    def fit(self, X: Floats, y: Floats, mask: Booleans) -> Any:
        raise NotImplementedError

    def predict(self, X: Floats, mask: Booleans) -> ArrayLike:
        """A value for each row; when classifying, the positive class's probability."""
        raise NotImplementedError

    def curves(self) -> AdditiveTerms:
        """The fitted model as functions. Optional, but needed to draw or save it."""
        raise NoCurvesError.of(self)
