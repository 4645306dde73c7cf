import numpy as np
import pandas as pd
import pytest

from calm_service.engine import ALE, PDP, RHALE, Interval, Rule, ShapEffect, fit_partitions
from calm_service.engine.extremes import even_steps
from tests.engine.generated import THRESHOLD, regional, truth, truth_jac

X, _ = regional(600)
BELOW, ABOVE = Rule({1: Interval(hi=THRESHOLD)}), Rule({1: Interval(lo=THRESHOLD)})
EFFECTS = {
    "pdp": PDP,
    "ale": ALE,
    "rhale": lambda X, model: RHALE(X, model, truth_jac),
    "shap": lambda X, model: ShapEffect(X, model, budget=7),
}


def plain_pdp_heterogeneity(X, model, feature, rows):
    grid = even_steps(X[:, feature].min(), X[:, feature].max(), 30)
    ice = np.array([model(np.where(np.arange(3) == feature, v, X[rows])) for v in grid]).T
    variance = (ice - ice.mean(axis=1, keepdims=True)).var(axis=0)
    return np.sqrt(np.interp(X[rows, feature], grid, variance).mean())


@pytest.mark.parametrize("rule", [Rule({}), Rule({2: Interval(hi=0.2)})])
@pytest.mark.parametrize("feature", [0, 1])
def test_pdp_heterogeneity_is_the_root_of_the_centred_curves_variance(feature, rule):
    expected = plain_pdp_heterogeneity(X, truth, feature, rule.contains(X))
    assert PDP(X, truth).heterogeneity(feature, rule) == pytest.approx(expected)


def test_ale_heterogeneity_is_the_slopes_pooled_deviation_within_bins():
    bins = np.minimum((20 * (X[:, 0] - X[:, 0].min()) / np.ptp(X[:, 0])).astype(int), 19)
    slopes = pd.Series(truth_jac(X)[:, 0])
    pooled = ((slopes - slopes.groupby(bins).transform("mean")) ** 2).sum() / (len(X) - 20)
    assert ALE(X, truth).heterogeneity(0) == pytest.approx(np.sqrt(pooled) * X[:, 0].std())


@pytest.mark.parametrize("name", ["pdp", "ale", "rhale"])
def test_within_a_true_region_the_rows_agree_on_the_true_curve(name):
    effect = EFFECTS[name](X, truth)
    for rule, slope in ((BELOW, -3), (ABOVE, 3)):
        assert effect.heterogeneity(0, rule) < 1e-6
        assert np.diff(effect.curve(0, rule)([-0.5, 0.5])) == pytest.approx(slope)


@pytest.mark.parametrize("name", EFFECTS)
def test_every_effect_proposes_the_true_split(name):
    partition = EFFECTS[name](X, truth).find_regions(partition_features=[0])[0]
    cuts = {leaf.rule.conditions[1].lo for leaf in partition.leaves}
    assert min(abs(cut - THRESHOLD) for cut in cuts) < 0.1


def test_a_shap_curve_continues_in_a_straight_line():
    curve = ShapEffect(X[:200], lambda X: 2 * X[:, 0] + X[:, 1], budget=7).curve(0)
    assert np.diff(curve([-10, 0, 10])) == pytest.approx([20, 20])


@pytest.mark.parametrize("name", EFFECTS)
def test_a_surrogate_learns_what_the_teacher_does_with_a_missing_value(name):
    gaps = X[:300].copy()
    gaps[::4, 2] = np.nan

    def teacher(X):
        return truth(np.nan_to_num(X)) + 5 * np.isnan(X[:, 2])

    model = fit_partitions(EFFECTS[name](gaps, teacher), {})
    assert np.diff(model.predict([[0, 0, 0], [0, 0, np.nan]])) == pytest.approx(5, abs=0.15)
    assert list(model.to_model().predictor.learned_missing) == [False, False, True]


def test_the_teacher_is_read_on_no_more_rows_than_asked_for():
    calls = []
    PDP(X, lambda X: calls.append(len(X)) or truth(X), nof_instances=50).heterogeneity(0)
    assert sum(calls) == 50 * 30


def test_a_rare_level_of_a_large_category_takes_the_average_effect():
    frame = pd.DataFrame({"shop": [f"s{i % 64:02}" for i in range(640)] + ["tiny"]})
    model = fit_partitions(PDP(frame, lambda X: X[:, 0]), {})
    assert model.predict({"shop": ["tiny"]}) == pytest.approx(model.terms().intercept)


def test_rhale_without_derivatives_says_what_it_needs():
    with pytest.raises(ValueError, match="needs derivatives"):
        RHALE(X, truth).curve(0)


@pytest.mark.parametrize(("start", "unit"), [(1.7e9, 1), (0, 1e-9)], ids=["timestamps", "tiny"])
def test_shap_tells_values_apart_however_close_they_are(start, unit):
    rows = X[:100] * [unit, 1, 1] + [start, 0, 0]
    curve = ShapEffect(rows, lambda X: (X[:, 0] - start) / unit + X[:, 1], budget=7).curve(0)
    assert np.diff(curve([start, start + unit])) == pytest.approx(1, abs=1e-3)
