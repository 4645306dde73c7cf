"""The method, one row at a time in plain Python. The kernels must give the same bits."""

import math
from itertools import combinations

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
    """The raw score, the term values and the regions of one row of coded values."""
    score, amounts, regions = terms.intercept, [], []
    for term, value in zip(terms.features, row, strict=True):
        regions.append(region_of(term, row))
        curve = [*term.curves, term.fallback][regions[-1]]
        amounts.append(curve_at(curve, value, term.average))
        score += amounts[-1]
    for pair in terms.pairs:
        down, across = (
            int(curve_at(a, row[j])) for j, a in zip(pair.features, pair.axes, strict=True)
        )
        amounts.append(pair.values[down, across])
        score += amounts[-1]
    return score, amounts, regions


def shapley_values(terms, row, background, shares):
    """By the definition: every coalition, with the absent features from each background row."""
    count = len(row)
    worth = {}
    for size in range(count + 1):
        for present in combinations(range(count), size):
            mixed = ([row[j] if j in present else b[j] for j in range(count)] for b in background)
            scores = (score_row(terms, values)[0] for values in mixed)
            worth[frozenset(present)] = math.fsum(
                s * w for s, w in zip(scores, shares, strict=True)
            )
    return [
        math.fsum(
            (worth[others | {j}] - value) / (count * math.comb(count - 1, len(others)))
            for others, value in worth.items()
            if j not in others
        )
        for j in range(count)
    ]
