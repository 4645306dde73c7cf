"""All that a streaming calibrator remembers of its events."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import calibration as kernels
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events
from calm_service.calibration.restraint import fit_histograms
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Floats


class Histograms:
    """A histogram of labelled logits for each category, and the lines that fit them.

    Parameters
    ----------
    categories : Categories
        Those that are known so far.
    start : CalibrationTable, optional
        An earlier calibration, whose categories are the first of `categories`. The histograms
        then count logits as it corrects them, so a fit with little evidence shrinks toward it.
    cells, clocks : ndarray, optional
        By category code, a histogram and a count of the events so far. By default, zeros.
    fitted : CalibrationTable, optional
        The fit of `cells`, where it is known.
    settled : dict, optional
        For each category whose latest events have yet to be borne out, by code, its histogram
        from before them. The fit stays close to that of these.
    """

    def __init__(
        self,
        categories: Categories,
        start: CalibrationTable | None = None,
        cells: Floats | None = None,
        clocks: NDArray[np.uint64] | None = None,
        fitted: CalibrationTable | None = None,
        settled: dict[int, Floats] | None = None,
    ) -> None:
        codes = len(categories.levels) + 1
        self.categories = categories
        self.start = start
        self.cells = np.zeros((codes, kernels.CELLS)) if cells is None else cells
        self.clocks = np.zeros(codes, np.uint64) if clocks is None else clocks
        self.settled = settled or {}
        self._fitted = fitted

    @property
    def weight(self) -> float:
        """That of all the events, less what has been forgotten."""
        return float(self.cells[:, ::4].sum())

    def admit(self, categories: Categories) -> None:
        """Make room for `categories`, which begin with the present ones."""
        self.categories, self._fitted = categories, None
        self.cells = with_room(self.cells, categories)
        self.clocks = with_room(self.clocks, categories)

    def unsettle(self, codes: Iterable[int]) -> None:
        """Take these categories' next events on trial, and every other category as settled."""
        earlier, self._fitted = self.settled, None
        self.settled = {
            code: earlier[code] if code in earlier else self.cells[code].copy() for code in codes
        }

    def next_ticks(self, codes: NDArray[np.uint32], categories: Categories) -> NDArray[np.uint64]:
        """The place that each new event would have among those of its category, from 1."""
        return kernels.next_ticks(with_room(self.clocks, categories), codes)

    def learn(
        self,
        events: Events,
        categories: Categories,
        ticks: NDArray[np.uint64],
        half_life: float | None,
    ) -> None:
        """Count `events` at their `ticks`. A negative weight takes an earlier event back."""
        self.admit(categories)
        if self.start is not None:
            corrected = self.start.log_odds(events.codes, events.logits)
            events = Events(events.codes, corrected, events.labels, events.weights)
        kernels.learn(self.cells, self.clocks, events, ticks, half_life or math.inf)

    def table(self) -> CalibrationTable:
        """The fit, which is made when it is first asked for."""
        if self._fitted is None:
            lines = fit_histograms(self.cells, self.settled)
            fit = CalibrationTable.of_lines(self.categories, lines)
            if self.start is not None:
                # In a table the pooled line, of code 0, comes last.
                slopes, biases = self.start.lines_of(np.roll(np.arange(len(self.cells)), -1))
                fit = CalibrationTable(
                    fit.categories, fit.slopes * slopes, fit.slopes * biases + fit.biases
                )
            self._fitted = fit
        return self._fitted


def with_room(by_code: NDArray[Any], categories: Categories) -> NDArray[Any]:
    """`by_code`, with a row of zeros for each code that it lacks."""
    lacking = len(categories.levels) + 1 - len(by_code)
    if not lacking:
        return by_code
    return np.concatenate([by_code, np.zeros((lacking, *by_code.shape[1:]), by_code.dtype)])
