import pickle

import numpy as np
import pytest

from benchmarks.calibration_settings import BALANCED, RARE, World, sigmoid
from calm_service import (
    CategoryCalibrator,
    InputError,
    Model,
    ModelError,
    StreamingCalibrator,
    load,
)
from calm_service.calibration.metrics import log_loss


def feed(calibrator, rows, size=1000):
    for start in range(0, len(rows.logits), size):
        calibrator.partial_fit(*(column[start : start + size] for column in rows[:3]))
    return calibrator


def loss(calibrator, rows, mask=slice(None)):
    return log_loss(calibrator.transform(rows.logits, rows.category)[mask], rows.truth[mask])


def test_unfitted_it_changes_nothing():
    z = np.linspace(-8, 8, 9)
    np.testing.assert_allclose(StreamingCalibrator().transform(z, "a"), sigmoid(z), rtol=1e-14)


@pytest.mark.parametrize("centre", [RARE, BALANCED])
@pytest.mark.parametrize("half_life", [None, 1000])
def test_on_a_steady_stream_it_ends_where_the_batch_fit_does(centre, half_life):
    world = World(1, centre)
    train, test = world.draw(2000), world.draw(500)
    batch = loss(CategoryCalibrator().fit(*train[:3]), test)
    tolerance = 0.005 if half_life else 1e-9
    assert loss(feed(StreamingCalibrator(half_life), train), test) <= (1 + tolerance) * batch


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("categories", [3, 50])
@pytest.mark.parametrize(("centre", "half_life"), [(BALANCED, 200), (RARE, 1000)])
def test_it_follows_a_shift_in_one_category_and_leaves_the_others(
    centre, half_life, categories, shifted
):
    gaps, closed, harms = 0, 0, []
    for seed in range(20 if categories == 3 else 3):
        world = World(seed, centre, shifted, categories)
        calibrator = feed(StreamingCalibrator(half_life), world.draw(3 * half_life), 10_000)
        world.biases[0] += 1.5
        test, later = world.draw(500), world.draw(5 * half_life)
        moved = test.category == 0
        stale, others = loss(calibrator, test, moved), loss(calibrator, test, ~moved)
        calibrator.partial_fit(*(column[later.category == 0] for column in later[:3]))
        gaps += stale - log_loss(test.truth[moved], test.truth[moved])
        closed += stale - loss(calibrator, test, moved)
        harms.append(loss(calibrator, test, ~moved) / others - 1)
    assert closed >= 0.9 * gaps
    assert np.mean(harms) < 0.0005
    assert max(harms) < (0.005 if categories == 3 else 0.0001)


def test_a_half_life_counts_a_categorys_own_events_however_they_are_batched():
    rows = World(2, categories=3).draw(200)
    at_once, singly = feed(StreamingCalibrator(50), rows), feed(StreamingCalibrator(50), rows, 1)
    # A batch of both classes settles the last single events.
    for calibrator in (at_once, singly):
        feed(calibrator, World(2, categories=3).draw(10))
    np.testing.assert_allclose(singly.biases_, at_once.biases_, atol=1e-6)

    calibrator = StreamingCalibrator(50).partial_fit([0.0], [1], ["a"])
    calibrator.partial_fit([-9.0] * 400, [0] * 400, ["a", "b", "b", "b"] * 100)
    positives_of_a = calibrator.histograms.cells[1, 96::4].sum()
    assert positives_of_a == pytest.approx(0.25)


def test_its_size_does_not_grow_with_the_events():
    world = World(3, categories=5)
    calibrator = feed(StreamingCalibrator(), world.draw(10))
    size = len(pickle.dumps(calibrator))
    assert len(pickle.dumps(feed(calibrator, world.draw(5000)))) < 1.02 * size


def test_a_category_past_the_limit_is_refused_and_nothing_is_learned():
    calibrator = StreamingCalibrator(max_categories=3).partial_fit([1, 2], [0, 1], ["a", "b"])
    before = pickle.dumps((calibrator.histograms.cells, calibrator.histograms.categories.levels))
    with pytest.raises(InputError, match='row 3: "d" is past the limit of 3 categories'):
        calibrator.partial_fit([1] * 5, [1] * 5, ["a", "c", "c", "d", "d"])
    assert (
        pickle.dumps((calibrator.histograms.cells, calibrator.histograms.categories.levels))
        == before
    )


