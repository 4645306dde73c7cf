"""Models that are hard to show, and their tables."""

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
from calm_service.model.summary import summarize
from calm_service.tables.coding import encode
from tests.models import churn_model, churn_table

MARKUP = ("<script>alert(1)</script>", "[red]", "$x$", "$\\broken{$", '_a "b" & c')


def _fitted(features, schema, table, link="identity", **fields):
    coded = encode(table, schema)
    terms = ModelTerms(0.3, link, features).centred(coded)
    return Model(terms, schema, summary=summarize(terms, schema, coded), **fields)


def markup_case():
    """(model, X, y), with each of `MARKUP` as a feature, a level and a calibrator's category."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(MARKUP, 300) for name in MARKUP})
    schema = [Feature(name, MARKUP) for name in MARKUP]
    curves = [Curve(range(5), rng.normal(size=5), "levels") for _ in range(7)]
    rules = [Rule({1: LevelSet([0, 2])}), Rule({1: LevelSet([0, 2], True, negated=True)})]
    features = [FeatureTerms(0, curves[5:], rules, curves[0])]
    features += [FeatureTerms.unsplit(j, curves[j]) for j in range(1, 5)]
    model = _fitted(features, schema, X, "logit", classes=MARKUP[1:3], target=MARKUP[3])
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
    model = _fitted(features, schema, X)
    return model, X, model.score_batch(X).score + rng.normal(size=400)


def calibrated_case(rows=3000):
    """(model, X, y) of churn, which is likelier in business than the raw score says."""
    model, X = churn_model(), churn_table(rows)
    logits = model.decision_function(X)
    truth = 1 / (1 + np.exp(-logits - 1.5 * (X.segment == "business").to_numpy()))
    y = np.random.default_rng(1).random(rows) < truth
    calibrator = CategoryCalibrator().fit(logits, y, X.segment)
    return model.with_calibrator(calibrator, by="segment"), X, np.where(y, "yes", "no")
