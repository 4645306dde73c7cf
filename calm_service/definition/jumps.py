"""The numbers at which a curve or a condition may differ sharply from its value just below."""

import math

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition, LevelSet


def next_above(values: Floats) -> Floats:
    """The next float above each of `values`."""
    with np.errstate(over="ignore"):
        return np.asarray(np.nextafter(values, np.inf))


def isolating(values: Floats) -> Floats:
    """The ascending cuts that give each of `values` a bin of its own."""
    return np.union1d(values, next_above(values))


def curve_jumps(curve: Curve) -> Floats:
    """A curve's jumps, in ascending order. A linear curve has none."""
    if curve.kind == "linear":
        return np.empty(0)
    return isolating(curve.x) if curve.kind == "levels" else curve.x


def condition_jumps(condition: Condition) -> Floats:
    """Where a condition begins to hold, and where it stops."""
    if isinstance(condition, LevelSet):
        return isolating(np.array(list(condition.levels)))
    least, greatest = condition.bounds
    return np.array([least] if greatest == np.inf else [least, math.nextafter(greatest, np.inf)])
