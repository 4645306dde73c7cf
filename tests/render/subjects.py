"""Models that are hard to show, and their tables."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calm_service import (
    CategoryCalibrator,
    Curve,
    Feature,
    FeatureTerms,
    Interval,
    LevelSet,
    Model,
    ModelTerms,
    Rule,
)
from calm_service.data.coding import encode
from calm_service.definition.terms import PairTerm
from tests.models import churn_model, churn_table, rides_model, rides_table

MARKUP = ("<script>alert(1)</script>", "[red]", "$x$", "$\\broken{$", '_a "b" & c')


def fitted(terms, schema, table, **fields):
    return Model(terms, schema, **fields).fitted_on(encode(table, schema))


def _centred(features, schema, table, link="identity", pairs=(), **fields):
    terms = ModelTerms(0.3, link, features, pairs).centred(encode(table, schema))
    return fitted(terms, schema, table, **fields)


def steps(cuts):
    """A pair's axis with a bin between each two cuts, and a last one for a missing value."""
    return Curve(cuts, np.arange(len(cuts) + 1), missing=len(cuts) + 1)


def levels(codes):
    """A pair's axis with a bin for each level, one for an unseen level, and one for missing."""
    count = len(codes)
    return Curve(codes, np.arange(count), "levels", other=count, missing=count + 1)


def random_pair(rng, features, axes, size=1.0):
    shape = [int(axis.missing) + 1 for axis in axes]
    return PairTerm(features, axes, rng.normal(size=shape) * size)


def _rides_pairs(rng, size):
    hours, warmth = steps([6.5, 9.5, 16.5, 19.5]), steps([0.2, 0.35, 0.8])
    return [
        random_pair(rng, (0, 1), (hours, warmth), size),
        random_pair(rng, (4, 0), (levels([0, 1, 2]), steps([11.5])), size / 2),
        random_pair(rng, (3, 2), (levels([1, 2, 3, 4]), levels([0, 1])), size / 4),
    ]


def pairs_case():
    """(model, X, y) of rides, with pairs of numbers, of levels and of both."""
    rng, model, X = np.random.default_rng(0), rides_model(), rides_table()
    terms = replace(model.terms(), pairs=_rides_pairs(rng, 60))
    model = fitted(terms, model.schema, X, target="rides")
    return model, X, model.predict(X) + rng.normal(size=len(X))


def classes_case(classes=("walk", "bus", "bike")):
    """(model, X, y) of many classes, with the regions of `rides_model` and some pairs."""
    rng, model, X = np.random.default_rng(0), rides_model(), rides_table(600)

    def redrawn(curve):
        return replace(curve, y=rng.normal(size=len(curve.y)), other=0.0, missing=0.0)

    def of_a_class(feature):
        curves = [redrawn(curve) for curve in feature.curves]
        return replace(feature, curves=curves, fallback=curves[0])

    features = [[of_a_class(f) for f in model.terms().features] for _ in classes]
    terms = [ModelTerms(rng.normal(), "softmax", each, _rides_pairs(rng, 1)) for each in features]
    terms = [replace(each.centred(encode(X, model.schema)), intercept=0.1) for each in terms]
    model = fitted(terms, model.schema, X, classes=classes, target="mode")
    noisy = model.decision_function(X) + rng.gumbel(size=(len(X), len(classes)))
    return model, X, np.array(classes)[noisy.argmax(axis=1)]


def claims_case():
    """(model, X, y) of counts under the log link, with an offset and an exposure."""
    rng, model, X = np.random.default_rng(0), churn_model(), churn_table(400)
    X = X.assign(base=rng.normal(size=len(X)).round(2), years=rng.integers(1, 9, len(X)) / 2)
    terms = replace(model.terms(), link="log")
    model = fitted(terms, model.schema, X, target="claims", offset="base", exposure="years")
    return model, X, rng.poisson(model.predict(X))


def markup_case():
    """(model, X, y), with each of `MARKUP` as a feature, a level and a calibrator's category."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(MARKUP, 300) for name in MARKUP})
    schema = [Feature(name, MARKUP) for name in MARKUP]
    curves = [Curve(range(5), rng.normal(size=5), "levels") for _ in range(7)]
    rules = [Rule({1: LevelSet([0, 2])}), Rule({1: LevelSet([0, 2], True, negated=True)})]
    features = [FeatureTerms(0, curves[5:], rules, curves[0])]
    features += [FeatureTerms.unsplit(j, curves[j]) for j in range(1, 5)]
    pairs = [random_pair(rng, (j, j + 1), (levels(range(5)),) * 2) for j in (0, 2)]
    model = _centred(features, schema, X, "logit", pairs, classes=MARKUP[1:3], target=MARKUP[3])
    y = rng.random(300) < model.predict_proba(X)[:, 1]
    calibrator = CategoryCalibrator().fit(model.decision_function(X), y, X[MARKUP[2]])
    return model.with_calibrator(calibrator, by=MARKUP[2]), X, np.where(y, MARKUP[2], MARKUP[1])


def crowded_case(width=100):
    """(model, X, y), with long names, 41 levels, long tails, and tiny and huge numbers."""
    rng = np.random.default_rng(0)
    places = tuple(f"Outlying-US(Guam-USVI-etc) {i}"[-(3 + i) :] for i in range(41))
    X = {"native-country": rng.choice(places, 400)}
    schema = [Feature("native-country", places)]
    features = [FeatureTerms.unsplit(0, Curve(range(41), rng.normal(size=41), "levels"))]
    rules = [
        Rule({0: LevelSet([30, 35, 40], negated=negated), 1: side})
        for negated in (False, True)
        for side in (Interval(hi=0.25), Interval(lo=0.25))
    ]
    for j in range(1, width):
        name, z = (
            f"sensor_{j}" + "_mean_over_the_previous_ninety_days" * (j % 3),
            rng.normal(size=400),
        )
        X[name] = [z + 1e9, z, np.exp(2 * z) * 1e3, z * 1e-5, np.where(z > 2, np.nan, z)][j % 5]
        cuts = np.nanquantile(X[name], np.linspace(0.03, 0.97, 19))
        walks = rng.normal(size=(4, 20)).cumsum(axis=1) * 10.0 ** (3 - j % 7)
        curves = [Curve(cuts, walk, spread=np.abs(walk) / 9) for walk in walks]
        split = j % 7 == 0
        schema.append(Feature(name))
        features.append(FeatureTerms(j, curves[: 1 + 3 * split], rules * split, curves[0]))
    X = pd.DataFrame(X)
    axes = [levels(range(41)), *(steps(term.fallback.x) for term in features[1:6])]
    pairs = [random_pair(rng, (j - 1, j), (axes[j - 1], axes[j])) for j in range(1, len(axes))]
    model = _centred(features, schema, X, pairs=pairs)
    return model, X, model.score_batch(X).score + rng.normal(size=400)


def calibrated_case(rows=3000):
    """(model, X, y) of churn, which is likelier in business than the raw score says."""
    model, X = churn_model(), churn_table(rows)
    logits = model.decision_function(X)
    truth = 1 / (1 + np.exp(-logits - 1.5 * (X.segment == "business").to_numpy()))
    y = np.random.default_rng(1).random(rows) < truth
    calibrator = CategoryCalibrator().fit(logits, y, X.segment)
    return model.with_calibrator(calibrator, by="segment"), X, np.where(y, "yes", "no")
