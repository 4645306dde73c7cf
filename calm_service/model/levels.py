"""Restating terms on a schema's levels, so that what an unseen level takes is explicit."""

from dataclasses import replace

import numpy as np

from calm_service.errors import ModelError, quoted
from calm_service.model.curve import Curve
from calm_service.model.rules import Condition, Interval, Leaf, LevelSet, Rule
from calm_service.model.schema import Feature, Schema
from calm_service.model.terms import FeatureTerms, ModelTerms

MAX_LISTED_LEVELS = 1 << 22


def on_levels(terms: ModelTerms, schema: Schema) -> ModelTerms:
    """The same terms, with only `levels` curves and level sets on categories, and no `fn`."""
    if len(schema) != len(terms.features):
        raise ModelError(f"{len(terms.features)} features have terms, but {len(schema)} are named")
    _check_size(terms, schema)
    return replace(terms, features=[_restated(term, schema) for term in terms.features])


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
