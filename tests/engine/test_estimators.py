import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import calm_service as calm
from calm_service import CALMClassifier, CALMRegressor
from calm_service.engine import PDP, fit_chain
from calm_service.engine.settings import LOSSES
from tests.engine.generated import THRESHOLD, DrawnLines, regional, shops, truth

X, Y = regional()
FRAME, SALES = shops()
QUICK_TEACHER = {"teacher_params": {"max_iter": 30}}
PIPELINES = {
    "default": {},
    "paper": {"selection": "r2_gain", "curve_fitter": "surrogate", **QUICK_TEACHER},
}
each_pipeline = pytest.mark.parametrize("settings", PIPELINES.values(), ids=PIPELINES)


@parametrize_with_checks(
    [*(CALMRegressor(loss=loss) for loss in LOSSES), CALMClassifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "bags draw rows, not units of weight"
    },
)
def test_the_estimators_pass_scikit_learns_checks(estimator, check):
    check(estimator)


def test_they_work_in_a_pipeline_a_grid_search_and_a_calibration():
    grid = {"calmregressor__max_conditional_interactions": [0, 2]}
    search = GridSearchCV(make_pipeline(StandardScaler(), CALMRegressor()), grid, cv=2).fit(X, Y)
    assert list(search.best_params_.values()) == [2]
    labels = np.where(SALES > 1, "busy", "quiet")
    assert (
        CalibratedClassifierCV(CALMClassifier(), cv=2).fit(FRAME, labels).score(FRAME, labels) > 0.9
    )


@pytest.mark.parametrize("selection", ["loss", "r2_gain"])
@pytest.mark.parametrize("kind", [CALMRegressor, CALMClassifier])
def test_both_searches_find_the_conditioning_feature_and_its_threshold(kind, selection):
    X, y = regional(3000)
    estimator = kind(selection=selection).fit(X, y if kind is CALMRegressor else y > 0)
    conditions = [leaf.rule.conditions[1] for leaf in estimator.partitions_[0].leaves]
    assert min(abs(condition.lo - THRESHOLD) for condition in conditions) < 0.1
    assert estimator.chain_.final.partitions == estimator.partitions_
    assert estimator.chain_.final.r2 > estimator.chain_.gam.r2 + 0.2


def test_the_same_seed_gives_the_same_model_on_any_thread_count():
    script = f"""
from calm_service import CALMRegressor
from tests.engine.generated import shops
for settings in {list(PIPELINES.values())}:
    print(CALMRegressor(**settings).fit(*shops(3000)).to_model().digest)
"""
    digests = {
        subprocess.check_output(
            [sys.executable, "-c", script],
            env=os.environ | {"CALM_THREADS": n, "OMP_NUM_THREADS": n},
        )
        for n in "12"
    }
    assert len(digests) == 1


@each_pipeline
def test_pandas_and_polars_frames_give_the_same_model(settings):
    text = FRAME.astype({"floor": str})
    polars = pl.from_pandas(text)
    tables = [
        text,
        text.astype({"kind": "category"}),
        polars,
        polars.cast({"kind": pl.Categorical}),
    ]
    assert len({CALMRegressor(**settings).fit(t, SALES).to_model().digest for t in tables}) == 1


@each_pipeline
def test_a_missing_value_is_learned_if_training_saw_one_and_warned_of_if_not(settings, recwarn):
    estimator = CALMRegressor(**settings).fit(FRAME, SALES)
    rows = FRAME.head(50)
    rise = estimator.predict(rows.assign(age=np.nan)) - estimator.predict(rows.assign(age=0.5))
    assert rise.mean() == pytest.approx(1.5, abs=0.3)
    assert not recwarn
    for column, value in [("price", np.nan), ("kind", None), ("kind", "pub")]:
        with pytest.warns(calm.InputWarning, match=column):
            assert np.isfinite(estimator.predict(rows.assign(**{column: value}))).all()


