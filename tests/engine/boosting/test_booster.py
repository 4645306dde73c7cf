import numpy as np
import pytest

from calm_service.definition.rules import Interval, Partition, Rule
from calm_service.definition.schema import Feature
from calm_service.engine.boosting import Booster, BoostSettings, SearchLimits
from calm_service.engine.boosting.masked import MaskedTerms
from calm_service.engine.fitters.masked import MaskedTransform

SCHEMA = (Feature("a"), Feature("b"), Feature("c", ("p", "q", "r", "s")))
BY_B = Partition([Rule({1: Interval(hi=0, missing=True)}), Rule({1: Interval(lo=0)})])


def table(rows=4000, seed=0):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.uniform(-1, 1, (rows, 2)), random.integers(0, 4, rows)])
    return X, random.normal(size=rows)


def fit(X, y, partitions=None, weights=None, task="regression", **settings):
    settings = BoostSettings.of(settings)
    booster = Booster(X, SCHEMA, y, weights, task=task, random_state=0, settings=settings)
    return booster.fit(partitions or {})


def score(terms, X):
    return terms.intercept + sum(feature.value(X) for feature in terms.features)


def rms(values):
    return np.sqrt(np.mean(values**2))


def truth(X):
    return np.where(X[:, 1] < 0, np.sin(3 * X[:, 0]), X[:, 0] > 0.4) + X[:, 1] ** 2 + X[:, 2] / 2


def test_curves_recover_the_truth_in_each_region():
    (X, noise), (fresh, _) = table(), table(seed=1)
    terms = fit(X, truth(X) + 0.3 * noise, {0: BY_B})
    assert rms(score(terms, fresh) - truth(fresh)) < 0.06
    assert all(abs(feature.value(X).mean()) < 1e-9 for feature in terms.features)
    assert 0 < terms.features[0].curves[0].spread.mean() < 0.05


def test_a_classifier_recovers_the_log_odds():
    (X, _), (fresh, _) = table(20_000), table(seed=1)
    y = np.random.default_rng(2).logistic(size=len(X)) < 2 * truth(X) - 3
    terms = fit(X, y.astype(float), {0: BY_B}, task="classification")
    assert terms.link == "logit"
    assert rms(score(terms, fresh) - (2 * truth(fresh) - 3)) < 0.25


def test_levels_reach_their_weighted_means():
    X, noise = table()
    X[:, :2] = 0
    y, weights = 10 * X[:, 2] + noise, np.where(noise > 0, 3.0, 1.0)
    fitted = score(fit(X, y, weights=weights), X)
    for level in range(4):
        rows = X[:, 2] == level
        assert fitted[rows] == pytest.approx(np.average(y[rows], weights=weights[rows]), abs=0.04)


def test_a_rare_class_that_one_level_holds_does_not_overshoot():
    X, noise = table(20_000)
    X[:, 2] = np.arange(len(X)) < 200
    y = np.where(X[:, 2] == 1, noise > -0.84, noise > 3).astype(float)
    p = 1 / (1 + np.exp(-score(fit(X, y, task="classification", learning_rate=1), X)))
    assert p[:200].mean() == pytest.approx(y[:200].mean(), abs=0.05)


def test_the_difference_of_two_correlated_features_is_learned_in_few_rounds():
    X, noise = table()
    X[:, 1] = X[:, 0] + 0.1 * X[:, 1]
    wanted = 10 * (X[:, 1] - X[:, 0])
    assert rms(score(fit(X, wanted + 0.3 * noise, max_rounds=60), X) - wanted) < 0.1


def test_boosting_stops_before_it_fits_noise():
    X, noise = table()
    assert score(fit(X, noise), X).std() < 0.05


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9)])
def test_the_targets_units_do_not_matter(scale, offset):
    X, noise = table()
    y = truth(X) + 0.3 * noise
    moved = score(fit(X, y * scale + offset, {0: BY_B}), X)
    assert rms((moved - offset) / scale - truth(X)) < 0.06


def test_missing_values_are_learned_only_where_training_saw_them():
    X, noise = table()
    X[:400, 0] = X[400:800, 2] = np.nan
    y = 3 * np.isnan(X[:, 0]) - 2 * np.isnan(X[:, 2]) + 0.1 * noise
    a, b, c = (feature.fallback for feature in fit(X, y).features)
    assert a.missing - a(0.0) == pytest.approx(3, abs=0.05)
    assert c.missing - c(0.0) == pytest.approx(-2, abs=0.05)
    assert b.missing is None


