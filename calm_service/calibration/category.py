"""A slope and a bias for each category, fitted in one batch."""

from typing import Any, Self

from calm_service._kernels import calibration as kernels
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import read_events, warn_of_probabilities
from calm_service.calibration.table import CalibrationTable
from calm_service.errors import ModelError
from calm_service.model.arrays import Floats
from calm_service.model.schema import Level


class LineCalibrator(BaseCalibrator):
    """One whose probability is `sigmoid(slope * logit + bias)`."""

    @property
    def categories_(self) -> tuple[Level, ...]:
        """In the order of their first rows."""
        return tuple(self._table().categories)

    @property
    def slopes_(self) -> Floats:
        """One for each of `categories_`."""
        return self._table().slopes[:-1]

    @property
    def biases_(self) -> Floats:
        """One for each of `categories_`."""
        return self._table().biases[:-1]

    @property
    def pooled_slope_(self) -> float:
        """For a row whose category is missing or unseen."""
        return float(self._table().slopes[-1])

    @property
    def pooled_bias_(self) -> float:
        """For a row whose category is missing or unseen."""
        return float(self._table().biases[-1])


class CategoryCalibrator(LineCalibrator):
    """A slope and a bias for each category, shrunk toward a common fit, itself shrunk toward no
    change. How much to shrink is learned from the data, so there is nothing to tune."""

    def __init__(self) -> None:
        self._fitted: CalibrationTable | None = None

    def fit(self, logits: Any, labels: Any, category: Any = None, *, weights: Any = None) -> Self:
        """Labels are anywhere in [0, 1]. A label that was sampled at 1 in n has the weight n."""
        events, categories = read_events(Categories(), logits, labels, category, weights)
        warn_of_probabilities(events.logits)
        lines = kernels.fit_events(events, len(categories.levels) + 1)
        self._fitted = table_of_lines(categories, lines)
        return self

    @classmethod
    def _of(cls, table: CalibrationTable) -> Self:
        calibrator = cls()
        calibrator._fitted = table
        return calibrator

    def _table(self) -> CalibrationTable:
        if self._fitted is None:
            raise ModelError("this CategoryCalibrator is not fitted: call fit first")
        return self._fitted


def table_of_lines(categories: Categories, lines: Floats) -> CalibrationTable:
    """From a kernel's fit. Rows with no category count in it, but are scored by the pooled line."""
    return CalibrationTable(categories.levels, lines[1:, 0], lines[1:, 1])
