"""Moving a split's shift of level to the curve of the feature that causes it.

Where one region's curve lies above another's throughout, that gap is an effect of the
conditioning feature, and a reader looks for it there. Moving it changes no score.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition, Interval, Partition, Rule
from calm_service.engine.boosting.finishing import BinnedCurves
from calm_service.engine.boosting.forks import Fork, parted

# A gap is moved if it is at least this many of the curves' standard errors.
_CLEAR = 1.0


def hosted(
    binned: Sequence[BinnedCurves], partitions: Mapping[int, Partition], directions: Sequence[int]
) -> list[list[Curve]]:
    """Each feature's curves and its fallback. The features stay centred."""
    binned, moves = list(binned), []
    for j, partition in partitions.items():
        rules = [leaf.rule for leaf in partition.leaves]
        for k in partition.conditioning_features:
            conditions = [rule.conditions.get(k) for rule in rules]
            # A jump could break a monotone curve, and a fallback has no curve to take one.
            is_barred = k == j or directions[k] or any(binned[i].has_fallback for i in (j, k))
            if is_barred or not all(map(_fits_a_step_curve, conditions)):
                continue
            shifts = _shifts(binned[j], rules, tuple(range(len(rules))), k)
            if shifts.any():
                binned[j] = replace(binned[j], values=binned[j].values - shifts[:, None])
                moves.append((k, [rule.conditions[k] for rule in rules], shifts))
    curves = [own.curves() for own in binned]
    for k, sides, shifts in moves:
        curves[k][:-1] = [_raised(curve, sides, shifts) for curve in curves[k][:-1]]
    return curves


def _fits_a_step_curve(condition: Condition | None) -> bool:
    if isinstance(condition, Interval):
        return condition.lo_closed and not condition.hi_closed
    return condition is not None


def _shifts(own: BinnedCurves, rules: Sequence[Rule], leaves: Sequence[int], by: int) -> Floats:
    """For each region, the level that the feature `by` alone gives it among these `leaves`."""
    shifts = np.zeros(len(rules))
    if (fork := parted(rules, leaves, by)) is None:
        return shifts
    gap, totals = _gap(own, fork), [own.weights[list(side)].sum() for side in fork]
    for side, sign, other in zip(fork, (1, -1), totals[::-1], strict=True):
        shifts[list(side)] += sign * gap * other / (sum(totals) or 1.0)
        shifts += _shifts(own, rules, side, by)
    return shifts


def _gap(own: BinnedCurves, fork: Fork) -> float:
    """How far the left side's curves lie above the right's where both have rows, if clearly."""
    weights = np.array([own.weights[list(side)].sum(axis=0) for side in fork])
    shared = weights.prod(axis=0) / np.maximum(weights.sum(axis=0), 1e-300)
    if not shared.any():
        return 0.0

    def averages(table: Floats) -> Floats:
        sums = np.array([(table * own.weights)[list(side)].sum(axis=0) for side in fork])
        return np.asarray((sums / np.maximum(weights, 1e-300) * shared).sum(axis=1) / shared.sum())

    left, right = averages(own.values)
    return float(left - right) if abs(left - right) > _CLEAR * averages(own.errors).max() else 0.0


def _raised(curve: Curve, sides: Sequence[Condition], shifts: Floats) -> Curve:
    """`curve` plus each shift where its side holds. Sides that overlap have the same shift."""

    def shift(values: Floats) -> Floats:
        return np.asarray(np.select([side.contains(values) for side in sides], shifts.tolist()))

    # No level has a negative code, so −1 stands for an unseen one.
    of_missing, of_unseen = shift(np.array([np.nan, -1.0])).tolist()
    missing = None if curve.missing is None else curve.missing + of_missing
    if curve.kind == "levels":
        y = curve.y + shift(curve.x)
        return replace(curve, y=y, other=curve.other + of_unseen, missing=missing)
    ends = np.array([(side.lo, side.hi) for side in sides if isinstance(side, Interval)])
    x = np.union1d(curve.x, ends[np.isfinite(ends)])
    starts = np.r_[-np.inf, x]
    steps = np.asarray(np.searchsorted(curve.x, starts, side="right"))
    y = curve.y[steps] + shift(np.maximum(starts, np.finfo(float).min))
    changes = np.flatnonzero(np.diff(y))
    kept = np.r_[0, changes + 1]
    spread = None if curve.spread is None else curve.spread[steps[kept]]
    return replace(curve, x=x[changes], y=y[kept], spread=spread, missing=missing)
