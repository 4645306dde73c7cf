"""What `partial_fit` holds. benchmarks/feedback_safety.py has more of it, on a worker."""

import pickle

import numpy as np
import pytest

from calm_service import InputError, InputWarning, Model, StreamingCalibrator
from calm_service.calibration.metrics import log_loss, sigmoid

pytestmark = pytest.mark.filterwarnings("ignore:events are held")


def traffic(seed, rows, centre=-1.6, shift=0.3):
    """Logits, labels and categories. By default 27% are positive, a little more than is said."""
    rng = np.random.default_rng(seed)
    logits, category = rng.normal(centre, 1.3, rows), rng.choice(["a", "b", "c"], rows)
    return logits, (rng.random(rows) < sigmoid(logits + shift)).astype(float), category


def chosen(rows, which):
    return tuple(column[which] for column in rows)


def flipped(rows):
    return rows[0], 1 - rows[1], rows[2]


def feed(calibrator, rows, size=10**9):
    for start in range(0, len(rows[0]), size):
        calibrator.partial_fit(*chosen(rows, slice(start, start + size)))
    return calibrator


def held(calibrator):
    return sum(hold.events for hold in calibrator.held_)


TEST = traffic(99, 3000)


def served(calibrator):
    return calibrator.transform(TEST[0], TEST[2])


def one_class(label, count, category=None):
    rows = traffic(1, 20 * count + 200)
    wanted = (rows[1] == label) & ((rows[2] == category) | (category is None))
    return chosen(rows, np.flatnonzero(wanted)[:count])


@pytest.mark.parametrize("category", [None, "a"])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(("half_life", "warm"), [(None, 0), (None, 5000), (30, 0), (30, 5000)])
def test_one_class_alone_hardly_moves_what_is_served(half_life, warm, label, category):
    for count, size in [(5, 5), (30, 1), (2000, 20), (10_000, 10_000)]:
        calibrator = feed(StreamingCalibrator(half_life), traffic(0, warm))
        before = served(calibrator)
        moves = served(feed(calibrator, one_class(label, count, category), size)) - before
        assert abs(moves.mean()) < 0.02 > abs(moves[TEST[2] == "a"].mean())
        if count > 100:
            assert held(calibrator) >= count - 60
            assert "one class alone" in calibrator.held_[0].reason


def test_a_run_that_is_not_yet_held_stays_in_check_through_a_file():
    calibrator = feed(StreamingCalibrator(30), traffic(0, 5000))
    before = served(calibrator).mean()
    for _ in range(6):
        feed(calibrator, one_class(1, 4))
        calibrator = Model.from_bytes(Model.of_logits(calibrator).to_bytes()).calibrator
    assert 0.005 < served(calibrator).mean() - before < 0.02


def test_honest_traffic_is_learned_around_a_hold_and_does_not_release_it():
    calibrator = feed(StreamingCalibrator(), one_class(1, 200))
    feed(calibrator, traffic(2, 5000), 250)
    assert held(calibrator) == 200
    plain = StreamingCalibrator().fit(*traffic(2, 5000))
    np.testing.assert_allclose(served(calibrator), served(plain), atol=1e-6)


def test_one_category_of_one_class_is_held_among_honest_ones():
    logits, labels, category = traffic(2, 3000)
    calibrator = feed(StreamingCalibrator(), (logits, labels * (category != "b"), category), 300)
    assert 0.7 * (category == "b").sum() < held(calibrator) <= (category == "b").sum()
    assert calibrator.held_[0].reason.startswith('in "b", one class alone')


@pytest.mark.parametrize("centre", [-5, -1.6, 0])
@pytest.mark.parametrize("size", [1, 10, 600])
def test_flipped_labels_are_held_and_later_honest_ones_are_not(centre, size):
    calibrator = feed(StreamingCalibrator(500), traffic(0, 5000, centre))
    logits, _, category = traffic(9, 2000, centre)
    truth = sigmoid(logits + 0.3)
    before = log_loss(calibrator.transform(logits, category), truth)
    feed(calibrator, flipped(traffic(1, 600, centre)), size)
    assert log_loss(calibrator.transform(logits, category), truth) < 1.02 * before
    assert 560 < (count := held(calibrator)) <= 600
    assert held(feed(calibrator, traffic(2, 5000, centre), 1000)) <= count


def test_a_caller_of_flipped_batches_is_held_between_those_of_an_honest_one():
    calibrator = StreamingCalibrator()
    for seed in range(20):
        feed(feed(calibrator, traffic(seed, 100)), flipped(traffic(100 + seed, 100)))
    assert held(calibrator) == 2000
    assert "flipped" in calibrator.held_[0].reason


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("centre", [-5, -1.6])
def test_positives_and_negatives_may_come_in_separate_batches(centre, shift):
    calibrator = StreamingCalibrator()
    for day in range(12):
        rows = traffic(day, 2000, centre, shift)
        feed(feed(calibrator, chosen(rows, rows[1] == 1)), chosen(rows, rows[1] == 0))
    assert held(calibrator) <= 2 * 2000
    assert calibrator.pooled_bias_ + centre * (calibrator.pooled_slope_ - 1) == pytest.approx(
        shift, abs=0.2
    )


