"""A feature's values as bins, and a value for each bin as a curve."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve

Codes: TypeAlias = NDArray[np.uint32]
Indexes: TypeAlias = NDArray[np.intp]

# Values are sparse in the tails, so quantile bins there hold fewer rows, by up to this share.
_TAILS = 0.75
# Past the last so many rows at either end, no gap counts for more than this share of the others'
# range, and each counts less as fewer rows lie beyond it. A straight line would otherwise run on
# to a stray value.
_STRAYS = 8
_WIDEST_GAP = 0.05

COVERAGE = 0.9
"""The probability with which a band holds the true curve."""


@dataclass(frozen=True)
class NumberBins:
    """The intervals between `cuts`, then a bin for each special value, then one for missing."""

    cuts: Floats
    specials: Floats
    # A special value's twin is its float32 rounding, or its exact form if training saw it rounded.
    twins: Floats
    # A position is an interval's median value, scaled to run from 0 to 1 over the feature's range.
    positions: Floats
    has_missing: bool
    # The special values that no row has, with their float32 roundings. They have no bin.
    unseen: Floats
    # Whether the feature takes a few values again and again, and each has an interval to itself.
    is_discrete: bool

    @classmethod
    def of(cls, values: Floats, max_bins: int, specials: Sequence[float]) -> "NumberBins":
        distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        seen, twins = _seen_specials(distinct, specials)
        ordinary = ~np.isin(distinct, seen)
        unseen = _unseen_specials(np.r_[seen, twins], specials)
        distinct, counts = distinct[ordinary], counts[ordinary]
        cuts = np.unique(boosting.round_cuts(distinct, _spans(counts, max_bins)))
        positions = np.zeros(1)
        if len(cuts):
            edges = np.r_[0, np.searchsorted(distinct, cuts), len(distinct)]
            middles = distinct[(edges[:-1] + edges[1:] - 1) // 2]
            middles /= np.abs(middles).max() or 1.0
            positions = _positions(middles, np.add.reduceat(counts, edges[:-1]))
        is_discrete = bool(0 < len(counts) <= max_bins and np.mean(counts == 1) < 0.5)
        return cls(cuts, seen, twins, positions, bool(np.isnan(values).any()), unseen, is_discrete)

    @property
    def count(self) -> int:
        return len(self.positions) + len(self.specials) + 1

    def codes(self, values: Floats) -> Codes:
        # A step curve is searched by the scoring kernel, many times faster than by NumPy.
        places = Curve(self.cuts, np.arange(len(self.cuts) + 1.0), missing=self.count - 1)
        codes = places(values).astype(np.uint32)
        for place, (special, twin) in enumerate(zip(self.specials, self.twins, strict=True)):
            codes[(values == special) | (values == twin)] = len(self.positions) + place
        return codes

    def curve(self, y: Floats, spread: Floats, average: float) -> Curve:
        """The curve with the value `y[b]` in bin `b`, and `average` at an unseen special value."""
        # A special value's step is one float wide.
        points = np.r_[self.specials, self.twins, self.unseen]
        x = np.unique(np.r_[self.cuts, points, np.nextafter(points, np.inf)])
        bins = self.codes(np.r_[-np.inf, x])
        missing = y[-1] if self.has_missing else None
        bins[1:][np.isin(x, self.unseen)] = len(y)
        y, spread = np.r_[y, average], np.r_[spread, 0.0]
        changes = np.flatnonzero(np.diff(y[bins]))
        bins = bins[np.r_[0, changes + 1]]
        return Curve(
            x[changes],
            y[bins],
            other=average,
            missing=missing,
            spread=spread[bins],
            coverage=COVERAGE,
            special=(*self.specials, *self.twins),
            unseen=tuple(self.unseen),
        )


@dataclass(frozen=True)
class LevelBins:
    """A bin for each level, commonest first, then one for missing."""

    levels: Floats
    bin_of_level: Indexes
    has_missing: bool

    @classmethod
    def of(cls, values: Floats) -> "LevelBins":
        levels, counts = np.unique(values[np.isfinite(values)], return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        return cls(levels, ranks, bool(np.isnan(values).any()))

    @property
    def positions(self) -> Floats:
        """None of the bins is ordered."""
        return np.empty(0)

    @property
    def count(self) -> int:
        return int(self.bin_of_level.max(initial=-1)) + 2

    def codes(self, values: Floats) -> Codes:
        # NaN sorts after every level.
        bins = np.r_[self.bin_of_level, self.count - 1].astype(np.uint32)
        return np.asarray(bins[np.searchsorted(self.levels, values)])

    def curve(self, y: Floats, spread: Floats, average: float) -> Curve:
        """The curve with the value `y[b]` in bin `b`, and `average` for an unseen level."""
        bins, missing = self.bin_of_level, y[-1] if self.has_missing else None
        return Curve(
            self.levels,
            y[bins],
            "levels",
            average,
            spread=spread[bins],
            coverage=COVERAGE,
            missing=missing,
        )


Bins: TypeAlias = NumberBins | LevelBins


def as_float32(values: Floats) -> Floats:
    """What `values` become in a float32 column. One that is too large for it becomes infinite."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)


