"""Keeping a column's least and greatest value out of a model.

Such a value often belongs to one row, like the highest salary. One that many rows share, such as
the zero of a count, tells nothing of any of them and is left alone.
"""

import math
import sys
from dataclasses import replace

import numpy as np

from calm_service._kernels import boosting
from calm_service.data.inference import MIN_LEVEL_ROWS
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Schema
from calm_service.definition.terms import FeatureTerms, ModelTerms


def round_between(low: float, high: float) -> float:
    """The shortest decimal that lies well inside the interval from `low` to `high`."""
    ends = np.clip([low, high], -sys.float_info.max, sys.float_info.max)
    return boosting.round_cuts(ends, [(0, 1)])[0] if ends[0] < ends[1] else float(ends[1])


def round_below(value: float, column: Floats) -> float:
    """A short decimal below `value`, by at most a twentieth of the range of `column`."""
    return round_between(value - _reach(column), value)


def even_steps(low: float, high: float, count: int) -> Floats:
    """`count` evenly spaced points from `low` to `high`.

    Those between the ends are rounded to a hundredth of a step, since exact ones would give the
    ends away.
    """
    points = np.linspace(low, high, count)
    if (step := points[1] - points[0]) > 0:
        digits = 2 - math.floor(math.log10(step))
        points[1:-1] = [round(point, digits) for point in points[1:-1].tolist()]
    return points


def without_extremes(terms: ModelTerms, schema: Schema, X: Floats) -> ModelTerms:
    """`terms` with no cut or knot at an extreme of the coded rows `X`, which score as before."""
    features = [
        own if feature.levels is not None else _feature_terms(own, X[:, own.feature])
        for feature, own in zip(schema, terms.features, strict=True)
    ]
    return replace(terms, features=features)


def _feature_terms(terms: FeatureTerms, column: Floats) -> FeatureTerms:
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    curves = [*terms.curves, terms.fallback]
    for end in (0, -1) if len(values) else ():
        if counts[end] < MIN_LEVEL_ROWS:
            curves = [_moved(curve, values, is_top=end == -1) for curve in curves]
    return replace(terms, curves=curves[:-1], fallback=curves[-1])


def _moved(curve: Curve, values: Floats, is_top: bool) -> Curve:
    """`curve` with nothing at the greatest, or the least, of the ascending `values`."""
    extreme = float(values[-1 if is_top else 0])
    if curve.kind == "levels" or extreme not in curve.x:
        return curve
    x, y, at = curve.x.copy(), curve.y.copy(), int(np.searchsorted(curve.x, extreme))
    low = max([extreme - _reach(values), *x[:at][-1:].tolist()])
    high = min([extreme + _reach(values), *x[at + 1 :][:1].tolist()])
    if curve.kind == "step":
        # A value at a cut takes the upper bin, so the cut may fall as far as the next value.
        below = values[values < extreme][-1:].tolist()
        x[at] = round_between(max([low, *below]), extreme)
        return replace(curve, x=x)
    # The knot slides outward along the segment that lies within the data.
    x[at] = round_between(extreme, high) if is_top else round_between(low, extreme)
    inner = at - 1 if is_top else at + 1
    slope = curve.slopes[0 if is_top else 1]
    if 0 <= inner < len(x):
        slope = (y[at] - y[inner]) / (extreme - x[inner])
    y[at] += slope * (x[at] - extreme)
    return replace(curve, x=x, y=y)


def _reach(column: Floats) -> float:
    least, greatest = float(np.nanmin(column)), float(np.nanmax(column))
    return greatest / 20 - least / 20 or abs(greatest) / 20 or 1.0
