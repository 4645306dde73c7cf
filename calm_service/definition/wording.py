"""Rules in plain words."""

import math
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calm_service.definition.rules import Condition, Interval, LevelSet, Rule
from calm_service.definition.schema import Feature, Level
from calm_service.definition.summary import FeatureSummary, Summary

FALLBACK_WORDS = "no other rule holds"


def describe_rule(rule: Rule, schema: Sequence[Feature], summary: Summary | None = None) -> str:
    """As in `workingday is no and temp < 0.35`. Names and levels are not escaped.

    With a `summary`, the words suit the values that the training rows had: `hr ≤ 6` for whole
    numbers, and `is no` for a column of 0 and 1. Without one they hold for every number.
    """
    parts = [
        describe_condition(schema[j], condition, summary.features[j] if summary else None)
        for j, condition in rule.conditions.items()
    ]
    return " and ".join(parts) or "always"


def describe_level(level: Level) -> str:
    return ("yes" if level else "no") if isinstance(level, bool) else str(level)


def describe_condition(
    feature: Feature, condition: Condition, trained: FeatureSummary | None = None
) -> str:
    """One condition of a rule, on a `feature` whose training values were as in `trained`."""
    if feature.levels is not None:
        inside = condition.contains(feature.codes).tolist()
        # Of "is" and "is not", the one with the shorter list is easier to read.
        negated = sum(inside) > len(inside) / 2
        listed = [v for v, held in zip(feature.levels, inside, strict=True) if held != negated]
        text = _membership(feature.name, [describe_level(v) for v in listed], negated)
    elif isinstance(condition, LevelSet):
        numbers = [_number(v) for v in sorted(condition.levels)]
        text = _membership(feature.name, numbers, condition.negated)
    elif trained and trained.is_yes_or_no and condition.contains([0, 1]).sum() == 1:
        text = f"{feature.name} is {describe_level(bool(condition.contains(1)))}"
    else:
        text = _range(feature.name, _plain(condition, bool(trained and trained.is_whole)))
    if not text:
        return f"{feature.name} is {'missing' if condition.missing else 'unseen'}"
    return f"{text} (or missing)" if condition.missing else text


def _membership(name: str, levels: list[str], negated: bool) -> str:
    if not levels:
        return f"{name} is known" if negated else ""
    listing = levels[0] if len(levels) == 1 else f"{', '.join(levels[:-1])} or {levels[-1]}"
    return f"{name} is {'not ' if negated else ''}{listing}"


def describe_span(interval: Interval, is_whole: bool) -> str:
    """An interval where its feature goes without saying, as in `7 to 9` or `0.2 to < 0.35`."""
    span = _plain(interval, is_whole)
    lo, hi = _number(span.lo), _number(span.hi)
    if span.lo == span.hi:
        return lo
    if span.lo == -math.inf:
        return "any" if span.hi == math.inf else f"{'≤' if span.hi_closed else '<'} {hi}"
    if span.hi == math.inf:
        return f"{'≥' if span.lo_closed else '>'} {lo}"
    return f"{'' if span.lo_closed else '> '}{lo} to {'' if span.hi_closed else '< '}{hi}"


def _plain(interval: Interval, is_whole: bool) -> Interval:
    """The same values, between the ends that are the easiest to write."""
    (least, greatest), lo, hi = interval.bounds, interval.lo, interval.hi
    first, last = (np.ceil(least), np.floor(greatest)) if is_whole else (least, greatest)
    if first == last:
        return Interval(first, last, hi_closed=True)
    if is_whole and first < last:
        interval = replace(interval, lo=first, lo_closed=True) if lo % 1 > 0 else interval
        return replace(interval, hi=last, hi_closed=True) if hi % 1 > 0 else interval
    # The band after a special value begins at the next float, which ten digits cannot tell from it.
    if not _is_short(lo) and _is_short(before := math.nextafter(least, -math.inf)):
        interval = replace(interval, lo=before, lo_closed=False)
    if not _is_short(hi) and _is_short(greatest):
        interval = replace(interval, hi=greatest, hi_closed=True)
    return interval


def _is_short(value: float) -> bool:
    return float(_number(value)) == value and not 0 < abs(value) < sys.float_info.min


def _range(name: str, interval: Interval) -> str:
    if interval.lo == interval.hi and interval.lo_closed and interval.hi_closed:
        return f"{name} is {_number(interval.lo)}"
    below = f"{'≤' if interval.hi_closed else '<'} {_number(interval.hi)}"
    if interval.lo == -math.inf:
        return f"{name} is known" if interval.hi == math.inf else f"{name} {below}"
    if interval.hi == math.inf:
        return f"{name} {'≥' if interval.lo_closed else '>'} {_number(interval.lo)}"
    return f"{_number(interval.lo)} {'≤' if interval.lo_closed else '<'} {name} {below}"


def _number(value: float) -> str:
    return f"{value:z.0f}" if value % 1 == 0 and abs(value) < 1e15 else f"{value:.10g}"
