import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import root_mean_squared_error

from calm_service import CALMClassifier, CALMRegressor


def visits(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.choice(list("pq"), rows), "day": random.integers(0, 5, rows)})
    chance = 1 / (1 + np.exp(1 - 0.5 * X.day + (X.shop == "p")))
    return X.assign(month=random.integers(0, 12, rows), y=random.random(rows) < chance), chance


@pytest.mark.parametrize(
    ("columns", "unit"),
    [
        (["shop", "day"], 1),
        (["shop", "day"], 1e-4),
        (["shop", "day"], 1e6),
        (["shop", "day", "month"], 1),
    ],
)
def test_counts_give_the_chances_of_the_cases_that_they_count(columns, unit):
    table, chance = visits(20_000)
    counted = table[[*columns, "y"]].value_counts().reset_index()
    estimator = CALMClassifier().fit(counted[["shop", "day"]], counted.y, counted["count"] * unit)
    assert root_mean_squared_error(chance, estimator.predict_proba(table)[:, 1]) < 0.015
    assert len(estimator.data_.cases.y) < 201_000


def test_a_level_is_rare_by_its_cases_and_not_by_its_counted_rows():
    X, y = pd.DataFrame({"shop": list("ppqqrr")}), [0, 1] * 3
    model = CALMClassifier().fit(X, y, [900, 100, 100, 900, 3, 1]).to_model()
    assert model.schema[0].levels == ("p", "q")
    assert model.predict_proba({"shop": ["p", "q"]})[:, 1] == pytest.approx([0.1, 0.9], abs=0.02)


def test_the_means_of_a_small_grid_are_fitted_as_their_cases_would_be():
    table, _ = visits(20_000)
    means = table.groupby(["shop", "day"]).y.agg(["mean", "size"]).reset_index()
    estimator = CALMRegressor().fit(means[["shop", "day"]], means["mean"], means["size"])
    assert estimator.predict(means) == pytest.approx(means["mean"], abs=0.03)


@pytest.mark.parametrize("coarse", [False, True])
def test_a_surveys_weights_are_no_evidence_of_anything(coarse):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(1500, 4)), random.random(1500) < 0.5
    X, weights = X.round() if coarse else X, random.integers(200, 3000, 1500)
    estimator = CALMClassifier().fit(X, y, weights)
    assert estimator.data_.counts is None and estimator.decision_function(X).std() < 0.2
    rescaled = CALMClassifier().fit(X, y, weights / 7)
    assert rescaled.decision_function(X) == pytest.approx(estimator.decision_function(X), abs=1e-4)


def test_exposures_as_weights_recover_the_rate():
    random = np.random.default_rng(0)
    X, years = random.uniform(size=(4000, 2)), random.integers(1, 30, 4000)
    rate = 0.2 + 0.4 * X[:, 0]
    estimator = CALMRegressor().fit(X, random.poisson(rate * years) / years, years)
    assert root_mean_squared_error(rate, estimator.predict(X)) < 0.015


def test_scoring_on_a_counted_table_holds_out_a_share_of_each_row():
    counted = visits(20_000)[0].drop(columns="month").value_counts().reset_index()
    estimator = CALMClassifier().fit(counted[["shop", "day"]], counted.y, counted["count"])
    shares = estimator.data_.cases.held_out_shares(0.2, np.random.default_rng(0))
    assert shares == pytest.approx(0.2, abs=0.07)
