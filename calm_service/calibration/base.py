"""What every calibrator does once it is fitted."""

import inspect
import sys
import warnings
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from calm_service.calibration.events import category_column, is_tensor, numbers, require
from calm_service.calibration.table import CalibrationTable
from calm_service.errors import InputWarning


class BaseCalibrator(ABC):
    @abstractmethod
    def fit(self, logits: Any, labels: Any, category: Any = None) -> Self: ...

    @abstractmethod
    def _table(self) -> CalibrationTable:
        """The fit, in the form that scoring takes."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments, as scikit-learn's `clone` asks for them."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        changed = (
            f"{n}={v!r}"
            for n, v in self.get_params().items()
            if repr(v) != repr(defaults[n].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def transform(self, logits: Any, category: Any = None) -> Any:
        """Calibrated probabilities, with the shape of `logits` and, for floats, their type.

        A tensor gives a tensor on its device, and anything else a NumPy array.
        """
        values = numbers(logits, "logit")
        require(~np.isnan(values), values, "logit", "a number")
        table = self._table()
        if category is None and table.categories:
            message = "the calibrator has categories, but none is given, so all rows are pooled"
            warnings.warn(message, InputWarning, stacklevel=2)
        probabilities = table.apply(values, category_column(category, len(values)))
        if is_tensor(logits):
            tensor = sys.modules["torch"].from_numpy(probabilities).reshape(logits.shape)
            like = logits if logits.is_floating_point() else logits.float()
            return tensor.to(like.dtype).to(like.device)
        like = np.asarray(logits)
        dtype = like.dtype if like.dtype.kind == "f" else np.float64
        return probabilities.reshape(like.shape).astype(dtype, copy=False)

    def fit_transform(
        self,
        anchor_logits: Any,
        anchor_labels: Any,
        anchor_category: Any,
        logits: Any,
        category: Any = None,
    ) -> Any:
        """Fit on the anchors, then transform `logits`."""
        return self.fit(anchor_logits, anchor_labels, anchor_category).transform(logits, category)