@pytest.mark.parametrize("labels", [("no", "yes"), (-1, 1), (False, True), (0.5, 2.5)])
def test_any_two_labels_are_kept_in_predictions_and_in_the_file(labels, tmp_path):
    y = np.where(SALES > 1, labels[1], labels[0])
    estimator = CALMClassifier().fit(FRAME, y)
    estimator.save(tmp_path / "m.calm")
    assert estimator.classes_.tolist() == list(labels)
    assert (estimator.predict(FRAME) == y).mean() > 0.9
    assert np.array_equal(calm.load(tmp_path / "m.calm").predict(FRAME), estimator.predict(FRAME))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["2020-01-01", "2021-01-01"], "datetime64[ns]"),
        np.array([b"no", b"yes"]),
        np.array([1, "yes"], object),
        np.array([1, 2**63], np.uint64),
    ],
    ids=["dates", "bytes", "mixed", "huge"],
)
def test_labels_that_a_file_cannot_hold_are_predicted_but_not_saved(labels):
    y = labels[(SALES > 1).to_numpy(int)]
    estimator = CALMClassifier().fit(FRAME, y)
    assert (estimator.predict(FRAME) == y).mean() > 0.9
    with pytest.raises(calm.ModelError, match="all text, all booleans"):
        estimator.to_model()


@each_pipeline
def test_log_probabilities_are_finite_even_where_a_class_is_certain(settings):
    estimator = CALMClassifier(**settings).fit(X, Y > 0)
    logs = estimator.predict_log_proba(X)
    assert np.isfinite(logs).all()
    assert np.exp(logs) == pytest.approx(estimator.predict_proba(X))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("table", [X, pd.DataFrame(X, columns=list("abc"))], ids=["array", "frame"])
def test_features_can_be_selected_by_their_shares_of_the_importance(table):
    selector = SelectFromModel(CALMRegressor()).fit(table, 3 * X[:, 2] + X[:, 0])
    assert selector.estimator_.feature_importances_ == pytest.approx([0.25, 0, 0.75], abs=0.02)
    assert np.array_equal(selector.transform(table), X[:, 2:])
    assert hasattr(selector.estimator_, "feature_names_in_") == (table is not X)


@each_pipeline
def test_weights_decide_between_rows_that_disagree(settings):
    twice, y = np.vstack([X, X]), np.r_[X[:, 0], -X[:, 0]]
    estimator = CALMRegressor(**settings).fit(twice, y, np.repeat([9, 1], len(X)))
    assert np.polyfit(X[:, 0], estimator.predict(X), 1)[0] == pytest.approx(0.8, abs=0.1)


def test_rows_of_weight_zero_play_no_part():
    weighted = CALMRegressor().fit(X, np.r_[Y[:600], Y[600:] + 99], np.arange(len(X)) < 600)
    assert weighted.predict(X) == pytest.approx(CALMRegressor().fit(X[:600], Y[:600]).predict(X))


@each_pipeline
def test_contributions_and_term_values_are_centred_and_sum_to_the_score(settings):
    estimator = CALMRegressor(**settings).fit(FRAME, SALES)
    for terms in (estimator.term_values(FRAME), estimator.contributions(FRAME)):
        assert terms.mean(axis=0) == pytest.approx(0, abs=1e-9)
        assert terms.sum(axis=1) + estimator.baseline_ == pytest.approx(estimator.predict(FRAME))
    assert estimator.importances() == pytest.approx(np.abs(terms).mean(axis=0))
    assert estimator.to_model().target == "sales"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"teacher": KNeighborsRegressor().fit(X, Y), "selection": "r2_gain"},
        {"teacher": lambda rows: truth(rows), "curve_fitter": DrawnLines()},
        {"effect": PDP(X, truth), "curve_fitter": "surrogate"},
    ],
)
def test_a_pickle_keeps_predictions_terms_views_and_steps_but_no_rows(settings, capsys):
    estimator = CALMRegressor(**settings).fit(X, Y)
    data = pickle.dumps(estimator)
    copy = pickle.loads(data)
    assert np.array_equal(copy.predict(X), estimator.predict(X))
    assert copy.terms() == estimator.terms()
    shown = []
    for each in (estimator, copy):
        each.print_summary()
        each.chain_.show()
        shown.append(capsys.readouterr().out)
    assert shown[0] == shown[1]
    assert sum(value.tobytes() in data for value in [*X[:, 0], *Y]) == 0
    assert not hasattr(copy, "teacher_")


