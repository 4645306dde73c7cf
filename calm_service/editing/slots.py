"""A feature's values in fine slots, and the merging of those slots into bands."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Feature
from calm_service.definition.special import ordinary_steps, overridden
from calm_service.editing.edges import candidate_edges
from calm_service.editing.segments import best_runs

Places: TypeAlias = NDArray[np.intp]

# An edge is tried at this many of the curves' largest jumps.
_JUMPS = 24
# A category's levels are sorted by value, and parted at this many even places and widest gaps.
_LEVEL_PLACES = 128
# Each further digit of an edge must explain this share of the curve's own variance.
_PRICE_OF_A_DIGIT = 0.002


@dataclass(frozen=True)
class Slots:
    """First come the `ordinary` slots: a category's levels, or the intervals between `edges`.

    Then each special value has a slot or, for a category, an unseen level does. The last is for a
    missing value. `values` has one coded value of each slot.
    """

    values: Floats
    ordinary: int
    edges: Floats | None = None
    digits: Floats | None = None

    @classmethod
    def of(cls, feature: Feature, column: Floats, curves: Sequence[Curve]) -> "Slots":
        if feature.levels is not None:
            return cls(np.r_[np.sort(feature.codes), np.inf, np.nan], len(feature.levels))
        listed = [c.x if c.kind == "levels" else c.special + c.unseen for c in curves]
        codes = np.unique(np.concatenate(listed))
        is_ordinary = np.isfinite(column) & ~np.isin(column, codes)
        distinct, counts = np.unique(column[is_ordinary], return_counts=True)
        edges, digits = candidate_edges(distinct, counts.astype(float), _largest_jumps(curves))
        firsts = distinct[np.r_[0, distinct.searchsorted(edges)]] if len(distinct) else [np.inf]
        return cls(np.r_[firsts, codes, np.nan], len(edges) + 1, edges, digits)

    def __len__(self) -> int:
        return len(self.values)

    def places(self, column: Floats) -> Places:
        """The slot of each coded value."""
        return self.curve(np.arange(len(self), dtype=np.float64))(column).astype(np.intp)

    def curve(self, y: Floats) -> Curve:
        """The curve that has the value `y[s]` in slot `s`."""
        count, missing = self.ordinary, float(y[-1])
        if self.edges is None:
            return Curve(self.values[:count], y[:count], "levels", y[count], missing=missing)
        special = dict(zip(self.values[count:-1].tolist(), y[count:-1].tolist(), strict=True))
        return Curve(*overridden(self.edges, y[:count], special), missing=missing)

    def bands(
        self, sums: Floats, weights: Floats, sizes: Floats, most: int, price: float
    ) -> Places:
        """Each slot's band. The ordinary slots share at most `most`, and the others keep their own.

        `sums` and `weights` are by slot and curve. Each band must explain more than `price`, and
        its slots' `sizes` must add up to 1, unless the curves have so few bands already.
        """
        sums, weights, sizes = (each[: self.ordinary] for each in (sums, weights, sizes))
        if self.ordinary < 2:
            return np.arange(len(self))
        centred = sums / weights - sums.sum(axis=0) / weights.sum(axis=0)
        if len(np.unique(centred.round(9), axis=0)) <= most:
            sizes = np.ones(len(sizes))
        if self.digits is not None:
            prices = price + self.digits * _PRICE_OF_A_DIGIT * (centred**2 * weights).sum()
            runs = best_runs(sums, weights, sizes, prices, most)
        else:
            runs = _level_bands(centred, weights, sizes, most, price)
        return np.asarray(np.r_[runs, runs.max() + 1 + np.arange(len(self) - self.ordinary)])


def _level_bands(
    centred: Floats, weights: Floats, sizes: Floats, most: int, price: float
) -> Places:
    """Levels are put in order of their values or, with several curves, of the first component."""
    direction = np.linalg.svd(centred * np.sqrt(weights), full_matrices=False)[2][0]
    heights = centred @ direction
    order, tried = np.argsort(heights, kind="stable"), max(_LEVEL_PLACES, most)
    widest = np.argsort(-np.diff(heights[order]))[:tried] + 1
    starts = np.unique(np.r_[widest, np.arange(tried) * len(order) // tried])
    groups, count = starts.searchsorted(np.argsort(order), "right") - 1, len(starts)
    sums, totals = np.zeros((2, count, centred.shape[1]))
    np.add.at(sums, groups, centred * weights)
    np.add.at(totals, groups, weights)
    held = np.bincount(groups, sizes, count).astype(float)
    return np.asarray(best_runs(sums, totals, held, np.full(count - 1, price), most)[groups])


def _largest_jumps(curves: Sequence[Curve]) -> Floats:
    steps = [ordinary_steps(curve) for curve in curves if curve.kind == "step"]
    cuts = np.concatenate([[], *(x for x, _ in steps)])
    sizes = np.concatenate([[], *(np.abs(np.diff(y)) for _, y in steps)])
    return np.array(list(dict.fromkeys(cuts[np.argsort(-sizes)].tolist()))[:_JUMPS])
