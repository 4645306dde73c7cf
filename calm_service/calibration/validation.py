"""Judging a calibrator on rows that it was not fitted on."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration import metrics
from calm_service.calibration.base import BaseCalibrator
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events
from calm_service.definition.arrays import Floats

# Only the largest categories are ranked: the others have too few rows to stand out from noise.
_RANKED = 2000
_LEAST_ROWS = 30


class Quality(NamedTuple):
    """How well predictions describe labels. `MEASURES` names the three for each link."""

    loss: float
    other: float
    calibration_error: float


MEASURES = {
    "logit": ("log loss", "Brier score", "calibration error"),
    "softmax": ("log loss", "Brier score", "calibration error"),
    "log": ("deviance", "actual / expected", "calibration error"),
}


@dataclass(frozen=True)
class AmountLoss:
    """What counts or amounts are judged by: a `deviance` of actual and predicted rates, and each
    row's exposure."""

    deviance: Callable[[Floats, Floats], Floats]
    exposure: Floats

    def __getitem__(self, rows: NDArray[np.intp]) -> "AmountLoss":
        return AmountLoss(self.deviance, self.exposure[rows])

    def of_rows(self, predictions: Floats, labels: Floats, weights: Floats) -> Floats:
        """Each row's loss. Their weighted mean is the deviance per unit of exposure."""
        shares = self.exposure / np.average(self.exposure, weights=weights)
        return np.asarray(
            shares * self.deviance(labels / self.exposure, predictions / self.exposure)
        )


def _judged(
    link: str, predictions: Floats, labels: Floats, weights: Floats, loss: AmountLoss | None
) -> tuple[Floats, Quality]:
    """Each row's loss, and the quality of all of them."""
    if link == "logit":
        losses = metrics.row_log_losses(predictions, labels)
        other = metrics.brier_score(predictions, labels, weights)
        error = metrics.calibration_error(predictions, labels, weights)
    elif link == "softmax":
        losses = metrics.row_class_losses(predictions, labels)
        outcomes = labels[:, None] == np.arange(predictions.shape[1])
        other = float(np.average(((predictions - outcomes) ** 2).sum(axis=1), weights=weights))
        is_right = (predictions.argmax(axis=1) == labels).astype(np.float64)
        error = metrics.calibration_error(predictions.max(axis=1), is_right, weights)
    else:
        assert loss is not None
        losses = loss.of_rows(predictions, labels, weights)
        expected = float(np.average(predictions, weights=weights))
        other = float(np.average(labels, weights=weights)) / expected
        error = metrics.calibration_error(predictions, labels, weights) / expected
    return losses, Quality(float(np.average(losses, weights=weights)), other, error)


@dataclass(frozen=True)
class Comparison:
    """The quality of the same rows' predictions before and after calibration."""

    rows: int
    before: Quality
    after: Quality
    is_harmed: bool
    """The loss rises by more than chance explains."""

    @classmethod
    def of(
        cls,
        link: str,
        before: Floats,
        after: Floats,
        labels: Floats,
        weights: Floats,
        loss: AmountLoss | None,
    ) -> "Comparison":
        """Measure two sets of predictions against the same `labels`."""
        (old, raw), (new, calibrated) = (
            _judged(link, p, labels, weights, loss) for p in (before, after)
        )
        rows, rise = len(labels), (new - old) * weights
        is_harmed = rows >= _LEAST_ROWS and rise.mean() > metrics.chance_margin(rise)
        return cls(rows, raw, calibrated, bool(is_harmed))

    @property
    def badness(self) -> float:
        """The larger calibration error, in units of the noise that so many rows have."""
        error = max(self.before.calibration_error, self.after.calibration_error)
        return float(error * self.rows**0.5)


def cross_validate(
    calibrator: BaseCalibrator, events: Events, folds: int, loss: AmountLoss | None = None
) -> tuple[Comparison, dict[int, Comparison]]:
    """Raw against calibrated: overall, and by category's code with the worst first.

    `calibrator` is fitted, and every weight must be above 0. The log link needs a `loss`.
    """
    link = calibrator.table().link
    shuffled = np.random.default_rng(0).permutation(len(events.codes))
    by_category = shuffled[np.argsort(events.codes[shuffled], kind="stable")]
    after = np.empty(events.logits.shape)
    for fold in range(folds):
        held = np.zeros(len(shuffled), bool)
        held[by_category[fold::folds]] = True
        codes, categories = Categories().extended(_category(events.codes[~held]))
        fit = deepcopy(calibrator).fit_events(replace(events[~held], codes=codes), categories)
        after[held] = fit.table().apply(events.logits[held], _category(events.codes[held]))

    linked = metrics.softmax if link == "softmax" else np.exp if link == "log" else metrics.sigmoid
    before = linked(events.logits)
    counts = np.bincount(events.codes)
    ends = np.cumsum(counts)
    each = {}
    for code in np.argsort(-counts, kind="stable")[:_RANKED].tolist():
        if code and counts[code]:
            rows = by_category[ends[code] - counts[code] : ends[code]]
            each[code] = Comparison.of(
                link,
                before[rows],
                after[rows],
                events.labels[rows],
                events.weights[rows],
                loss and loss[rows],
            )
    overall = Comparison.of(link, before, after, events.labels, events.weights, loss)
    return overall, dict(sorted(each.items(), key=lambda item: -item[1].badness))


def _category(codes: NDArray[np.uint32]) -> Floats:
    return np.where(codes > 0, codes, np.nan)
