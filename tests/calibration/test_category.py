import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks.calibration_quality import few_categories_harm, generated, mmlu
from benchmarks.calibration_settings import BALANCED, RARE, World, platt, sigmoid
from calm_service import CategoryCalibrator, InputError, ModelError, StreamingCalibrator, _kernels
from calm_service.calibration.metrics import log_loss


@pytest.mark.parametrize("labels", [20, 200])
@pytest.mark.parametrize(("centre", "shifted"), [(RARE, False), (RARE, True), (BALANCED, True)])
def test_it_does_no_harm_and_closes_the_gap_to_the_truth(centre, shifted, labels):
    losses = generated(centre, shifted, labels)
    assert losses.against_plain <= 1.005
    assert losses.ours < losses.anchor
    if shifted and labels == 200:
        assert losses.gap_closed >= 0.8


@pytest.mark.usefixtures("shared")
@pytest.mark.parametrize("labels", [5, 20, 50])
def test_it_does_no_harm_to_a_language_model(labels):
    losses = mmlu(labels)
    assert losses.against_plain <= 1.005
    assert losses.ours < losses.anchor


@pytest.mark.parametrize("scale", [0.2, 1, 6])
def test_with_many_labels_it_is_each_categorys_greatest_likelihood(scale):
    z, y, category, _ = World(2, -1.0, categories=4).draw(50_000)
    fit = CategoryCalibrator().fit(z * scale, y, category)
    for c, slope, bias in zip(fit.categories_, fit.slopes_, fit.biases_, strict=True):
        rows = category == c
        np.testing.assert_allclose([slope * scale, bias], platt(z[rows], y[rows]), atol=0.03)
    np.testing.assert_allclose(
        [fit.pooled_slope_ * scale, fit.pooled_bias_], platt(z, y), atol=0.03
    )


def test_one_odd_category_among_many_is_corrected_and_loosens_no_other():
    world = World(3, shifted=False, categories=500)
    world.biases[7] = 2.0
    fit = CategoryCalibrator().fit(*world.draw(200)[:3])
    odd = fit.categories_.index(7)
    assert fit.biases_[odd] == pytest.approx(2, abs=0.5)
    assert np.abs(np.delete(fit.biases_, odd)).mean() < 0.02


def test_weights_undo_sampling_and_add_no_evidence():
    world = World(4, RARE, shifted=False)
    z, y, category, _ = world.draw(2000)
    kept = (y == 1) | (world.rng.random(len(y)) < 0.05)
    rows, weights = (z[kept], y[kept], category[kept]), np.where(y[kept] == 1, 1.0, 20.0)
    probabilities = CategoryCalibrator().fit(*rows, weights=weights).transform(z, category)
    assert log_loss(probabilities, sigmoid(z)) < 1.005 * log_loss(sigmoid(z), sigmoid(z))
    scaled = CategoryCalibrator().fit(*rows, weights=weights * 1000).transform(z, category)
    np.testing.assert_allclose(scaled, probabilities, rtol=1e-4)


def test_an_unfitted_one_says_so():
    with pytest.raises(ModelError, match="call fit first"):
        CategoryCalibrator().transform([0.0])


def test_fits_have_the_same_bits_on_every_back_end_and_thread_count():
    script = (
        "from benchmarks.calibration_settings import World; import calm_service as calm;"
        "rows = World(5).draw(3000)[:3];"
        "print(calm.CategoryCalibrator().fit(*rows).slopes_.tolist(),"
        " calm.AnchorCalibrator('fisher').fit(*rows).T_by_cat)"
    )
    settings = [{"CALM_SIMD": name} for name in _kernels.available_backends()]
    outputs = {
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | setting)
        for setting in [*settings, {"CALM_THREADS": "1"}]
    }
    assert len(outputs) == 1


@pytest.mark.parametrize("kind", [CategoryCalibrator, StreamingCalibrator])
@pytest.mark.parametrize(("rows", "label"), [(5, 1), (50, 0), (10_000, 1)])
def test_labels_of_one_class_that_the_logits_make_implausible_are_refused(kind, rows, label):
    with pytest.raises(InputError, match=f"all {rows:,} labels are {label}, where the logits"):
        kind().fit(np.linspace(-2, -1, rows), np.full(rows, label))


def test_labels_of_one_class_that_are_plausible_change_nothing():
    fit = CategoryCalibrator().fit(np.linspace(-7, -5, 300), np.zeros(300))
    assert (fit.pooled_slope_, fit.pooled_bias_) == (1, 0)


@pytest.mark.parametrize("centre", [RARE, -1.5, BALANCED])
@pytest.mark.parametrize("categories", [2, 5])
def test_a_few_labels_in_a_few_categories_do_a_calibrated_model_little_harm(centre, categories):
    harms = [few_categories_harm(centre, categories, each, range(15)) for each in (5, 10, 20, 50)]
    assert np.mean(harms) < 0.003
