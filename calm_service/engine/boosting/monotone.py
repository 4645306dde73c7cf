"""Keeping the score monotone in a feature that other features' regions are conditioned on.

As that feature rises past a threshold, a row changes its region. So the curve of the region that
it enters may nowhere lie on the wrong side of the curve that it leaves.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.monotone import ordered_regions
from calm_service.definition.rules import Interval, Partition
from calm_service.definition.special import ordinary_steps
from calm_service.definition.terms import FeatureTerms
from calm_service.engine.boosting.finishing import BinnedCurves
from calm_service.engine.boosting.regions import region_of_rows

# Curves that are out of order are averaged in pairs, for this many rounds.
_ROUNDS = 20
# Gaps between regions are looked for from about this many rows.
_PROBES = 2000
# Rows clearly run one way if their correlation is this large, and so many standard errors from 0.
_CLEAR = 0.1
_ERRORS = 5


def in_order(own: BinnedCurves, partition: Partition, directions: Sequence[int]) -> BinnedCurves:
    """Curves near to `own` that keep to the directions of the partition's conditioning features.

    Minima, maxima and fixed averages of monotone curves are monotone, so that is kept too.
    """
    constrained = [k for k in partition.conditioning_features if directions[k]]
    pairs = [p for k in constrained for p in ordered_regions(partition.leaves, k, directions[k])]
    values, weights = own.values.copy(), own.weights.sum(axis=1) + 1e-9
    for low, high in pairs * _ROUNDS:
        mean = np.average(values[[low, high]], axis=0, weights=weights[[low, high]])
        values[low], values[high] = np.minimum(values[low], mean), np.maximum(values[high], mean)
    # Averaging only nears the order. This reaches it, since no chain has more links than regions.
    for low, high in pairs * len(values):
        values[high] = np.maximum(values[low], values[high])
    return replace(own, values=values, errors=np.hypot(own.errors, values - own.values))


def has_gaps(partition: Partition, by: int, coded: Floats) -> bool:
    """Whether a change in the feature `by` can take one of the `coded` rows out of all regions."""
    sides = [leaf.rule.conditions.get(by) for leaf in partition.leaves]
    ends = np.array([side.bounds for side in sides if isinstance(side, Interval)]).ravel()
    ends = np.unique(ends[np.isfinite(ends)])
    rows = coded[:: max(len(coded) // _PROBES, 1)].copy()
    for value in np.r_[np.nextafter(ends, -np.inf), np.nextafter(ends, np.inf)]:
        rows[:, by] = value
        if (region_of_rows(partition, rows) == len(partition.leaves)).any():
            return True
    return False


def is_contradicted(term: FeatureTerms, X: Floats, y: Floats) -> bool:
    """Whether the term's constraint has flattened its curves, since `y` runs the other way."""
    if any(np.ptp(ordinary_steps(curve)[1]) > 1e-3 * y.std() for curve in term.curves):
        return False
    x = X[:, term.feature]
    is_ordinary = ~np.isnan(x) & ~np.isin(x, term.curves[0].special)
    x, y = x[is_ordinary], y[is_ordinary]
    if len(x) <= _ERRORS**2 or not np.ptp(x) or not np.ptp(y):
        return False
    ranks = np.searchsorted(np.sort(x), x)
    return bool(-term.monotone * np.corrcoef(ranks, y)[0, 1] > max(_CLEAR, _ERRORS / len(x) ** 0.5))
