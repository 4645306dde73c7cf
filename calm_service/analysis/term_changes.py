"""How two models' terms differ: regions and pairs that come and go, and each largest move."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.analysis.importance import pair_heights
from calm_service.analysis.profile import FeatureProfile, ModelProfile, PairProfile
from calm_service.analysis.regions import FALLBACK, Region, for_class, rule_words, with_rule
from calm_service.definition.arrays import Floats
from calm_service.definition.definition import Definition
from calm_service.definition.jumps import curve_jumps
from calm_service.definition.rules import Condition, LevelSet, Rule
from calm_service.definition.schema import Feature, Level
from calm_service.definition.terms import Link
from calm_service.definition.wording import describe_level

_ROUNDING = 1e-12

SharedOutput = tuple[Any, int, int]
"""A class, or `None` for a model's only output, and its index in the old and the new model."""


@dataclass(frozen=True)
class CurveChange:
    """The largest move of a feature's or a pair's term, and in words where it is."""

    feature: str
    largest: float
    where: str


@dataclass(frozen=True)
class PartChange:
    """A region or a pair, in words, that was `added` or else removed."""

    words: str
    added: bool


@dataclass(frozen=True)
class TermChanges:
    """The regions and pairs that only one model has, and the terms' moves, largest first."""

    regions: list[PartChange]
    pairs: list[PartChange]
    curves: list[CurveChange]


def shared_outputs(old: Definition, new: Definition) -> list[SharedOutput]:
    """Match the outputs of two models. One output does not compare with one for each class."""
    if len(old.terms) == 1 or len(new.terms) == 1:
        return [(None, 0, 0)] if len(old.terms) == len(new.terms) else []
    places = {label: i for i, label in enumerate(old.classes or ())}
    labels = enumerate(new.classes or ())
    return [(label, places[label], j) for j, label in labels if label in places]


def real_moves(old: ArrayLike, new: ArrayLike, link: Link) -> Floats:
    """New minus old, but 0 where either is NaN or they differ only by rounding.

    A value that is exported as a factor or as points comes back a few bits off.
    """
    were, are = np.broadcast_arrays(np.asarray(old, np.float64), np.asarray(new, np.float64))
    moves, sizes = np.nan_to_num(are - were), np.abs(np.nan_to_num([were, are]))
    size = sizes.max(initial=0.0 if link == "identity" else 1.0)
    return np.where(np.abs(moves) > _ROUNDING * size, moves, 0.0)


def find_term_changes(old: ModelProfile, new: ModelProfile) -> TermChanges:
    """Compare the terms on the features that both models have."""
    outputs = shared_outputs(old.definition, new.definition)
    coding = JointCoding([*old.definition.schema, *new.definition.schema])
    olds = {feature.name: feature for feature in old.features}
    changes = TermChanges([], [], [])
    comparable = {}
    for after in new.features:
        if before := olds.get(after.name):
            changes.regions.extend(_region_changes(before, after, coding))
            if (before.feature.kind == "text") == (after.feature.kind == "text"):
                comparable[after.name] = before, after
                changes.curves.extend(_largest(_curve_moves(before, after, outputs, coding)))
    had, has = _pairs_by_features(old), _pairs_by_features(new)
    for names, (pair, *_) in (had | has).items():
        if (names in had) != (names in has):
            changes.pairs.append(PartChange(pair.name, added=names in has))
        if names <= comparable.keys():
            sides = [comparable[feature.name] for feature in pair.features]
            moves = _pair_moves(pair.name, had.get(names, []), has.get(names, []), sides, outputs)
            changes.curves.extend(_largest(moves))
    changes.curves.sort(key=lambda change: -abs(change.largest))
    return changes


class JointCoding:
    """One numbering of both models' features and text levels, so that their rules compare."""

    def __init__(self, features: Iterable[Feature]) -> None:
        self._names: dict[tuple[str, bool], int] = {}
        self._levels: dict[Level, int] = {}
        for feature in features:
            self._names.setdefault((feature.name, feature.kind == "text"), len(self._names))
            for level in feature.levels or ():
                self._levels.setdefault(level, len(self._levels))

    def rule(self, term: FeatureProfile, index: int) -> Rule:
        """Recode a leaf's rule. The fallback and an unsplit feature have no conditions."""
        conditions: dict[int, Condition] = {}
        if term.leaves and index != FALLBACK:
            for j, condition in term.leaves[index].rule.conditions.items():
                feature = term.definition.schema[j]
                if is_text := feature.kind == "text":
                    inside = condition.contains([*feature.codes, np.inf, np.nan])
                    unseen, missing = inside[-2:].tolist()
                    named = zip(feature.levels or (), inside, strict=False)
                    codes = [self._levels[level] for level, holds in named if holds != unseen]
                    condition = LevelSet(codes, missing, negated=unseen)
                conditions[self._names[feature.name, is_text]] = condition
        return Rule(conditions)

    def leaves(self, term: FeatureProfile) -> dict[Rule, int]:
        return {self.rule(term, index): index for index in range(len(term.leaves))}


@dataclass(frozen=True)
class _Probes:
    """The values of a feature at which two terms can differ most, in each model's coding.

    The first `known` are numbers or levels. A missing value follows, and for a category an
    unseen level.
    """

    words: list[str]
    known: int
    old: Floats
    new: Floats


# A move is marked true where only an unusual row meets it.
_Move = tuple[bool, CurveChange]


