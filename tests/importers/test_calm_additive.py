import copy
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import calm_service as calm
from benchmarks.importing import largest_difference, rows_at_cuts
from benchmarks.tables import NAMES, load_table

peer = pytest.importorskip("calm_additive")
pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected", "ignore:Feature type")

QUICK_EBM = {"outer_bags": 1, "max_rounds": 30, "n_jobs": 1}


def fit(X, y, role="Regressor", **settings):
    if "curve_fitter" not in settings:
        settings["curve_fitter_params"] = QUICK_EBM
    defaults = {
        "teacher_params": {"n_estimators": 30, "max_depth": 4, "n_jobs": 1},
        "partitioner_params": {"numerical_features_grid_size": 4},
        "min_r2_gain": 0.002,
    }
    return getattr(peer, f"CALM{role}")(**defaults | settings).fit(X, y)


def assert_exact(fitted, X):
    model = calm.import_model(fitted, check_on=X)
    for rows in (X, rows_at_cuts(model, X)):
        assert largest_difference(fitted, model, rows) < 1e-9
    return model


@pytest.fixture(scope="module")
def fitted(trips):
    return fit(*trips, partition_features="all")


@pytest.fixture(scope="module")
def model(fitted):
    return calm.import_model(fitted)


def test_ebm_curves_match_on_rows_and_at_cuts(fitted, trips):
    model = assert_exact(fitted, trips[0])
    assert model.n_conditional_interactions == fitted.n_conditional_interactions_ >= 3
    assert model.intercept == pytest.approx(fitted.baseline_, rel=1e-12)
    assert model.target == "riders"


@pytest.mark.parametrize("name", NAMES)
def test_a_sample_of_each_real_table_matches(shared, name):
    table = load_table(name, complete=True)
    rows = np.random.default_rng(0).choice(len(table.y), 400, replace=False)
    role = "Classifier" if table.task == "classification" else "Regressor"
    X = table.X.iloc[rows]
    first = list(range(3))
    assert_exact(fit(X, table.y[rows], role, partition_features=first), X)


@pytest.mark.parametrize("effect", ["pdp", "ale", "rhale", "shap"])
def test_surrogate_curves_match_inside_and_beyond_the_training_range(trips, effect):
    X, y = trips[0][["temp", "season", "wind"]][:200], trips[1][:200]
    options = {
        "rhale": {"model_jac": lambda X: np.cos(X) + X[:, [1]]},
        "shap": {"shap_values": np.random.default_rng(0).normal(size=X.shape) * X[["temp"]].values},
    }
    fitted = fit(
        X,
        y,
        effect=effect,
        effect_params=options.get(effect),
        curve_fitter="surrogate",
        selection="all",
        max_conditional_interactions=None,
        partition_features=["temp", "wind"],
    )
    model = assert_exact(fitted, X)
    assert model.n_conditional_interactions > 0
    for far in (-500.0, 500.0, 3e8):
        assert largest_difference(fitted, model, X.assign(temp=far, wind=-far)) < 1e-9


def test_an_accumulated_effect_on_very_large_values_matches(trips):
    X = trips[0][["temp", "wind"]].assign(temp=lambda X: X.temp * 1e6 + 1.7e9)
    wider = {"axis_limits": np.array([X.min() - 1, X.max() + 1])}
    fitted = fit(X, trips[1], effect="ale", effect_params=wider, curve_fitter="surrogate")
    assert largest_difference(fitted, assert_exact(fitted, X), X.assign(temp=2e9)) < 1e-9


@pytest.mark.parametrize("settings", [{}, {"curve_fitter": "surrogate"}], ids=["ebm", "surrogate"])
def test_a_classifier_gives_the_same_probabilities_and_labels(trips, settings):
    X, y = trips
    fitted = fit(X, y > y.median(), "Classifier", **settings)
    model = assert_exact(fitted, X)
    assert model.link == ("identity" if settings else "logit")
    np.testing.assert_allclose(model.predict_proba(X), fitted.predict_proba(X), atol=1e-12)
    np.testing.assert_array_equal(model.predict(X), fitted.predict(X))


def test_a_model_fitted_on_an_array_matches(trips):
    X = trips[0][["temp", "season", "doors", "wind"]].to_numpy(dtype=float)
    fitted = fit(X, trips[1].to_numpy())
    model = calm.import_model(fitted, check_on=X)
    assert model.feature_names == ("x_0", "x_1", "x_2", "x_3")
    assert largest_difference(fitted, model, X) < 1e-9


def test_a_category_declared_continuous_has_its_intervals_turned_into_levels(trips):
    X = trips[0][["temp", "season"]]
    schema = {"feature_types": ["continuous"] * 2, "category_names": [None] * 2}
    assert assert_exact(fit(X, trips[1], schema=schema), X).terms().features[0].leaves


