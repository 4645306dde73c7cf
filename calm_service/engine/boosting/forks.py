"""The tree of splits behind a feature's regions, as far as their rules show one."""

from collections.abc import Sequence
from typing import TypeAlias

from calm_service.definition.rules import Partition, Rule

# A fork is a split: the indexes of the regions on its one side, and of those on its other.
Fork: TypeAlias = tuple[tuple[int, ...], tuple[int, ...]]


def forks_of(partition: Partition) -> list[Fork]:
    """One fork fewer than there are leaves, each before the forks within its sides."""
    rules = [leaf.rule for leaf in partition.leaves]

    def within(leaves: tuple[int, ...]) -> list[Fork]:
        if len(leaves) < 2:
            return []
        features = sorted({k for leaf in leaves for k in rules[leaf].conditions})
        # Regions that no one feature tells apart are halved.
        halves = leaves[: len(leaves) // 2], leaves[len(leaves) // 2 :]
        left, right = next(filter(None, (parted(rules, leaves, k) for k in features)), halves)
        return [(left, right), *within(left), *within(right)]

    return within(tuple(range(len(rules))))


def parted(rules: Sequence[Rule], leaves: Sequence[int], by: int) -> Fork | None:
    """Two sides of these `leaves` that the feature `by` alone tells apart, if there are any."""
    if any(by not in rules[leaf].conditions for leaf in leaves):
        return None
    alone = {leaf: Rule({by: rules[leaf].conditions[by]}) for leaf in leaves}
    # A group holds the leaves whose conditions are linked by overlaps.
    groups: list[list[int]] = []
    for leaf in leaves:
        met = [g for g in groups if any(alone[leaf].overlaps(alone[other]) for other in g)]
        joined = [*(other for group in met for other in group), leaf]
        groups = sorted([*(group for group in groups if group not in met), joined], key=min)
    if len(groups) < 2:
        return None
    left, right = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    return tuple(leaf for g in left for leaf in g), tuple(leaf for g in right for leaf in g)
