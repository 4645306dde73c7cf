"""A fitted model names no rare level, and keeps no row's extreme."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import calm_service as calm
from calm_service import CALMRegressor
from calm_service.engine import PDP, Curve, fit_chain, fit_partitions
from tests.engine.generated import DrawnLines, Lines

pytestmark = pytest.mark.filterwarnings("ignore::calm_service.InputWarning")


def towns(rows=900):
    """A fifth of the rows are in hamlets of three, where `pay` acts the other way and adds 4."""
    rng = np.random.default_rng(0)
    town = rng.choice(["city", "port", "village"], rows).astype(object)
    town[:180] = [f"hamlet {i // 3}" for i in range(180)]
    X = pd.DataFrame({"town": town, "pay": rng.uniform(-1, 1, rows)})
    X["branch"] = pd.Categorical(np.r_[[987_654_321] * 4, rng.integers(1, 4, rows - 4)])
    rare = X["town"].str.startswith("hamlet")
    y = np.where(rare, 4 - 3 * X["pay"], 3 * X["pay"]) + (X["town"] == "port")
    return X, y + rng.normal(0, 0.1, rows), rare


X, Y, RARE = towns()
SURROGATE = {"selection": "r2_gain", "curve_fitter": "surrogate", "partition_features": ["pay"]}
EBM = {"outer_bags": 1, "max_rounds": 200, "smoothing_rounds": 0, "n_jobs": 1, "learning_rate": 0.2}
FITS = {
    "default": {},
    "ebm": {"curve_fitter": "ebm", "curve_fitter_params": EBM},
    "pdp": {**SURROGATE, "teacher_params": {"min_samples_leaf": 2}},
    "ale": {**SURROGATE, "effect": "ale", "teacher": "xgb", "teacher_params": {"n_estimators": 60}},
}


class KnotsAtTheEnds(DrawnLines):
    def _line(self, slope):
        x = np.array([X["pay"].min(), X["pay"].max()])
        return Curve(x, slope * x, "linear", slopes=(slope, slope))


def stored(estimator, tmp_path):
    estimator.save(tmp_path / "m.calm")
    return (tmp_path / "m.calm").read_bytes() + pickle.dumps(estimator)


@pytest.mark.parametrize("settings", FITS.values(), ids=FITS)
def test_rare_levels_are_not_stored_and_score_as_their_pool(settings, tmp_path):
    estimator = CALMRegressor(**settings).fit(X, Y)
    data = stored(estimator, tmp_path)
    assert b"hamlet" not in data and np.float64(987_654_321).tobytes() not in data
    model = calm.load(tmp_path / "m.calm")
    assert [f.levels for f in model.schema] == [("city", "port", "village"), None, (1, 2, 3)]
    assert np.sqrt(np.mean((model.predict(X) - Y)[RARE] ** 2)) < 1
    assert np.array_equal(model.predict(X[RARE].assign(town="new")), model.predict(X[RARE]))
    assert model.predict(X).mean() == pytest.approx(Y.mean(), abs=0.05)
    assert model.contributions(X) == pytest.approx(model.with_baseline(X).contributions(X))


@pytest.mark.parametrize("fitter", [Lines(), DrawnLines()])
def test_a_users_fitter_gets_one_code_for_the_pool_in_fitting_and_in_predicting(fitter):
    table = X[["town"]].replace(["port", "village"], "city")
    estimator = CALMRegressor(curve_fitter=fitter, partitions={}).fit(table, 5.0 * RARE)
    assert estimator.predict(table) == pytest.approx(5.0 * RARE)
    assert b"hamlet" not in pickle.dumps(estimator)


def test_rows_of_weight_zero_do_not_count_towards_a_level():
    weights = np.where(X["town"] == "port", (X["town"] == "port").cumsum() <= 4, 1)
    assert CALMRegressor().fit(X, Y, weights).to_model().schema[0].levels == ("city", "village")


def test_a_teacher_is_asked_about_the_rows_real_levels():
    encoder = make_column_transformer((OneHotEncoder(), ["town"]))
    y = X["town"].str.len() + X["town"].str.endswith("7") * 10.0
    on_frame = make_pipeline(encoder, LinearRegression()).fit(X, y)
    by_code = y.groupby(X["town"]).mean().to_numpy()
    for teacher in (on_frame, lambda rows: by_code[rows[:, 0].astype(int)]):
        predicted = fit_partitions(PDP(X, teacher), {}).predict(X)
        assert predicted == pytest.approx(y.where(~RARE, y[RARE].mean()), abs=1e-3)


def test_a_pickled_chain_is_refitted_with_the_same_pool():
    estimator = CALMRegressor().fit(X, Y)
    chain = pickle.loads(pickle.dumps(estimator.chain_))
    again = fit_chain(chain, X, Y, curve_fitter="boost", random_state=42)
    assert np.array_equal(again.predict(X), estimator.predict(X))


def test_written_regions_send_the_pool_with_the_first_rare_level_that_they_name():
    regions = [
        {"town": ["hamlet 1", "hamlet 2"]},
        {"town": ["city", "port", "village", "hamlet 3"]},
    ]
    with pytest.warns(UserWarning, match='"hamlet 3" and "hamlet 1" of "town" have fewer than 5'):
        estimator = CALMRegressor(partitions={"pay": regions}).fit(X, Y)
    assert estimator.score(X, Y) > 0.99


@pytest.mark.parametrize(
    "settings",
    [
        *FITS.values(),
        {**SURROGATE, "effect": "rhale", "teacher": "mlp", "teacher_params": {"epochs": 20}},
        {"curve_fitter": KnotsAtTheEnds()},
    ],
    ids=[*FITS, "rhale", "own"],
)
def test_neither_the_file_nor_a_pickle_has_a_columns_extreme(settings, tmp_path):
    estimator = CALMRegressor(**settings).fit(X, Y)
    kept = stored(estimator, tmp_path)
    for extreme in (X["pay"].min(), X["pay"].max()):
        assert extreme.tobytes() not in kept and extreme.tobytes()[::-1] not in kept


def test_a_rule_that_parts_only_missing_values_does_not_hold_the_least_value():
    rng = np.random.default_rng(0)
    x, pay = rng.uniform(-1, 1, (2, 2000))
    pay[:600] = np.nan
    table, y = {"x": x, "pay": pay}, np.where(np.isnan(pay), 3, -3) * x
    estimator = CALMRegressor(partition_features=["x"]).fit(table, y)
    missing, known = (leaf.rule.conditions[1] for leaf in estimator.partitions_[0].leaves)
    assert missing.missing and missing.hi == known.lo < np.nanmin(pay)
    assert estimator.score(table, y) > 0.99


def test_moving_a_cut_off_an_extreme_leaves_the_rows_scores():
    class Top(Lines):
        def predict(self, X, mask):
            return 1.0 * (X[:, 0] >= pay.max())

        def curves(self):
            return calm.AdditiveTerms(0, [Curve([pay.min(), pay.max()], [9, 0, 1])], [0])

    pay = X["pay"].to_numpy()
    model = fit_partitions(None, {}, X=pay[:, None], y=Y, curve_fitter=Top()).to_model()
    assert not np.isin(model.terms().features[0].fallback.x, pay).any()
    assert model.predict(pay[:, None]) == pytest.approx(1.0 * (pay == pay.max()))


def test_a_threshold_that_a_row_of_another_region_happens_to_have_stays_where_it_is():
    rng = np.random.default_rng(0)
    x, pay, kind = rng.uniform(-1, 1, (3, 6000))
    pay[np.flatnonzero(kind < -0.5)[0]] = 0.5
    y = np.where(kind < 0, 9, np.where(pay < 0.5, 3, -3)) * x + rng.normal(0, 0.1, 6000)
    estimator = CALMRegressor(partition_features=[0]).fit(np.c_[x, pay, kind], y)
    conditions = (leaf.rule.conditions.get(1) for leaf in estimator.partitions_[0].leaves)
    assert {c.hi for c in conditions if c} == {0.5, np.inf}
