import pickle
from dataclasses import replace

import numpy as np
import pytest

import calm_service as calm
from calm_service.data.coding import encode
from calm_service.engine import (
    PDP,
    CALMRegressor,
    Curve,
    Interval,
    LevelSet,
    Partition,
    Rule,
    fit_chain,
    fit_partitions,
    register_curve_fitter,
)
from tests.engine.generated import THRESHOLD, DrawnLines, Lines, regional, shops, truth

X, Y = regional(400)
EFFECT = PDP(X, truth)
TRUE = {0: Partition([Rule({1: Interval(hi=THRESHOLD)}), Rule({1: Interval(lo=THRESHOLD)})])}
QUICK_EBM = {"outer_bags": 2, "max_rounds": 100, "smoothing_rounds": 20, "n_jobs": 1}
POISSON = {**QUICK_EBM, "objective": "poisson_deviance"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"task": "ranking"}, "task is"),
        ({"target": "labels"}, "the target of a surrogate is"),
        ({"target": "y"}, "y is needed"),
        ({"curve_fitter": "boost"}, "y is needed"),
        ({"curve_fitter": "spline", "y": Y}, 'unknown curve_fitter "spline"'),
        ({"curve_fitter_params": {"a": 1}}, "takes no curve_fitter_params"),
        ({"curve_fitter": Lines(), "curve_fitter_params": {"a": 1}, "y": Y}, "given by name"),
        ({"curve_fitter": "ebm", "curve_fitter_params": {"interactions": 3}, "y": Y}, "itself"),
        ({"curve_fitter": "ebm", "curve_fitter_params": {"bags": 3}, "y": Y}, 'not "bags"'),
        ({"curve_fitter": "ebm", "curve_fitter_params": POISSON, "y": abs(Y)}, "the link log"),
        ({"y": np.c_[Y, Y]}, "1d array"),
        ({"y": Y, "X": X[:, 0]}, "2D array"),
        ({"y": Y[:5]}, "400 rows"),
        ({"task": "classification"}, "probability"),
    ],
)
def test_bad_arguments_are_value_errors(arguments, message):
    with pytest.raises(calm.CalmError, match=message) as caught:
        fit_partitions(EFFECT, TRUE, **arguments)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("snapshot", ["first", 9])
def test_a_snapshot_is_final_or_an_index(snapshot):
    with pytest.raises(calm.CalmError, match="snapshot is"):
        fit_chain(EFFECT.select_regions(TRUE), snapshot=snapshot)


def test_the_surrogate_needs_no_labels_and_is_saved_exactly(tmp_path):
    model = fit_partitions(EFFECT, TRUE)
    model.to_model().save(tmp_path / "m.calm")
    assert np.array_equal(calm.load(tmp_path / "m.calm").predict(X), model.predict(X))
    assert model.surrogate is not None and model.transform is None


def test_the_surrogates_offsets_follow_the_target():
    y = truth(X) + 10 * (X[:, 1] < THRESHOLD)
    to_teacher, to_y = fit_partitions(EFFECT, TRUE), fit_partitions(EFFECT, TRUE, y=y, target="y")
    assert to_y.predict(X) - to_teacher.predict(X) == pytest.approx(y - truth(X))


def test_a_surrogate_classifier_adds_up_probabilities():
    effect = PDP(X, lambda X: 1 / (1 + np.exp(-3 * truth(X))))
    model = fit_partitions(effect, TRUE, task="classification")
    assert model.terms().link == "identity"
    assert np.array_equal(model.predict(X), model.predict_score(X) > 0.5)
    assert model.predict_score(X).max() > 1 == model.to_model().predict_proba(X).max()


def test_a_partition_of_one_leaf_is_dropped():
    model = fit_partitions(EFFECT, {**TRUE, 2: Partition([Rule({})])})
    assert model.interactions_info == {
        "n_features": 3,
        "n_columns": 4,
        "leaves": {0: 2},
        "split_features": {0: [1]},
        "n_conditional_interactions": 1,
    }


def test_a_factory_gets_the_masked_columns_its_parameters_and_a_seed_if_it_takes_one():
    calls = []
    register_curve_fitter("seeded", lambda context, **kw: calls.append((context, kw)) or Lines())
    register_curve_fitter("unseeded", lambda context: Lines())
    params = {"curve_fitter_params": {"a": 1}}
    fit_partitions(EFFECT, TRUE, y=Y, curve_fitter="seeded", random_state=7, **params)
    fit_partitions(EFFECT, TRUE, y=Y, curve_fitter="unseeded", random_state=7)
    ((context, given),) = calls
    assert given == {"a": 1, "random_state": 7}
    assert (context.task, context.dim) == ("regression", 4)
    assert context.feature_names[2:] == ("x_1", "x_2")
    assert context.feature_types == ("continuous",) * 4


@pytest.mark.parametrize("name", ["surrogate", "boost"])
def test_the_names_of_the_native_fitters_are_reserved(name):
    with pytest.raises(calm.CalmError, match="reserved"):
        register_curve_fitter(name, Lines)


