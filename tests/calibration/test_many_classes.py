import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import calm_service as calm
from benchmarks.calibration_of_targets import class_losses, real_losses
from calm_service import CategoryCalibrator, InputError, Model, ModelError, _kernels
from calm_service.calibration.metrics import row_class_losses, softmax
from tests.models import churn_model, on
from tests.targets import ANSWERS, calibrated_models, drawn_classes, plans_model, targets_table

LOGITS = np.random.default_rng(0).normal(0, 2, (6000, 4))
SUBJECT = np.random.default_rng(1).choice(["law", "physics", "art"], 6000)
LEAN = np.array([0.9, -0.3, -0.3, -0.3])
LABELS = drawn_classes(np.where((SUBJECT == "law")[:, None], LOGITS / 2 + LEAN, LOGITS))


@pytest.fixture(scope="module")
def fitted():
    return CategoryCalibrator().fit(LOGITS, LABELS, SUBJECT)


def test_one_categorys_temperature_and_biases_are_found_and_the_others_are_left(fitted):
    is_law = np.array(fitted.categories_) == "law"
    assert_allclose(fitted.slopes_, np.where(is_law, 0.5, 1), atol=0.04)
    assert_allclose(fitted.biases_, np.outer(is_law, LEAN), atol=0.1)
    unseen = softmax(fitted.pooled_slope_ * LOGITS[:3] + fitted.pooled_bias_)
    assert_allclose(fitted.transform(LOGITS[:3], "music"), unseen)


def test_many_labels_give_the_fit_of_greatest_likelihood():
    labels = drawn_classes(LOGITS * 0.6 + LEAN)

    def loss(line):
        return row_class_losses(softmax(line[0] * LOGITS + line[1:]), labels).mean()

    best = minimize(loss, [1, 0, 0, 0, 0]).x
    fit = CategoryCalibrator().fit(LOGITS, labels)
    assert_allclose([fit.pooled_slope_, *fit.pooled_bias_], best, atol=0.01)


@pytest.mark.parametrize(("categories", "labels"), [(1, 20), (1, 100), (5, 100), (5, 1000)])
def test_a_calibrated_model_is_not_harmed(categories, labels):
    _, raw, ours = class_losses(4, 2, categories, labels, range(15))
    assert ours < 1.005 * raw


@pytest.mark.parametrize("name", ["cifar10_vgg16_probs", "mmlu_llama13b_probs"])
def test_real_logits_fare_no_worse_than_with_temperature_scaling_or_none(shared, name):
    pytest.importorskip("sklearn", "1.8", "it has no temperature scaling")
    raw, scaled, ours = real_losses(name, 100, seeds=range(20))
    assert ours <= min(raw, scaled)


@pytest.mark.parametrize("scale", [0.01, 100])
def test_logits_on_another_scale_get_their_temperature(scale):
    fit = CategoryCalibrator().fit(LOGITS * scale + 7, drawn_classes(LOGITS))
    assert fit.pooled_slope_ * scale == pytest.approx(1, rel=0.06)


@pytest.mark.parametrize("mark", [-np.inf, -1e9])
def test_an_answer_that_was_ruled_out_stays_out_and_decides_nothing(mark):
    logits = LOGITS.copy()
    logits[::2, 3] = mark
    labels = drawn_classes(logits / 2)
    labels[0] = 3
    fit = CategoryCalibrator().fit(logits, labels)
    assert fit.pooled_slope_ == pytest.approx(0.5, abs=0.03)
    assert not fit.transform(logits)[::2, 3].any()
    useless = CategoryCalibrator().fit(
        logits, drawn_classes(np.where(logits == mark, mark, -logits))
    )
    assert not useless.transform(logits)[::2, 3].any()


@pytest.mark.parametrize("where", [SUBJECT == "law", SUBJECT != ""])
def test_a_common_class_that_the_logits_all_but_deny_is_restored(where):
    logits, labels = LOGITS - np.outer(where, [0, 0, 0, 25]), drawn_classes(LOGITS)
    fit = CategoryCalibrator().fit(logits[:300], labels[:300], SUBJECT[:300])
    loss = row_class_losses(fit.transform(logits, SUBJECT), labels).mean()
    assert loss < 1.15 * row_class_losses(softmax(LOGITS), labels).mean()


def test_a_class_with_no_label_keeps_some_probability():
    labels = drawn_classes(LOGITS[:200, :3])
    assert 0 < CategoryCalibrator().fit(LOGITS[:200], labels).transform(LOGITS)[:, 3].mean() < 0.02


def test_a_sampled_label_stands_for_its_weight_and_the_scale_of_weights_is_nothing():
    labels = drawn_classes(LOGITS)
    kept = (labels != 0) | (np.arange(6000) % 4 == 0)
    rows, weights = (LOGITS[kept], labels[kept]), np.where(labels[kept] == 0, 4.0, 1.0)
    assert CategoryCalibrator().fit(*rows).pooled_bias_[0] < -0.8
    one, other = (CategoryCalibrator().fit(*rows, weights=weights * k) for k in (1, 1000))
    assert np.abs(one.pooled_bias_).max() < 0.05
    assert_allclose(one.pooled_bias_, other.pooled_bias_, atol=1e-9)


