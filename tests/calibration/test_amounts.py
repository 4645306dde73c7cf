import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.calibration_of_targets import OUTCOMES, amount_losses
from calm_service import CategoryCalibrator, InputError, Model, ModelError, _kernels
from tests.models import churn_model, on
from tests.targets import calibrated_models, claims_model, targets_table

RNG = np.random.default_rng(0)
SCORES, YEARS = RNG.normal(-1, 0.5, 30_000), RNG.uniform(0.1, 1, 30_000)
REGION = RNG.choice(["north", "south", "east", "west"], 30_000)
MEANS = YEARS * np.exp(SCORES) * np.where(REGION == "north", 1.5, 1)
COUNTS, AMOUNTS = RNG.poisson(MEANS), MEANS * RNG.gamma(2, 0.5, 30_000)


def fit(labels, scores=SCORES, **more):
    return CategoryCalibrator("log").fit(scores, labels, REGION, **{"exposure": YEARS} | more)


@pytest.mark.parametrize("labels", [COUNTS, AMOUNTS, COUNTS * AMOUNTS / MEANS])
def test_one_categorys_factor_is_found_and_the_others_are_left(labels):
    fitted = fit(labels)
    expected = [1.5 if name == "north" else 1 for name in fitted.categories_]
    assert_allclose(fitted.factors_, expected, rtol=0.04)
    assert fitted.pooled_factor_ == pytest.approx(1.125, rel=0.03)
    total = fitted.transform(SCORES, REGION, exposure=YEARS).sum()
    assert total == pytest.approx(labels.sum(), rel=0.02)


@pytest.mark.parametrize("labels", [COUNTS, AMOUNTS])
def test_neither_the_unit_of_an_amount_nor_the_scale_of_weights_matters(labels):
    in_cents = fit(labels * 100, SCORES + np.log(100), weights=np.full(30_000, 7))
    assert_allclose(in_cents.factors_, fit(labels).factors_, rtol=1e-6)


@pytest.mark.parametrize("factor", [1e-9, 2, 1000])
@pytest.mark.parametrize("labels", [AMOUNTS, COUNTS, MEANS])
def test_a_model_that_is_far_off_is_corrected(labels, factor):
    rows = SCORES[:500], labels[:500] * factor
    fitted = CategoryCalibrator("log").fit(*rows, exposure=YEARS[:500])
    total = fitted.transform(rows[0], exposure=YEARS[:500]).sum()
    assert total == pytest.approx(rows[1].sum(), rel=0.05)


def test_one_wild_prediction_decides_no_factor():
    assert_allclose(fit(COUNTS, np.append(30, SCORES[1:])).factors_, fit(COUNTS).factors_, 0.01)


def test_one_huge_claim_does_not_set_its_categorys_factor():
    labels = AMOUNTS.copy()
    labels[np.argmax(REGION == "south")] = 3 * AMOUNTS[REGION == "south"].sum()
    fitted = fit(labels)
    assert fitted.factors_[fitted.categories_.index("south")] < 1.5


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("rows", [100, 2000])
def test_a_calibrated_model_is_not_harmed(outcome, rows):
    _, raw, ours = amount_losses(outcome, 5, rows, range(15))
    assert ours < 1.005 * raw


def test_rows_with_no_exposure_and_no_claim_count_for_nothing():
    is_out = (np.arange(30_000) % 3 == 1) & (COUNTS == 0)
    zeroed = fit(COUNTS, exposure=np.where(is_out, 0, YEARS))
    assert_array_equal(zeroed.factors_, fit(COUNTS, weights=~is_out).factors_)


