"""Small models for tests, made by hand or at random, and tables for them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from calm_service import (
    Curve,
    Feature,
    FeatureTerms,
    Interval,
    LevelSet,
    Model,
    ModelTerms,
    PairTerm,
    Rule,
)
from calm_service.data.coding import encode


def on(model, backend=None, threads=1):
    """The model, made to score on this back end and this many threads."""
    model.predictor.kernel = model.predictor.kernel.on(backend, threads)
    return model


def _levels(x, y, **fields):
    return Curve(x, y, "levels", **fields)


def _summarized(terms, schema, table, **fields):
    return Model(terms, schema, **fields).fitted_on(encode(table, schema))


def rides_table(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "hr": rng.integers(0, 24, rows),
            "temp": rng.random(rows).round(2),
            "workingday": rng.random(rows) < 0.7,
            "season": rng.integers(1, 5, rows),
            "weather": rng.choice(["clear", "mist", "rain"], rows),
        }
    )


def rides_model():
    """A regressor with every kind of feature and curve. Only `temp` has learned a missing value."""
    schema = [
        Feature("hr"),
        Feature("temp"),
        Feature("workingday", (False, True)),
        Feature("season", (1, 2, 3, 4)),
        Feature("weather", ("clear", "mist", "rain")),
    ]
    hours = FeatureTerms(
        0,
        [
            Curve([6.5, 9.5, 16.5, 19.5], [-120, 200, 10, 250, -40]),
            Curve([9.5, 18.5], [-110, 60, -70]),
            Curve([9.5, 18.5], [-100, 180, -30]),
        ],
        [
            Rule({2: LevelSet([1])}),
            Rule({2: LevelSet([0]), 1: Interval(hi=0.35)}),
            Rule({2: LevelSet([0]), 1: Interval(lo=0.35, missing=True)}),
        ],
        Curve([7.5, 19.5], [-115, 130, -42]),
    )
    rest = [
        Curve([0.1, 0.7, 0.9], [-60, 50, 20], "linear", missing=-7.0),
        _levels([0, 1], [-4, 2]),
        _levels([1, 2, 3, 4], [-30, 10, 25, -5], other=1.5),
        _levels([0, 1, 2], [12, -3, -55], other=-2.5),
    ]
    features = [hours, *(FeatureTerms.unsplit(j, curve) for j, curve in enumerate(rest, 1))]
    terms = ModelTerms(190.0, "identity", features)
    return _summarized(terms, schema, rides_table(), target="rides")


def churn_table(rows=200, seed=0):
    """The features of `churn_model`, and `segment`, which is none."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "minutes": rng.gamma(6, 30, rows).round(1),
            "calls": rng.poisson(2, rows),
            "plan": rng.choice(["basic", "plus", "007"], rows),
            "country": rng.choice(["DE", "NA", "US"], rows),
            "segment": rng.choice(["retail", "business"], rows),
        }
    )


def churn_model():
    """A classifier of "no" and "yes", with the logit link."""
    schema = [
        Feature("minutes"),
        Feature("calls"),
        Feature("plan", ("007", "basic", "plus")),
        Feature("country", ("DE", "NA", "US")),
    ]
    minutes = FeatureTerms(
        0,
        [Curve([150, 250], [-0.5, 0.1, 2.4]), Curve([200], [-0.2, 0.3])],
        [Rule({2: LevelSet([1])}), Rule({2: LevelSet([1], missing=True, negated=True)})],
        Curve.constant(0.0),
    )
    rest = [
        Curve([1.5, 3.5], [-0.4, -0.1, 2.0], missing=0.25),
        _levels([0, 1, 2], [0.3, 0.2, -0.5]),
        _levels([0, 1, 2], [-0.2, 0.35, -0.1]),
    ]
    features = [minutes, *(FeatureTerms.unsplit(j, curve) for j, curve in enumerate(rest, 1))]
    terms = ModelTerms(-0.8, "logit", features)
    return _summarized(terms, schema, churn_table(), classes=("no", "yes"), target="churned")


def _random_points(rng, count):
    draws = [rng.normal(size=count), rng.standard_cauchy(count), rng.integers(-3, 4, count) * 1.0]
    return draws[rng.integers(3)]


def _random_curve(rng, feature):
    fields = {"other": rng.normal(), "missing": rng.normal() if rng.random() < 0.5 else None}
    if feature.levels is not None:
        return _levels(np.sort(feature.codes), rng.normal(size=len(feature.levels)), **fields)
    x = np.unique(_random_points(rng, rng.choice([1, 2, 7, 90])))
    kind = str(rng.choice(["step", "step", "linear", "levels"]))
    if kind == "linear" and rng.random() < 0.5:
        fields["slopes"] = tuple(rng.normal(size=2))
    return Curve(x, rng.normal(size=len(x) + (kind == "step")), kind, **fields)


