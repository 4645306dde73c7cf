"""A fitted model credits the feature that chooses another's region."""

import numpy as np
import pytest

from calm_service import CALMClassifier, CALMRegressor


def test_a_switch_gets_the_rise_that_it_causes_though_it_sits_in_anothers_curves():
    rng = np.random.default_rng(0)
    X = {"load": rng.normal(size=8000), "faulty": rng.random(8000) < 0.1}
    log_odds = np.where(X["faulty"], 2 - 0.5 * X["load"], 1.5 * X["load"] - 1)
    estimator = CALMClassifier(partition_features=["load"])
    model = estimator.fit(X, rng.logistic(size=8000) < log_odds).to_model()
    rows = {"load": [0.0, -1.0], "faulty": [True, False]}
    assert model.contributions(rows)[0] == pytest.approx([0, 2.7], abs=0.3)
    reasons = model.score_batch(rows, reasons=2).reasons
    assert reasons.feature[0, 0] == 1
    assert reasons.feature[1].tolist() == [-1, -1]


def test_the_two_features_of_a_pure_interaction_are_equally_important():
    rng = np.random.default_rng(0)
    X = {"angle": rng.uniform(-1, 1, 3000), "mirrored": rng.random(3000) < 0.5}
    estimator = CALMRegressor().fit(X, np.where(X["mirrored"], -1, 1) * X["angle"])
    assert np.abs(estimator.term_values(X)).mean(axis=0) == pytest.approx([0.5, 0], abs=0.05)
    assert estimator.importances() == pytest.approx([0.25, 0.25], abs=0.03)
