import pickle
import subprocess
import sys
from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import calm_service as calm
from benchmarks.importing import largest_difference, rows_at_cuts, rows_with_gaps
from benchmarks.tables import NAMES, load_table

glassbox = pytest.importorskip("interpret.glassbox")
pytestmark = pytest.mark.filterwarnings("ignore:::interpret")

QUICK = {"interactions": 0, "outer_bags": 2, "max_rounds": 20, "n_jobs": 1}


def fit(X, y, role="Regressor", **settings):
    return getattr(glassbox, f"ExplainableBoosting{role}")(**QUICK | settings).fit(X, y)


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
    ebm = fit(table.X[::8], table.y[::8], role, interactions=3, outer_bags=1, max_rounds=5)
    model = calm.import_model(ebm, check_on=table.X)
    for rows in (table.X, rows_at_cuts(model, table.X), rows_with_gaps(table.X)):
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


PAIRS = [(0, 1), (3, 5), (0, 5), (1, 3)]


def assert_matches(ebm, X):
    model = calm.import_model(ebm, check_on=X)
    for rows in (X, rows_at_cuts(model, X), rows_with_gaps(X)):
        assert largest_difference(ebm, model, rows) < 1e-9
    return model


@pytest.mark.parametrize(
    "objective",
    ["rmse", "rmse_log", "poisson_deviance", "gamma_deviance", "tweedie_deviance", "pseudo_huber"],
)
@pytest.mark.filterwarnings("ignore::calm_service.InputWarning")
def test_pairs_match_under_every_objective(holed, trips, objective):
    ebm = fit(holed, trips[1].abs() / 100 + 0.01, interactions=PAIRS, objective=objective)
    model = assert_matches(ebm, holed)
    assert list(model.term_names) == ebm.term_names_
    np.testing.assert_allclose(model.predict(holed), ebm.predict(holed), rtol=1e-9)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_classifier_with_pairs_matches_and_survives_a_file(holed, trips, tmp_path, classes):
    y = pd.qcut(trips[1], classes, labels=list("dcba")[:classes]).astype(str)
    ebm = fit(holed, y, "Classifier", interactions=PAIRS)
    assert_matches(ebm, holed).save(tmp_path / "model.calm")
    model = calm.load(tmp_path / "model.calm")
    assert len(model.term_names) == 10
    np.testing.assert_array_equal(model.predict(holed), ebm.predict(holed))
    np.testing.assert_allclose(model.predict_proba(holed), ebm.predict_proba(holed), atol=1e-12)


@pytest.mark.parametrize("role", ["Regressor", "Classifier"])
def test_contributions_are_shapley_values_over_the_training_rows(holed, trips, role):
    X, y = holed[["temp", "city", "wind"]], trips[1] if role == "Regressor" else trips[0].doors
    ebm = fit(X, y, role, interactions=[(0, 1), (2, 0)])
    score = getattr(ebm, "decision_function", ebm.predict)

    def worth(row, present):
        return score(X.assign(**{name: [X[name][row]] * len(X) for name in present})).mean(axis=0)

    rows = [0, 35, 50, 200]
    expected = np.zeros((len(rows), 3, *np.shape(worth(0, []))))
    for (r, row), order in product(enumerate(rows), permutations(X.columns)):
        for k, name in enumerate(order):
            gain = worth(row, order[: k + 1]) - worth(row, order[:k])
            expected[r, X.columns.get_loc(name)] += gain / 6
    model = calm.import_model(ebm)
    np.testing.assert_allclose(model.contributions(X.iloc[rows]), expected, atol=1e-9)
    np.testing.assert_allclose(model.baseline, worth(0, []), atol=1e-9)


def test_a_feature_that_is_only_in_a_pair_is_an_input(holed, trips):
    ebm = fit(holed, trips[1], interactions=[(0, 3)], exclude=["temp", "city"])
    model = calm.import_model(ebm, check_on=holed)
    np.testing.assert_allclose(model.predict(holed), ebm.predict(holed))
    assert model.summary.features[3].missing_share == pytest.approx(holed.city.isna().mean())


