"""A feature's regions as a tree of splits."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.engine.conditions import narrowed, opposite
from calm_service.model.arrays import Floats
from calm_service.model.rules import Condition, Partition, Rule

Bytes: TypeAlias = NDArray[np.uint8]

# A teacher picks each split from about twenty.
_PROPOSED_CHOICES = math.log(20)


def region_of_rows(partition: Partition, coded: Floats) -> Bytes:
    """Each row's leaf, or the number of leaves where none claims it."""
    regions = np.full(len(coded), len(partition.leaves), dtype=np.uint8)
    for index, leaf in enumerate(partition.leaves):
        regions[leaf.rule.contains(coded)] = index
    return regions


@dataclass(frozen=True)
class Region:
    """A leaf of the tree. `path` has 0 for each turn to the left, and 1 to the right."""

    conditions: dict[int, Condition] = field(default_factory=dict)
    path: tuple[int, ...] = ()

    def child(self, turn: int, by: int, condition: Condition) -> "Region":
        return Region(narrowed(self.conditions, by, condition), (*self.path, turn))


@dataclass(frozen=True, eq=False)
class Tree:
    """Regions, each row's index among them, and the log of the number of trees like this one."""

    rows: Bytes
    regions: tuple[Region, ...] = (Region(),)
    choices: float = 0.0

    @classmethod
    def of(cls, partition: Partition, coded: Floats) -> "Tree":
        """A proposed partition, taken as the shallowest tree that could have made it."""
        count = len(partition.leaves)
        depth = max(
            math.ceil(math.log2(count)), *(len(p.rule.conditions) for p in partition.leaves)
        )
        regions = tuple(
            Region(dict(leaf.rule.conditions), (index,) * depth)
            for index, leaf in enumerate(partition.leaves)
        )
        return cls(region_of_rows(partition, coded), regions, _PROPOSED_CHOICES * (count - 1))

    @cached_property
    def rules(self) -> frozenset[frozenset[tuple[int, Condition]]]:
        """What two trees share if they have the same regions."""
        return frozenset(frozenset(region.conditions.items()) for region in self.regions)

    @cached_property
    def conditioning(self) -> set[int]:
        return {by for region in self.regions for by in region.conditions}

    @property
    def depth(self) -> int:
        return max(len(region.path) for region in self.regions)

    def split(self, index: int, by: int, left: Condition, choices: float) -> "Tree":
        """The rows of region `index` that fail `left` become the last region. `rows` is kept."""
        regions = list(self.regions)
        regions.append(regions[index].child(1, by, opposite(left)))
        regions[index] = regions[index].child(0, by, left)
        return replace(self, regions=tuple(regions), choices=self.choices + choices)

    @cached_property
    def partition(self) -> Partition:
        ordered = sorted(self.regions, key=lambda region: region.path)
        return Partition(Rule(region.conditions) for region in ordered)
