import numpy as np
import pytest

from calm_service import AnchorCalibrator, CategoryCalibrator, InputError, StreamingCalibrator
from calm_service.calibration.metrics import sigmoid

KINDS = [CategoryCalibrator, StreamingCalibrator, AnchorCalibrator]
RNG = np.random.default_rng(0)
LOGITS = RNG.uniform(-4.5, 4.5, 4000)
LABELS = RNG.random(4000) < sigmoid(LOGITS)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("scores", [575 + 60 * LOGITS, 50 + 11 * LOGITS, -100 * (LOGITS + 5)])
def test_scores_in_points_are_refused(kind, scores):
    with pytest.raises(InputError, match="are not logits"):
        kind().fit(scores, LABELS)


def test_a_batch_of_scores_in_points_is_refused_by_a_stream():
    with pytest.raises(InputError, match="are not logits"):
        StreamingCalibrator().partial_fit(575 + 60 * LOGITS[:20], LABELS[:20])


@pytest.mark.parametrize("scores", [25 + 5 * LOGITS, 3 + LOGITS / 2, 12 * LOGITS, LOGITS / 10])
def test_scores_on_a_scale_that_a_line_can_undo_are_calibrated(scores):
    probabilities = CategoryCalibrator().fit(scores, LABELS).transform(scores)
    assert np.abs(probabilities - sigmoid(LOGITS)).mean() < 0.02


def test_probabilities_that_a_line_would_miscalibrate_are_refused():
    with pytest.raises(InputError, match="probabilities, not logits"):
        CategoryCalibrator().fit(sigmoid(LOGITS - 3), LABELS)


@pytest.mark.parametrize("kind", KINDS)
def test_categories_that_are_identifiers_are_refused(kind):
    addresses = [f"user{row // 2}@example.com" for row in range(4000)]
    with pytest.raises(InputError, match='"category" looks like a column of identifiers') as raised:
        kind().fit(LOGITS, LABELS, addresses)
    assert "example.com" not in str(raised.value)


def test_a_long_tail_of_small_categories_is_not_taken_for_identifiers():
    merchants = np.where(np.arange(4000) < 500, np.arange(4000), -1)
    assert len(CategoryCalibrator().fit(LOGITS, LABELS, merchants).categories_) == 501