def test_a_model_applies_it_as_transform_does_on_every_back_end_and_from_its_file():
    model, X = calibrated_models()["claims"], targets_table(9000)
    X.loc[0, "years"] = 0
    scores = claims_model().decision_function(X)
    expected = model.calibrator.transform(scores, X.segment, exposure=X.years)
    factors = np.where(X.segment == "retail", 1.6, 1)
    assert_allclose(expected, claims_model().predict(X) * factors, rtol=0.06)
    for backend in _kernels.available_backends():
        again = on(pickle.loads(pickle.dumps(model)), backend)
        assert_array_equal(again.predict(X), expected)
        assert_array_equal(again.score_batch(X).score, scores)
        assert_array_equal(again.predict(X.assign(years=X.years * 2)), expected * 2)
        assert repr(again.calibrator) == "CategoryCalibrator(link='log')"


@pytest.mark.parametrize(
    ("scores", "labels", "exposure", "message"),
    [
        ([0, 0], [1, -1], None, "row 1: a label must be a count or an amount from 0 up, but is -1"),
        ([0, 0], [1, 1], [1, -1], "row 1: an exposure must be a finite number from 0 up"),
        ([0, 0], [1, 1], [None, 1], "row 0: an exposure must be .*, but is missing"),
        ([0, 0], [1, 2], [1, 0], "row 1: a label must be 0 where there is no exposure"),
        ([0, 0], [1, 2], [1], "2 logits, but 1 exposures"),
        ([0, 2500], [1, 2], None, "row 1: a score must be the logarithm of a prediction"),
        (SCORES, 0 * COUNTS, YEARS, "all 30,000 labels are 0, where the scores expect"),
        (np.exp(SCORES), COUNTS, YEARS, "these are predictions, not their logarithms"),
        (MEANS, COUNTS, YEARS, "these are predictions, not their logarithms"),
        (MEANS[:100] / 2, COUNTS[:100] * (np.arange(100) % 2), YEARS[:100], "are predictions"),
    ],
)
def test_bad_input_is_named(scores, labels, exposure, message):
    with pytest.raises(InputError, match=message):
        CategoryCalibrator("log").fit(scores, labels, exposure=exposure)


def test_factors_and_logits_are_not_taken_for_each_other():
    factors, lines = calibrated_models()["claims"].calibrator, CategoryCalibrator().fit([1], [1])
    with pytest.raises(
        ModelError, match="for the logarithm of a count or an amount, but the model"
    ):
        churn_model().with_calibrator(factors, by="segment")
    with pytest.raises(ModelError, match="for one logit for two classes, but the model"):
        claims_model().with_calibrator(lines)
    with pytest.raises(ModelError, match="needs its model"):
        Model.of_logits(factors)
    with pytest.raises(InputError, match=r'needs CategoryCalibrator\(link="log"'):
        CategoryCalibrator().fit(SCORES, COUNTS, exposure=YEARS)
    with pytest.raises(InputError, match=r'counts and amounts need CategoryCalibrator\(link="log"'):
        CategoryCalibrator().fit(SCORES, COUNTS)


@pytest.mark.parametrize("factor", [0.01, 0.2, 1, 50])
def test_logarithms_that_are_all_positive_are_taken(factor):
    fitted = fit(AMOUNTS * np.exp(4) * factor, SCORES + 4)
    assert fitted.pooled_factor_ == pytest.approx(1.125 * factor, rel=0.05)


def test_an_exposure_is_in_both_the_fit_and_its_use_or_in_neither():
    saved = pickle.loads(pickle.dumps(calibrated_models()["claims"])).calibrator
    for exposed in (fit(COUNTS), saved):
        with pytest.raises(InputError, match="fitted with an exposure"):
            exposed.transform(SCORES, REGION)
    plain = pickle.loads(pickle.dumps(fit(COUNTS, exposure=None)))
    assert plain.transform(SCORES, REGION).sum() == pytest.approx(COUNTS.sum(), rel=0.02)
    with pytest.raises(InputError, match="fitted without an exposure"):
        plain.transform(SCORES, REGION, exposure=YEARS)
    with pytest.raises(ModelError, match="fitted without an exposure"):
        claims_model().with_calibrator(plain, by="region")
