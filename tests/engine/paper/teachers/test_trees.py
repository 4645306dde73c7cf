import pickle

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from calm_service.engine import PDP
from calm_service.engine.paper.teachers.trees import histogram_boosting, xgboost
from tests.engine.generated import regional

X, Y = regional(500)
X[::6, 0] = X[::7, 1] = np.nan
X[:, 2] = X[:, 2].round(1)
# Some values lie exactly on thresholds.
GRID = np.array([[*np.unique(X[:, 2]), np.nan]])


@pytest.mark.parametrize("params", [{}, {"tree_method": "exact", "gamma": 1}, {"max_depth": 1}])
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_walking_xgboosts_trees_once_gives_its_predictions_at_every_value(task, params):
    teacher = xgboost(task, n_estimators=20, **params)
    teacher.fit(X, Y if task == "regression" else Y > 0)
    plain = PDP(X, teacher.forward).probe.teacher
    for feature in range(3):
        expected = plain.sweep(X, feature, GRID)
        assert teacher.sweep(X, feature, GRID) == pytest.approx(expected, abs=1e-5)
    assert np.array_equal(pickle.loads(pickle.dumps(teacher)).forward(X), teacher.forward(X))


@pytest.mark.parametrize(
    "params", [{"booster": "dart"}, {"objective": "reg:gamma"}, {"missing": 0}]
)
def test_an_xgboost_that_is_more_than_a_sum_of_trees_is_asked_value_by_value(params):
    teacher = xgboost("regression", n_estimators=3, **params)
    teacher.fit(np.nan_to_num(X), np.exp(Y))
    assert teacher.sweep(np.nan_to_num(X), 0, GRID) is None


def test_trees_that_do_not_give_xgboosts_own_predictions_are_not_used(monkeypatch):
    teacher = xgboost("regression", n_estimators=5)
    teacher.fit(X, Y)
    predict = teacher.model.predict
    monkeypatch.setattr(teacher.model, "predict", lambda *a, **k: 1.01 * predict(*a, **k))
    assert teacher.sweep(X, 2, GRID) is None


def test_histogram_boosting_needs_no_openmp_threads_on_a_small_table(monkeypatch):
    teacher, threads = histogram_boosting("regression", max_iter=5), []

    def spied(method):
        def run(*args, **kwargs):
            threads.extend(p["num_threads"] for p in threadpool_info() if p["user_api"] == "openmp")
            return method(*args, **kwargs)

        return run

    predict, many = teacher.model.predict, np.tile(X, (20, 1))
    monkeypatch.setattr(teacher.model, "fit", spied(teacher.model.fit))
    monkeypatch.setattr(teacher.model, "predict", spied(predict))
    with threadpool_limits(2, "openmp"):
        teacher.fit(X, Y)
        outputs = teacher.forward(many)
    assert set(threads) == {1}
    assert np.array_equal(outputs, predict(many))
