import numpy as np
import pytest

from calm_service import CALMRegressor
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Feature
from calm_service.engine.boosting import Booster
from calm_service.engine.data.folds import Folds


def table(seed=0, rows=4000, columns=2):
    random = np.random.default_rng(seed)
    return random.uniform(-1, 1, (rows, columns)), random.normal(size=rows)


def curves(X, y, levels=None, **options):
    schema = tuple(Feature(str(j), levels) for j in range(X.shape[1]))
    terms = Booster(X, schema, y, random_state=0, **options).fit({})
    return [feature.fallback for feature in terms.features]


def travel(curve):
    return np.abs(np.diff(curve.y)).sum()


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_straight_line_comes_out_straight_and_in_few_steps(task):
    for seed in range(4):
        X, noise = table(seed)
        y = 2 * X[:, 0] + noise
        if task == "classification":
            y = (np.random.default_rng(seed + 9).logistic(size=len(X)) < 2 * X[:, 0]).astype(float)
        line, nothing = curves(X, y, task=task)
        assert 3.5 < travel(line) < 5
        assert travel(nothing) < 0.5
        assert len(nothing.y) < 30


def test_a_real_jump_is_sharp_and_the_curve_beside_it_is_smooth():
    X, noise = table()
    curve, _ = curves(X, X[:, 0] + 2 * (X[:, 0] > 0.3) + 0.5 * noise)
    assert curve(0.32) - curve(0.28) == pytest.approx(2.04, abs=0.15)
    assert travel(curve) < 4.3


def test_a_spike_is_kept_where_many_rows_have_it_and_not_where_one_does():
    X, noise = table()
    X = X.round(2)
    y = X[:, 0] + 2 * (X[:, 0] == 0.5) + noise
    y[np.flatnonzero(X[:, 0] == -0.5)[0]] += 25
    curve, _ = curves(X, y)
    assert curve(0.5) - curve(0.48) > 1.3
    assert abs(curve(-0.5) - curve(-0.48)) < 0.15


def test_a_value_of_its_own_for_each_whole_number_is_kept():
    X, noise = table()
    X = (20 * X).round()
    own = np.random.default_rng(1).normal(size=41)
    curve, _ = curves(X, own[X[:, 0].astype(int) + 20] + noise)
    assert np.std(curve(np.arange(-20.0, 21)) - own) < 0.15


def test_nearly_equal_features_share_their_effect():
    X, noise = table()
    X[:, 1] = X[:, 0] + 0.01 * X[:, 1]
    for curve in curves(X, 2 * X[:, 0] + noise):
        assert 1 < curve(0.9) - curve(-0.9) < 2.6


def test_a_rare_level_is_shrunk_and_a_common_one_is_not():
    random = np.random.default_rng(0)
    level = np.r_[np.repeat(np.arange(20), 300), np.repeat([20], 5)]
    effects = np.r_[0.2 * np.resize([1, -1], 20), 0.8]
    noise = random.normal(size=len(level))
    noise -= (np.bincount(level, noise) / np.bincount(level))[level]
    (curve,) = curves(level[:, None].astype(float), effects[level] + noise, tuple(range(21)))
    assert curve.y[:20] == pytest.approx(effects[:20], abs=0.03)
    assert 0 < curve.y[20] < 0.3


def test_what_the_rows_of_a_group_share_is_not_taken_for_fine_structure():
    X, shared = table(rows=300)
    group = np.repeat(np.arange(300), 12)
    y = (X[:, 0] + shared)[group] + 0.2 * table(1, len(group))[1]
    line, nothing = curves(X[group], y, folds=Folds(y, group))
    assert travel(line) < 4
    assert travel(nothing) < 1


def test_the_bands_cover_the_true_curves_nine_times_in_ten_and_are_no_wider_than_that_needs():
    scores = []
    for seed in range(12):
        X, noise = table(seed, 2000, 3)
        truth = np.column_stack([X[:, 0], np.sin(5 * X[:, 1]), np.abs(X[:, 2])])
        for curve, x, true in zip(curves(X, truth.sum(axis=1) + noise), X.T, truth.T, strict=True):
            scores.append(np.abs(curve(x) - true + true.mean()) / Curve(curve.x, curve.spread)(x))
    assert np.mean(np.array(scores) <= 1) > 0.87
    assert np.mean(np.array(scores) <= 0.6) < 0.87


def test_a_count_has_no_wider_band_between_its_ends():
    random = np.random.default_rng(0)
    X = random.integers(0, 4, (4000, 1)).astype(float)
    model = CALMRegressor().fit(X, X[:, 0] + random.normal(size=4000)).to_model()
    # The standard error of a mean of 1,000 rows is 0.03.
    assert model.terms().features[0].curves[0].spread.max() < 0.07
