from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import (
    CategoryCalibrator,
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    Interval,
    LevelSet,
    Model,
    ModelTerms,
    Rule,
    _kernels,
)
from calm_service.data.coding import encode
from tests.models import (
    churn_model,
    churn_table,
    on,
    random_model_with_pairs,
    random_rows,
    rides_model,
    rides_table,
)
from tests.reference import shapley_values

pytestmark = pytest.mark.filterwarnings("ignore::calm_service.errors.InputWarning")


def switch(depth=1, rest=0):
    """`x` counts only where `depth` other features are all positive. `rest` more do nothing."""
    rule = Rule({j + 1: Interval(lo=0) for j in range(depth)})
    host = FeatureTerms(0, [Curve([0], [-1, 1])], [rule], Curve.constant(0))
    others = [FeatureTerms.unsplit(j + 1, Curve.constant(0)) for j in range(depth + rest)]
    names = ["x", *map(str, range(len(others)))]
    return Model(ModelTerms(0, "identity", [host, *others]), names)


@pytest.mark.parametrize("seed", range(30))
def test_contributions_are_the_shapley_values_by_brute_force(seed):
    model = random_model_with_pairs(seed, classes=None if seed % 3 else ("a", "b", "c"))
    X, background = random_rows(model, 3, seed), random_rows(model, 5, seed + 99)
    weights = np.random.default_rng(seed).random(len(background))
    shares = (weights / weights.sum()).tolist()
    expected = [
        [shapley_values(terms, row, background.tolist(), shares) for row in X.tolist()]
        for terms in model.definition.terms
    ]
    against = Model.from_bytes(model.with_baseline(background, weights).to_bytes())
    assert against.digest == model.digest
    mean = np.average(model.decision_function(background), axis=0, weights=weights)
    assert_allclose(against.baseline, mean, rtol=0, atol=1e-9)
    for backend in _kernels.available_backends():
        found = np.atleast_3d(on(against, backend).contributions(X))
        assert_allclose(found, np.moveaxis(expected, 0, 2), rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_against_the_intercept_they_add_up_whatever_is_known_of_the_rows(seed):
    bare = random_model_with_pairs(seed, classes=None if seed % 3 else ("a", "b", "c"))
    X = random_rows(bare, 300, seed)
    fitted = bare.fitted_on(encode(X, bare.schema))
    histograms = replace(fitted.summary, background=None)
    for model in (bare, fitted, Model(bare.definition.terms, bare.schema, summary=histograms)):
        assert_array_equal(model.baseline, model.intercept)
        scores = model.score_batch(X, contributions=True)
        assert_allclose(scores.contributions.sum(1) + model.baseline, scores.score, atol=1e-9)
        assert_array_equal(scores.contributions, model.contributions(X))


def test_a_centred_model_is_explained_against_its_training_rows():
    model, table = rides_model(), rides_table(500)
    coded = encode(table, model.schema)
    fitted = Model(model.terms().centred(coded), model.schema).fitted_on(coded)
    exact = model.with_baseline(table)
    assert_allclose(fitted.contributions(table), exact.contributions(table), atol=1e-9)
    assert_allclose(fitted.predictor.importances, abs(exact.contributions(table)).mean(0))
    assert_allclose(exact.predictor.importances, fitted.predictor.importances)


def test_histograms_alone_come_close_where_features_are_independent():
    model, table = rides_model(), rides_table(20_000)
    coded = encode(table, model.schema)
    exact = Model(model.terms().centred(coded), model.schema).fitted_on(coded)
    estimated = Model(exact.terms(), exact.schema, summary=replace(exact.summary, background=None))
    assert_allclose(estimated.contributions(table), exact.contributions(table), atol=1.5)
    assert_allclose(estimated.predictor.importances, exact.predictor.importances, rtol=0.05)


def test_a_feature_that_only_chooses_the_region_gets_its_share():
    corners = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1.0]])
    model = switch().with_baseline(corners)
    assert model.term_values(corners[3:]).tolist() == [[1, 0]]
    assert model.contributions(corners[3:]).tolist() == [[0.75, 0.25]]


def test_a_term_too_large_to_table_gives_the_same_values():
    def model_with(cuts):
        curves = [Curve(cuts, np.sign([-1, *cuts]) * size) for size in (1, 3)]
        rules = [Rule({1: Interval(hi=0)}), Rule({1: Interval(lo=0), 2: LevelSet([1])})]
        rest = [FeatureTerms.unsplit(j, Curve.constant(0)) for j in (1, 2)]
        terms = [FeatureTerms(0, curves, rules, Curve.constant(0.5)), *rest]
        return Model(ModelTerms(0, "identity", terms), ["x", "u", Feature("v", (0, 1))])

    X = np.random.default_rng(0).integers(-1, 2, (50, 3)).astype(float)
    small, large = model_with(np.array([1.0])), model_with(np.arange(1.0, 70_000))
    assert_array_equal(
        small.with_baseline(X).contributions(X), large.with_baseline(X).contributions(X)
    )


def test_a_rule_on_ten_features_is_explained_and_one_on_eleven_is_refused_by_name():
    X = np.where(np.random.default_rng(0).random((64, 12)) < 0.9, 1.0, -1.0)
    deep, deeper = switch(10, rest=1).with_baseline(X), switch(11).fitted_on(X)
    assert_allclose(deep.contributions(X).sum(1) + deep.baseline, deep.predict(X), atol=1e-12)
    assert_array_equal(deeper.term_values(X).sum(1), deeper.predict(X))
    with pytest.raises(InputError, match='"x" has a rule on 11 other features'):
        deeper.contributions(X)


def test_a_baseline_keeps_the_calibrator_and_the_groups():
    table = churn_table()
    calibrator = CategoryCalibrator().fit(np.linspace(-2, 2, 200), table.calls > 1, table.segment)
    model = churn_model().with_calibrator(calibrator, "segment").with_reason_groups({"g": ["plan"]})
    against = model.with_baseline(table[:50])
    assert_array_equal(against.predict_proba(table), model.predict_proba(table))
    assert against.reason_names == model.reason_names


@pytest.mark.parametrize(
    ("rows", "weights", "message"),
    [
        (0, None, "no rows"),
        (2, [1], "1 weights for 2"),
        (2, [1, -1], "row 1: a weight"),
        (2, [1, np.nan], "row 1: a weight"),
        (2, [1, "heavy"], 'row 1: "weights" needs a number'),
        (2, [0, 0], "zero"),
    ],
)
def test_a_baseline_of_nothing_is_refused(rows, weights, message):
    with pytest.raises(InputError, match=message):
        churn_model().with_baseline(churn_table(rows), weights)
