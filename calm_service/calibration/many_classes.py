"""A temperature and a bias for each class, in each category."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.categories import Categories
from calm_service.calibration.events import (
    Events,
    as_evidence,
    category_codes,
    class_logits,
    numbers,
    require,
    row_weights,
)
from calm_service.calibration.plausibility import IMPLAUSIBLE_SAMPLE, check_not_identifiers
from calm_service.calibration.pooling import ClassPrior, Quadratics, by_category, fit_corrections
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError

MAX_CELLS = 1 << 24
"""The most categories times the square of the classes, which is what a fit holds."""

# A logit this far below its row's highest is one that was ruled out, as by -inf or -1e9. Where the
# typical lead over the runner-up is wider than the second, the logits' scale is, and so is this.
_RULED_OUT, _USUAL_LEAD = 50.0, 5.0
# A lead of this size says nothing of the scale: every other class was ruled out.
_MARK = 1e8
# With a slope of zero or less, a class that was ruled out would come back.
_LEAST_SLOPE = 1e-12
# A fit counts in full from this many rows.
_AMPLE_ROWS = 50
# Class biases meet no further doubt from this many mistakes a class.
_AMPLE_MISTAKES = 8
_CHUNK_CELLS = 1 << 17


def read_classes(
    logits: Any, labels: Any, category: Any, weights: Any
) -> tuple[Events, Categories]:
    """Events with a row of logits each and a class's index for a label, and their categories."""
    logits, labels = class_logits(logits), numbers(labels, "label")
    weights = row_weights(weights, logits, labels)
    highest, last = logits.max(axis=1), logits.shape[1] - 1
    require(np.isfinite(highest), highest, "logit", "a finite number, or -inf beside one")
    require(np.isin(labels, range(last + 1)), labels, "label", f"a class's index from 0 to {last}")
    codes, categories = category_codes(Categories(), category, len(logits))
    return Events(codes, logits, labels, weights), categories


def check_classes(events: Events) -> None:
    """Refuse identifiers as categories, and one class alone where the logits expect others."""
    check_not_identifiers(events, "category")
    counted = events[events.weights > 0]
    if len(classes := np.unique(counted.labels)) == 1:
        own = counted.logits[:, int(classes[0])]
        if (np.logaddexp.reduce(counted.logits, axis=1) - own).sum() > IMPLAUSIBLE_SAMPLE:
            raise InputError(
                f"all {len(own):,} labels are of one class, where the logits expect others too: "
                "a calibrator needs a sample of all outcomes",
                column="label",
            )