def test_a_half_life_does_not_forget_the_class_that_came_first():
    rows, calibrator = traffic(0, 20_000, shift=0), StreamingCalibrator(300)
    feed(feed(calibrator, chosen(rows, rows[1] == 1)), chosen(rows, rows[1] == 0))
    assert not calibrator.held_
    assert served(calibrator).mean() == pytest.approx(rows[1].mean(), abs=0.02)


def test_positives_that_come_a_month_early_do_no_harm():
    days, calibrator = [traffic(day, 1000, shift=0) for day in range(50)], StreamingCalibrator()
    truth = sigmoid(TEST[0])
    for day, rows in enumerate(days):
        feed(calibrator, chosen(rows, rows[1] == 1))
        if day >= 30:
            feed(calibrator, chosen(days[day - 30], days[day - 30][1] == 0))
        assert log_loss(served(calibrator), truth) < 1.01 * log_loss(truth, truth)
    assert calibrator.histograms.clocks.sum() > 19_000


@pytest.mark.parametrize(("centre", "shift"), [(-1.6, 1.1), (-5.4, 1.7), (-3.7, -1.7)])
def test_a_real_shift_is_not_held(centre, shift):
    calibrator = feed(StreamingCalibrator(500), traffic(0, 5000, centre, 0))
    feed(calibrator, traffic(1, 12_000, centre, shift), 100)
    assert not calibrator.held_
    assert calibrator.transform([centre], "a") == pytest.approx(sigmoid(centre + shift), rel=0.6)


@pytest.mark.parametrize("centre", [-7, -3, 0])
@pytest.mark.parametrize(("size", "rows"), [(1, 1000), (20, 10_000), (10_000, 200_000)])
def test_honest_traffic_is_all_learned(centre, size, rows):
    calibrator = feed(StreamingCalibrator(), traffic(3, rows, centre, 0), size)
    assert calibrator.histograms.clocks.sum() == rows


def test_a_run_that_chance_could_give_is_released_by_the_traffic_after_it():
    calibrator = StreamingCalibrator().partial_fit(np.zeros(20), np.ones(20))
    assert held(calibrator) == 20
    assert not feed(calibrator, traffic(0, 200, 0, 0)).held_
    assert calibrator.histograms.clocks.sum() == 220


def test_runs_are_learned_from_where_neighbouring_labels_are_known_to_agree():
    rng = np.random.default_rng(0)
    labels = np.repeat(np.arange(400) % 2, rng.geometric(0.16, 400))
    calibrator = feed(StreamingCalibrator(50), (np.zeros(len(labels)), labels), 48)
    before = calibrator.transform(0.0)
    assert not calibrator.partial_fit(np.zeros(60), np.ones(60)).held_
    assert calibrator.transform(0.0) > before + 0.1


@pytest.mark.parametrize("sending", ["sorted", "apart"])
def test_labels_that_are_sent_class_by_class_do_not_loosen_the_guard(sending):
    calibrator = StreamingCalibrator()
    for seed in range(20):
        rows = traffic(seed, 60, shift=0)
        rows = chosen(rows, rows[1].argsort())
        for part in [rows[1] == 0, rows[1] == 1] if sending == "apart" else [slice(None)]:
            feed(calibrator, chosen(rows, part))
    before = served(calibrator).mean()
    assert abs(served(feed(calibrator, one_class(1, 300), 5)).mean() - before) < 0.02
    assert held(calibrator) > 250


def test_sampled_negatives_with_their_weights_are_plausible():
    logits, labels, category = traffic(0, 200_000, -7, 0)
    kept = (labels == 1) | (np.arange(len(labels)) % 400 == 0)
    rows = chosen((logits, labels, category), kept)
    assert not StreamingCalibrator().partial_fit(*rows, weights=400 - 399 * rows[1]).held_
    assert StreamingCalibrator().partial_fit(*rows).held_


def test_a_hold_warns_and_can_be_accepted_or_discarded_by_its_number():
    calibrator = feed(StreamingCalibrator(), traffic(0, 1000))
    before = served(calibrator)
    with pytest.warns(InputWarning, match="held, and not learned: one class alone"):
        feed(calibrator, one_class(1, 500))
    calibrator = pickle.loads(pickle.dumps(feed(calibrator, flipped(traffic(2, 400)))))
    run, flips = calibrator.held_
    assert calibrator.discard_held(flips.number).held_ == (run,)
    np.testing.assert_array_equal(served(calibrator), before)
    with pytest.raises(InputError, match=f"there is no hold {flips.number}"):
        calibrator.accept_held(flips.number)
    both = (np.concatenate(pair) for pair in zip(traffic(0, 1000), one_class(1, 500), strict=True))
    expected = served(StreamingCalibrator().fit(*both))
    np.testing.assert_allclose(served(calibrator.accept_held()), expected, atol=1e-6)
    assert not calibrator.held_


def test_one_class_that_is_accepted_moves_a_fresh_calibrator():
    assert served(feed(StreamingCalibrator(), one_class(1, 50)).accept_held()).mean() > 0.9
