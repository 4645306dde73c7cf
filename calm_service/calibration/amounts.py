"""A factor for counts and amounts, in each category.

A category's evidence is its actual total over its expected one. How noisy that ratio is comes from
the rows' own scatter, so the unit of an amount does not matter, and no distribution is named.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from calm_service.calibration.categories import Categories
from calm_service.calibration.events import (
    Events,
    category_codes,
    check_lengths,
    numbers,
    require,
    row_weights,
)
from calm_service.calibration.metrics import chance_margin, row_deviances
from calm_service.calibration.plausibility import (
    IMPLAUSIBLE_SAMPLE,
    TELLING_ROWS,
    check_not_identifiers,
)
from calm_service.calibration.pooling import Quadratics, by_category, fit_corrections
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError

_LARGEST_SCORE = 100
# A fit counts in full from this many equal claims. Fewer say too little of their own scatter.
_AMPLE_CLAIMS = 25
_TAIL_ALLOWANCE = 5
# How many times the 95th percentile of the predictions a wild one is.
_WILD = 5
# Labels with no scatter still leave a total this relative error.
_LEAST_ERROR = 1e-4
# Factors by which a total is about right, and far off.
_NEAR, _FAR_OFF = 1.5, 4


def read_exposure(exposure: Any, scores: Floats) -> Floats:
    """An exposure for each of `scores`. Without any, each row's is 1."""
    if exposure is None:
        return np.ones(len(scores))
    values = numbers(exposure, "exposure")
    values = np.repeat(values, len(scores)) if np.isscalar(exposure) else values
    check_lengths(scores, exposures=values)
    require(np.isfinite(values) & (values >= 0), values, "exposure", "a finite number from 0 up")
    return values


def read_amounts(
    scores: Any, labels: Any, category: Any, weights: Any, exposure: Any
) -> tuple[Events, Categories]:
    """Events whose logits are the logarithms of the predictions, and their categories.

    A row with no exposure and no claim gets the weight 0.
    """
    scores, labels = numbers(scores, "score"), numbers(labels, "label")
    weights = row_weights(weights, scores, labels)
    exposure = read_exposure(exposure, scores)
    require(np.abs(scores) <= _LARGEST_SCORE, scores, "score", "the logarithm of a prediction")
    require((labels >= 0) & (labels < 1e100), labels, "label", "a count or an amount from 0 up")
    is_exposed = exposure > 0
    require(is_exposed | (labels == 0), labels, "label", "0 where there is no exposure")
    codes, categories = category_codes(Categories(), category, len(scores))
    logarithms = scores + np.log(np.where(is_exposed, exposure, 1))
    return Events(codes, logarithms, labels, weights * is_exposed), categories


def check_amounts(events: Events, scores: Floats) -> None:
    """Refuse identifiers as categories, no claim where many were due, and predictions as scores."""
    check_not_identifiers(events, "category")
    is_counted = events.weights > 0
    counted, scores = events[is_counted], scores[is_counted]
    expected = np.exp(counted.logits)
    if not counted.labels.any() and expected.sum() > IMPLAUSIBLE_SAMPLE:
        raise InputError(
            f"all {len(scores):,} labels are 0, where the scores expect a total of "
            f"{expected.sum():.4g}: a calibrator needs rows with a claim too",
            column="label",
        )
    if len(scores) >= TELLING_ROWS and scores.min() > 0 and counted.labels.any():
        # They may be for one unit of exposure, or for each row's own.
        readings = scores * np.exp(counted.logits - scores), scores
        if any(_fits_better(predictions, counted) for predictions in readings):
            raise InputError(
                "these are predictions, not their logarithms: give the logarithm of each for one "
                "unit of exposure, which for our models is Scores.score",
                column="score",
            )


