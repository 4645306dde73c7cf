"""The summary of an edited model, where the training rows are not at hand.

A term that is as it was keeps its exact statistics. An edited one keeps them too, plus what the
edit changes on rows that are drawn from the histograms.
"""

from dataclasses import replace

import numpy as np

from calm_service.definition.background import (
    FeatureStatistics,
    LeafStatistics,
    OutputStatistics,
    PairStatistics,
)
from calm_service.definition.definition import Definition
from calm_service.definition.summary import Summary, region_shares, typical_rows
from calm_service.definition.terms import ModelTerms, PairTerm
from calm_service.scoring.predictor import Predictor, measure

_ROWS = 1 << 14


def carried_summary(parent: Predictor, new: Definition) -> Summary | None:
    """The summary of `parent`, brought up to date for the terms of `new`."""
    if (summary := parent.summary) is None:
        return None
    old = replace(parent.definition, summary=None)
    X, shares = typical_rows(summary, old.schema, _ROWS)
    before, after = measure(old, X, shares), measure(new, X, shares)
    assert before.importances is not None and after.importances is not None
    features = []
    for j, feature in enumerate(summary.features):
        was, now = float(before.importances[j]), float(after.importances[j])
        # A ratio, so that a curve that is flattened is left with no importance.
        importance = feature.importance * (now / was) if was and feature.importance else now
        term, regions = new.terms[0].features[j], feature.region_shares
        if term.leaves != old.terms[0].features[j].leaves:
            regions = region_shares(term, X, shares)
        features.append(replace(feature, importance=importance, region_shares=regions))
    background = summary.background
    if background is not None:
        parts = old.terms, new.terms, background.outputs, before.outputs, after.outputs
        importances = np.array([feature.importance for feature in features])
        background = replace(
            background, outputs=tuple(map(_output, *parts)), importances=importances
        )
    return replace(summary, features=tuple(features), background=background, digest=None, scores=())


def _output(
    old: ModelTerms,
    new: ModelTerms,
    exact: OutputStatistics,
    before: OutputStatistics,
    after: OutputStatistics,
) -> OutputStatistics:
    features = [
        _feature(exact.features[j], before.features[j], after.features[j])
        if term.leaves == old.features[j].leaves
        else after.features[j]
        for j, term in enumerate(new.features)
    ]
    pairs, places = [], {_layout(pair): place for place, pair in enumerate(old.pairs)}
    for pair, estimate in zip(new.pairs, after.pairs, strict=True):
        place = places.get(_layout(pair))
        pairs.append(
            estimate if place is None else _pair(exact.pairs[place], before.pairs[place], estimate)
        )
    return OutputStatistics(tuple(features), tuple(pairs))


def _layout(pair: PairTerm) -> tuple[object, ...]:
    return pair.features, pair.axes, pair.values.shape


def _feature(
    exact: FeatureStatistics, before: FeatureStatistics, after: FeatureStatistics
) -> FeatureStatistics:
    leaves = []
    for own, was, now in zip(exact.leaves, before.leaves, after.leaves, strict=True):
        # The drawn rows know nothing of how the conditions go together, but the exact shares do.
        scale = np.divide(
            own.shares, was.shares, out=np.ones(len(own.shares)), where=was.shares > 0
        )
        leaves.append(LeafStatistics(own.shares, own.means + (now.means - was.means) * scale))
    return FeatureStatistics(exact.mean + (after.mean - before.mean), tuple(leaves))


def _pair(exact: PairStatistics, before: PairStatistics, after: PairStatistics) -> PairStatistics:
    return replace(exact, mean=exact.mean + (after.mean - before.mean))
