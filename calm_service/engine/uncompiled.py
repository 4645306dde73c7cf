"""Curves that are Python functions, as tables that a `Model` can score."""

from dataclasses import replace

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Schema
from calm_service.definition.terms import ModelTerms


def has_functions(terms: ModelTerms, schema: Schema) -> bool:
    """Whether a number's curve is a function. A category's is exact when listed by level."""
    numbers = (own for own in terms.features if schema[own.feature].levels is None)
    return any(curve.fn is not None for own in numbers for curve in own.curves)


def tabulated(terms: ModelTerms, schema: Schema, points: list[Floats]) -> ModelTerms:
    """`terms` with each function as a broken line that is exact at its feature's `points`."""
    if not has_functions(terms, schema):
        return terms
    features = []
    for own, feature, values in zip(terms.features, schema, points, strict=True):
        curves = [*own.curves, own.fallback]
        if feature.levels is None:
            curves = [_through(curve, values) for curve in curves]
        features.append(replace(own, curves=curves[:-1], fallback=curves[-1]))
    return replace(terms, features=features)


def _through(curve: Curve, values: Floats) -> Curve:
    if curve.fn is None:
        return curve
    x = np.unique(values[np.isfinite(values)])
    x = x if len(x) else np.zeros(1)
    return Curve(x, curve(x), "linear", missing=curve.missing)
