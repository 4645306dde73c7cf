"""A case of each row of benchmarks/feedback_safety.py, through a real worker."""

import numpy as np
import pytest

from benchmarks import feedback_safety as safety
from calm_service import StreamingCalibrator
from calm_service.calibration.category import CategoryCalibrator

TRAFFIC = safety.generated(0, 30_000, 0.18, shift=0.3)[0]


@pytest.fixture(scope="module")
def run():
    with safety.worker() as run:
        yield run


def test_one_class_alone_hardly_moves_the_mean_probability(run):
    cases = [(None, TRAFFIC, 0, 1, False), (500, TRAFFIC, 5000, 0, True)]
    assert run(safety.one_class, cases).max() < 0.02


def test_flipped_labels_are_held(run):
    ((rise, held),) = run(safety.flipped_labels, [(500, TRAFFIC, 100)])
    assert rise < 0.02 and held == 1


def test_a_real_shift_is_followed_with_no_operator(run):
    assert run(safety.real_shift, [(500, 0, 0.01, 1.7, range(4))]) < 3000


def test_honest_traffic_is_all_learned(run):
    sizes = [(1, 40), (100, 10), (10_000, 1)]
    assert not run(safety.honest, [(None, rate, sizes) for rate in (0.002, 0.5)]).any()


def test_with_a_label_window_late_negatives_do_no_harm():
    rare = safety.generated(0, 60_000, 0.05)[0]
    cases = [(half_life, rare) for half_life in safety.HALF_LIVES]
    assert safety.late_labels_in_a_window(cases, days=30).max() < 0.01


class Unguarded(safety.InProcess):
    """The batch fit of all that has been sent."""

    def __init__(self):
        super().__init__(StreamingCalibrator())
        self._sent = []

    def send(self, traffic, decided_at=None):
        self._sent.append(traffic)
        self._calibrator = CategoryCalibrator().fit(*np.concatenate(self._sent, axis=1))


@pytest.mark.usefixtures("shared")
@pytest.mark.filterwarnings("ignore:events are held")
def test_the_runs_of_a_real_time_series_are_learned_from():
    traffic = safety.electricity().rows(slice(6000))
    guarded = safety.InProcess(StreamingCalibrator())
    ours, plain = (safety.in_time_order(each, traffic, 48) for each in (guarded, Unguarded()))
    assert ours < 1.02 * plain
