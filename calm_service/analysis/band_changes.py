"""Each band of a curve, and each cell of a pair's table, whose value differs between two models."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from calm_service.analysis.importance import pair_heights
from calm_service.analysis.profile import FeatureProfile, ModelProfile, PairProfile
from calm_service.analysis.regions import FALLBACK, Region, for_class, with_rule
from calm_service.analysis.term_changes import (
    JointCoding,
    SharedOutput,
    level_codes,
    real_moves,
    shared_outputs,
)
from calm_service.definition.arrays import Floats
from calm_service.definition.jumps import curve_jumps
from calm_service.definition.rules import Interval
from calm_service.definition.wording import describe_condition, describe_level


@dataclass(frozen=True)
class BandChange:
    """What the `term` adds in each model, for the rows that `where` describes."""

    term: str
    where: str
    old: float
    new: float


def find_band_changes(old: ModelProfile, new: ModelProfile) -> Iterator[BandChange]:
    """List them for the regions and the pairs that both models have."""
    outputs = shared_outputs(old.definition, new.definition)
    coding = JointCoding([*old.definition.schema, *new.definition.schema])
    olds = {term.name: term for term in old.features}
    shared = {
        term.name: (olds[term.name], term)
        for term in new.features
        if term.name in olds and olds[term.name].feature.kind == term.feature.kind
    }
    for before, after in shared.values():
        had, has = coding.leaves(before), coding.leaves(after)
        regions = [(had[rule], index) for rule, index in has.items() if rule in had]
        if had.keys() == has.keys():
            regions.append((FALLBACK, FALLBACK) if has else (0, 0))
        for label, i, j in outputs:
            for was, now in regions:
                region = after.region(now, j)
                for words, *values in _of_curves(before, after, before.region(was, i), region):
                    where = for_class(with_rule(words, region.rule), label)
                    yield BandChange(after.name, where, *values)
    pairs = {pair.name: pair for pair in old.pairs}
    for pair in new.pairs:
        if pair.name in pairs and all(side.name in shared for side in pair.features):
            yield from _of_tables(pairs[pair.name], pair, outputs)


def _of_curves(
    old: FeatureProfile, new: FeatureProfile, before: Region, after: Region
) -> Iterator[tuple[str, float, float]]:
    if (
        before.curve == after.curve
        and before.missing == after.missing
        and old.feature == new.feature
    ):
        return
    is_sloping = new.feature.levels is None and "linear" in (before.curve.kind, after.curve.kind)
    cuts = np.unique(np.concatenate([before.jumps, after.jumps]))
    if is_sloping:
        knots = np.unique(np.concatenate([before.curve.x, after.curve.x, cuts]))
        # A change of an outer slope shows at a point beyond the last knot.
        knots = np.r_[knots[0] - 1, knots, knots[-1] + 1]
        words = [f"{new.name} is {knot:.10g}" for knot in knots] + [f"{new.name} is missing"]
        olds = news = np.append(knots, np.nan)
    else:
        if new.feature.levels is None:
            starts = np.append(-np.inf, cuts)
            values = np.nan_to_num([before.heights(starts), after.heights(starts)], nan=np.inf)
            # Neighbouring bands with the same two values are one change.
            cuts = cuts[(values[:, 1:] != values[:, :-1]).any(axis=0)]
        words, olds, news = _bands(old, new, cuts)
    were, are = before.heights(olds), after.heights(news)
    for at in np.flatnonzero(real_moves(were, are, new.definition.link)).tolist():
        yield words[at], float(were[at]), float(are[at])


def _of_tables(
    old: PairProfile, new: PairProfile, outputs: list[SharedOutput]
) -> Iterator[BandChange]:
    axes = zip(old.features, new.features, old.tables[0].axes, new.tables[0].axes, strict=True)
    (rows, old_rows, new_rows), (columns, old_columns, new_columns) = (
        _bands(before, after, np.union1d(curve_jumps(was), curve_jumps(now)))
        for before, after, was, now in axes
    )
    for label, i, j in outputs:
        were = pair_heights(old.tables[i], old_rows, old_columns)
        are = pair_heights(new.tables[j], new_rows, new_columns)
        moves = real_moves(were, are, new.features[0].definition.link)
        for row, column in np.argwhere(moves).tolist():
            where = for_class(f"{rows[row]} and {columns[column]}", label)
            yield BandChange(new.name, where, float(were[row, column]), float(are[row, column]))


def _bands(
    old: FeatureProfile, new: FeatureProfile, cuts: Floats
) -> tuple[list[str], Floats, Floats]:
    """The levels, or the ranges between `cuts`, in words, with a coded value in each model."""
    feature, missing = new.feature, f"{new.name} is missing"
    if feature.levels is None:
        ends = pairwise([-np.inf, *cuts[np.isfinite(cuts)].tolist(), np.inf])
        spans = [Interval(lo, hi) for lo, hi in ends]
        words = [describe_condition(feature, span, new.summary) for span in spans]
        starts = np.array([*(span.lo for span in spans), np.nan])
        return [*words, missing], starts, starts
    levels = list(dict.fromkeys([*feature.levels, *(old.feature.levels or ())]))
    words = [f"{new.name} is {describe_level(level)}" for level in levels]
    words += [missing, f"{new.name} is unseen"]
    return words, level_codes(old.feature, levels), level_codes(feature, levels)