@pytest.mark.parametrize("special_values", [[-999, 0.5], {"a": [-999, 0.5]}, {0: [0.5, -999]}])
def test_each_special_value_gets_its_own_even_on_a_monotone_curve(special_values):
    X, noise = table()
    X[:100, 0], X[100:200, 0] = -999, 0.5
    y = np.select([X[:, 0] == -999, X[:, 0] == 0.5], [5, -4], X[:, 0]) + 0.1 * noise
    curve = fit(X, y, special_values=special_values, monotone={"a": 1}).features[0].fallback
    got = curve([-999, 0.5, -1000, -998, 0.4999, 0.5001]) - curve(0.0)
    assert got == pytest.approx([5, -4, -1, -1, 0.5, 0.5], abs=0.1)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_monotone_constraint_holds_in_every_region(task, direction):
    X, noise = table()
    wavy = np.where(X[:, 1] < 0, 2 * X[:, 0] + np.sin(9 * X[:, 0]), -X[:, 0])
    y = direction * wavy + 0.3 * noise
    y = y if task == "regression" else (y > 0).astype(float)
    with_it, against = fit(X, y, {0: BY_B}, task=task, monotone={0: direction}).features[0].curves
    for curve in (with_it, against):
        assert (direction * np.diff(curve.y) >= 0).all()
    assert np.ptp(with_it.y) > 3
    assert np.ptp(against.y) < 0.5


def test_the_whole_model_is_monotone_after_a_search():
    X, noise = table()
    y = np.where(X[:, 0] < 0, 2, -2) * X[:, 1] + X[:, 0] + 0.1 * noise
    booster = Booster(X, SCHEMA, y, random_state=0, settings=BoostSettings(monotone={"a": 1}))
    terms = booster.fit(booster.search(SearchLimits()).partitions)
    assert (score(terms, X + np.array([0.3, 0, 0])) >= score(terms, X)).all()


def test_the_terms_score_alike_on_the_masked_design_even_where_no_leaf_claims_a_row():
    X, noise = table()
    X[:50, 0] = np.nan
    partial = Partition([Rule({1: Interval(hi=-0.5)}), Rule({1: Interval(lo=0)})])
    a = np.nan_to_num(X[:, 0])
    wanted = np.select([X[:, 1] < -0.5, X[:, 1] >= 0], [a, -a], 2.0) + X[:, 2]
    y = wanted + 0.1 * noise
    design, mask = MaskedTransform({0: partial}, 3, SCHEMA).transform(X)

    terms = fit(X, y, {0: partial})
    predicted, curves = MaskedTerms(terms).predict(design, mask), MaskedTerms(terms).curves()
    assert predicted == pytest.approx(score(terms, X))
    assert rms(predicted - wanted) < 0.05
    amounts = [
        np.where(mask[:, c], curve(design[:, c]), curves.inactive[c])
        for c, curve in enumerate(curves.columns)
    ]
    assert curves.intercept + sum(amounts) == pytest.approx(predicted)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("rows", [2, 20, 600])
def test_degenerate_columns_and_few_rows_fit(task, rows):
    x = np.random.default_rng(0).normal(size=rows)
    numbers = [x, x, np.ones(rows), np.full(rows, np.nan), np.sign(x) * 1e308]
    levels = [np.arange(rows), np.arange(rows) == 0, np.full(rows, np.nan)]
    X = np.column_stack(numbers + levels)
    schema = tuple(Feature(str(j), None if j < 5 else tuple(range(rows))) for j in range(8))
    y = (x > 0).astype(float)
    booster = Booster(X, schema, y, task=task, random_state=0)
    fitted = score(booster.fit(booster.search(SearchLimits()).partitions), X)
    assert np.isfinite(fitted).all()
    assert rows == 2 or np.corrcoef(fitted, y)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outer_bags": 0}, "outer_bags must be an integer"),
        ({"max_bins": 1.5}, "max_bins must be an integer"),
        ({"learning_rate": 2}, "learning_rate must be in"),
        ({"n_jobs": 2}, 'not "n_jobs".*curve_fitter="ebm"'),
        ({"monotone": [1, 0, 0]}, "monotone must map"),
        ({"monotone": {"a": "up"}}, r"monotone\['a'\] must be"),
        ({"monotone": {"z": 1}}, 'monotone names "z"'),
        ({"monotone": {"c": 1}}, '"c" has levels'),
        ({"special_values": ["x"]}, "special_values must be finite numbers"),
        ({"special_values": {"a": [np.nan]}}, "special_values must be finite numbers"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(ValueError, match=message):
        fit(*table(50), **settings)
