"""What differs between two models. Features and levels are matched by name, never by position."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from calm_service.errors import quoted
from calm_service.model.arrays import Floats
from calm_service.model.rules import Condition, LevelSet, Rule
from calm_service.model.schema import Feature, Level
from calm_service.model.wording import describe_level
from calm_service.views.card import (
    FALLBACK,
    CalibratorCard,
    FeatureCard,
    ModelCard,
    Region,
    with_rule,
)
from calm_service.views.numbers import counted, number

_LEVELS_NAMED = 8
_KINDS = {"number": "a number", "text": "text", "boolean": "a boolean", "numeric_level": "a code"}


@dataclass(frozen=True)
class CurveChange:
    """The largest move of a feature's contribution, and the value and new region where it is."""

    feature: str
    largest: float
    where: str


@dataclass(frozen=True)
class Changes:
    model: list[str]
    inputs: list[str]
    regions: list[str]
    curves: list[CurveChange]


def find_changes(old: ModelCard, new: ModelCard) -> Changes:
    had, has = ([feature.name for feature in card.inputs] for card in (old, new))
    inputs = [f"removed {name}" for name in had if name not in has]
    inputs += [f"added {name}" for name in has if name not in had]
    olds, news = ({f.name: f for f in card.features} for card in (old, new))
    pairs = [(olds[name], news[name]) for name in news if name in olds]
    if [b.name for _, b in pairs] != [name for name in olds if name in news]:
        inputs.append("the features are in another order, which matters for arrays")
    coding = _JointCoding([*old.schema, *new.schema])
    regions: list[str] = []
    curves = []
    for before, after in pairs:
        inputs += _input_changes(before.feature, after.feature)
        regions += _region_changes(before, after, coding)
        curves += _curve_changes(before, after, coding)
    curves.sort(key=lambda change: -abs(change.largest))
    return Changes(list(_model_changes(old, new)), inputs, regions, curves)


