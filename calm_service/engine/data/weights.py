"""A fit's weights: checking them, and telling counts of cases from sampling weights."""

import math

import numpy as np
from numpy.typing import ArrayLike

from calm_service.definition.arrays import Floats
from calm_service.engine.data.folds import Numbering
from calm_service.engine.data.repeats import cells_of, sizes_of
from calm_service.errors import InputError

# A table is counted if this share of its weight is in cells that have a row for each outcome.
_IN_MIXED_CELLS = 0.25
# A grid of up to this many cells, each with this many cases, is too small to hold cells out of.
_SMALL_GRID, _CASES_A_CELL = 64, 5
# Counts that were turned into shares are recovered if the least of them was at most this.
_LEAST_COUNT = 10_000


def read_weights(sample_weight: ArrayLike, rows: int) -> Floats:
    """A finite weight for each row. None is negative, and one at least is positive."""
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"sample_weight must be numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight must have the shape ({rows},), not {weights.shape}")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"sample_weight must be finite and not negative: {weights[row]}", row)
    if not weights.any():
        raise InputError("every sample_weight is zero")
    return weights


def relative(weights: Floats) -> Floats:
    """Positive `weights`, scaled to average 1."""
    weights = weights / weights.max()
    return np.asarray(weights / weights.mean())


def counts_of(X: Floats, y: Floats, weights: Floats) -> Floats | None:
    """How many cases each row counts, or `None` if each is one case with a weight.

    Counting leaves one row for each outcome of the same features. Rows that are single cases
    share their features only by chance, and then repeat an outcome as readily as not.
    """
    if weights.min() == weights.max():
        return None
    cells = cells_of(X.T)
    are_whole = bool((weights == weights.round()).all())
    if cells.max() + 1 == len(cells):
        is_small = len(cells) <= _SMALL_GRID and np.median(weights) >= _CASES_A_CELL
        is_grid = is_small and math.prod(len(np.unique(x)) for x in X.T) <= 2 * len(cells)
        return weights if are_whole and is_grid else None
    if not _has_a_row_for_each_outcome(cells, y, relative(weights)):
        return None
    return weights if are_whole else _whole(weights)


def _whole(shares: Floats) -> Floats:
    """The least whole numbers with these ratios or, failing that, the nearest that start at 1."""
    ratios = shares / max(shares.min(), 1e-9 * shares.max())
    multiples = np.outer(np.arange(1, _LEAST_COUNT + 1), ratios[:_SMALL_GRID])
    are_whole = (np.abs(multiples - multiples.round()) < 1e-6).all(axis=1)
    return np.asarray((ratios * (are_whole.argmax() + 1)).round().clip(1))


def _has_a_row_for_each_outcome(cells: Numbering, y: Floats, weights: Floats) -> bool:
    twins = sizes_of(cells_of([cells, y]))
    if weights[twins < sizes_of(cells)].sum() < _IN_MIXED_CELLS * len(y):
        return False
    if (twins == 1).all():
        return True
    # A column by which the cases were counted may have been dropped since. A cell then has as
    # many rows of one class as of the other, far more exactly than tossing a coin would give.
    imbalance = np.bincount(cells, np.where(y == y[0], 1, -1))
    return len(np.unique(y)) == 2 and bool(imbalance @ imbalance < 0.1 * len(y))
