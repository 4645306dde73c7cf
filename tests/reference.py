"""The method, one row at a time in plain Python. The kernels must give the same bits."""

import math

from calm_service import Interval


def curve_at(curve, v, average=math.nan):
    x, y = curve.x.tolist(), curve.y.tolist()
    if math.isnan(v):
        return average if curve.missing is None else curve.missing
    if curve.kind == "levels":
        return y[x.index(v)] if v in x else curve.other
    passed = sum(cut <= v for cut in x)
    if curve.kind == "step":
        return y[passed]
    i = max(passed - 1, 0)
    if math.isinf(v):
        return y[i]
    inside = 0 < passed < len(x)
    slope = (y[i + 1] - y[i]) / (x[i + 1] - x[i]) if inside else curve.slopes[passed > 0]
    return y[i] + slope * (v - x[i])


def holds(condition, v):
    if math.isnan(v):
        return condition.missing
    if not isinstance(condition, Interval):
        return (v in condition.levels) != condition.negated
    lo, hi = condition.lo, condition.hi
    above = v > lo or lo == -math.inf or (condition.lo_closed and v == lo)
    return above and (v < hi or hi == math.inf or (condition.hi_closed and v == hi))


def region_of(term, row):
    for index, leaf in enumerate(term.leaves):
        if all(holds(c, row[j]) for j, c in leaf.rule.conditions.items()):
            return index
    return -1 if term.leaves else 0


def score_row(terms, row):
    """The raw score, the contributions and the regions of one row of coded values."""
    score, amounts, regions = terms.intercept, [], []
    for term, value in zip(terms.features, row, strict=True):
        regions.append(region_of(term, row))
        curve = [*term.curves, term.fallback][regions[-1]]
        amounts.append(curve_at(curve, value, term.average))
        score += amounts[-1]
    return score, amounts, regions