class _JointCoding:
    """One numbering of both models' features and text levels, so that their rules compare."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self._names: dict[tuple[str, bool], int] = {}
        self._levels: dict[Level, int] = {}
        for feature in features:
            self._names.setdefault((feature.name, feature.kind == "text"), len(self._names))
            for level in feature.levels or ():
                self._levels.setdefault(level, len(self._levels))

    def rule(self, card: FeatureCard, index: int) -> Rule:
        """A leaf's rule. The fallback and an unsplit feature's curve have no conditions."""
        conditions: dict[int, Condition] = {}
        if card.terms.leaves and index != FALLBACK:
            for j, condition in card.terms.leaves[index].rule.conditions.items():
                feature = card.schema[j]
                if is_text := feature.kind == "text":
                    inside = condition.contains([*feature.codes, np.inf, np.nan])
                    unseen, missing = inside[-2:].tolist()
                    named = zip(feature.levels or (), inside, strict=False)
                    codes = [self._levels[level] for level, holds in named if holds != unseen]
                    condition = LevelSet(codes, missing, negated=unseen)
                conditions[self._names[feature.name, is_text]] = condition
        return Rule(conditions)

    def leaves(self, card: FeatureCard) -> dict[Rule, int]:
        return {self.rule(card, index): index for index in range(len(card.terms.leaves))}


def _model_changes(old: ModelCard, new: ModelCard) -> Iterator[str]:
    facts = {
        "digest": tuple(card.digest and card.digest[:12] for card in (old, new)),
        "task": (old.task, new.task),
        "source of logits": (old.logit_source, new.logit_source),
        "target": (old.target, new.target),
        "classes": (old.classes, new.classes),
        "link": (old.terms.link, new.terms.link),
        "K": (old.terms.n_conditional_interactions, new.terms.n_conditional_interactions),
        "calibrator": tuple(card.calibrator and card.calibrator.words for card in (old, new)),
    }
    for name, (before, after) in facts.items():
        if before != after:
            was, now = ("none" if fact is None else fact for fact in (before, after))
            yield f"{name}: was {was}, now {now}"
    if move := new.terms.intercept - old.terms.intercept:
        yield f"intercept moves by {number(move, '+')}, to {number(new.terms.intercept)}"
    if old.calibrator and new.calibrator:
        yield from _calibrator_changes(old.calibrator, new.calibrator)


def _calibrator_changes(old: CalibratorCard, new: CalibratorCard) -> Iterator[str]:
    before, after = old.corrections, new.corrections
    moved = [
        "(any other)" if category is None else category
        for category in before | after
        if before.get(category, before[None]) != after.get(category, after[None])
    ]
    if moved:
        yield f"calibration differs for {_listed(moved)}"
    if old.table.clip != new.table.clip:
        yield f"clipping: was {old.table.clip}, now {new.table.clip}"


def _input_changes(old: Feature, new: Feature) -> Iterator[str]:
    if old.kind != new.kind:
        yield f"{new.name}: was {_KINDS[old.kind]}, now {_KINDS[new.kind]}"
        return
    for verb, ours, theirs in (("loses", old, new), ("gains", new, old)):
        kept = set(theirs.levels or ())
        if only := [level for level in ours.levels or () if level not in kept]:
            yield f"{new.name} {verb} {counted(len(only), 'level')}: {_listed(only)}"


def _region_changes(old: FeatureCard, new: FeatureCard, coding: _JointCoding) -> Iterator[str]:
    for sign, ours, theirs in (("-", old, new), ("+", new, old)):
        kept = coding.leaves(theirs)
        for rule, index in coding.leaves(ours).items():
            if rule not in kept:
                yield with_rule(f"{sign} {ours.name}", ours.rule_words(index))


def _curve_changes(old: FeatureCard, new: FeatureCard, coding: _JointCoding) -> list[CurveChange]:
    """The largest move over every two regions that one row could be in.

    One that only an unusual row meets comes second, and only if it is larger still.
    """
    if (old.feature.kind == "text") != (new.feature.kind == "text"):
        return []
    same_rules = coding.leaves(old).keys() == coding.leaves(new).keys()
    olds, news = ([(r, coding.rule(card, r.index)) for r in card.regions] for card in (old, new))
    usual, unusual = [], []
    for (before, was), (after, now) in product(olds, news):
        if was == now if same_rules else was.overlaps(now):
            ordinary, special = _moves(old, new, before, after)
            usual.append(ordinary)
            unusual.append(special)
    if same_rules and new.terms.leaves:
        unusual += _moves(old, new, old.region(FALLBACK), new.region(FALLBACK))
    changes, least = [], 0.0
    for candidates in filter(None, (usual, unusual)):
        change = max(candidates, key=lambda c: abs(c.largest))
        if abs(change.largest) > least:
            changes.append(change)
            least = abs(change.largest)
    return changes


def _moves(old: FeatureCard, new: FeatureCard, before: Region, after: Region) -> list[CurveChange]:
    """The largest at a known value, and the larger for a missing value or an unseen level."""
    if old.feature.levels is None or new.feature.levels is None:
        trained = [card.summary.edges for card in (old, new) if card.summary]
        knots = np.concatenate([before.curve.x, after.curve.x, before.jumps, after.jumps, *trained])
        knots = np.unique(knots) if len(knots) else np.zeros(1)
        # With a rule's digits: fewer could name a value on the other side of a cut.
        names = [f"{side} {knot:.10g}" for side in ("at", "just below") for knot in knots]
        old_values = new_values = np.concatenate([knots, np.nextafter(knots, -np.inf), [np.nan]])
    else:
        levels = list(dict.fromkeys([*new.feature.levels, *old.feature.levels]))
        names = [f"at {describe_level(level)}" for level in levels]
        old_values, new_values = (_coded(card.feature, levels) for card in (old, new))
    known = len(names)
    names += ["if missing", "if unseen"]
    moves = np.nan_to_num(after.heights(new_values) - before.heights(old_values))
    places = [
        start + int(np.argmax(np.abs(moves[start:end])))
        for start, end in ((0, known or 1), (known, None))
    ]
    return [
        CurveChange(new.name, float(moves[at]), with_rule(names[at], after.rule)) for at in places
    ]


def _coded(feature: Feature, levels: list[Level]) -> Floats:
    """`levels`, and then a missing value and an unseen level."""
    codes = dict(zip(feature.levels or (), feature.codes.tolist(), strict=True))
    return np.array([*(codes.get(level, np.inf) for level in levels), np.nan, np.inf])


def _listed(values: list[Level]) -> str:
    rest = len(values) - _LEVELS_NAMED
    return ", ".join(map(quoted, values[:_LEVELS_NAMED])) + (f" and {rest:,} more" * (rest > 0))