@pytest.mark.parametrize("role", ["offset", "exposure"])
def test_an_init_score_becomes_an_input(trips, role):
    X, base = trips[0], np.linspace(0.1, 3, 500)
    init_score = base if role == "offset" else np.log(base)
    ebm = glassbox.ExplainableBoostingRegressor(objective="poisson_deviance", **QUICK)
    ebm.fit(X, trips[1].abs() * base, init_score=init_score)
    model = calm.import_model(ebm, check_on=X.assign(base=base), **{role: "base"})
    expected = ebm.predict(X, init_score=init_score)
    np.testing.assert_allclose(model.predict(X.assign(base=base)), expected, rtol=1e-9)


@pytest.mark.parametrize("text", ["", "NA", "null"])
def test_text_that_spells_a_missing_value_is_unseen_as_it_is_to_the_ebm(ebm, holed, text):
    X = holed.assign(city=text)
    scores = calm.import_model(ebm).score_batch(X)
    np.testing.assert_allclose(scores.score, ebm.predict(X))
    assert scores.unseen == ({} if text == "NA" else {"city": 500})


def test_what_a_model_cannot_hold_is_refused(trips):
    X, y = trips
    with pytest.raises(calm.ModelError, match='the term "temp & season & wind"'):
        calm.import_model(fit(X, y, interactions=[(0, 1, 5)]))
    with pytest.raises(calm.ModelError, match="a classifier of one class"):
        calm.import_model(fit(X[["temp"]], np.ones(500, int), "Classifier"))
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


@pytest.mark.parametrize("weights", [[50.0], [0.5, 1.5], [1.0, 2.0, 3.0, 7.0]])
def test_the_sum_of_the_weights_is_not_taken_for_a_count_of_rows(trips, weights):
    ebm = glassbox.ExplainableBoostingRegressor(
        interactions=0, outer_bags=2, max_rounds=5, n_jobs=1
    )
    ebm.fit(*trips, sample_weight=np.resize(weights, 500))
    assert calm.import_model(ebm).summary.rows == 0


def test_an_ebm_is_recognised_whatever_its_class_and_module(ebm, holed):
    methods = {n: getattr(ebm, n) for n in ("eval_terms", "term_importances", "predict")}
    model = calm.import_model(SimpleNamespace(**vars(ebm), **methods))
    assert model.digest == calm.import_model(ebm).digest


def test_an_ebm_that_shows_a_lost_init_score_is_refused(trips):
    X, y = trips
    ebm = glassbox.ExplainableBoostingRegressor(
        interactions=0, outer_bags=1, max_rounds=5, n_jobs=1
    )
    with pytest.raises(calm.ModelError, match="init_score"):
        calm.import_model(ebm.fit(X, y + 1000, init_score=np.full(500, 1000.0)))


def test_levels_that_are_timestamps_are_refused_unless_they_are_shown_to_be_text(trips):
    days = pd.Timestamp("2020-01-01 09:30") + pd.to_timedelta(trips[0].doors, "D")
    with pytest.raises(calm.ModelError, match='"day" are timestamps'):
        calm.import_model(fit(pd.DataFrame({"day": days.astype("category")}), trips[1]))
    X = pd.DataFrame({"day": days.astype(str)})
    assert not calm.import_model(fit(X, trips[1]), check_on=X).score_batch(X).unseen


@pytest.mark.parametrize("rows", [97, 333])
def test_the_rows_of_an_ebm_without_weights_are_counted(trips, rows):
    X, y = trips[0][:rows], trips[1][:rows]
    assert calm.import_model(fit(X, y)).summary.rows == rows
    assert calm.import_model(fit(X, y > 120, "Classifier")).summary.rows == rows


def test_an_outlier_is_neither_kept_in_the_histogram_nor_spoils_it():
    income = np.append(np.random.default_rng(0).normal(50, 10, 999), 98_765_432.25)
    settings = {"interactions": 0, "outer_bags": 1, "max_rounds": 5, "n_jobs": 1}
    ebm = glassbox.ExplainableBoostingRegressor(**settings).fit(income[:, None], income.clip(0, 99))
    (summary,) = calm.import_model(ebm).summary.features
    assert not np.isin([income.min(), income.max()], summary.edges).any()
    assert summary.histogram.max() < 0.05 and summary.histogram.sum() == pytest.approx(1)