@pytest.mark.parametrize(
    ("first", "then", "categories"),
    [
        ([1, 2], ["2", "3.0", " 3", "NA", ""], (1, 2, 3)),
        ([1, 2], np.float32([2, 2.5, np.nan]), (1, 2, 2.5)),
        (["US", "7"], [" us", "NA", "", None], ("US", "7", "NA")),
        (["7", "true"], [7.0, 8.0], ("7", "true", "8")),
        ([True], ["TRUE", "0", ""], (True, False)),
    ],
)
def test_later_categories_match_earlier_ones_as_they_do_in_scoring(first, then, categories):
    calibrator = StreamingCalibrator()
    for category in (first, then):
        calibrator.partial_fit([0.5] * len(category), [1] * len(category), category)
    assert repr(calibrator.categories_) == repr(categories)


@pytest.mark.parametrize("first", [1, True])
def test_a_word_among_numbers_or_booleans_is_refused(first):
    with pytest.raises(InputError, match=r'row 2: .*"north"'):
        StreamingCalibrator().fit([0], [1], [first]).partial_fit([0] * 3, [1] * 3, [1, 1, "north"])


@pytest.mark.parametrize(
    "wrong",
    [
        {"half_life": 0},
        {"half_life": np.nan},
        {"half_life": "1d"},
        {"max_categories": 0},
        {"max_categories": 1_000_001},
    ],
)
def test_a_parameter_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(ModelError, match=next(iter(wrong))):
        StreamingCalibrator(**wrong)


@pytest.mark.filterwarnings("ignore:events are held")
@pytest.mark.parametrize("spell", [int, str])
def test_huge_ids_that_follow_small_ones_stay_apart(spell):
    ids = np.repeat([0, 1, 2**60, 2**60 + 1, 2], 200)
    z, y = np.zeros(len(ids)), ids % 2
    stream = StreamingCalibrator().partial_fit(z[:400], y[:400], ids[:400])
    stream.partial_fit(z[400:], y[400:], list(map(spell, ids[400:])))
    batch = CategoryCalibrator().fit(z, y, ids)
    stream.accept_held()
    assert stream.categories_ == batch.categories_
    np.testing.assert_allclose(stream.transform(z, ids), batch.transform(z, ids))
    assert stream.transform([0, 0], [0.0, 1.0]).round().tolist() == [0, 1]


def shifted_rows(seed, bias, rows=3000):
    rng = np.random.default_rng(seed)
    logits, category = rng.normal(0, 1.5, rows), rng.choice(["a", "b"], rows)
    truth = 1 / (1 + np.exp(-(0.6 * logits + bias * (category == "a") - 1)))
    return logits, rng.random(rows) < truth, category, truth


def test_it_keeps_to_the_calibrator_that_it_starts_from_until_labels_disagree():
    logits, labels, category, _ = shifted_rows(0, -2)
    earlier = CategoryCalibrator().fit(logits, labels, category)
    stream, expected = (
        StreamingCalibrator().start_from(earlier),
        earlier.transform(logits, category),
    )
    np.testing.assert_array_equal(stream.transform(logits, category), expected)

    stream.partial_fit(*shifted_rows(1, -2, 20)[:3]).partial_fit([0.0], [0], ["new"])
    assert np.abs(stream.transform(logits, category) - expected).max() < 0.03
    assert stream.transform([0.0], "new") == pytest.approx(earlier.transform([0.0], ""), abs=0.03)

    logits, labels, category, truth = shifted_rows(2, 1)
    stream.partial_fit(logits, labels, category)
    assert np.abs(stream.transform(logits, category) - truth).mean() < 0.02


def test_its_start_survives_a_file(tmp_path):
    earlier = CategoryCalibrator().fit(*shifted_rows(0, -2)[:3])
    stream = StreamingCalibrator(500).start_from(earlier).partial_fit([0.0], [0], ["new"])
    Model.of_logits(stream).save(tmp_path / "alone.calm")
    loaded, more = load(tmp_path / "alone.calm").calibrator, shifted_rows(1, 0, 200)[:3]
    np.testing.assert_array_equal(
        loaded.partial_fit(*more).biases_, stream.partial_fit(*more).biases_
    )
