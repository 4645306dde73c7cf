import numpy as np
import pytest
from sklearn import metrics as sklearn

from benchmarks.calibration_settings import RARE, World
from calm_service import InputError
from calm_service.calibration import metrics
from calm_service.calibration.labels import class_indexes


def test_log_loss_and_brier_score_are_scikit_learns():
    _, y, _, p = World(0).draw(20)
    assert metrics.log_loss(p, y) == pytest.approx(sklearn.log_loss(y, p))
    assert metrics.brier_score(p, y) == pytest.approx(sklearn.brier_score_loss(y, p))
    assert np.isfinite(metrics.log_loss(np.array([0.0, 1.0]), np.array([1.0, 0.0])))


def test_calibration_error_sees_a_rare_outcome_whose_mean_is_right():
    _, y, _, p = World(0, RARE).draw(2000)
    flattened = (p + p.mean()) / 2
    assert metrics.calibration_error(p, y) < 0.003 < 0.015 < metrics.calibration_error(flattened, y)


def test_equal_probabilities_share_a_bin():
    assert metrics.calibration_error(np.full(20, 0.5), np.arange(20) // 10) == 0


def test_outcomes_become_labels_by_the_models_classes():
    assert class_indexes(["Stay", "leave "], ("stay", "leave"), "y").tolist() == [0, 1]
    assert class_indexes(np.array([2.0, 1.0]), (1, 2), "y").tolist() == [1, 0]
    with pytest.raises(InputError, match='row 1: "y" must be "no" or "yes", but is "maybe"'):
        class_indexes(["no", "maybe"], ("no", "yes"), "y")