def test_any_shape_and_container_is_taken_and_labels_of_the_same_shape_are_two_classes(fitted):
    expected = fitted.transform(LOGITS, SUBJECT)
    frame = pd.DataFrame(LOGITS, columns=ANSWERS)
    for logits in (LOGITS.tolist(), frame, pl.from_pandas(frame), pa.table(frame)):
        assert_array_equal(fitted.transform(logits, SUBJECT), expected)
    deep = LOGITS.reshape(60, 100, 4), LABELS.reshape(60, 100), SUBJECT.reshape(60, 100)
    assert_array_equal(CategoryCalibrator().fit(*deep).slopes_, fitted.slopes_)
    single = fitted.transform(deep[0].astype(np.float32), deep[2])
    assert (single.shape, single.dtype) == ((60, 100, 4), np.float32)
    assert_array_equal(fitted.transform(LOGITS[0], SUBJECT[0]), expected[0])
    assert fitted.transform(LOGITS[:0], "law").shape == (0, 4)
    assert CategoryCalibrator().fit(LOGITS, LOGITS > 0).table().link == "logit"


@pytest.mark.parametrize("name", ["plans", "exams", "yes_or_no"])
def test_a_model_applies_it_as_transform_does_on_every_back_end_and_from_its_file(name):
    model, X = calibrated_models()[name], targets_table(9000)
    category = X.segment if model.calibrate_by else None
    scores = model.with_calibrator(None).decision_function(X)
    expected = model.calibrator.transform(scores, category)
    assert np.abs(expected - softmax(scores)).max() > 0.1
    for backend in _kernels.available_backends():
        again = on(pickle.loads(pickle.dumps(model)), backend)
        result = again.score_batch(X, reasons=1)
        assert_array_equal(result.score, scores)
        assert_array_equal(result.probability, expected)
        assert_array_equal(again.predict_proba(X), expected)
        assert_array_equal(again.predict(X), np.take(model.classes, expected.argmax(axis=1)))
        assert (again.checksum, again.classes) == (model.checksum, model.classes)


def test_a_calibrator_alone_has_an_input_for_each_class_and_refuses_a_missing_one(fitted):
    alone = Model.of_logits(fitted, source="llama")
    assert alone.input_names == ("logit_0", "logit_1", "logit_2", "logit_3", "category")
    named = Model.of_logits(fitted, source="llama", classes=ANSWERS)
    assert named.input_names[0] == "logit_A" and named.digest != alone.digest
    row = dict(zip(alone.input_names, [[1.0], [-np.inf], [3.0], [2.0], ["law"]], strict=True))
    assert alone.predict_proba(row)[0, 1] == 0
    with pytest.raises(InputError, match='row 0: "logit_2" needs a number, but is missing'):
        alone.predict(row | {"logit_2": [None]})
    with pytest.raises(ModelError, match="has 4 classes, but classes has 3"):
        Model.of_logits(fitted, classes="abc")


@pytest.mark.parametrize(
    ("logits", "labels", "message"),
    [
        (LOGITS[:3], [0, 4, 1], "row 1: a label must be a class's index from 0 to 3, but is 4"),
        (LOGITS[:3], [0, 1, 0.5], "row 2: a label must be a class's index"),
        (LOGITS[:3], [0, 1], "3 logits, but 2 labels"),
        ([[0, 1, 2], [0, None, 1]], [0, 1], "row 1: a logit must be a number, but is missing"),
        ([[0, 1, 2], [0, 1, "x"]], [0, 1], 'row 1: "logit" needs a number, but is "x"'),
        ([[0, 1, 2], [0, 1]], [0, 1], "row 1: every row needs 3 logits"),
        ([[0, 1, 2], [0, np.inf, 1]], [0, 1], "row 1: a logit must be a finite number"),
        (softmax(LOGITS), LABELS, "these are probabilities, not logits"),
        (LOGITS, np.zeros(6000), "all 6,000 labels are of one class"),
        (np.zeros((2, 5000)), [0, 1], "at most 4,096 classes"),
    ],
)
def test_bad_input_is_named(logits, labels, message):
    with pytest.raises(InputError, match=message):
        CategoryCalibrator().fit(logits, labels)


def test_a_calibrator_of_another_kind_of_score_is_refused(fitted):
    with pytest.raises(
        ModelError, match="each of 4 classes, but the model has a logit for each of 5"
    ):
        plans_model().with_calibrator(fitted, by="segment")
    with pytest.raises(ModelError, match="but the model has one logit for two classes"):
        churn_model().with_calibrator(fitted, by="segment")
    with pytest.raises(InputError, match=r"needs 4 logits a row, but they have the shape \(6000,"):
        fitted.transform(LOGITS[:, :3], "law")


def test_streaming_says_that_it_is_for_two_classes(fitted):
    for refused in (
        lambda: calm.StreamingCalibrator().partial_fit(LOGITS, LABELS),
        lambda: calm.StreamingCalibrator().fit(LOGITS, LABELS),
        lambda: calm.AnchorCalibrator().fit(LOGITS, LABELS),
        lambda: calm.StreamingCalibrator().start_from(fitted),
        lambda: plans_model().with_calibrator(calm.StreamingCalibrator()),
    ):
        with pytest.raises(calm.CalmError, match="for two classes; calibrate many classes"):
            refused()
