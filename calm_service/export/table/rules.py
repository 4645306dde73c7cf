"""A region's rule as a cell, exactly, and back: `plan is 'basic' and age >= 20 and < 30`."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from calm_service.data.columns import folded
from calm_service.definition.definition import Definition
from calm_service.definition.rules import Condition, Interval, LevelSet, Rule
from calm_service.definition.schema import Feature, Level, Schema
from calm_service.errors import quoted
from calm_service.export.table.words import (
    CellError,
    Words,
    spelled_level,
    spelled_name,
    spelled_number,
)

FALLBACK_RULE = "otherwise"


class Vocabulary:
    """A schema's features by name, and their levels by value."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self._indexes = {feature.name: j for j, feature in enumerate(schema)}
        self._codes: dict[int, dict[Level, float]] = {}

    @cached_property
    def _folded(self) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for name, j in self._indexes.items():
            found[folded(name)] = None if folded(name) in found else j
        return found

    def index(self, name: str) -> int:
        if (j := self._indexes.get(name)) is None and (j := self._folded.get(folded(name))) is None:
            raise CellError(f"the model has no feature {quoted(name)}")
        return j

    def code(self, j: int, level: Level) -> float:
        feature = self.schema[j]
        if feature.levels is None:
            if isinstance(level, str | bool):
                raise CellError(f"{quoted(feature.name)} is a number, not {spelled_level(level)}")
            return float(level)
        if j not in self._codes:
            self._codes[j] = dict(zip(feature.levels, feature.codes.tolist(), strict=True))
        if level not in self._codes[j]:
            known = ", ".join(map(spelled_level, feature.levels[:5]))
            raise CellError(
                f"{quoted(feature.name)} has no level {spelled_level(level)[:80]}; "
                f"it has {known:.200}"
            )
        return self._codes[j][level]


def spelled_levels(levels: Sequence[Level]) -> str:
    return " or ".join(map(spelled_level, levels))


def class_cells(definition: Definition) -> list[str]:
    """Each output's cell in the column of classes. It is empty where there is only one."""
    if len(definition.terms) == 1:
        return [""]
    return [f"is {spelled_level(label)}" for label in definition.classes or ()]


def spelled_range(span: Interval) -> str:
    sides = []
    if span.lo > -math.inf:
        sides.append(f"{'>=' if span.lo_closed else '>'} {spelled_number(span.lo)}")
    if span.hi < math.inf:
        sides.append(f"{'<=' if span.hi_closed else '<'} {spelled_number(span.hi)}")
    return " and ".join(sides)


def read_range(words: Words) -> Interval | None:
    """The range that comes next, if one does."""
    lo, hi, lo_closed, hi_closed = -math.inf, math.inf, not words.next_are(">"), False
    if words.take(">=") or words.take(">"):
        lo = words.number()
        if words.next_are("and", "<") or words.next_are("and", "<="):
            words.take("and")
    if (hi_closed := words.take("<=")) or words.take("<"):
        hi = words.number()
    if lo > hi:
        raise CellError(f"it runs backwards, from {spelled_number(lo)} to {spelled_number(hi)}")
    return None if (lo, hi) == (-math.inf, math.inf) else Interval(lo, hi, lo_closed, hi_closed)


def spelled_rule(rule: Rule, schema: Schema) -> str:
    parts = [
        f"{spelled_name(schema[j].name)} {_condition(condition, schema[j])}"
        for j, condition in rule.conditions.items()
    ]
    return " and ".join(parts) or "always"


def _condition(condition: Condition, feature: Feature) -> str:
    if isinstance(condition, Interval):
        text = spelled_range(condition) or "is known"
    else:
        levels: list[Level] = list(sorted(condition.levels))  # noqa: C413
        if feature.levels is not None:
            named = np.isin(feature.codes, list(condition.levels))
            levels = [level for level, is_in in zip(feature.levels, named, strict=True) if is_in]
        if not levels and not condition.negated:
            return "is missing" if condition.missing else "is nothing"
        text = f"is {'not ' * condition.negated}{spelled_levels(levels)}" if levels else "is known"
    return f"{text} (or missing)" if condition.missing else text


def read_rule(text: str, vocabulary: Vocabulary) -> Rule:
    words = Words(text, "age >= 20 and < 30 and plan is not 'basic' (or missing)")
    conditions: dict[int, Condition] = {}
    if not words.take("always"):
        while not conditions or words.take("and"):
            if (j := vocabulary.index(name := words.name())) in conditions:
                raise CellError(f"it names {quoted(name)} twice; write a range as x >= 1 and < 2")
            conditions[j] = _read_condition(words, j, vocabulary)
    words.end()
    return Rule(conditions)


def _read_condition(words: Words, j: int, vocabulary: Vocabulary) -> Condition:
    feature = vocabulary.schema[j]
    if (span := read_range(words)) is not None:
        if feature.levels is not None:
            raise CellError(f"{quoted(feature.name)} is a category, so list its levels with is")
        return Interval(span.lo, span.hi, span.lo_closed, span.hi_closed, _or_missing(words))
    if not words.take("is"):
        raise words.slip()
    if (missing := words.take("missing")) or words.take("nothing"):
        return LevelSet((), missing)
    if words.take("known"):
        missing = _or_missing(words)
        return (
            Interval(missing=missing)
            if feature.levels is None
            else LevelSet((), missing, negated=True)
        )
    negated = words.take("not")
    codes = [vocabulary.code(j, level) for level in words.levels()]
    return LevelSet(codes, _or_missing(words), negated=negated)


def _or_missing(words: Words) -> bool:
    return words.take("(", "or", "missing", ")")
