"""Whether the score keeps to a feature's monotone constraint."""

from collections.abc import Sequence
from itertools import permutations

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Interval, Leaf, Rule
from calm_service.definition.special import ordinary_steps
from calm_service.definition.terms import ModelTerms

# Shifting curves leaves differences of a few units in the last place.
_ROUNDING = 1e-12


def keeps_direction(curve: Curve, direction: int) -> bool:
    """Whether the curve never moves against the direction. Special values are exempt."""
    if curve.kind == "levels":
        return bool((curve.y == curve.other).all())
    y = ordinary_steps(curve)[1] if curve.kind == "step" else curve.y
    slopes = np.array(curve.slopes) * direction * (curve.kind == "linear")
    return _is_at_most(direction * y[:-1], direction * y[1:]) and bool((slopes >= 0).all())


def ordered_regions(leaves: Sequence[Leaf], by: int, direction: int) -> list[tuple[int, int]]:
    """The pairs of regions of which the first's curve may not exceed the second's, if the score is
    to follow `direction` as the feature `by` takes a row from one region to the next."""
    rules, pairs = [leaf.rule.conditions for leaf in leaves], []
    others = [Rule({j: c for j, c in rule.items() if j != by}) for rule in rules]
    for a, b in permutations(range(len(rules)), 2):
        below, above = rules[a].get(by), rules[b].get(by)
        if not (isinstance(below, Interval) and isinstance(above, Interval)):
            continue
        if below.hi <= above.lo and others[a].overlaps(others[b]):
            pairs.append((a, b) if direction > 0 else (b, a))
    return pairs


def is_monotone(terms: ModelTerms, feature: int, direction: int) -> bool:
    """Whether the feature's curves, the regions that it chooses and its pairs all keep to it."""
    own = terms.features[feature]
    if not all(keeps_direction(curve, direction) for curve in (*own.curves, own.fallback)):
        return False
    for term in terms.features:
        for pair in ordered_regions(term.leaves, feature, direction):
            low, high = (term.curves[index] for index in pair)
            at = np.r_[low.x, high.x, 0.0]
            at = np.r_[at, np.nextafter(at, -np.inf), np.inf, np.nan]
            if not _is_at_most(term.heights(low, at), term.heights(high, at)):
                return False
    for table in terms.pairs:
        if feature in table.features:
            side = table.features.index(feature)
            indexes = table.axes[side].y.astype(np.intp)
            lines = direction * np.moveaxis(table.values, side, 0)[indexes]
            if not _is_at_most(lines[:-1], lines[1:]):
                return False
    return True


def _is_at_most(low: Floats, high: Floats) -> bool:
    return bool((low <= high + _ROUNDING * np.abs(high).max(initial=0.0)).all())
