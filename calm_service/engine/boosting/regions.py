"""A feature's regions as a tree of splits."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Condition, Partition, Rule
from calm_service.engine.boosting.forks import Fork, forks_of
from calm_service.engine.conditions import narrowed, opposite

Bytes: TypeAlias = NDArray[np.uint8]

# A teacher's proposal picks each split from about twenty candidates.
_PROPOSED_CHOICES = math.log(20)


def region_of_rows(partition: Partition, coded: Floats) -> Bytes:
    """Each row's leaf, or the number of leaves where none claims it."""
    regions = np.full(len(coded), len(partition.leaves), dtype=np.uint8)
    for index, leaf in enumerate(partition.leaves):
        regions[leaf.rule.contains(coded)] = index
    return regions


@dataclass(frozen=True)
class TreeLeaf:
    """A leaf of the tree. `path` has 0 for each turn to the left, and 1 to the right."""

    conditions: dict[int, Condition] = field(default_factory=dict)
    path: tuple[int, ...] = ()

    def child(self, turn: int, by: int, condition: Condition) -> "TreeLeaf":
        return TreeLeaf(narrowed(self.conditions, by, condition), (*self.path, turn))


@dataclass(frozen=True, eq=False)
class RegionTree:
    """Regions, each row's index among them, and the log of the number of trees like this one.

    `splits` holds the region, the feature and the left side of each split that made it, in order.
    """

    rows: Bytes
    regions: tuple[TreeLeaf, ...] = (TreeLeaf(),)
    choices: float = 0.0
    forks: tuple[Fork, ...] = ()
    splits: tuple[tuple[int, int, Condition], ...] = ()

    @classmethod
    def of(cls, partition: Partition, coded: Floats) -> "RegionTree":
        """A proposed partition, taken as the shallowest tree that could have made it."""
        count = len(partition.leaves)
        depth = max(
            math.ceil(math.log2(count)), *(len(p.rule.conditions) for p in partition.leaves)
        )
        regions = tuple(
            TreeLeaf(dict(leaf.rule.conditions), (index,) * depth)
            for index, leaf in enumerate(partition.leaves)
        )
        rows, choices = region_of_rows(partition, coded), _PROPOSED_CHOICES * (count - 1)
        return cls(rows, regions, choices, tuple(forks_of(partition)))

    @cached_property
    def rules(self) -> frozenset[frozenset[tuple[int, Condition]]]:
        """The rules as a set, which is equal for two trees that have the same regions."""
        return frozenset(frozenset(region.conditions.items()) for region in self.regions)

    @cached_property
    def conditioning(self) -> set[int]:
        return {by for region in self.regions for by in region.conditions}

    @property
    def depth(self) -> int:
        return max(len(region.path) for region in self.regions)

    def split(self, index: int, by: int, left: Condition, choices: float) -> "RegionTree":
        """The rows of region `index` that fail `left` become the last region. `rows` is kept."""
        regions = list(self.regions)
        regions.append(regions[index].child(1, by, opposite(left)))
        regions[index] = regions[index].child(0, by, left)
        new = len(self.regions)

        def widened(side: tuple[int, ...]) -> tuple[int, ...]:
            return (*side, new) if index in side else side

        forks = (*((widened(a), widened(b)) for a, b in self.forks), ((index,), (new,)))
        splits = (*self.splits, (index, by, left))
        return RegionTree(self.rows, tuple(regions), self.choices + choices, forks, splits)

    def shared_splits(self, other: "RegionTree") -> int:
        """How many first splits the two trees have in common."""
        same = [ours == theirs for ours, theirs in zip(self.splits, other.splits, strict=False)]
        return [*same, False].index(False)

    @cached_property
    def partition(self) -> Partition:
        ordered = sorted(self.regions, key=lambda region: region.path)
        return Partition(Rule(region.conditions) for region in ordered)
