"""Whether a feature's regions leave any row to its fallback."""

import math
from collections.abc import Sequence

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Condition, Interval, Leaf, conditioning_features
from calm_service.definition.schema import Feature, Schema


def uncovered_row(leaves: Sequence[Leaf], schema: Schema) -> dict[int, float] | None:
    """Coded values, by feature, that no leaf claims. `None` if the leaves claim every row.

    Leaves do not overlap, so counting the combinations of values that each claims settles it.
    """
    rules = [leaf.rule.conditions for leaf in leaves]
    probes, claims = {}, {}
    for j in conditioning_features(leaves):
        values = _probes(schema[j], [rule[j] for rule in rules if j in rule])
        holds = [rule[j].contains(values) if j in rule else np.ones(len(values)) for rule in rules]
        claims[j], firsts = np.unique(np.array(holds, bool), axis=1, return_index=True)
        probes[j] = values[firsts]
    counts = {j: holds.sum(axis=1).tolist() for j, holds in claims.items()}

    def is_covered(by: Sequence[int], free: Sequence[int]) -> bool:
        claimed = sum(math.prod(counts[j][leaf] for j in free) for leaf in by)
        return bool(claimed == math.prod(len(probes[j]) for j in free))

    left, free, row = list(range(len(rules))), list(probes), {}
    if is_covered(left, free):
        return None
    while free and left:
        j = free.pop(0)
        # A missing value sorts last, so an ordinary one is named where there is one.
        for place in np.argsort(probes[j]):
            by = [leaf for leaf in left if claims[j][leaf, place]]
            if not is_covered(by, free):
                left, row[j] = by, float(probes[j][place])
                break
    return row


def _probes(feature: Feature, conditions: Sequence[Condition]) -> Floats:
    """Values that between them meet the conditions in every possible way."""
    if feature.levels is not None:
        return np.asarray(np.r_[feature.codes, np.inf, np.nan])
    ends = np.array(
        [v for c in conditions for v in ((c.lo, c.hi) if isinstance(c, Interval) else c.levels)]
    )
    with np.errstate(over="ignore"):
        beside = np.r_[np.nextafter(ends, np.inf), np.nextafter(ends, -np.inf)]
    return np.asarray(np.r_[ends[np.isfinite(ends)], 0.0, beside, np.nan])