def test_a_teacher_that_a_pickle_left_out_must_be_set_again():
    copy = pickle.loads(pickle.dumps(CALMRegressor(teacher=lambda X: truth(X)).fit(X, Y)))
    with pytest.raises(calm.CalmError, match="pickled without its teacher"):
        clone(copy).fit(X, Y)


def test_any_snapshot_of_the_default_chain_can_be_refitted():
    estimator = CALMRegressor().fit(X, Y)
    settings = {"y": Y, "curve_fitter": "boost", "random_state": 42}
    additive = CALMRegressor(max_conditional_interactions=0).fit(X, Y)
    first, last = (fit_chain(estimator.chain_, snapshot=s, **settings) for s in (0, "final"))
    assert np.array_equal(first.predict(X), additive.predict(X))
    assert np.array_equal(last.predict(X), estimator.predict(X))


def test_the_summary_scores_the_additive_model_and_the_teacher_too(capsys):
    estimator = CALMRegressor().fit(FRAME, SALES)
    estimator.print_summary(*shops(seed=1))
    text = capsys.readouterr().out
    assert "no regions" in text and "teacher" in text
    assert "price" in estimator._repr_mimebundle_()["text/html"]
    assert "CALMRegressor" in CALMRegressor()._repr_mimebundle_()["text/html"]


def test_the_paper_preset_takes_every_proposal_and_splits_only_numbers():
    estimator = CALMRegressor.paper(curve_fitter="boost", teacher_params={"n_estimators": 30})
    frame = FRAME.assign(x0=X[:800, 0], x1=X[:800, 1])
    split = estimator.fit(frame, SALES + Y[:800]).interactions_info_["split_features"]
    assert estimator.chain_ is None
    assert split and set(split).union(*split.values()) <= {0, 2, 5, 6}


def test_a_schema_names_and_types_an_arrays_columns():
    schema = {"feature_names": ["a", "b"], "feature_types": ["continuous", "nominal"]}
    table = np.column_stack([X[:, 0], np.arange(len(X)) % 3])
    estimator = CALMRegressor(schema=schema).fit(table, Y)
    assert estimator.to_model().schema == (calm.Feature("a"), calm.Feature("b", (0, 1, 2)))
    with pytest.raises(calm.InputError, match='no column "a"'):
        estimator.predict(pd.DataFrame(table, columns=["b", "c"]))


def test_a_model_fitted_on_an_array_reads_a_frame_by_position():
    estimator = CALMRegressor().fit(X, Y)
    with pytest.warns(UserWarning, match="by position"):
        named = estimator.predict(pd.DataFrame(X, columns=list("abc")))
    assert np.array_equal(named, estimator.predict(X))


AWKWARD = FRAME.assign(
    constant=1.0,
    word="same",
    twin=FRAME["price"],
    empty=np.nan,
    blank=None,
    once=["rare", *["usual"] * 799],
    wild=[np.inf, -np.inf, *range(798)],
)


@pytest.mark.parametrize("rows", [20, 800])
@pytest.mark.parametrize("kind", [CALMRegressor, CALMClassifier])
@pytest.mark.parametrize(
    "settings",
    [
        *PIPELINES.values(),
        {"effect": "ale", **PIPELINES["paper"]},
        {"curve_fitter": "ebm", "curve_fitter_params": {"outer_bags": 1, "max_rounds": 20}},
    ],
)
def test_awkward_columns_and_few_rows_fit(settings, kind, rows):
    y = (SALES if kind is CALMRegressor else SALES > 1)[:rows]
    model = kind(**settings).fit(AWKWARD[:rows], y).to_model()
    assert np.isfinite(model.score_batch(AWKWARD).score).all()


@each_pipeline
def test_a_constant_target_is_predicted(settings):
    assert CALMRegressor(**settings).fit(X, np.full(len(X), 7)).predict(X) == pytest.approx(7)


