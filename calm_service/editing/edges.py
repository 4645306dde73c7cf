"""Round numbers at which a feature's values may be cut into bands."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from calm_service.definition.arrays import Floats

# With no more distinct values than this, a band may end after any of them.
_EVERY_GAP = 200
# Quantiles that are closer together in the tails, where curves are steep and rows are few.
_QUANTILES = np.sin(np.linspace(0, np.pi / 2, 50)[1:-1]) ** 2


def candidate_edges(distinct: Floats, counts: Floats, jumps: Floats) -> tuple[Floats, Floats]:
    """Ascending edges that each part the `distinct` values differently, and how unround each is.

    They lie at and around the values' quantiles, and the `jumps` of the curves.
    """
    if len(distinct) < 2:
        return np.empty(0), np.empty(0)
    places = np.arange(1, len(distinct))
    if len(distinct) > _EVERY_GAP:
        reached = np.cumsum(counts)
        seeds = np.r_[distinct[reached.searchsorted(_QUANTILES * reached[-1])], jumps].tolist()
        near = [v for seed in seeds for digits in (1, 1.5, 2) for v in _beside(seed, digits)]
        places = np.intersect1d(places, distinct.searchsorted([*seeds, *near]))
    jump_at = dict(zip(distinct.searchsorted(jumps).tolist(), jumps.tolist(), strict=True))
    is_whole = bool((distinct % 1 == 0).all())
    edges, digits = [], []
    for place in places.tolist():
        lo, hi = distinct[place - 1 : place + 1].tolist()
        edge, own = _roundest(lo, hi, jump_at.get(place, lo / 2 + hi / 2))
        edges.append(float(math.ceil(edge)) if is_whole else edge)
        digits.append(own)
    return np.array(edges), np.array(digits) - min(digits, default=0)


def _roundest(lo: float, hi: float, near: float) -> tuple[float, float]:
    """The number above `lo` and up to `hi` with the fewest digits, and their count."""
    if lo < 0 <= hi:
        return 0.0, 1.0
    for digits in np.arange(1, 17, 0.5).tolist():
        if inside := [v for v in _beside(near, digits) if lo < v <= hi]:
            return min(inside, key=lambda v: abs(v - near)), digits
    return hi, 17.0


def _beside(value: float, digits: float) -> list[float]:
    """The numbers of so many digits on either side of `value`. A last 5 counts as half a digit."""
    exact = Decimal(repr(value))
    step = Decimal(5 if digits % 1 else 1).scaleb(exact.adjusted() + 1 - math.ceil(digits))
    ways = (ROUND_FLOOR, ROUND_CEILING)
    return [float((exact / step).to_integral_value(way) * step) for way in ways]
