import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import (
    AnchorCalibrator,
    CategoryCalibrator,
    InputError,
    InputWarning,
    Model,
    ModelError,
    StreamingCalibrator,
    load,
)
from tests.models import churn_model, churn_table, rides_model

CALIBRATORS = [lambda: AnchorCalibrator(gate="fisher"), CategoryCalibrator, StreamingCalibrator]


def fitted(calibrator, by="segment"):
    table = churn_table(4000, seed=1)
    logits = churn_model().decision_function(table)
    truth = logits + 1.5 * (table[by] == table[by][0])
    labels = np.random.default_rng(0).logistic(size=len(table)) < truth
    return calibrator.fit(logits, labels, table[by])


@pytest.mark.parametrize("make", CALIBRATORS)
@pytest.mark.parametrize("by", ["segment", "country", "calls"])
def test_the_fused_kernel_calibrates_as_the_calibrator_does_and_the_file_keeps_it(
    make, by, tmp_path
):
    plain, calibrator, table = churn_model(), fitted(make(), by), churn_table(20_000)
    plain.with_calibrator(calibrator, by=by).save(tmp_path / "m.calm")
    model = load(tmp_path / "m.calm")
    scores = model.score_batch(table)
    assert_array_equal(scores.score, plain.decision_function(table))
    assert_array_equal(scores.probability, calibrator.transform(scores.score, table[by]))
    assert abs(scores.probability - plain.predict_proba(table)[:, 1]).max() > 0.1
    assert_array_equal(model.predict_proba(table)[:, 1], scores.probability)
    assert_array_equal(model.predict(table), np.where(scores.probability > 0.5, "yes", "no"))
    assert (scores.digest, type(model.calibrator)) == (plain.digest, type(calibrator))


def test_only_probabilities_need_the_extra_column():
    model = churn_model().with_calibrator(fitted(CategoryCalibrator()), by="segment")
    table = churn_table().drop(columns="segment")
    assert_array_equal(model.decision_function(table), churn_model().decision_function(table))
    with pytest.raises(InputError, match='no column "segment"'):
        model.predict_proba(table)


def test_a_model_is_not_changed_through_its_calibrator():
    calibrator, table = fitted(StreamingCalibrator()), churn_table()
    model = churn_model().with_calibrator(calibrator, "segment").revised(calibrator, 3)
    before = model.predict_proba(table)
    for handle in (calibrator, model.calibrator):
        handle.partial_fit(np.zeros(900), np.arange(900) % 2, ["retail"] * 900)
    copy = pickle.loads(pickle.dumps(model))
    assert_array_equal(copy.predict_proba(table), before)
    assert copy.score_batch(table).calibrator_revision == 3
    with pytest.raises(AttributeError, match="immutable"):
        model.calibrate_by = "plan"


def test_a_calibrator_that_cannot_apply_is_refused():
    calibrator = fitted(CategoryCalibrator())
    with pytest.raises(ModelError, match="logit"):
        rides_model().with_calibrator(calibrator, by="season")
    with pytest.raises(ModelError, match="expected a calibrator"):
        churn_model().with_calibrator(CategoryCalibrator)
    with pytest.raises(ModelError, match="name their column"):
        churn_model().with_calibrator(calibrator)


def test_a_calibrator_fitted_on_another_column_is_warned_of():
    with pytest.warns(InputWarning, match='none of .* is a level of "country"'):
        churn_model().with_calibrator(fitted(CategoryCalibrator()), by="country")


def test_a_calibrator_alone_scores_another_producers_logits(tmp_path):
    calibrator = fitted(CategoryCalibrator())
    Model.of_logits(calibrator, source="llama").save(tmp_path / "c.calm")
    model = load(tmp_path / "c.calm")
    logits, category = [-1e6, -0.3, 2.0, 0.1], ["retail", "business", "new", None]
    scores = model.score_batch({"category": category, "logit": logits})
    assert scores.score.tolist() == logits
    assert_allclose(scores.probability, calibrator.transform(logits, category))
    assert model.digest != Model.of_logits(calibrator, source="gpt2").digest
    assert model.predict_proba([[np.inf, "retail"], [-np.inf, "retail"]])[:, 1].tolist() == [1, 0]
    for bad in (None, "high"):
        with pytest.raises(InputError, match='row 1: "logit" needs a number'):
            model.predict({"logit": [0, bad], "category": ["retail"] * 2})


def test_odd_categories_in_a_further_column_are_reported_and_not_refused():
    table = churn_table(3000).dropna()
    labels = np.arange(len(table)) % 2
    logits = churn_model().decision_function(table)
    calibrator = CategoryCalibrator().fit(logits, labels, ["DE"] * len(table))
    model = churn_model().with_calibrator(calibrator, by="market")
    X = table.assign(market=np.resize(["de", "Germany", None], len(table)))
    scores = model.score_batch(X, strict=True)
    assert_array_equal(scores.flags, np.resize([0, 2, 1], len(table)))
    assert scores.unseen == {"market": (scores.flags == 2).sum()}
    assert scores.missing == {"market": (scores.flags == 1).sum()}
    with pytest.warns(InputWarning, match='unseen in "market"'):
        model.predict_proba(X)
    unfitted = churn_model().with_calibrator(StreamingCalibrator(), by="market")
    assert not unfitted.score_batch(X).flags.any()
