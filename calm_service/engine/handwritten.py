"""Partitions that a user writes, with column names and real levels."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from calm_service.data.coding import encode
from calm_service.data.inference import MIN_LEVEL_ROWS
from calm_service.definition.rules import Condition, Interval, Leaf, LevelSet, Partition, Rule
from calm_service.engine.data.training import TrainingData
from calm_service.engine.earlier import regions_of
from calm_service.engine.progress import Progress
from calm_service.engine.steps import FoundRegions
from calm_service.errors import InputError, ModelError, quoted
from calm_service.model import Model

# A region maps a feature to an `Interval`, a level, or a list of levels; `None` is "missing".
WrittenRegion: TypeAlias = Mapping[int | str, Any] | Rule | Leaf
WrittenPartitions: TypeAlias = Mapping[Any, Partition | Iterable[WrittenRegion]] | Model


@dataclass(frozen=True)
class WrittenRegions:
    """The `RegionSearch` that searches for nothing, since the user has given `partitions`."""

    partitions: WrittenPartitions

    def find(self, data: TrainingData, progress: Progress) -> FoundRegions:
        return FoundRegions(resolve_partitions(self.partitions, data))


def resolve_partitions(written: WrittenPartitions, data: TrainingData) -> dict[int, Partition]:
    """Coded partitions by feature index. One that has a single leaf is dropped.

    A missing value or an unseen level that no rule provides for goes where most rows do.
    A model's regions stay as they are.
    """
    if isinstance(written, Model):
        return regions_of(written, data)
    if not isinstance(written, Mapping):
        raise ModelError(f"partitions must map each feature to its regions, but are {written!r}")
    partitions = {}
    for key, regions in written.items():
        feature = data.index(key)
        try:
            if feature in partitions:
                raise ModelError("they are given twice")
            listed = regions.leaves if isinstance(regions, Partition) else regions
            first_rare: dict[int, Any] = {}
            partition = Partition(_rule(region, data, first_rare) for region in listed)
            for j in partition.conditioning_features:
                partition = _completed(partition, j, data)
        except (InputError, ModelError) as error:
            reason = error.reason if isinstance(error, InputError) else error
            raise ModelError(f"the regions of {quoted(data.names[feature])}: {reason}") from None
        partitions[feature] = data.coding.partition(partition)
    return {j: partition for j, partition in partitions.items() if len(partition.leaves) > 1}


def _rule(region: WrittenRegion, data: TrainingData, first_rare: dict[int, Any]) -> Rule:
    region = region.rule if isinstance(region, Leaf) else region
    written = region.conditions if isinstance(region, Rule) else region
    if not isinstance(written, Mapping):
        raise ModelError(f"give a list of dicts, one for each region, not {region!r}")
    conditions = {data.index(key): condition for key, condition in written.items()}
    return Rule({j: _condition(c, j, data, first_rare) for j, c in conditions.items()})


def _condition(written: Any, j: int, data: TrainingData, first_rare: dict[int, Any]) -> Condition:
    """Rare levels cannot be told apart, so their pool goes with the first that is named."""
    if isinstance(written, Interval | LevelSet):
        return written
    feature = data.schema[j]
    if isinstance(written, tuple) and feature.levels is None:
        raise ModelError(f"for a range of {quoted(feature.name)}, write Interval{written}")
    several = isinstance(written, Iterable) and not isinstance(written, str)
    levels = list(written) if several else [written]
    codes = []
    for level in levels:
        code = encode({feature.name: [level]}, (feature,))[0, 0]
        if not np.isinf(code):
            codes.append(code)
        elif np.isinf(encode({feature.name: [level]}, (data.full_schema[j],))[0, 0]):
            known = ", ".join(map(quoted, (feature.levels or ())[:10]))
            raise ModelError(f"{quoted(feature.name)} has no level {quoted(level)}; it has {known}")
        elif j not in data.coding.pooled:
            continue
        elif (first := first_rare.setdefault(j, level)) == level:
            codes.append(data.coding.pool_code(j))
        elif first not in levels:
            warnings.warn(
                f"{quoted(level)} and {quoted(first)} of {quoted(feature.name)} have fewer than "
                f"{MIN_LEVEL_ROWS} rows each, so they are pooled in the regions of {quoted(first)}",
                stacklevel=2,
            )
    present = [code for code in codes if not np.isnan(code)]
    return LevelSet(present, missing=len(present) < len(codes))


def _completed(partition: Partition, j: int, data: TrainingData) -> Partition:
    """`partition`, with missing and unseen values of feature `j` sent where most rows go."""
    rules = [leaf.rule for leaf in partition.leaves]
    conditions = [rule.conditions[j] for rule in rules if j in rule.conditions]
    needs_missing = not any(c.missing for c in conditions)
    needs_unseen = data.is_category(j) and not any(c.contains(np.inf) for c in conditions)
    if not (needs_missing or needs_unseen):
        return partition
    values, inverse = np.unique(data.X[:, j], return_inverse=True)
    holds = np.array([c.contains(values) & ~np.isnan(values) for c in conditions])
    cases, case_of = np.unique(holds, axis=1, return_inverse=True)
    sizes = np.bincount(case_of.reshape(-1)[inverse], data.row_weights) * cases.any(axis=0)
    taken = {c for c, held in zip(conditions, cases[:, sizes.argmax()], strict=True) if held}

    # A pool that no rule names goes with the unseen levels.
    pool = [data.coding.pool_code(j)] * (j in data.coding.pooled)
    pool = [code for code in pool if any(c.contains(code) for c in conditions)]

    def widened(condition: Condition) -> Condition:
        missing = condition.missing or needs_missing
        if needs_unseen:
            codes = np.r_[data.schema[j].codes, pool]
            return LevelSet(codes[~condition.contains(codes)], missing, negated=True)
        if isinstance(condition, LevelSet):
            return LevelSet(condition.levels, missing, negated=condition.negated)
        return replace(condition, missing=missing)

    return Partition(
        Rule({k: widened(c) if k == j and c in taken else c for k, c in rule.conditions.items()})
        for rule in rules
    )
