"""Keeping fitted lines from going further than their labels bear out."""

import math

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import calibration as kernels
from calm_service.calibration.events import Events
from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Booleans, Floats

# Events that have yet to be borne out move a category's probabilities by no more than the first,
# on average, nor by more than the second as a share of its rarer class.
_MOST_MOVE, _MOST_RELATIVE_MOVE = 0.015, 0.15

# A fit counts in full from this much Fisher information on the bias: 48 balanced labels, or
# 12 of a rare class. The kernel's priors alone let a lucky handful move a line far.
_AMPLE_INFORMATION = 12
_UNCHANGED = np.array([1.0, 0.0])
_BISECTIONS = 12


def fit_histograms(cells: Floats, settled: dict[int, Floats]) -> Floats:
    """A slope and a bias for each histogram, and then for all of them pooled.

    They stay near the lines that fit with the `settled` histograms, by code, in their places.
    """
    lines = _tempered(kernels.fit_histograms(cells), cells.sum(axis=0))
    if not settled:
        return lines
    earlier = cells.copy()
    earlier[list(settled)] = list(settled.values())
    return _within_reach(fit_histograms(earlier, {}), lines, cells)


def fit_events(events: Events, groups: int) -> Floats:
    """A slope and a bias for each code below `groups`, and then for all of them pooled."""
    lines, count = kernels.fit_events(events, groups), len(events.codes)
    positives, squares = events.weights @ events.labels, events.weights**2
    weights = np.array([events.weights.sum() - positives, positives])
    squared_weights = np.array([squares @ (1 - events.labels), squares @ events.labels])
    if _observed_information(weights, squared_weights) >= _AMPLE_INFORMATION:
        return lines
    pooled = Events(np.zeros(count, np.uint32), events.logits, events.labels, events.weights)
    cells = np.zeros((1, kernels.CELLS))
    kernels.learn(cells, np.zeros(1, np.uint64), pooled, np.zeros(count, np.uint64), math.inf)
    return _tempered(lines, cells[0])


def _within_reach(settled: Floats, lines: Floats, cells: Floats) -> Floats:
    """Each of `lines`, drawn back until its probabilities are near those of the `settled` line."""
    pooled = cells.sum(axis=0, keepdims=True)
    # A category with no events follows the pooled line.
    cells = np.concatenate([np.where(cells.any(axis=1, keepdims=True), cells, pooled), pooled])
    weights = cells[:, ::4].clip(0)
    logits = np.divide(cells[:, 1::4], weights, np.zeros_like(weights), where=weights > 0)
    start, step = (line[:, :1] * logits + line[:, 1:] for line in (settled, lines - settled))
    before, total = sigmoid(start), weights.sum(axis=1)
    positives = (weights * before).sum(axis=1)
    rarer = np.minimum(positives, total - positives)
    allowed = np.minimum(_MOST_MOVE * total, _MOST_RELATIVE_MOVE * rarer)

    def is_near(rows: NDArray[np.intp], shares: Floats) -> Booleans:
        moves = np.abs(sigmoid(start[rows] + shares[:, None] * step[rows]) - before[rows])
        near: Booleans = (weights[rows] * moves).sum(axis=1) <= allowed[rows]
        return near

    far = np.flatnonzero(~is_near(np.arange(len(lines)), np.ones(len(lines))))
    shares = np.zeros(len(far))
    for stride in 0.5 ** np.arange(1, _BISECTIONS + 1):
        shares += stride * is_near(far, shares + stride)
    lines = lines.copy()
    lines[far] = settled[far] + shares[:, None] * (lines[far] - settled[far])
    return lines


def _tempered(lines: Floats, pooled: Floats) -> Floats:
    """`lines`, drawn toward no change where the `pooled` histogram holds few of a class."""
    weights, sums, _, squared_weights = pooled.reshape(2, -1, 4).transpose(2, 0, 1)
    information = _observed_information(weights.sum(axis=1), squared_weights.sum(axis=1))
    if not weights.sum() > 0 < squared_weights.sum():
        return lines
    chances = sigmoid(np.divide(sums, weights, np.zeros_like(sums), where=weights > 0))
    counts = weights * (weights.sum() / squared_weights.sum())
    if information > 0:
        # Few of a class where the logits promised many is ample evidence too.
        information = max(information, (counts * chances * (1 - chances)).sum())
    elif (counts * np.abs(chances - [[0], [1]])).sum() >= _AMPLE_INFORMATION:
        # So much of one class alone is learned only if someone has vouched for it.
        return lines
    if information >= _AMPLE_INFORMATION:
        return lines
    tempered: Floats = _UNCHANGED + information / _AMPLE_INFORMATION * (lines - _UNCHANGED)
    return tempered


def _observed_information(weights: Floats, squared_weights: Floats) -> float:
    """From the sums for each class. It is 0 where a class is missing."""
    if min(*weights, *squared_weights) <= 1e-11 * min(weights.sum(), squared_weights.sum()):
        return 0.0
    return float(1 / (squared_weights / weights**2).sum())