def _fits_better(predictions: Floats, events: Events) -> bool:
    """Whether `predictions` explain the labels better than the events' own do, under any factor.

    Where the rows cannot tell, it is enough that their total is right and the events' is far off.
    """
    labels, weights, expected = events.labels, events.weights, np.exp(events.logits)
    factor, rival = ((weights @ labels) / (weights @ each) for each in (expected, predictions))
    gains = weights * (
        row_deviances(expected * factor, labels) - row_deviances(predictions, labels)
    )
    margin = chance_margin(gains)
    is_nearer = factor < 1 / _FAR_OFF and 1 / _NEAR < rival < _NEAR
    return bool(gains.mean() > (-margin if is_nearer else margin))


def fit_amounts(events: Events, categories: Categories) -> CalibrationTable:
    """The logarithm of each category's factor, as the bias of a line whose slope is 1."""
    groups = len(categories.levels) + 1
    events, biases = events[events.weights > 0], np.zeros(groups)
    if events.labels.any():
        seen, codes = np.unique(events.codes, return_inverse=True)
        # A prediction far above the usual ones counts for less, so that it decides no factor.
        largest = np.quantile(events.logits, 0.95) + np.log(_WILD)
        weights = events.weights * np.exp(np.minimum(largest - events.logits, 0))
        totals = _GroupTotals.of(replace(events, codes=codes.astype(np.uint32), weights=weights))
        claims = weights * events.labels / (weights * events.labels).max()
        share = min(claims.sum() ** 2 / (claims @ claims) / _AMPLE_CLAIMS, 1)
        biases = by_category(fit_corrections(totals, None), seen, groups)[:, 1] * share
    return CalibrationTable(categories.levels, np.ones(groups), biases, link="log")


@dataclass(frozen=True)
class _GroupTotals:
    """The quasi-likelihood of each group's `actual` total, given its `expected` one.

    Its variance is `variance` times the factor to the `power`: 1 for counts, or 2 for amounts.
    """

    actual: Floats
    expected: Floats
    variance: Floats
    power: int

    @classmethod
    def of(cls, events: Events) -> Self:
        codes, labels, weights = events.codes, events.labels, events.weights
        means, power = np.exp(events.logits), 2 if labels.all() else 1

        def summed(values: Floats) -> Floats:
            return np.asarray(np.bincount(codes, values), np.float64)

        actual, expected = summed(weights * labels), summed(weights * means)
        ratios, rows = actual / expected, np.bincount(codes)
        # Scatter is measured about the group's own ratio, which takes up one of its rows.
        squares = (weights * (labels - means * ratios[codes])) ** 2
        scatter = summed(squares) * rows / np.maximum(rows - 1, 1)
        unit = summed(weights**2 * means**power)
        due = unit * ratios**power
        is_told = (rows > 1) & (actual > 0)
        dispersion = scatter[is_told].sum() / due[is_told].sum() if is_told.any() else 1.0
        # Scatter that rests on a few rows has a long tail, which a sample mostly understates.
        dispersion *= 1 + _TAIL_ALLOWANCE * np.sum((squares / (squares.sum() or 1)) ** 2)
        # A group that one huge claim dominates is less sure than its size suggests.
        own = np.divide(scatter, due, np.zeros(len(due)), where=is_told)
        least = _LEAST_ERROR**2 * expected**2 * (actual.sum() / expected.sum()) ** (2 - power)
        return cls(actual, expected, np.maximum(unit * np.maximum(own, dispersion), least), power)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.actual), 2

    def pooled(self) -> Self:
        sums = np.sum([self.actual, self.expected, self.variance], axis=1, keepdims=True)
        return type(self)(sums[0], sums[1], sums[2], self.power)

    def expand(self, at: Floats) -> Quadratics:
        bias, ratio = at[:, 1].clip(-_LARGEST_SCORE, _LARGEST_SCORE), self.actual / self.expected
        if self.power == 1:
            second = np.exp(bias)
            value, first = ratio * bias - second, ratio - second
        else:
            second = ratio * np.exp(-bias)
            value, first = -second - bias, second - 1
        information = self.expected**2 / self.variance
        gradient, curvature = np.zeros(self.shape), np.zeros((len(at), 2, 2))
        gradient[:, 1], curvature[:, 1, 1] = information * first, information * second
        return Quadratics(at, information * value, gradient, curvature)
