import numpy as np
import pandas as pd
import pytest

import calm_service as calm
from calm_service import CALMClassifier

LABELS = np.array(["bike", "bus", "car", "walk"])


def logits(X):
    """Distance favours the bike when it is dry, and the bus when it rains."""
    wet = (X.rain >= 0.6).to_numpy()
    far = 3 * X.distance.to_numpy()
    return np.column_stack([far * ~wet, far * wet, 1.5 * (X.owns == "car"), -far])


def trips(rows):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"distance": random.uniform(-1, 1, rows), "rain": random.random(rows)})
    X["owns"] = random.choice(["car", "nothing"], rows)
    return X, LABELS[(logits(X) + random.gumbel(size=(rows, 4))).argmax(axis=1)]


X, Y = trips(5000)


@pytest.fixture(scope="module")
def estimator():
    return CALMClassifier().fit(X, Y)


def test_the_true_probabilities_and_the_shared_regions_are_recovered(estimator):
    truth = np.exp(logits(X)) / np.exp(logits(X)).sum(axis=1, keepdims=True)
    assert np.abs(estimator.predict_proba(X) - truth).mean() < 0.015
    assert estimator.n_conditional_interactions_ == 1
    first, _ = estimator.partitions_[0].leaves
    assert first.rule.conditions[1].hi == pytest.approx(0.6, abs=0.02)


def test_the_saved_model_is_the_estimators(estimator, tmp_path):
    estimator.save(tmp_path / "m.calm")
    model = calm.load(tmp_path / "m.calm")
    assert (model.link, model.classes) == ("softmax", tuple(LABELS))
    assert (model.predict(X) == estimator.predict(X)).all()
    assert (model.predict_proba(X) == estimator.predict_proba(X)).all()
    assert np.exp(estimator.predict_log_proba(X)) == pytest.approx(model.predict_proba(X))


def test_each_term_is_centred_over_the_classes_and_the_rows(estimator):
    values, contributions = estimator.term_values(X), estimator.contributions(X)
    assert np.abs(values.sum(axis=2)).max() < 1e-9 and np.abs(values.mean(axis=0)).max() < 1e-6
    assert estimator.baseline_.sum() == pytest.approx(0, abs=1e-9)
    total = estimator.baseline_ + contributions.sum(axis=1)
    assert total == pytest.approx(estimator.decision_function(X), abs=1e-9)
    assert estimator.terms(2).intercept == estimator.baseline_[2]


def test_each_class_is_predicted_as_often_as_it_occurs(estimator):
    counts = (Y[:, None] == LABELS).sum(axis=0)
    assert estimator.predict_proba(X).sum(axis=0) == pytest.approx(counts, rel=1e-5)


def test_a_class_of_a_few_rows_neither_vanishes_nor_changes_the_regions(estimator):
    rare = X.distance.nlargest(4).index
    with_rare = CALMClassifier().fit(X, np.where(X.index.isin(rare), "train", Y))
    chances = with_rare.predict_proba(X)[:, list(with_rare.classes_).index("train")]
    assert chances.sum() == pytest.approx(4, rel=1e-4)
    assert chances[rare].min() > 5 * chances.mean()
    assert with_rare.interactions_info_ == estimator.interactions_info_


def test_a_class_whose_rows_have_no_weight_is_kept_and_unlikely():
    estimator = CALMClassifier().fit(X[:600], Y[:600], Y[:600] != "bus")
    assert list(estimator.classes_) == list(LABELS)
    assert estimator.predict_proba(X)[:, 1].mean() < 0.005


def test_classes_that_are_wholly_apart_keep_finite_scores():
    x = np.arange(900.0)[:, None]
    estimator = CALMClassifier().fit(x, x[:, 0] // 100)
    assert estimator.score(x, x[:, 0] // 100) > 0.98
    assert np.isfinite(estimator.predict_log_proba(x)).all()


def test_a_class_of_one_row_is_pointed_out():
    with pytest.warns(calm.InputWarning, match='row 3: .* "bsu" in this row alone'):
        CALMClassifier().fit(X[:200], np.where(X.index == 3, "bsu", Y)[:200])


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, X.rain, "For a continuous target, fit a regressor"),
        ({}, X.index // 2, "2,500 classes .* like ids or amounts"),
        ({}, np.where(X.index == 9, "Bus ", Y), 'row 9: .* "Bus " here and "bus" elsewhere'),
        ({"offset": "rain"}, Y, "would move all classes alike"),
        ({"curve_fitter_params": {"monotone": {"rain": 1}}}, Y, "no one score to raise or lower"),
        ({"curve_fitter": "ebm"}, Y, "cannot fit more than two classes"),
        ({"selection": "r2_gain"}, Y, "cannot fit more than two classes"),
    ],
)
def test_what_cannot_be_fitted_is_refused(settings, y, message):
    with pytest.raises(ValueError, match=message):
        CALMClassifier(**settings).fit(X, y)
