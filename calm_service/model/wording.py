"""Rules in plain words."""

import math
from collections.abc import Sequence

from calm_service.model.rules import Condition, Interval, LevelSet, Rule
from calm_service.model.schema import Feature, Level

FALLBACK_WORDS = "no other rule holds"


def describe_rule(rule: Rule, schema: Sequence[Feature]) -> str:
    """As in `workingday is no and temp < 0.35`. Names and levels are not escaped."""
    parts = [_describe(schema[j], condition) for j, condition in rule.conditions.items()]
    return " and ".join(parts) or "always"


def describe_level(level: Level) -> str:
    return ("yes" if level else "no") if isinstance(level, bool) else str(level)


def _describe(feature: Feature, condition: Condition) -> str:
    if feature.levels is not None:
        inside = condition.contains(feature.codes).tolist()
        # Of "is" and "is not", the one with the shorter list is easier to read.
        negated = sum(inside) > len(inside) / 2
        listed = [v for v, held in zip(feature.levels, inside, strict=True) if held != negated]
        text = _membership(feature.name, [describe_level(v) for v in listed], negated)
    elif isinstance(condition, LevelSet):
        numbers = [_number(v) for v in sorted(condition.levels)]
        text = _membership(feature.name, numbers, condition.negated)
    else:
        text = _range(feature.name, condition)
    if not text:
        return f"{feature.name} is {'missing' if condition.missing else 'unseen'}"
    return f"{text} (or missing)" if condition.missing else text


def _membership(name: str, levels: list[str], negated: bool) -> str:
    if not levels:
        return f"{name} is known" if negated else ""
    listing = levels[0] if len(levels) == 1 else f"{', '.join(levels[:-1])} or {levels[-1]}"
    return f"{name} is {'not ' if negated else ''}{listing}"


def _range(name: str, interval: Interval) -> str:
    below = f"{'≤' if interval.hi_closed else '<'} {_number(interval.hi)}"
    if interval.lo == -math.inf:
        return f"{name} is known" if interval.hi == math.inf else f"{name} {below}"
    if interval.hi == math.inf:
        return f"{name} {'≥' if interval.lo_closed else '>'} {_number(interval.lo)}"
    return f"{_number(interval.lo)} {'≤' if interval.lo_closed else '<'} {name} {below}"


def _number(value: float) -> str:
    return f"{value:.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.10g}"
