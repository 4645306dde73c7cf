"""Judging a calibrator on rows that it was not fitted on."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration import metrics
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.events import Events
from calm_service.model.arrays import Floats

# Only the largest categories are ranked: the others have too few rows to stand out from noise.
_RANKED = 2000
_STANDARD_ERRORS = 3
_LEAST_ROWS = 30


class Quality(NamedTuple):
    log_loss: float
    brier_score: float
    calibration_error: float

    @classmethod
    def of(cls, probabilities: Floats, labels: Floats) -> "Quality":
        measures = (metrics.log_loss, metrics.brier_score, metrics.calibration_error)
        return cls(*(measure(probabilities, labels) for measure in measures))


@dataclass(frozen=True)
class Comparison:
    rows: int
    before: Quality
    after: Quality
    is_harmed: bool
    """The log loss rises by more than chance explains."""

    @classmethod
    def of(cls, before: Floats, after: Floats, labels: Floats) -> "Comparison":
        rise = metrics.row_log_losses(after, labels) - metrics.row_log_losses(before, labels)
        rows = len(labels)
        is_harmed = rows >= _LEAST_ROWS and rise.mean() > _STANDARD_ERRORS * rise.std() / rows**0.5
        return cls(rows, Quality.of(before, labels), Quality.of(after, labels), bool(is_harmed))

    @property
    def badness(self) -> float:
        """The larger calibration error, in units of the noise that so many rows have."""
        error = max(self.before.calibration_error, self.after.calibration_error)
        return float(error * self.rows**0.5)


def cross_validate(
    calibrator: BaseCalibrator, events: Events, folds: int
) -> tuple[Comparison, dict[int, Comparison]]:
    """Raw against calibrated: overall, and by category's code with the worst first."""
    shuffled = np.random.default_rng(0).permutation(len(events.codes))
    by_category = shuffled[np.argsort(events.codes[shuffled], kind="stable")]
    after = np.empty(len(shuffled))
    for fold in range(folds):
        held = np.zeros(len(shuffled), bool)
        held[by_category[fold::folds]] = True
        fit = deepcopy(calibrator)
        fit.fit(events.logits[~held], events.labels[~held], _category(events.codes[~held]))
        after[held] = fit.transform(events.logits[held], _category(events.codes[held]))

    columns = metrics.sigmoid(events.logits), after, events.labels
    counts = np.bincount(events.codes)
    ends = np.cumsum(counts)
    each = {}
    for code in np.argsort(-counts, kind="stable")[:_RANKED].tolist():
        if code and counts[code]:
            rows = by_category[ends[code] - counts[code] : ends[code]]
            each[code] = Comparison.of(*(column[rows] for column in columns))
    return Comparison.of(*columns), dict(sorted(each.items(), key=lambda item: -item[1].badness))


def _category(codes: NDArray[np.uint32]) -> Floats:
    return np.where(codes > 0, codes, np.nan)