def _largest(moves: Iterable[_Move]) -> Iterator[CurveChange]:
    """The largest usual move comes first, and the largest unusual one if it is larger still."""
    moves, least = list(moves), 0.0
    for unusual in (False, True):
        candidates = (change for mark, change in moves if mark == unusual)
        change = max(candidates, key=lambda c: abs(c.largest), default=None)
        if change and abs(change.largest) > least:
            least = abs(change.largest)
            yield change


def _region_changes(
    old: FeatureProfile, new: FeatureProfile, coding: JointCoding
) -> Iterator[PartChange]:
    for ours, theirs in ((old, new), (new, old)):
        kept = coding.leaves(theirs)
        for rule, index in coding.leaves(ours).items():
            if rule not in kept:
                words = with_rule(ours.name, rule_words(ours.definition, ours.index, index))
                yield PartChange(words, added=ours is new)


def _curve_moves(
    old: FeatureProfile, new: FeatureProfile, outputs: list[SharedOutput], coding: JointCoding
) -> Iterator[_Move]:
    """Every two regions that one row could be in are compared."""
    same_rules = coding.leaves(old).keys() == coding.leaves(new).keys()
    for label, i, j in outputs:
        olds = [(region, coding.rule(old, region.index)) for region in old.regions(i)]
        news = [(region, coding.rule(new, region.index)) for region in new.regions(j)]
        for (before, was), (after, now) in product(olds, news):
            if was == now if same_rules else was.overlaps(now):
                yield from _region_moves(old, new, before, after, label)
        if same_rules and new.leaves:
            fallbacks = old.region(FALLBACK, i), new.region(FALLBACK, j)
            yield from ((True, change) for _, change in _region_moves(old, new, *fallbacks, label))


def _region_moves(
    old: FeatureProfile, new: FeatureProfile, before: Region, after: Region, label: Any
) -> Iterator[_Move]:
    probes = _probes(old, new, [before.curve.x, after.curve.x, before.jumps, after.jumps])
    moves = real_moves(before.heights(probes.old), after.heights(probes.new), new.definition.link)
    for unusual, at in _peaks(moves, np.arange(len(moves)) >= probes.known):
        where = for_class(with_rule(probes.words[at], after.rule), label)
        yield unusual, CurveChange(new.name, float(moves[at]), where)


def _pairs_by_features(profile: ModelProfile) -> dict[frozenset[str], list[PairProfile]]:
    pairs: dict[frozenset[str], list[PairProfile]] = {}
    for pair in profile.pairs:
        pairs.setdefault(frozenset(feature.name for feature in pair.features), []).append(pair)
    return pairs


def _pair_moves(
    name: str,
    olds: list[PairProfile],
    news: list[PairProfile],
    sides: list[tuple[FeatureProfile, FeatureProfile]],
    outputs: list[SharedOutput],
) -> Iterator[_Move]:
    """A model without the pair adds nothing for it, and either may hold it transposed."""
    names = [new.name for _, new in sides]
    jumps: dict[str, list[Floats]] = {name: [] for name in names}
    for pair in (*olds, *news):
        for feature, axis in zip(pair.features, pair.tables[0].axes, strict=True):
            jumps[feature.name].append(curve_jumps(axis))
    rows, columns = (_probes(old, new, jumps[new.name]) for old, new in sides)
    odd = np.logical_or.outer(*(np.arange(len(p.new)) >= p.known for p in (rows, columns)))

    def heights(pair: PairProfile, output: int, first: Floats, second: Floats) -> Floats:
        if pair.features[0].name == names[0]:
            return pair_heights(pair.tables[output], first, second)
        return pair_heights(pair.tables[output], second, first).T

    for label, i, j in outputs:
        after = sum(heights(pair, j, rows.new, columns.new) for pair in news)
        before = sum(heights(pair, i, rows.old, columns.old) for pair in olds)
        moves = real_moves(before, after, sides[0][1].definition.link).ravel()
        for unusual, at in _peaks(moves, odd.ravel()):
            row, column = divmod(at, len(columns.new))
            where = f"({names[0]} {rows.words[row]}, {names[1]} {columns.words[column]})"
            yield unusual, CurveChange(name, float(moves[at]), for_class(where, label))


def _peaks(moves: Floats, unusual: Any) -> Iterator[tuple[bool, int]]:
    """Find the largest move among the usual places, and the largest among the unusual ones."""
    for mark in (False, True):
        if len(places := np.flatnonzero(unusual == mark)):
            yield mark, int(places[np.argmax(np.abs(moves[places]))])


def _probes(old: FeatureProfile, new: FeatureProfile, bends: list[Floats]) -> _Probes:
    if old.feature.levels is None or new.feature.levels is None:
        trained = [term.summary.edges for term in (old, new) if term.summary]
        knots = np.unique(np.concatenate([*bends, *trained]))
        knots = knots if len(knots) else np.zeros(1)
        # A rule has ten digits too. Fewer could name a value on the other side of a cut.
        words = [f"{side} {knot:.10g}" for side in ("at", "just below") for knot in knots]
        values = np.concatenate([knots, np.nextafter(knots, -np.inf), [np.nan]])
        return _Probes([*words, "if missing"], len(words), values, values)
    levels = list(dict.fromkeys([*new.feature.levels, *old.feature.levels]))
    words = [*(f"at {describe_level(level)}" for level in levels), "if missing", "if unseen"]
    return _Probes(
        words, len(levels), level_codes(old.feature, levels), level_codes(new.feature, levels)
    )


def level_codes(feature: Feature, levels: list[Level]) -> Floats:
    """Code some `levels` as this feature does, and then a missing value and an unseen level."""
    codes = dict(zip(feature.levels or (), feature.codes.tolist(), strict=True))
    return np.array([*(codes.get(level, np.inf) for level in levels), np.nan, np.inf])