def _random_rules(rng, schema):
    """The leaves of a random tree, some of them dropped."""
    rules = [{}]
    for j in rng.permutation(len(schema))[: rng.integers(4)]:
        missing, closed = (bool(flag) for flag in rng.random(2) < 0.5)
        if schema[j].levels is None:
            cut = _random_points(rng, 1)[0]
            left = Interval(hi=cut, hi_closed=closed, missing=missing)
            right = Interval(lo=cut, lo_closed=not closed, missing=closed and not missing)
        else:
            chosen = schema[j].codes[rng.random(len(schema[j].levels)) < 0.5]
            left, right = LevelSet(chosen, missing), LevelSet(chosen, not missing, negated=True)
        rules = [{**rule, j: side} for rule in rules for side in (left, right)]
    return [Rule(rule) for rule in rules if rule and rng.random() < 0.85]


def random_model(seed):
    """A model of numbers and numeric levels, so that a float matrix is a table for it."""
    rng = np.random.default_rng(seed)
    schema = [
        Feature(f"x{j}", tuple(rng.permutation(7)[:4] - 3) if rng.random() < 0.3 else None)
        for j in range(rng.integers(1, 8))
    ]
    features = []
    for j, feature in enumerate(schema):
        rules, fallback = _random_rules(rng, schema), _random_curve(rng, feature)
        curves = [_random_curve(rng, feature) for _ in rules] or [fallback]
        features.append(FeatureTerms(j, curves, rules, fallback, rng.normal()))
    return Model(ModelTerms(rng.normal(), "logit" if seed % 2 else "identity", features), schema)


def _random_axis(rng, feature, length):
    fields = {"other": rng.integers(length), "missing": rng.integers(length)}
    if feature.levels is not None:
        return _levels(
            np.sort(feature.codes), rng.integers(length, size=len(feature.levels)), **fields
        )
    cuts = np.unique(_random_points(rng, 3))
    return Curve(cuts, rng.integers(length, size=len(cuts) + 1), **fields)


def random_model_with_pairs(seed, classes=None):
    """`random_model` with pair tables and, given more than two `classes`, terms for each."""
    rng, first = np.random.default_rng([seed, 1]), random_model(seed)
    schema, shared, outputs = first.schema, [], []
    for _ in range(rng.integers(1, 4) if len(schema) > 1 else 0):
        features = rng.permutation(len(schema))[:2]
        axes = [_random_axis(rng, schema[j], n) for j, n in zip(features, (3, 4), strict=True)]
        shared.append((features, axes))
    for _ in classes or [None]:
        features = []
        for feature, term in zip(schema, first.terms().features, strict=True):
            fallback = _random_curve(rng, feature)
            curves = [_random_curve(rng, feature) for _ in term.leaves] or [fallback]
            features.append(replace(term, curves=curves, fallback=fallback, average=rng.normal()))
        pairs = [PairTerm(*pair, rng.normal(size=(3, 4))) for pair in shared]
        link = "softmax" if classes else first.link
        outputs.append(ModelTerms(rng.normal(), link, features, pairs))
    return Model(outputs, schema, classes=classes)


def random_rows(model, rows=300, seed=0):
    """Values at each cut and one float either side of it, odd values, and ordinary ones."""
    rng = np.random.default_rng(seed)
    terms, pairs = model.terms(0).features, model.terms(0).pairs
    columns = []
    for term in terms:
        conditions = [leaf.rule.conditions.get(term.feature) for t in terms for leaf in t.leaves]
        ends = [end for c in conditions if isinstance(c, Interval) for end in (c.lo, c.hi)]
        sides = (side for pair in pairs for side in zip(pair.features, pair.axes, strict=True))
        ends += [cut for j, axis in sides if j == term.feature for cut in axis.x]
        cuts = np.concatenate([ends, [0], term.fallback.x, *(curve.x for curve in term.curves)])
        cuts = cuts[np.isfinite(cuts)]
        near = np.concatenate([cuts, cuts, np.nextafter(cuts, np.inf), np.nextafter(cuts, -np.inf)])
        pools = [near, [np.nan, np.inf, -np.inf, -0.0, 0.0], _random_points(rng, 50)]
        draws = [rng.choice(pool, rows) for pool in pools]
        columns.append(np.choose(rng.choice(3, rows, p=[0.5, 0.1, 0.4]), draws))
    return np.column_stack(columns)