def fit_classes(events: Events, categories: Categories) -> CalibrationTable:
    """Each category's slope, which is one over its temperature, and its biases."""
    groups, classes = len(categories.levels) + 1, events.logits.shape[1]
    if classes**2 > MAX_CELLS:
        raise InputError(f"there are {classes:,} logits a row, but at most 4,096 classes")
    if (most := MAX_CELLS // classes**2 - 1) < groups - 1:
        raise InputError(
            f"{classes:,} classes can be calibrated in at most {most:,} categories, "
            f"but there are {groups - 1:,}"
        )
    labels = events.labels.astype(np.intp)
    # No correction changes a probability of zero, so such a row says nothing.
    is_told = (events.weights > 0) & (events.logits[np.arange(len(labels)), labels] > -np.inf)
    slopes, biases = np.ones(groups), np.zeros((groups, classes))
    if is_told.any():
        likelihood, seen = _Softmax.of(events[is_told])
        fit = fit_corrections(likelihood, _prior(likelihood))
        fit *= min(likelihood.weights.sum() / _AMPLE_ROWS, 1)
        lines = by_category(fit, seen, groups)
        slopes, biases = np.maximum(1 + lines[:, 0] / likelihood.scale, _LEAST_SLOPE), lines[:, 1:]
    return CalibrationTable(categories.levels, slopes, biases, link="softmax")


def _prior(likelihood: "_Softmax") -> ClassPrior:
    """Trained networks mostly err by overconfidence, which a hundred labels can only hint at.

    So a temperature of 1.3 to 2.4 gets up to half of the prior, and more the surer the logits are.
    """
    sureness = np.mean(1 / np.exp(likelihood.starts).sum(axis=1))
    overconfident = (float(np.interp(sureness, [0.6, 0.95], [0.05, 0.52])), -0.58, 0.3)
    parts = overconfident, (0.1, 0.0, 0.4), (0.03, 0.0, 1.5)
    # Biases are learned from mistakes, and a handful of those fall on one class by chance.
    mistakes = likelihood.weights @ (likelihood.starts.argmax(axis=1) != likelihood.labels)
    lacking = max(_AMPLE_MISTAKES - mistakes / likelihood.starts.shape[1], 0)
    return ClassPrior(likelihood.scale, parts, float(np.exp(3 * lacking)))


@dataclass(frozen=True)
class _Softmax:
    """The likelihood of rows that are sorted by group.

    `logits` are centred and divided by `scale`, and `starts` are the scores before any correction.
    A class that was ruled out has 0 in one and -inf in the other. `ends` has where each group's
    rows end.
    """

    logits: Floats
    starts: Floats
    labels: NDArray[np.intp]
    weights: Floats
    ends: NDArray[np.intp]
    scale: float

    @classmethod
    def of(cls, events: Events) -> tuple[Self, NDArray[np.uint32]]:
        """The likelihood, and each group's code."""
        events = events[np.argsort(events.codes, kind="stable")]
        labels = events.labels.astype(np.intp)
        with np.errstate(over="ignore"):
            starts = events.logits - events.logits.max(axis=1, keepdims=True)
        leads = -np.partition(starts, -2, axis=1)[:, -2]
        lead = np.median(leads[leads < _MARK]) if (leads < _MARK).any() else 0.0
        floor = -_RULED_OUT * max(lead / _USUAL_LEAD, 1)
        # One wild row must not decide the slope.
        own = np.arange(len(labels)), labels
        starts[own] = np.maximum(starts[own], floor)
        is_open = starts >= floor
        logits = np.where(is_open, starts, 0.0)
        logits -= is_open * (logits.sum(axis=1) / is_open.sum(axis=1))[:, None]
        scale = float(np.sqrt((logits**2).sum() / is_open.sum()))
        scale = scale if scale > 1e-4 else 1.0
        starts[~is_open] = -np.inf
        codes, counts = np.unique(events.codes, return_counts=True)
        weights = as_evidence(events.weights)
        return cls(logits / scale, starts, labels, weights, counts.cumsum(), scale), codes

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.ends), 1 + self.logits.shape[1]

    def pooled(self) -> Self:
        return replace(self, ends=self.ends[-1:])

    def expand(self, at: Floats) -> Quadratics:
        groups, length = self.shape
        value, gradient = np.zeros(groups), np.zeros((groups, length))
        curvature, chunk = np.zeros((groups, length, length)), _CHUNK_CELLS // length + 256
        for group, (first, end) in enumerate(pairwise([0, *self.ends.tolist()])):
            for start in range(first, end, chunk):
                rows = slice(start, min(start + chunk, end))
                value[group] += self._add(rows, at[group], gradient[group], curvature[group])
        curvature[:, 1:, 0] = curvature[:, 0, 1:]
        return Quadratics(at, value, gradient, curvature)

    def _add(self, rows: slice, at: Floats, gradient: Floats, curvature: Floats) -> float:
        """Add the derivatives of the rows' log-likelihood, and give its value."""
        logits, labels, weights = self.logits[rows], self.labels[rows], self.weights[rows]
        scores, own = self.starts[rows] + at[0] * logits + at[1:], (np.arange(len(labels)), labels)
        scores -= scores.max(axis=1, keepdims=True)
        chances = np.exp(scores)
        totals = chances.sum(axis=1)
        chances /= totals[:, None]
        expected = chances * weights[:, None]
        counts = expected.sum(axis=0)
        apart = logits - np.einsum("ij,ij->i", chances, logits)[:, None]
        gradient[0] += weights @ apart[own]
        gradient[1:] += np.bincount(labels, weights, len(counts)) - counts
        curvature[0, 0] += np.vdot(expected * apart, apart)
        curvature[0, 1:] += np.einsum("ij,ij->j", expected, apart)
        curvature[1:, 1:] += np.diag(counts) - expected.T @ chances
        return float(weights @ (scores[own] - np.log(totals)))
