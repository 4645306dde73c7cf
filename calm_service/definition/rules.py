"""Regions: conditions on coded values, their conjunctions, and partitions made of them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from calm_service.definition.arrays import Booleans, frozen_floats
from calm_service.errors import ModelError

MAX_LEAVES = 64

_BY_NAME = 'to use names, give an estimator plain dicts: partitions={"price": [{"kind": ["bar"]}]}'


@dataclass(frozen=True)
class Interval:
    """A condition on a number.

    Parameters
    ----------
    lo, hi : float, default=-inf and inf
        The ends. An infinite end is no bound, so it takes that infinity in.
    lo_closed, hi_closed : bool, default=True and False
        Whether each end is inside.
    missing : bool, default=False
        Whether a missing value satisfies the condition.
    """

    lo: float = -math.inf
    hi: float = math.inf
    lo_closed: bool = True
    hi_closed: bool = False
    missing: bool = False

    def __post_init__(self) -> None:
        vars(self).update(lo=float(self.lo), hi=float(self.hi))
        if not self.lo <= self.hi or self.lo == math.inf or self.hi == -math.inf:
            raise ModelError(f"an interval cannot run from {self.lo} to {self.hi}")

    @property
    def bounds(self) -> tuple[float, float]:
        """The least and the greatest float64 inside."""
        lo, hi = self.lo, self.hi
        return (
            lo if self.lo_closed or lo == -math.inf else math.nextafter(lo, math.inf),
            hi if self.hi_closed or hi == math.inf else math.nextafter(hi, -math.inf),
        )

    def contains(self, values: ArrayLike) -> Booleans:
        """Which of the coded `values` satisfy the condition."""
        v = np.asarray(values, dtype=np.float64)
        least, greatest = self.bounds
        return np.where(np.isnan(v), self.missing, (v >= least) & (v <= greatest))


@dataclass(frozen=True, init=False)
class LevelSet:
    """A condition on a category.

    Parameters
    ----------
    levels : iterable of float
        The coded values that satisfy it.
    missing : bool, default=False
        Whether a missing value does.
    negated : bool, default=False
        Whether all other values satisfy it instead, unseen levels included.
    """

    levels: frozenset[float]
    missing: bool
    negated: bool

    def __init__(
        self, levels: Iterable[float], missing: bool = False, *, negated: bool = False
    ) -> None:
        values = list(levels)
        if texts := [value for value in values if isinstance(value, str)]:
            raise ModelError(f"a LevelSet holds coded values, not {texts[0]!r}; {_BY_NAME}")
        codes = frozenset(frozen_floats(values, "a level set").tolist())
        vars(self).update(levels=codes, missing=bool(missing), negated=bool(negated))

    def contains(self, values: ArrayLike) -> Booleans:
        """Which of the coded `values` satisfy the condition."""
        v = np.asarray(values, dtype=np.float64)
        return np.where(np.isnan(v), self.missing, np.isin(v, list(self.levels)) != self.negated)


Condition: TypeAlias = Interval | LevelSet


@dataclass(frozen=True)
class Rule:
    """A region: the rows for which all of some conditions hold.

    Parameters
    ----------
    conditions : mapping of int to Interval or LevelSet
        The condition on each feature, by its index.
    """

    conditions: Mapping[int, Condition]

    def __post_init__(self) -> None:
        for feature, condition in self.conditions.items():
            if not isinstance(feature, int | np.integer) or feature < 0:
                raise ModelError(f"a Rule names a feature by index, not {feature!r}; {_BY_NAME}")
            if not isinstance(condition, Interval | LevelSet):
                raise ModelError(f"a condition is an Interval or a LevelSet, not {condition!r}")
        copied = {int(feature): condition for feature, condition in self.conditions.items()}
        vars(self).update(conditions=MappingProxyType(copied))

    def __reduce__(self) -> tuple[Any, ...]:
        return Rule, (dict(self.conditions),)

    def __hash__(self) -> int:
        return hash(frozenset(self.conditions.items()))

    def contains(self, X: ArrayLike) -> Booleans:
        """Which rows of the coded matrix `X` satisfy the rule."""
        matrix = np.asarray(X, dtype=np.float64)
        inside = np.ones(len(matrix), dtype=bool)
        for feature, condition in self.conditions.items():
            inside &= condition.contains(matrix[:, feature])
        return inside

    def overlaps(self, other: "Rule") -> bool:
        """Whether some row satisfies both this rule and the `other`."""
        shared = self.conditions.keys() & other.conditions.keys()
        return all(_meet(self.conditions[j], other.conditions[j]) for j in shared)


@dataclass(frozen=True)
class Leaf:
    """One region of a feature.

    Parameters
    ----------
    rule : Rule
        The rows that it holds.
    """

    rule: Rule


@dataclass(frozen=True, init=False)
class Partition:
    """The regions of one feature.

    Parameters
    ----------
    leaves : iterable of Leaf or Rule
        At most 64. They may not overlap, and need not cover every row.
    """

    leaves: tuple[Leaf, ...]

    def __init__(self, leaves: Iterable[Leaf | Rule]) -> None:
        checked = tuple(Leaf(leaf) if isinstance(leaf, Rule) else leaf for leaf in leaves)
        if len(checked) > MAX_LEAVES:
            raise ModelError(f"a feature may have {MAX_LEAVES} leaves, not {len(checked)}")
        for (i, a), (j, b) in combinations(enumerate(checked), 2):
            if a.rule.overlaps(b.rule):
                raise ModelError(f"leaves {i} and {j} overlap")
        vars(self).update(leaves=checked)

    @property
    def conditioning_features(self) -> list[int]:
        """The features that the rules look at, ascending."""
        return conditioning_features(self.leaves)


def conditioning_features(leaves: Iterable[Leaf]) -> list[int]:
    """The features that the leaves' rules look at, ascending."""
    return sorted({j for leaf in leaves for j in leaf.rule.conditions})


def _meet(a: Condition, b: Condition) -> bool:
    if a.missing and b.missing:
        return True
    for one, other in ((a, b), (b, a)):
        if isinstance(one, LevelSet) and not one.negated:
            return bool(other.contains(list(one.levels)).any())
    spans = [c.bounds for c in (a, b) if isinstance(c, Interval)] or [(-math.inf, math.inf)]
    least, greatest = max(lo for lo, _ in spans), min(hi for _, hi in spans)
    if least == greatest:
        return bool(a.contains(least) & b.contains(least))
    return least < greatest
