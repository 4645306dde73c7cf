"""A category's levels: finding a value among them, and restating terms on them."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition, Interval, Leaf, LevelSet, Rule
from calm_service.definition.schema import Feature, Schema
from calm_service.definition.terms import FeatureTerms, ModelTerms, PairTerm
from calm_service.errors import ModelError, quoted

MAX_LISTED_LEVELS = 1 << 22


def level_places(feature: Feature, coded: Floats) -> NDArray[np.intp]:
    """Each coded value's index in `feature.levels`, or their count if it is not there."""
    codes = feature.codes
    order, count = np.argsort(codes), len(codes)
    places = Curve(codes[order], order.astype(np.float64), "levels", count, missing=count)
    return places(coded).astype(np.intp)


def on_levels(terms: ModelTerms, schema: Schema) -> ModelTerms:
    """The same terms, with only `levels` curves and level sets on categories, and no `fn`.

    What an unseen level takes is then explicit.
    """
    if len(schema) != len(terms.features):
        raise ModelError(f"{len(terms.features)} features have terms, but {len(schema)} are named")
    _check_size(terms, schema)
    features = [_restated(term, schema) for term in terms.features]
    return replace(terms, features=features, pairs=[_pair(pair, schema) for pair in terms.pairs])


def _pair(pair: PairTerm, schema: Schema) -> PairTerm:
    for j, axis in zip(pair.features, pair.axes, strict=True):
        if schema[j].levels is not None and axis.kind != "levels":
            raise ModelError(f"a pair's axis for {quoted(schema[j].name)} must list its levels")
    return pair


def _check_size(terms: ModelTerms, schema: Schema) -> None:
    """Restating a rule or a curve lists its category's levels, so a small file could ask for
    a great deal of memory."""
    listed = 0
    for term in terms.features:
        features = [term.feature for curve in term.curves if curve.kind != "levels"]
        for leaf in term.leaves:
            features += [j for j, c in leaf.rule.conditions.items() if isinstance(c, Interval)]
        listed += sum(len(schema[j].levels or ()) for j in features)
    if listed > MAX_LISTED_LEVELS:
        raise ModelError(
            f"intervals and curves on categories stand for {listed} levels, over the limit of "
            f"{MAX_LISTED_LEVELS}; give level sets and `levels` curves"
        )


def _restated(term: FeatureTerms, schema: Schema) -> FeatureTerms:
    feature = schema[term.feature]
    leaves = [
        Leaf(Rule({j: _condition(c, schema[j]) for j, c in leaf.rule.conditions.items()}))
        for leaf in term.leaves
    ]
    curves = [_curve(curve, feature, term.average) for curve in term.curves]
    fallback = _curve(term.fallback, feature, term.average) if leaves else curves[0]
    return replace(term, curves=curves, leaves=leaves, fallback=fallback)


def _condition(condition: Condition, feature: Feature) -> Condition:
    if feature.levels is None or isinstance(condition, LevelSet):
        return condition
    return LevelSet(feature.codes[condition.contains(feature.codes)], condition.missing)


def _curve(curve: Curve, feature: Feature, average: float) -> Curve:
    if curve.fn is None and (feature.levels is None or curve.kind == "levels" or not len(curve.x)):
        return curve
    if feature.levels is None:
        raise ModelError(
            f"a curve of {quoted(feature.name)} is a Python function (`fn`) with no exact stored "
            "form, so it can be neither compiled nor saved; its `x` and `y` are only a sampling"
        )
    codes = np.sort(feature.codes)
    other = curve.other if curve.kind == "levels" else average
    return Curve(codes, curve(codes), "levels", other, missing=curve.missing)
