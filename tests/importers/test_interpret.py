import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import calm_service as calm
from benchmarks.importing import largest_difference, rows_at_cuts
from benchmarks.tables import NAMES, load_table

glassbox = pytest.importorskip("interpret.glassbox")
pytestmark = pytest.mark.filterwarnings("ignore:Missing values detected")


def fit(X, y, role="Regressor", **settings):
    quick = {"interactions": 0, "outer_bags": 2, "max_rounds": 20, "n_jobs": 1}
    return getattr(glassbox, f"ExplainableBoosting{role}")(**quick | settings).fit(X, y)


@pytest.fixture(scope="module")
def holed(trips):
    X = trips[0].copy()
    X.loc[:40, "temp"], X.loc[30:60, "city"] = np.nan, None
    return X


@pytest.fixture(scope="module")
def ebm(holed, trips):
    return fit(holed, trips[1])


@pytest.mark.parametrize("name", NAMES)
def test_each_real_table_matches_on_rows_and_at_cuts(shared, name):
    table = load_table(name)
    role = "Classifier" if table.task == "classification" else "Regressor"
    ebm = fit(table.X[::8], table.y[::8], role, outer_bags=1, max_rounds=5)
    model = calm.import_model(ebm, check_on=table.X)
    for rows in (table.X, rows_at_cuts(model, table.X)):
        assert largest_difference(ebm, model, rows) < 1e-9


def test_missing_and_unseen_values_take_their_bins(ebm, holed):
    edited = ebm.copy()
    edited.term_scores_[3][-1], edited.term_scores_[5][0] = 7.0, -3.0
    X = holed.assign(wind=np.nan, city=holed.city.replace("Oslo", "Rome"))
    model = calm.import_model(edited, check_on=pa.table(X))
    assert largest_difference(edited, model, X) < 1e-9


def test_only_a_missing_value_that_training_lacked_is_warned_of(ebm, holed):
    model = calm.import_model(ebm)
    model.score_batch(holed, strict=True)
    with pytest.warns(calm.InputWarning, match="wind"):
        model.predict(holed.assign(wind=np.nan))


@pytest.mark.parametrize(
    ("spellings", "levels"),
    [
        (["1.0", "2.5"], (1, 2.5)),
        (["1", "2.5"], (1, 2.5)),
        (["True", "False"], (True, False)),
        (["007", "8"], ("007", "8")),
        (["1", "1.0"], ("1", "1.0")),
        (["inf", "1"], ("inf", "1")),
        (["9007199254740993", "1"], ("9007199254740993", "1")),
    ],
)
def test_levels_are_read_as_either_version_spells_them(trips, spellings, levels):
    X = pd.DataFrame({"kind": np.where(trips[0].working, *spellings)})
    ebm = fit(X, trips[1], feature_types=[spellings])
    model = calm.import_model(ebm)
    assert list(map(repr, model.schema[0].levels)) == list(map(repr, levels))
    np.testing.assert_allclose(
        model.predict({"kind": list(levels)}), ebm.predict([[s] for s in spellings])
    )


@pytest.mark.parametrize("dtype", [bool, "boolean", object, "category"])
def test_a_boolean_column_takes_every_spelling(trips, dtype):
    X = trips[0][["working"]].astype(dtype)
    ebm = fit(X, trips[1])
    model = calm.import_model(ebm, check_on=X)
    expected = ebm.predict(pd.DataFrame({"working": [True, False]}))
    for sent in ([True, False], [1, 0], ["TRUE", "false"]):
        np.testing.assert_allclose(model.predict({"working": sent}), expected)


def test_a_classifier_keeps_its_labels(trips):
    X, y = trips[0][["temp", "wind"]].to_numpy(), np.where(trips[1] > 120, "busy", "calm")
    ebm = fit(X, y, "Classifier")
    model = calm.import_model(ebm, check_on=X)
    np.testing.assert_array_equal(model.predict(X), ebm.predict(X))
    np.testing.assert_allclose(model.predict_proba(X), ebm.predict_proba(X), atol=1e-12)


def test_constant_and_wholly_missing_columns_match(trips):
    X = trips[0][["temp"]].assign(constant=1.0, empty=np.nan)
    ebm = fit(X, trips[1])
    assert largest_difference(ebm, calm.import_model(ebm), X.fillna(2.0)) < 1e-9


def test_an_excluded_feature_contributes_nothing(trips):
    X, y = trips
    ebm = fit(X, y, exclude=["temp", "city"])
    model = calm.import_model(ebm, check_on=X)
    assert model.feature_names == ("temp", "season", "working", "doors", "wind")
    assert not model.contributions(X)[:, 0].any()
    np.testing.assert_allclose(model.predict(X), ebm.predict(X))


@pytest.mark.filterwarnings("ignore")
def test_edited_merged_and_private_models_match(ebm, holed, trips):
    from interpret.privacy import DPExplainableBoostingRegressor

    private = DPExplainableBoostingRegressor(max_rounds=5, n_jobs=1, random_state=0)
    for changed in (
        ebm.copy().monotonize("wind"),
        ebm.copy().remove_features(["wind"]),
        glassbox.merge_ebms([ebm, fit(holed[100:], trips[1][100:])]),
        private.fit(trips[0], trips[1]),
    ):
        X = holed[list(changed.feature_names_in_)]
        assert largest_difference(changed, calm.import_model(changed, check_on=X), X) < 1e-9


def test_the_summary_comes_from_the_ebms_own_counts(ebm, holed):
    model = calm.import_model(ebm)
    temp, _, _, city, *_ = seen = model.summary.features
    assert model.summary.rows == 500
    np.testing.assert_allclose([f.importance for f in seen], ebm.term_importances())
    assert temp.missing_share == pytest.approx(holed.temp.isna().mean())
    assert temp.histogram.sum() + temp.missing_share == pytest.approx(1)
    counts = holed.city.value_counts()[list(model.schema[3].levels)]
    np.testing.assert_allclose(city.histogram, counts / 500)


def test_the_original_is_left_unchanged(ebm, holed):
    before = pickle.dumps(ebm)
    calm.import_model(ebm, check_on=holed)
    assert pickle.dumps(ebm) == before


def test_pair_terms_many_classes_and_other_links_are_refused(trips):
    X, y = trips
    with pytest.raises(calm.ModelError, match='the pair term "temp & season"'):
        calm.import_model(fit(X, y, interactions=[(0, 1)]))
    with pytest.raises(calm.ModelError, match="a classifier of 3 classes"):
        calm.import_model(fit(X[["temp"]], X.doors, "Classifier"))
    with pytest.raises(calm.ModelError, match='the link "log"'):
        calm.import_model(fit(X, y.abs(), objective="poisson_deviance"))
    with pytest.raises(calm.ModelError, match="not fitted"):
        calm.import_model(glassbox.ExplainableBoostingRegressor())


def test_a_value_that_the_two_read_differently_is_refused_with_its_term(ebm, holed):
    with pytest.raises(calm.ModelError, match=r'cannot reproduce the term "city".* on row 0'):
        calm.import_model(ebm, check_on=holed.assign(city="OSLO"))


def test_importing_loads_neither_peer():
    script = (
        "import sys; from calm_service import import_model; "
        "assert not {'interpret', 'calm_additive', 'effector'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_ebm_that_was_fitted_on_infinite_values_is_imported(trips):
    X = trips[0].copy()
    X.loc[:1, "temp"] = -np.inf, np.inf
    ebm = fit(X, trips[1])
    assert largest_difference(ebm, calm.import_model(ebm), X) < 1e-9
