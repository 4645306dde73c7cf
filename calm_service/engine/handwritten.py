"""Partitions that a user writes, with column names and real levels."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from calm_service.engine.training import TrainingTable
from calm_service.errors import InputError, ModelError, quoted
from calm_service.model.rules import Condition, Interval, Leaf, LevelSet, Partition, Rule
from calm_service.tables.coding import encode

# A region maps a feature to an `Interval`, a level, or a list of levels; `None` is "missing".
Region: TypeAlias = Mapping[int | str, Any] | Rule | Leaf
WrittenPartitions: TypeAlias = Mapping[Any, Partition | Iterable[Region]]


def resolve_partitions(written: WrittenPartitions, table: TrainingTable) -> dict[int, Partition]:
    """Coded partitions by feature index, less those of one leaf.

    A missing value or an unseen level that no rule provides for goes where most rows do.
    """
    if not isinstance(written, Mapping):
        raise ModelError(f"partitions must map each feature to its regions, but are {written!r}")
    partitions = {}
    for key, regions in written.items():
        feature = table.index(key)
        try:
            if feature in partitions:
                raise ModelError("they are given twice")
            listed = regions.leaves if isinstance(regions, Partition) else regions
            partition = Partition(_rule(region, table) for region in listed)
            for j in partition.conditioning_features:
                partition = _completed(partition, j, table)
        except (InputError, ModelError) as error:
            reason = error.reason if isinstance(error, InputError) else error
            raise ModelError(f"the regions of {quoted(table.names[feature])}: {reason}") from None
        partitions[feature] = partition
    return {j: partition for j, partition in partitions.items() if len(partition.leaves) > 1}


def _rule(region: Region, table: TrainingTable) -> Rule:
    region = region.rule if isinstance(region, Leaf) else region
    written = region.conditions if isinstance(region, Rule) else region
    if not isinstance(written, Mapping):
        raise ModelError(f"give a list of dicts, one for each region, not {region!r}")
    conditions = {table.index(key): condition for key, condition in written.items()}
    return Rule({j: _condition(condition, j, table) for j, condition in conditions.items()})


def _condition(written: Any, j: int, table: TrainingTable) -> Condition:
    if isinstance(written, Interval | LevelSet):
        return written
    feature = table.schema[j]
    if isinstance(written, tuple) and feature.levels is None:
        raise ModelError(f"for a range of {quoted(feature.name)}, write Interval{written}")
    several = isinstance(written, Iterable) and not isinstance(written, str)
    levels = list(written) if several else [written]
    codes = np.array([encode({feature.name: [level]}, (feature,))[0, 0] for level in levels])
    for level, code in zip(levels, codes, strict=True):
        if np.isinf(code):
            known = ", ".join(map(quoted, (feature.levels or ())[:10]))
            raise ModelError(f"{quoted(feature.name)} has no level {quoted(level)}; it has {known}")
    return LevelSet(codes[~np.isnan(codes)], missing=bool(np.isnan(codes).any()))


def _completed(partition: Partition, j: int, table: TrainingTable) -> Partition:
    """`partition`, with missing and unseen values of `j` treated as its commonest case is."""
    rules = [leaf.rule for leaf in partition.leaves]
    conditions = [rule.conditions[j] for rule in rules if j in rule.conditions]
    needs_missing = not any(c.missing for c in conditions)
    needs_unseen = table.is_category(j) and not any(c.contains(np.inf) for c in conditions)
    if not (needs_missing or needs_unseen):
        return partition
    values, inverse = np.unique(table.X[:, j], return_inverse=True)
    holds = np.array([c.contains(values) & ~np.isnan(values) for c in conditions])
    cases, case_of = np.unique(holds, axis=1, return_inverse=True)
    sizes = np.bincount(case_of.reshape(-1)[inverse], table.row_weights) * cases.any(axis=0)
    taken = {c for c, held in zip(conditions, cases[:, sizes.argmax()], strict=True) if held}

    def widened(condition: Condition) -> Condition:
        missing = condition.missing or needs_missing
        if needs_unseen:
            codes = table.schema[j].codes
            return LevelSet(codes[~condition.contains(codes)], missing, negated=True)
        if isinstance(condition, LevelSet):
            return LevelSet(condition.levels, missing, negated=condition.negated)
        return replace(condition, missing=missing)

    return Partition(
        Rule({k: widened(c) if k == j and c in taken else c for k, c in rule.conditions.items()})
        for rule in rules
    )
