import warnings

import numpy as np
import pytest

from calm_service import CALMRegressor, InputWarning
from calm_service.engine.data.training import TrainingData

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(size=(2000, 3))
Y = 100 + 4 * X[:, 0] + RANDOM.normal(0, 0.5, 2000)


def fitted_target(y):
    return TrainingData.read(X).with_target(y, "regression").y


@pytest.mark.parametrize("slips", [{700: 1e4}, {700: 0}, {700: 1e9, 900: -999, 1100: 1010}])
def test_mistyped_targets_are_survived_and_the_first_is_named_by_its_row(slips):
    y, weights = Y.copy(), np.arange(2000) >= 100
    y[list(slips)] = list(slips.values())
    with pytest.warns(InputWarning, match='row 700: the target "y" is .* fitted as the nearer'):
        estimator = CALMRegressor().fit(X, y, weights)
    assert np.abs(estimator.predict(X) - 100 - 4 * X[:, 0]).mean() < 0.1


def test_many_wild_targets_are_named_and_kept():
    y = np.where(np.arange(2000) % 130 == 5, 9999, Y)
    with pytest.warns(InputWarning, match="row 5: .* 15 more.* leave them out"):
        assert (fitted_target(y) == y).all()


@pytest.mark.parametrize(
    "y",
    [
        RANDOM.lognormal(0, 2, 2000),
        np.where(RANDOM.random(2000) < 0.003, 5000.0, 0),
        np.where(X[:, 1] > 0.997, 1e4, Y),
    ],
    ids=["a long tail", "rare claims", "explained by a feature"],
)
def test_large_targets_that_belong_are_left_alone(y):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (fitted_target(y) == y).all()
