"""What every calibrator does once it is fitted."""

import inspect
import sys
import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from calm_service.calibration.amounts import read_exposure
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import (
    Events,
    category_column,
    class_logits,
    is_tensor,
    numbers,
    require,
    shape_of,
)
from calm_service.calibration.table import FITTED_WITHOUT_EXPOSURE, CalibrationTable
from calm_service.errors import InputError, InputWarning


class BaseCalibrator(ABC):
    """A map from a raw score and a category to a probability, or to an expected count or amount."""

    @abstractmethod
    def fit(self, logits: Any, labels: Any, category: Any = None) -> Self:
        """Learn the map from `logits`, their `labels` and each row's `category`."""

    @abstractmethod
    def fit_events(self, events: Events, categories: Categories) -> Self:
        """Fit on `events` that are already read and checked, of those `categories`."""

    @abstractmethod
    def table(self) -> CalibrationTable:
        """The fit, in the form that scoring takes."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn's `clone` asks for them.

        Parameters
        ----------
        deep : bool, default True
            Ignored, since a calibrator holds no other estimator.

        Returns
        -------
        dict
        """
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{n}={v!r}"
            for n, v in self.get_params().items()
            if repr(v) != repr(defaults[n].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def transform(self, logits: Any, category: Any = None, *, exposure: Any = None) -> Any:
        """Turn logits into calibrated probabilities, or logarithms into calibrated predictions.

        Parameters
        ----------
        logits : array-like
            The raw scores, of any shape. For many classes, the last axis is the class.
        category : array-like or scalar, optional
            Each row's category, or one for all. A missing or unseen one takes the pooled fit.
        exposure : array-like or scalar, optional
            Under the log link, what each prediction is multiplied by. Give it if `fit` had one,
            and only then.

        Returns
        -------
        ndarray or tensor
            With the shape of `logits` and, for floats, their type. A tensor gives a tensor on
            its device.
        """
        table = self.table()
        values = _scores(logits, table)
        if exposure is not None and table.link != "log":
            raise InputError('an exposure needs CategoryCalibrator(link="log")')
        if exposure is not None and table.with_exposure is False:
            raise InputError(FITTED_WITHOUT_EXPOSURE)
        if exposure is None and table.with_exposure:
            raise InputError(
                "the calibrator was fitted with an exposure: give exposure=, which is 1 for "
                "predictions per unit of it"
            )
        if category is None and table.categories:
            message = "the calibrator has categories, but none is given, so all rows are pooled"
            warnings.warn(message, InputWarning, stacklevel=2)
        results = table.apply(values, category_column(category, len(values)))
        if exposure is not None:
            exposures = read_exposure(exposure, values)
            results = np.where(exposures > 0, results, 0) * exposures
        if is_tensor(logits):
            tensor = sys.modules["torch"].from_numpy(results).reshape(logits.shape)
            like = logits if logits.is_floating_point() else logits.float()
            return tensor.to(like.dtype).to(like.device)
        like = np.asarray(logits)
        dtype = like.dtype if like.dtype.kind == "f" else np.float64
        return results.reshape(like.shape).astype(dtype, copy=False)

    def fit_transform(
        self,
        anchor_logits: Any,
        anchor_labels: Any,
        anchor_category: Any,
        logits: Any,
        category: Any = None,
    ) -> Any:
        """Fit on the anchors, then transform `logits`.

        Parameters
        ----------
        anchor_logits, anchor_labels, anchor_category
            The arguments of `fit`.
        logits, category
            The arguments of `transform`.

        Returns
        -------
        ndarray or tensor
            As from `transform`.
        """
        return self.fit(anchor_logits, anchor_labels, anchor_category).transform(logits, category)


def _scores(logits: Any, table: CalibrationTable) -> Any:
    """A score for each row or, under the softmax, a row of them."""
    if table.link != "softmax":
        values = numbers(logits, "logit")
        require(~np.isnan(values), values, "logit", "a number")
        return values
    if (shape := shape_of(logits))[-1:] != (table.outputs,):
        raise InputError(
            f"the calibrator needs {table.outputs} logits a row, but they have the shape {shape}"
        )
    return class_logits(logits)
