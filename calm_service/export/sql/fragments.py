"""Pieces of SQL, and the stages of a query that work each of them out once."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, TypeAlias

Sql: TypeAlias = "str | Fragment"
"""A `str` is a constant or a table's column, and may be repeated at no cost."""

# SQLite's parser has a stack of 100 entries, and each level of nesting takes up to ten.
_DEEPEST = 7
_SERIALS = count()


@dataclass(frozen=True, eq=False)
class Fragment:
    """An expression. One that is used twice, or lies too deep, becomes a column of a stage."""

    parts: tuple[Sql, ...]
    nesting: int = 1
    copies: int = 1
    """How often the engine works out each of the parts."""
    serial: int = field(default_factory=lambda: next(_SERIALS))


def sql(template: str, *arguments: Sql, nesting: int = 1) -> Fragment:
    """`{0}` stands for the first argument. Users' text goes in arguments, which are not scanned."""
    pieces = enumerate(re.split(r"\{(\d+)\}", template))
    return Fragment(tuple(arguments[int(p)] if i % 2 else p for i, p in pieces), nesting)


def joined(opening: str, separator: str, items: Iterable[Sql], closing: str) -> Fragment:
    parts = [part for item in items for part in (separator, item)]
    return Fragment((opening, *parts[1:], closing))


class Stage(NamedTuple):
    carried: list[str]
    """The earlier stages' columns that later ones need."""
    computed: list[str]
    """Each as `expression AS name`."""


class _Written(NamedTuple):
    text: str
    depth: int = 0
    reads: frozenset[str] = frozenset()


class Stages:
    """A chain of SELECTs, each over the one before, whose last has a column for each result."""

    def __init__(self, results: Sequence[Fragment], prefix: str) -> None:
        self._prefix = prefix
        self._written: dict[Fragment, _Written] = {}
        self._stage_of: dict[str, int] = {}
        self._last_use: dict[str, int] = {}
        self.stages: list[Stage] = []
        uses = _uses(results)
        for fragment in sorted(uses, key=lambda fragment: fragment.serial):
            self._write(fragment)
            if uses[fragment] > 1:
                self._name(fragment)
        self.results = [self._written[result].text for result in results]
        self._last_use.update(dict.fromkeys(self.results, len(self.stages)))
        for name, first in self._stage_of.items():
            for stage in self.stages[first + 1 : self._last_use[name]]:
                stage.carried.append(name)

    @property
    def names(self) -> list[str]:
        return list(self._stage_of)

    def _write(self, fragment: Fragment) -> None:
        inner = [part for part in fragment.parts if isinstance(part, Fragment)]
        for part in inner:
            if (depth := self._written[part].depth) and depth + fragment.nesting > _DEEPEST:
                self._name(part)
        written = [self._written[part] for part in inner]
        self._written[fragment] = _Written(
            "".join(p if isinstance(p, str) else self._written[p].text for p in fragment.parts),
            fragment.nesting + max((each.depth for each in written), default=0),
            frozenset().union(*(each.reads for each in written)),
        )

    def _name(self, fragment: Fragment) -> None:
        """Make it a column of the first stage that can work it out."""
        text, _, reads = self._written[fragment]
        name = f"{self._prefix}{len(self._stage_of)}"
        stage = 1 + max((self._stage_of[read] for read in reads), default=-1)
        if stage == len(self.stages):
            self.stages.append(Stage([], []))
        self.stages[stage].computed.append(f"{text} AS {name}")
        self._stage_of[name] = stage
        for read in reads:
            self._last_use[read] = max(self._last_use.get(read, 0), stage)
        self._written[fragment] = _Written(name, 0, frozenset([name]))


def _uses(results: Sequence[Fragment]) -> Counter[Fragment]:
    """How often each fragment is used. A result counts twice, since it must be a column."""
    uses: Counter[Fragment] = Counter()
    waiting = [*results, *results]
    while waiting:
        fragment = waiting.pop()
        uses[fragment] += 1
        if uses[fragment] == 1:
            waiting += [p for p in fragment.parts if isinstance(p, Fragment)] * fragment.copies
    return uses
