import numpy as np
import pytest

from calm_service import Model
from calm_service.model.summary import summarize
from calm_service.tables.coding import encode
from calm_service.views.drift import measure_drift
from tests.models import rides_model, rides_table


def drifts(X):
    terms, schema = rides_model().terms(), rides_model().schema
    summary = summarize(terms, schema, encode(rides_table(20_000), schema))
    card = Model(terms, schema, summary=summary)._card()
    return {drift.name: drift for drift in measure_drift(card, encode(X, schema))}


def test_the_training_rows_have_not_drifted():
    assert max(drift.index for drift in drifts(rides_table(20_000)).values()) < 1e-12


@pytest.mark.parametrize("rows", [1, 10, 30, 100, 1000])
def test_a_sample_of_the_same_population_is_not_called_a_shift(rows):
    verdicts = {d.verdict for seed in range(1, 6) for d in drifts(rides_table(rows, seed)).values()}
    assert verdicts <= {"", "too few rows to tell"}


def test_only_the_columns_that_moved_are_called_shifted():
    X = rides_table(2000, seed=1)
    X = X.assign(temp=X.temp**3, weather=X.weather.replace("mist", "hail"))
    X = X.assign(hr=X.hr.where(X.hr < 20, 99), season=X.season.where(X.season > 1))
    found = drifts(X)
    assert [name for name, drift in found.items() if not drift.verdict] == ["workingday"]
    assert found["weather"].novel == pytest.approx((X.weather == "hail").mean())
    assert found["hr"].novel == pytest.approx((X.hr == 99).mean())
    assert found["season"].missing == pytest.approx(X.season.isna().mean())


def test_the_index_is_the_population_stability_index():
    before = rides_table(20_000).workingday.mean()
    after = np.arange(1000) < 400
    index = (0.4 - before) * (np.log(0.4 / before) - np.log(0.6 / (1 - before)))
    assert drifts(rides_table(1000).assign(workingday=after))["workingday"].index == pytest.approx(
        index
    )