def test_a_fitter_without_curves_predicts_but_is_neither_drawn_nor_saved(tmp_path):
    estimator = CALMRegressor(partitions=TRUE, curve_fitter=Lines()).fit(X, Y)
    assert pickle.loads(pickle.dumps(estimator)).score(X, Y) > 0.9
    for use in (estimator.print_summary, lambda: estimator.save(tmp_path / "m.calm")):
        with pytest.raises(calm.ModelError, match="Lines has no curves"):
            use()
    with pytest.warns(calm.InputWarning, match="x_2"):
        estimator.predict([[0, 0, np.nan]])
    assert not hasattr(estimator.curve_fitter, "beta")
    assert not hasattr(estimator, "feature_importances_")


def test_a_fitters_curves_are_folded_with_its_inactive_values():
    model = fit_partitions(EFFECT, TRUE, y=Y, curve_fitter=DrawnLines())
    own = model.curve_fitter.predict(*model.transform.transform(X))
    assert model.to_model().predict(X) == pytest.approx(own)
    assert model.to_model().contributions(X).mean(axis=0) == pytest.approx(0, abs=1e-12)


def test_curves_that_contradict_the_fitters_predictions_neither_score_nor_are_saved():
    class Wrong(DrawnLines):
        def curves(self):
            return replace(super().curves(), inactive=np.ones(4))

    with pytest.warns(UserWarning, match="differ by up to"):
        model = fit_partitions(EFFECT, TRUE, y=Y, curve_fitter=Wrong())
    assert model.predict(X).mean() == pytest.approx(Y.mean())
    with pytest.raises(calm.ModelError, match="differ by up to"):
        model.to_model()


def test_where_a_fitters_curve_lacks_a_missing_value_the_features_average_stands_in():
    gaps = X + 5
    gaps[::2, 2] = np.nan
    model = fit_partitions(None, {}, X=gaps, y=Y, curve_fitter=DrawnLines()).to_model()
    terms = model.score_batch(gaps, contributions=True).contributions[:, 2]
    assert terms[0] == 0 == pytest.approx(terms[1::2].mean(), abs=1e-12)


def test_a_curve_that_is_a_function_predicts_and_is_shown_but_not_saved(tmp_path, capsys):
    class Functions(DrawnLines):
        def _line(self, slope):
            return Curve([0], [0], "linear", fn=lambda v: slope * v)

    estimator = CALMRegressor(partitions=TRUE, curve_fitter=Functions()).fit(X, Y)
    total = estimator.contributions(X).sum(axis=1) + estimator.baseline_
    assert total == pytest.approx(estimator.predict(X))
    compiled = CALMRegressor(partitions=TRUE, curve_fitter=DrawnLines()).fit(X, Y)
    fresh = 2 * regional(9, seed=1)[0]
    assert estimator.contributions(fresh) == pytest.approx(compiled.contributions(fresh))
    assert estimator.importances() == pytest.approx(compiled.importances())
    estimator.print_summary()
    assert "x_1 < 0.3" in capsys.readouterr().out
    with pytest.raises(calm.ModelError, match="no exact stored form"):
        estimator.save(tmp_path / "m.calm")
    assert not list(tmp_path.iterdir())


def test_a_fitter_that_cannot_take_weights_is_not_fitted_without_them():
    with pytest.raises(calm.CalmError, match="takes no sample_weight"):
        CALMRegressor(partitions=TRUE, curve_fitter=Lines()).fit(X, Y, np.arange(400))


@pytest.mark.parametrize("task", ["regression", "classification"])
def test_the_ebms_curves_give_interprets_own_predictions(task):
    frame, sales = shops(400)
    frame.loc[::7, "price"] = np.nan
    model = fit_partitions(
        None,
        {"price": [{"kind": "bar"}, {"kind": ["cafe", "deli"]}]},
        X=frame,
        y=sales if task == "regression" else sales > 1,
        task=task,
        curve_fitter="ebm",
        curve_fitter_params=QUICK_EBM,
    )
    design = model.transform.transform(encode(frame, model.to_model().schema))
    assert model.predict_score(frame) == pytest.approx(model.curve_fitter.predict(*design))
    assert list(model.to_model().predictor.learned_missing) == [True, False, True, False, False]


@pytest.mark.parametrize("curve_fitter", ["boost", "surrogate"])
def test_a_row_that_no_leaf_claims_takes_the_fallback(curve_fitter):
    levels = np.column_stack([X[:, 0], np.arange(400) % 3])
    effect = PDP(levels, lambda X: X[:, 0] * X[:, 1])
    gap = {0: Partition([Rule({1: LevelSet([0])}), Rule({1: LevelSet([1])})])}
    model = fit_partitions(effect, gap, y=levels.prod(axis=1), curve_fitter=curve_fitter)
    term = model.to_model().term_values([[0.5, 2]])[0, 0]
    assert term == model.terms().features[0].fallback(0.5)


def test_a_chain_of_counts_is_refitted_by_an_estimator_and_never_under_another_loss():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (3000, 2))
    y = rng.poisson(np.exp(1 + X[:, 0] * np.sign(X[:, 1])))
    fitted = calm.CALMRegressor(loss="poisson").fit(X, y)
    for chain in (fitted.chain_, pickle.loads(pickle.dumps(fitted.chain_))):
        with pytest.raises(calm.ModelError, match=r"fit_chain cannot fit .* an estimator"):
            fit_chain(chain, X, y, curve_fitter="boost")
    again = calm.CALMRegressor(loss="poisson", partitions=chain.final.partitions).fit(X, y)
    assert chain.final.partitions
    np.testing.assert_allclose(again.predict(X), fitted.predict(X))