@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (CALMRegressor, [1, 2, np.nan, 4], 'row 2: the target "churn" is missing'),
        (CALMRegressor, [1, 2, np.inf, 4], 'row 2: the target "churn" needs a finite number'),
        (CALMRegressor, [1, 2, "many", 4], 'row 2: the target "churn" needs a number'),
        (CALMClassifier, ["a", None, "b", "a"], 'row 1: the target "churn" is missing'),
        (CALMClassifier, ["a"] * 4, 'the target "churn" has one class, "a"'),
        (CALMClassifier, [0.5, 1, 2, 1], 'the target "churn" has 3 classes'),
    ],
)
def test_a_bad_target_is_refused_by_name(kind, y, message):
    with pytest.raises(calm.InputError, match=message):
        kind().fit(X[:4], pd.Series(y, name="churn"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"selection": "best"}, "selection is"),
        ({"selection": "all", "max_partitions": 2}, "set max_partitions=None"),
        ({"max_conditional_interactions": -1}, "max_conditional_interactions must be"),
        ({"min_r2_gain": "high"}, "min_r2_gain must be"),
        ({"teacher_params": [3]}, "teacher_params is a dict"),
        ({"effect": "lime"}, "effect is"),
        ({"effect": "rhale"}, "needs derivatives"),
        ({"effect": PDP(X[:, :2], truth)}, "not those of X"),
        ({"effect_params": {"grid": 3}}, 'not "grid"'),
        ({"partitioner": "worst"}, "partitioner is"),
        ({"partitioner_params": {"max_depth": 3}}, 'not "max_depth"'),
        ({"conditioning_features": ["x_9"]}, 'no column "x_9"'),
        ({"schema": {"feature_names": ["a"]}}, "1 names for 3 columns"),
    ],
)
def test_a_bad_setting_is_refused_by_name(settings, message):
    with pytest.raises(calm.CalmError, match=message):
        CALMRegressor(**settings).fit(X[:100], Y[:100])


@pytest.mark.parametrize("settings", [{"min_r2_gain": 0.5}, {"teacher": truth, "partitions": {}}])
def test_a_setting_that_plays_no_part_is_warned_of(settings):
    with pytest.warns(UserWarning, match=f"{next(iter(settings))} is not used"):
        CALMRegressor(**settings).fit(X[:100], Y[:100])


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_target_of_dates_is_refused(zone):
    with pytest.raises(calm.InputError, match="holds dates or durations"):
        CALMRegressor().fit(X, pd.Series(pd.date_range("2020", periods=len(X), tz=zone)))


def test_a_masked_target_is_missing():
    with pytest.raises(calm.InputError, match=r"row 7: .* is missing"):
        CALMRegressor().fit(X, np.ma.array(Y, mask=np.arange(len(Y)) == 7))


def test_feature_types_by_name_are_refused_with_the_right_form():
    with pytest.raises(calm.CalmError, match="feature_types is a list"):
        CALMRegressor(schema={"feature_types": {"x_0": "nominal"}}).fit(X, Y)


@pytest.mark.parametrize("selection", ["r2_gain", "all"])
def test_proposals_leave_the_score_monotone(selection):
    params = {"monotone": {"x_1": 1}}
    fitted = CALMRegressor(teacher=truth, selection=selection, curve_fitter_params=params).fit(X, Y)
    scores = [fitted.predict(np.where([0, 1, 0], v, X)) for v in np.linspace(-1, 1, 9)]
    assert np.diff(scores, axis=0).min() >= -1e-12


def test_written_regions_that_leave_out_values_of_a_monotone_feature_get_a_warning():
    apart = {"x_0": [{"x_1": calm.Interval(hi=0)}, {"x_1": calm.Interval(lo=0.5)}]}
    with pytest.warns(UserWarning, match='"x_1" lie in no region, so the score need not be'):
        CALMRegressor(partitions=apart, curve_fitter_params={"monotone": {1: 1}}).fit(X, Y)


@pytest.mark.parametrize("effect", ["pdp", "ale"])
@pytest.mark.parametrize("size", [1e-200, 1e200, 1e308])
def test_a_feature_too_large_or_small_for_an_effect_is_refused_by_name(effect, size):
    with pytest.raises(calm.InputError, match=r'"x_1" reaches .*: rescale it'):
        CALMRegressor(selection="r2_gain", effect=effect).fit(X * [1, size, 1], Y)
