"""A slope and a bias for each category, learned as labels arrive."""

import math
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import calibration as kernels
from calm_service.calibration.categories import MAX_CATEGORIES, Categories
from calm_service.calibration.category import LineCalibrator, table_of_lines
from calm_service.calibration.events import Events, read_events, warn_of_probabilities
from calm_service.calibration.table import CalibrationTable
from calm_service.errors import ModelError


class StreamingCalibrator(LineCalibrator):
    """`CategoryCalibrator`'s fit, from a histogram of fixed size for each category.

    Unfitted, it changes nothing. With a `half_life`, an event's weight halves for every that many
    later events of its category. A worker updates this calibrator, and no other, from feedback.
    """

    def __init__(self, half_life: float | None = None, *, max_categories: int = 10_000) -> None:
        if half_life is not None and not (
            isinstance(half_life, Real) and 1 <= float(half_life) < math.inf
        ):
            raise ModelError(f"half_life must be a count of events, from 1, but is {half_life!r}")
        if not (
            isinstance(max_categories, Integral) and 1 <= int(max_categories) <= MAX_CATEGORIES
        ):
            raise ModelError(
                f"max_categories must be from 1 to {MAX_CATEGORIES}, but is {max_categories!r}"
            )
        self.half_life: float | None = half_life
        self.max_categories: int = max_categories
        self._forget()

    def fit(self, logits: Any, labels: Any, category: Any = None, *, weights: Any = None) -> Self:
        """Forget everything, and learn these events."""
        known = Categories(limit=self.max_categories)
        events, categories = read_events(known, logits, labels, category, weights)
        warn_of_probabilities(events.logits)
        self._forget()
        self._learn(events, categories, self._next_ticks(events.codes, categories))
        return self

    def partial_fit(
        self, logits: Any, labels: Any, category: Any = None, *, weights: Any = None
    ) -> Self:
        """Learn these events, in order. If one is refused, none is learned."""
        events, categories = read_events(self._categories, logits, labels, category, weights)
        self._learn(events, categories, self._next_ticks(events.codes, categories))
        return self

    def _forget(self) -> None:
        self._categories = Categories(limit=self.max_categories)
        # By code: a histogram, and a count of the events so far.
        self._cells = np.zeros((1, kernels.CELLS))
        self._clocks: NDArray[np.uint64] = np.zeros(1, np.uint64)
        self._fitted: CalibrationTable | None = None

    def _next_ticks(self, codes: NDArray[np.uint32], categories: Categories) -> NDArray[np.uint64]:
        return kernels.next_ticks(with_room(self._clocks, categories), codes)

    def _learn(self, events: Events, categories: Categories, ticks: NDArray[np.uint64]) -> None:
        self._admit(categories)
        kernels.learn(self._cells, self._clocks, events, ticks, self.half_life or math.inf)

    def _admit(self, categories: Categories) -> None:
        """Take on `categories`, which start with the present ones."""
        self._categories, self._fitted = categories, None
        self._cells = with_room(self._cells, categories)
        self._clocks = with_room(self._clocks, categories)

    def _table(self) -> CalibrationTable:
        if self._fitted is None:
            self._fitted = table_of_lines(self._categories, kernels.fit_histograms(self._cells))
        return self._fitted


def with_room(by_code: NDArray[Any], categories: Categories) -> NDArray[Any]:
    """`by_code`, with a row of zeros for each code that it lacks."""
    lacking = len(categories.levels) + 1 - len(by_code)
    if not lacking:
        return by_code
    return np.concatenate([by_code, np.zeros((lacking, *by_code.shape[1:]), by_code.dtype)])