def _positions(middles: Floats, rows: Indexes) -> Floats:
    """Where bins with these middles and counts of rows lie, from 0 to 1."""
    gaps, below = np.diff(middles), np.cumsum(rows)[:-1]
    beyond = np.minimum(below, rows.sum() - below)
    outer = beyond < _STRAYS
    if bulk := gaps[~outer].sum():
        widest = max(_WIDEST_GAP * bulk, np.median(gaps[~outer]))
        gaps[outer] = np.minimum(gaps[outer], widest) * beyond[outer] / _STRAYS
    return np.asarray(np.r_[0, np.cumsum(gaps)] / (np.cumsum(gaps)[-1] or 1.0))


def _seen_specials(distinct: Floats, specials: Sequence[float]) -> tuple[Floats, Floats]:
    """The special values that occur, as given or rounded to float32, and the twin of each.

    A value is its own twin where the other form occurs too, or could be another special value.
    """
    given = np.array(specials, np.float64)
    rounded = as_float32(given)
    is_clear = np.isfinite(rounded) & ((rounded[:, None] == rounded).sum(axis=1) == 1)
    rounded = np.where(is_clear, rounded, given)
    present = distinct[np.isin(distinct, np.r_[given, rounded])]
    as_given, as_rounded = np.isin(given, present), np.isin(rounded, present)
    occurs = as_given | as_rounded
    return np.where(as_given, given, rounded)[occurs], np.where(as_rounded, given, rounded)[occurs]


def _unseen_specials(seen: Floats, specials: Sequence[float]) -> Floats:
    """The special values that are not `seen`, as given and rounded to float32."""
    absent = np.setdiff1d(specials, seen)
    rounded = as_float32(absent)
    return np.setdiff1d(np.r_[absent, rounded[np.isfinite(rounded)]], seen)


def _spans(counts: Indexes, max_bins: int) -> list[tuple[int, int]]:
    """For each cut, the first and last of the distinct values that it may lie between."""
    last = len(counts) - 1
    if len(counts) <= max_bins:
        return [(index, index + 1) for index in range(last)]
    # A common value gets a bin to itself, and the other rows share the remaining bins.
    common = counts * max_bins > 4 * counts.sum()
    beside = np.flatnonzero(common[:-1] | common[1:])
    rows = np.cumsum(np.where(common, 0, counts))
    bins = max_bins - len(beside)
    even = (np.arange(1, bins) + np.array([[-0.35], [0.35]])) / bins
    shares = (1 - _TAILS) * even + _TAILS * np.sin(even * np.pi / 2) ** 2
    firsts, lasts = np.searchsorted(rows, shares * rows[-1])
    firsts = np.r_[np.minimum(firsts, last - 1), beside]
    lasts = np.maximum(np.r_[lasts, beside], firsts + 1)
    return list(zip(firsts.tolist(), lasts.tolist(), strict=True))
