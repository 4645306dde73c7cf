import numpy as np
import pandas as pd
import pytest
import sklearn
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from calm_service import CALMClassifier, CALMRegressor, InputError, ModelError, register_teacher
from calm_service.engine import PDP
from tests.engine.generated import regional, shops, truth, truth_jac

X, Y = regional(400)
PAPER = {"selection": "r2_gain", "curve_fitter": "surrogate"}


class Oracle:
    def __init__(self, task, **params):
        self.task, self.params, self.calls = task, params, 0

    def fit(self, X, y):
        self.rows = len(X)

    def forward(self, X):
        self.calls += 1
        return truth(X)

    def jac(self, X):
        return truth_jac(X)


register_teacher("oracle", Oracle)


@pytest.mark.parametrize(
    ("teacher", "params"),
    [
        ("hgb", {"n_estimators": 40}),
        ("xgb", {"n_estimators": 40}),
        (truth, None),
        (KNeighborsRegressor, {"n_neighbors": 3}),
        (KNeighborsRegressor(3), None),
        (KNeighborsRegressor(3).fit(X, Y), None),
    ],
)
def test_every_kind_of_teacher_leads_to_the_true_regions(teacher, params):
    estimator = CALMRegressor(teacher=teacher, teacher_params=params, **PAPER).fit(X, Y)
    split = estimator.interactions_info_["split_features"]
    assert 1 in split.get(0, ()) or 0 in split.get(1, ())


def test_a_registered_teacher_gets_the_task_its_parameters_and_the_seed():
    settings = {"teacher_params": {"a": 1}, "effect": "rhale", "random_state": 7}
    estimator = CALMRegressor(teacher="oracle", **settings, **PAPER).fit(X, Y)
    teacher = estimator.teacher_
    assert (teacher.task, teacher.rows) == ("regression", 400)
    assert teacher.params == {"a": 1, "random_state": 7}
    assert estimator.interactions_info_["split_features"] == {0: [1]}


def test_the_default_teacher_is_fitted_only_when_something_needs_it(monkeypatch):
    fits, fit = [], HistGradientBoostingRegressor.fit
    monkeypatch.setattr(
        HistGradientBoostingRegressor, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k)
    )
    estimator = CALMRegressor().fit(X, Y)
    assert not fits
    assert np.corrcoef(estimator.teacher_.forward(X), Y)[0, 1] > 0.9
    assert fits == [1]


def test_another_teacher_or_effect_is_used_by_the_loss_search(monkeypatch):
    from calm_service.engine.boosting import Booster

    offered, search = [], Booster.search

    def spy(self, limits, proposals):
        offered.append(proposals)
        return search(self, limits, proposals)

    monkeypatch.setattr(Booster, "search", spy)
    for settings in ({}, {"teacher": "oracle"}, {"effect": "ale"}):
        CALMRegressor(**settings).fit(X, Y)
    assert [0 in proposals for proposals in offered] == [False, True, True]


def test_an_unfitted_estimator_is_cloned_and_seeded_and_a_fitted_one_is_used_as_it_is():
    forest = RandomForestRegressor(3)
    fitted = CALMRegressor(teacher=forest, **PAPER).fit(X, Y).teacher_
    assert fitted.random_state == 42
    assert not hasattr(forest, "estimators_")
    assert CALMRegressor(teacher=fitted, **PAPER).fit(X[:99], Y[:99]).teacher_ is fitted


@pytest.mark.parametrize("prefit", [False, True])
def test_a_pipeline_that_picks_columns_by_name_gets_a_frame_with_real_levels(prefit):
    frame, sales = shops(400)
    encoder = OneHotEncoder(categories=[["bar", "cafe", "deli"]], sparse_output=False)
    columns = make_column_transformer((encoder, ["kind"]), ("passthrough", ["price", "age"]))
    pipeline = make_pipeline(columns, HistGradientBoostingRegressor(max_iter=30))
    teacher = pipeline.fit(frame, sales) if prefit else pipeline
    estimator = CALMRegressor(teacher=teacher, partition_features=["price"], **PAPER)
    assert 1 in estimator.fit(frame, sales).interactions_info_["split_features"][0]


def test_a_teacher_that_cannot_take_weights_says_so():
    with pytest.warns(UserWarning, match="KNeighborsRegressor takes no sample_weight"):
        CALMRegressor(teacher=KNeighborsRegressor(), **PAPER).fit(X, Y, np.arange(1, 401))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"teacher": "forest"}, 'unknown teacher "forest"'),
        ({"teacher": LinearSVC()}, "predict_proba"),
        ({"teacher": truth}, "positive class's probability"),
        ({"teacher": lambda X: X}, "shape"),
        ({"teacher": lambda X: X[:, 0] * np.nan}, "gave nan"),
        ({"teacher": truth, "teacher_params": {"a": 1}}, "teacher_params are for"),
        ({"teacher_params": {"max_iter": -1}}, "cannot be fitted: .*max_iter"),
        ({"teacher": "mlp", "teacher_params": {"depth": 2}}, 'hidden, .*not "depth"'),
        ({"teacher": "mlp", "teacher_params": {"device": "gpu"}}, 'no device "gpu"'),
        ({"teacher": "mlp", "teacher_params": {"batch_size": 0}}, "batch_size must be"),
        ({"teacher_params": {"subsample": 0.5}}, 'set teacher="xgb"'),
    ],
)
def test_a_teacher_that_cannot_be_used_is_refused_with_the_reason(settings, message):
    with pytest.raises(ModelError, match=message):
        CALMClassifier(**settings).fit(X, Y > 0)


