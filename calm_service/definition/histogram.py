"""Where a column of numbers is cut into bins. No edge gives a single row's value away."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting
from calm_service.definition.arrays import Booleans, Floats

DECILES = 10
"""Drift is measured over this many quantiles, and a histogram has an edge at each."""

FEWEST_ROWS = 5
"""A histogram shows neither an end nor a single value that fewer rows than this have."""

_EVEN_BINS, _QUANTILE_BINS, _MOST_WHOLE_NUMBERS = 32, 20, 64
# A running sum of shares may fall short of a quantile that it reaches exactly.
_SLACK = 1e-9
# A value that is sent as float32 must stay on its side of a cut.
_FLOAT32_ROOM = 1e-4


@dataclass(frozen=True)
class Tally:
    """A column's distinct finite `values`, ascending, each with its `rows` and its `shares`."""

    values: Floats
    rows: Floats
    shares: Floats

    @classmethod
    def of(cls, column: Floats, weights: Floats) -> "Tally":
        """Count the finite values of `column` that have any weight."""
        counts = np.isfinite(column) & (weights > 0)
        if not counts.all():
            column, weights = column[counts], weights[counts]
        if not len(column) or weights.min() == weights.max():
            values, rows = np.unique(column, return_counts=True)
            return cls(values, rows.astype(np.float64), rows / len(column))
        order = column.argsort()
        column = column[order]
        starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
        totals = np.add.reduceat(weights[order], starts)
        return cls(
            column[starts], np.diff(starts, append=float(len(column))), totals / totals.sum()
        )

    @property
    def is_whole(self) -> bool:
        """Whether all values are whole numbers, with room for a half between any two."""
        return bool((np.floor(self.values) == self.values).all() and self.size < 2**50)

    @property
    def size(self) -> float:
        """The largest absolute value."""
        return float(np.abs(self.values).max(initial=0))

    @property
    def common(self) -> Booleans:
        """Which values hold a whole quantile by themselves, as the zero of a count does."""
        return np.asarray(holds_a_quantile(self.shares) & (self.rows >= FEWEST_ROWS))

    def without(self, unwanted: Booleans) -> "Tally":
        """The other values, whose shares then sum to less than 1."""
        return Tally(self.values[~unwanted], self.rows[~unwanted], self.shares[~unwanted])

    def cuts(self, groups: int, close: bool = False) -> Floats:
        """A short decimal between each quantile and the next value, for so many `groups`.

        If `close`, it keeps near a quantile that many rows share, so that other rows' values in
        the gap fall as they would about the quantile itself.
        """
        ends = quantile_ends(self.shares, groups)
        lows, highs = (np.clip(self.values[at], -1e307, 1e307) for at in (ends, ends + 1))
        if close:
            near = np.maximum(lows + (highs - lows) / 100, lows + np.abs(lows) * _FLOAT32_ROOM)
            is_shared = (self.rows[ends] >= FEWEST_ROWS) & (lows < near) & (near < highs)
            highs = np.where(is_shared, near, highs)
        gaps = np.column_stack([lows, highs])[lows < highs].ravel()
        return np.array(boosting.round_cuts(gaps, [(i, i + 1) for i in range(0, len(gaps), 2)]))


def holds_a_quantile(shares: Floats) -> Booleans:
    """Which of some shares of a column's values are a tenth or more."""
    return shares >= 1 / DECILES - _SLACK


def quantile_ends(shares: Floats, groups: int) -> NDArray[np.intp]:
    """The indexes in `shares` at which each of so many `groups`, but the last, is complete."""
    reached = np.cumsum(shares)
    ends = reached.searchsorted((np.arange(1, groups) / groups - _SLACK) * shares.sum())
    return np.unique(ends[ends < len(shares) - 1])


def around(values: Floats, is_whole: bool) -> Floats:
    """The edges that give each of `values` a bin of its own."""
    return np.concatenate(
        [values - 0.5, values + 0.5] if is_whole else [values, np.nextafter(values, np.inf)]
    )


def histogram_edges(column: Floats, weights: Floats, special: Sequence[float]) -> Floats:
    """Edges at the column's quantiles, and at even steps between its ends.

    A `special` value and a common one each have a bin to themselves. The edges of a column of
    whole numbers are all halves, but for those around a special value.
    """
    every = Tally.of(column, weights)
    is_special = np.isin(every.values, special)
    plain = every.without(is_special)
    reached = plain.rows.cumsum()
    if plain.rows.sum() < 2 * FEWEST_ROWS:
        return np.empty(0)
    # A heavy tail would take up nearly all the even steps, so they leave out half a percent.
    tail = max(FEWEST_ROWS, reached[-1] // 200 + 1)
    ranks = [FEWEST_ROWS, tail, reached[-1] + 1 - tail, reached[-1] + 1 - FEWEST_ROWS]
    lo, first, last, hi = plain.values[reached.searchsorted(ranks)].tolist()
    if (is_whole := plain.is_whole) and hi - lo < _MOST_WHOLE_NUMBERS:
        edges = np.arange(lo - 0.5, hi + 1)
    else:
        common = plain.values[plain.common]
        even = np.linspace(*_rounded_outward(first, last), _EVEN_BINS - 1)
        inner = np.r_[
            every.cuts(DECILES, close=True), plain.without(plain.common).cuts(_QUANTILE_BINS), even
        ]
        inner = inner[(inner > lo) & (inner <= hi)]
        start, end = _rounded_outward(lo, hi)
        edges = np.r_[lo if lo in common else start, inner, hi if hi in common else end]
        if is_whole:
            edges = np.append(np.ceil(edges[:-1]) - 0.5, np.floor(edges[-1]) + 0.5)
        edges = np.append(edges, around(common, is_whole))
    codes = every.values[is_special]
    if is_whole:
        is_among = (edges.min() < codes) & (codes < edges.max()) & (codes % 1 == 0)
        edges, codes = np.append(edges, around(codes[is_among], True)), codes[~is_among]
    edges = np.unique(np.append(edges, around(codes, False)))
    return edges if len(edges) > 1 else np.repeat(edges, 2)


def _rounded_outward(lo: float, hi: float) -> tuple[float, float]:
    """To about a hundredth of their distance."""
    if not 1e-290 < hi - lo < 1e290:
        return lo, hi
    places = 2 - math.ceil(math.log10(hi - lo))
    step = 10.0**-places
    down, up = (
        round(math.floor(lo / step) * step, places),
        round(math.ceil(hi / step) * step, places),
    )
    return min(down, lo), max(up, hi)
