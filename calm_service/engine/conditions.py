"""The conditions of a tree's regions, as one split follows another."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from calm_service.definition.rules import Condition, Interval, LevelSet


def opposite(left: Condition) -> Condition:
    """The other side of a split. An interval must have no lower end."""
    if isinstance(left, Interval):
        return Interval(lo=left.hi, missing=not left.missing)
    return LevelSet(left.levels, not left.missing, negated=not left.negated)


def narrowed(conditions: Mapping[int, Condition], by: int, side: Condition) -> dict[int, Condition]:
    """`conditions`, within one `side` of a split on the feature `by` that parts their rows."""
    return {**conditions, by: _both(conditions[by], side) if by in conditions else side}


def _both(outer: Condition, inner: Condition) -> Condition:
    missing = outer.missing and inner.missing
    if isinstance(outer, Interval) and isinstance(inner, Interval):
        if inner.hi < math.inf:
            return replace(outer, hi=inner.hi, hi_closed=False, missing=missing)
        return replace(outer, lo=inner.lo, lo_closed=True, missing=missing)
    for listed, other in ((outer, inner), (inner, outer)):
        if isinstance(listed, LevelSet) and not listed.negated:
            levels = np.array(list(listed.levels))
            return LevelSet(levels[other.contains(levels)], missing)
    assert isinstance(outer, LevelSet) and isinstance(inner, LevelSet)
    return LevelSet(outer.levels | inner.levels, missing, negated=True)