def test_a_surrogate_of_a_teacher_of_the_other_class_is_refused():
    labels = np.where(Y > 0, "yes", "no")
    CALMClassifier(teacher=lambda X: truth(X) > 0, **PAPER).fit(X, labels)
    with pytest.raises(ModelError, match='should give the probability of "yes"'):
        CALMClassifier(teacher=lambda X: truth(X) < 0, **PAPER).fit(X, labels)


def test_a_surrogate_of_a_teacher_in_another_unit_is_refused():
    with pytest.raises(ModelError, match="should give y in its own unit"):
        CALMRegressor(teacher=truth, **PAPER).fit(X, np.exp(Y) + 100)


def test_a_teacher_that_was_fitted_on_a_frame_gets_its_columns_by_name_or_is_refused():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    teacher = KNeighborsRegressor().fit(frame, Y)
    shuffled = frame[["c", "a", "b"]].rename(columns={"a": "A"})
    assert PDP(shuffled, teacher).curve("b") == PDP(frame, teacher).curve("b")
    with pytest.raises(InputError, match=r'other columns: .*"a"'):
        PDP(shuffled.rename(columns={"A": "z"}), teacher).curve("b")
    with pytest.raises(InputError, match="other columns"):
        PDP(frame.set_axis(list("xyz"), axis=1), teacher).curve("x")


def test_a_summary_leaves_the_teacher_out_for_rows_that_it_may_not_accept(capsys):
    frame, sales = shops(400)
    estimator = CALMRegressor().fit(frame, sales)
    with pytest.warns(UserWarning, match="unseen"):
        estimator.print_summary(frame.replace("bar", "pub"), sales)
    text = capsys.readouterr().out
    assert "no regions" in text and "teacher" not in text


def level_effects(effect, feature):
    y = effect.curve(feature).y
    return y - y[0]


def test_an_xgboost_that_has_not_stored_its_levels_gets_the_users_own_codes():
    kinds = pd.CategoricalDtype(["unused", "z", "a"])
    frame = pd.DataFrame({"kind": pd.Series(["z", "a"] * 50, dtype=kinds)})
    codes = frame["kind"].cat.codes.to_numpy()[:, None]
    # Fitted on bare codes, a model knows as little of its levels as one from before 3.1.
    teacher = xgboost.XGBRegressor(feature_types=["c"], enable_categorical=True)
    teacher.fit(codes, 10 * (frame["kind"] == "z")).get_booster().feature_names = ["kind"]
    assert level_effects(PDP(frame, teacher), "kind") == pytest.approx([0, 10], abs=0.01)
    with pytest.raises(InputError, match='has not stored the levels of "kind"'):
        PDP(frame.astype(str), teacher).curve("kind")


def test_an_xgboost_that_has_stored_its_levels_takes_them_as_text():
    pytest.importorskip("xgboost", "3.1")
    frame = pd.DataFrame({"kind": pd.Categorical(["z", "a"] * 50, ["z", "a"])})
    teacher = xgboost.XGBRegressor(enable_categorical=True).fit(frame, 10 * (frame["kind"] == "z"))
    effect = PDP(frame.astype(str), teacher)
    assert level_effects(effect, "kind") == pytest.approx([0, 10], abs=0.01)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_lightgbm_finds_its_columns_though_it_renames_them():
    lightgbm = pytest.importorskip("lightgbm")
    frame = pd.DataFrame(X, columns=["unit price", "b", "shop age"])
    named, bare = (lightgbm.LGBMRegressor(n_estimators=9, verbose=-1).fit(t, Y) for t in (frame, X))
    expected = PDP(frame, bare).curve("shop age")
    assert PDP(frame[["shop age", "b", "unit price"]], named).curve("shop age") == expected


def test_a_pipeline_gets_its_weights_whether_or_not_metadata_routing_is_on():
    def taught(weights):
        inner = make_pipeline(RandomForestRegressor(3))
        estimator = CALMRegressor(teacher=make_pipeline(StandardScaler(), inner), **PAPER)
        return estimator.fit(X, Y, weights).teacher_.predict(X)

    weights = np.arange(1, 401)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = taught(weights)
    assert np.array_equal(routed, taught(weights))
    assert not np.array_equal(routed, taught(None))
