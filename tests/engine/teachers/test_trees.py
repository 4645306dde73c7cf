import pickle

import numpy as np
import pytest

from calm_service.engine import PDP
from calm_service.engine.teachers.trees import xgboost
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
    plain = PDP(X, teacher.forward)._teacher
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