def test_levels_that_the_effects_sample_lacked_keep_their_learned_fallback(trips):
    X = trips[0][["temp", "season"]].astype({"season": int})
    X.loc[:5, "season"] = np.arange(5, 11)
    types = {"feature_types": ["continuous", "nominal"]}
    fitted = fit(X, trips[1], schema=types, effect_params={"nof_instances": 100})
    assert assert_exact(fitted, X).summary.features[0].region_shares.sum() < 1


def test_levels_are_held_by_value_and_not_by_code(model, fitted, trips):
    X = trips[0]
    assert model.schema[1].levels == (4, 2, 3, 1)
    for season in (X.season.astype(float), X.season.astype(str)):
        sent = X.assign(season=season)[X.columns[::-1]]
        np.testing.assert_allclose(model.predict(sent), fitted.predict(X), rtol=1e-12)


@pytest.mark.parametrize("value", [np.nan, 9], ids=["missing", "unseen"])
def test_a_new_conditioning_value_takes_the_regions_averaged_by_their_rows(model, trips, value):
    X, temp = trips[0], model.terms().features[0]
    assert all(1 in leaf.rule.conditions for leaf in temp.leaves)
    shares = model.summary.features[0].region_shares
    with pytest.warns(calm.InputWarning, match="season"):
        term_values = model.term_values(X.assign(season=value))
    averaged = shares @ [curve(X.temp) for curve in temp.curves]
    np.testing.assert_allclose(term_values[:, 0], averaged, atol=1e-9)
    np.testing.assert_allclose(term_values[:, 1], 0, atol=1e-9)


def test_the_summary_is_of_the_training_rows(model, trips, tmp_path):
    model.save(tmp_path / "trips.calm")
    summary = calm.load(tmp_path / "trips.calm").summary
    assert summary.rows == 500
    importances = [feature.importance for feature in summary.features]
    np.testing.assert_allclose(importances, np.abs(model.contributions(trips[0])).mean(axis=0))


def test_the_original_is_left_unchanged(fitted, trips):
    before = pickle.dumps(fitted), dict(vars(fitted))
    calm.import_model(fitted, check_on=trips[0])
    assert pickle.dumps(fitted) == before[0]
    assert all(value is before[1][name] for name, value in vars(fitted).items())


def test_rows_that_the_original_refuses_are_left_out_of_the_check_with_a_warning(fitted, trips):
    X = trips[0].assign(extra=1)
    X.loc[:2, "temp"], X.loc[7, "city"] = np.nan, "Rome"
    with pytest.warns(calm.InputWarning, match="4 of 500 rows were not compared"):
        calm.import_model(fitted, check_on=pa.table(X))
    with pytest.raises(calm.InputError, match="every row has"):
        calm.import_model(fitted, check_on=X.assign(city="Rome"))
    with pytest.raises(calm.InputError, match="no rows"):
        calm.import_model(fitted, check_on=X[:0])


def test_a_difference_that_only_the_users_table_shows_is_refused(fitted, trips):
    class Capped(peer.CALMRegressor):
        def predict_score(self, X):
            return super().predict_score(X) + 1e-5 * (X.temp > 100)

    capped = copy.copy(fitted)
    capped.__class__ = Capped
    calm.import_model(capped)
    with pytest.raises(calm.ModelError, match="cannot reproduce the score: it differs on 1 of 2"):
        calm.import_model(capped, check_on=trips[0][:2].assign(temp=[3.0, 200.0]))


class Slopes(peer.MaskedFitter):
    def fit(self, X, y, mask):
        self.slopes = np.linalg.lstsq(X, y)[0]

    def predict(self, X, mask):
        return X @ self.slopes


class SlopesAsFunctions(Slopes):
    def curves(self):
        ends = np.array([0.0, 1.0])
        lines = [peer.Curve(ends, ends * s, "linear", fn=s.__mul__) for s in self.slopes]
        return peer.AdditiveTerms(0.0, lines, np.zeros(len(lines)))


@pytest.mark.parametrize(
    ("fitter", "reason"),
    [(Slopes, "Slopes: it has no curves"), (SlopesAsFunctions, '"temp": its curve is a Python')],
)
def test_a_fitter_without_stored_curves_is_refused(trips, fitter, reason):
    fitted = fit(trips[0][["temp", "wind"]], trips[1], curve_fitter=fitter())
    with pytest.raises(calm.ModelError, match=reason):
        calm.import_model(fitted)


def test_what_is_no_fitted_peer_is_refused():
    with pytest.raises(calm.ModelError, match="CALMRegressor is not fitted"):
        calm.import_model(peer.CALMRegressor())
    with pytest.raises(calm.ModelError, match=r"cannot import a pandas.*DataFrame"):
        calm.import_model(pd.DataFrame())
