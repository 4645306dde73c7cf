import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.calibration_settings import sigmoid
from calm_service import FeedbackReceipt, InputError, ModelError, StreamingCalibrator
from calm_service.calibration.metrics import log_loss
from calm_service.feedback import log as feedback_log
from calm_service.feedback import store as feedback
from calm_service.feedback.errors import NotStored, StoreUnavailable, StoreUnusable
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.store import Batch, FeedbackStore
from tests.feedback_events import COUNTRIES, KEY, events

PROBE = np.tile([-2.0, 1.0], 3), np.repeat(COUNTRIES, 2)


def fitted(store, key=KEY):
    store.refit(key, 0)
    return store.status(key).revision.calibrator.transform(*PROBE)


def plainly(*batches):
    calibrator = StreamingCalibrator(200)
    for batch in batches:
        calibrator.partial_fit(**{name: v for name, v in batch.items() if name != "ids"})
    return calibrator.transform(*PROBE)


def rows_in(store, table):
    with store._database.reading():
        return store._database.run(f"SELECT count(*) FROM {table}").fetchall()[0][0]


def test_it_learns_what_partial_fit_learns_whoever_is_sent_what(open_store, monkeypatch):
    monkeypatch.setattr(feedback_log, "SNAPSHOT_RECORDS", 1000)
    stores, batches = [open_store(), open_store()], [events(seed) for seed in range(11)]
    for batch, turn in zip(batches, [0, 1, 0, 0, 0, 0, 0, 0, 1, 1, 0], strict=True):
        assert stores[turn].add(KEY, Batch(**batch)) == FeedbackReceipt(300, 0, 0)
    assert rows_in(stores[0], "calm_log") == 3
    np.testing.assert_array_equal(fitted(open_store()), plainly(*batches))
    assert len({store.status(KEY).tallies.tobytes() for store in [*stores, open_store()]}) == 1


def test_an_event_sent_twice_counts_once(open_store):
    store, first, second = open_store(), events(1), events(2)
    store.add(KEY, Batch(**first))
    assert open_store().add(KEY, Batch(**first)) == FeedbackReceipt(0, 0, 300)
    mixed = {name: [*first[name][:50], *second[name], *second[name][:9]] for name in first}
    assert store.add(KEY, Batch(**mixed)) == FeedbackReceipt(300, 0, 59)
    assert store.add(KEY, Batch(**second)) == FeedbackReceipt(0, 0, 300)
    np.testing.assert_array_equal(fitted(store), plainly(first, second))


def test_a_correction_leaves_what_the_right_label_would_have(open_store):
    store, right, later = open_store(), events(1) | {"weights": np.ones(300)}, events(2)
    mistaken = np.abs(right["labels"] - (np.arange(300) % 10 == 0))
    wrong = right | {"labels": mistaken, "weights": np.tile([2.0, 3.0], 150)}
    for batch in (wrong, later):
        store.add(KEY, Batch(**batch))
    assert store.add(KEY, Batch(**right)) == FeedbackReceipt(0, 300, 0)
    assert store.add(KEY, Batch(**right)) == FeedbackReceipt(0, 0, 300)
    np.testing.assert_allclose(fitted(store), plainly(right, later), rtol=1e-6)
    count, weight, positives, _, _ = store.status(KEY).tallies.sum(axis=0)
    assert (count, weight, positives) == (600, 600, right["labels"].sum() + later["labels"].sum())


def test_within_a_batch_the_last_label_of_an_id_stands(open_store):
    store = open_store()
    assert store.add(KEY, Batch(["a", "a"], [0.5, 0.5], [0, 1])) == FeedbackReceipt(1, 1, 0)
    assert store.add(KEY, Batch(["a"], [0.5], [1])) == FeedbackReceipt(0, 0, 1)
    assert store.add(KEY, Batch([], [], [])) == FeedbackReceipt(0, 0, 0)


def test_each_event_is_scored_before_it_is_learned(open_store):
    store, first, second = open_store(), events(1), events(2)
    store.add(KEY, Batch(**first))
    store.refit(KEY, 0)
    calibrator = store.revision(KEY, 1).calibrator
    store.add(KEY, Batch(**second))
    raw = [log_loss(sigmoid(batch["logits"]), batch["labels"]) for batch in (first, second)]
    then = log_loss(calibrator.transform(second["logits"], second["category"]), second["labels"])
    before, after = store.status(KEY).tallies.sum(axis=0)[3:] / 300
    assert (before, after) == pytest.approx((sum(raw), raw[0] + then))


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("labels", 2, 'event "c": a label must be from 0 to 1'),
        ("logits", np.nan, 'event "c": a logit must be a finite number'),
        ("weights", -1, 'event "c": a weight must be from 0'),
        ("category", "IT", 'event "c": "IT" is past the limit of 4 categories'),
        ("ids", "", "an id must have 1 to 128 characters"),
        ("ids", "x" * 129, "an id must have 1 to 128 characters"),
        ("ids", "a\0b", "no NUL"),
    ],
)
def test_a_bad_event_is_named_and_its_batch_changes_nothing(open_store, column, value, reason):
    store = open_store()
    store.add(KEY, Batch(**events(1)))
    good = Batch(["a", "b", "c"], [0.0] * 3, [1] * 3, ["FR"] * 3, [1] * 3)
    with pytest.raises(InputError, match=f"row 2: .*{reason}"):
        store.add(KEY, good._replace(**{column: [*getattr(good, column)[:2], value]}))
    assert len(store.status(KEY).categories) == 3
    np.testing.assert_array_equal(fitted(store), plainly(events(1)))
    assert store.add(KEY, good) == FeedbackReceipt(3, 0, 0)


def test_a_write_that_fails_half_way_leaves_nothing_behind(open_store):
    store = open_store()
    with store._database.writing():
        store._database.run("ALTER TABLE calm_log RENAME TO elsewhere")
    with pytest.raises(StoreUnavailable):
        store.add(KEY, Batch(**events(1)))
    with store._database.writing():
        store._database.run("ALTER TABLE elsewhere RENAME TO calm_log")
    assert store.add(KEY, Batch(**events(1))) == FeedbackReceipt(300, 0, 0)
    np.testing.assert_array_equal(fitted(store), plainly(events(1)))


def test_writers_that_race_count_each_event_once(open_store):
    def send_all(store):
        return sum(store.add(KEY, Batch(**events(seed, 10))).learned for seed in range(30))

    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(send_all, [open_store() for _ in range(3)])) == 900
    assert open_store().status(KEY).tallies[:, 0].sum() == 900


def test_the_window_is_always_known_and_no_more_than_half_again_is_kept(open_store):
    store = open_store(window=120)
    for seed in range(3, 30):
        store.add(KEY, Batch(**events(seed, 10)))
        assert seed < 6 or store.add(KEY, Batch(**events(seed - 3, 10))).repeated == 30
        assert rows_in(store, "calm_events") <= 180 + 30


def test_feedback_reaches_only_the_ledger_that_it_names(open_store):
    others = [KEY._replace(digest="def"), KEY._replace(model="fraud"), KEY._replace(origin="new")]
    store = [open_store(key=key) for key in (*others, KEY)][-1]
    store.add(LedgerKey("churn", "abc"), Batch(**events(1)))
    assert [store.status(key).tallies[:, 0].sum() for key in (KEY, *others)] == [300, 0, 0, 0]
    for digest in ("unknown", "\0"):
        with pytest.raises(NotStored, match="has been served here"):
            store.add(LedgerKey("churn", digest), Batch(**events(1)))


def test_files_with_one_digest_never_share_a_revision_number(open_store):
    other = KEY._replace(origin="new")
    store, _ = open_store(), open_store(key=other)
    for seed, key in enumerate([KEY, other]):
        store.add(key, Batch(**events(seed)))
        store.refit(key, 0)
    assert [store.revision(key, None).number for key in (KEY, other)] == [1, 2]
    np.testing.assert_array_equal(
        store.revision(other, 1).calibrator.transform(*PROBE), fitted(store)
    )
    with pytest.raises(NotStored, match="another file"):
        store.freeze(other, 1)


def test_a_reset_returns_to_the_files_calibrator_and_forgets_the_ids(open_store):
    start = StreamingCalibrator(200).fit(*list(events(0).values())[1:])
    store, other = open_store(start=start), open_store(start=start)
    store.add(KEY, Batch(**events(1)))
    learned = fitted(store)
    other.reset(KEY)
    np.testing.assert_array_equal(fitted(store), start.transform(*PROBE))
    assert store.add(KEY, Batch(**events(1))) == FeedbackReceipt(300, 0, 0)
    np.testing.assert_array_equal(fitted(store), learned)
    assert store.revision(KEY, None).number == 3


def test_a_revision_is_kept_while_it_is_served_and_for_a_time_after(open_store):
    store = open_store()
    for seed in range(3):
        store.add(KEY, Batch(**events(seed)))
        store.refit(KEY, 0)
    store.freeze(KEY, 1)
    store.tidy([KEY], keep_seconds=3600)
    assert store.revision(KEY, 2).number == 2
    store.tidy([KEY], keep_seconds=0)
    assert [store.revision(KEY, number).number for number in (0, None, 3)] == [0, 1, 3]
    with pytest.raises(NotStored, match="no longer kept"):
        store.revision(KEY, 2)
    with pytest.raises(NotStored, match="its latest is 3"):
        store.freeze(KEY, 2**64 - 1)
    store.release(KEY)
    store.tidy([KEY], keep_seconds=0)
    assert rows_in(store, "calm_revisions") == 2


def test_revisions_come_no_faster_than_asked(open_store):
    store = open_store()
    for seed in range(2):
        store.add(KEY, Batch(**events(seed)))
        store.refit(KEY, 3600)
    assert store.revision(KEY, None).number == 1


def test_a_ledger_goes_once_it_is_long_unused(open_store, monkeypatch):
    retired = KEY._replace(digest="old")
    store, _ = open_store(), open_store(key=retired)
    store.add(retired, Batch(**events(1)))
    store.tidy([KEY], 0)
    assert len(store.ledgers()) == 2
    later = time.time() + feedback.RETIRED_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    store.tidy([KEY], 0)
    assert [ledger.key for ledger in store.ledgers()] == [KEY]
    assert rows_in(store, "calm_events") == 0


def test_a_store_of_a_later_version_is_refused(open_store):
    store = open_store()
    with store._database.writing():
        store._database.run("UPDATE calm_store SET version = 3")
    with pytest.raises(StoreUnusable, match="version 3, but this release reads up to version 2"):
        open_store()


def test_a_state_that_is_no_store_is_refused_and_left_alone(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("not a database, but somebody's notes")
    for state, reason in [
        (notes, "not a database"),
        (tmp_path / "absent" / "state", "does not exist"),
        ("mysql://calm:secret@127.0.0.1/calm", "must be the path"),
        ("postgresql://calm:secret%zz@127.0.0.1/calm", "not a valid PostgreSQL address"),
    ]:
        with pytest.raises(StoreUnusable, match=reason) as refusal:
            FeedbackStore(str(state), 1).ledgers()
        assert "secret" not in str(refusal.value)
    assert notes.read_text().startswith("not a database")


def test_a_calibrator_too_large_to_be_stored_is_refused(open_store):
    open_store(start=StreamingCalibrator(max_categories=100_000))
    with pytest.raises(ModelError, match="100,000, but this has 100,001"):
        open_store(start=StreamingCalibrator(max_categories=100_001))


def test_ids_that_a_database_might_take_for_equal_stay_apart(open_store):
    ids = [
        "7",
        "07",
        "7.0",
        "a",
        "A",
        "a ",
        "é",
        "e\u0301",
        "😀" * 128,
        "?%s",
        "\\u0000",
        "\n",
        "null",
    ]
    store, zeros = open_store(), np.zeros(len(ids))
    assert store.add(KEY, Batch(ids, zeros, zeros)).learned == len(ids)
    assert store.add(KEY, Batch(ids, zeros, zeros + 1)).corrected == len(ids)


def test_the_largest_batch_is_held_learned_and_corrected(open_store):
    store, ids, zeros = open_store(2**17), list(map(str, range(2**17))), np.zeros(2**17)
    assert store.add(KEY, Batch(ids, zeros, zeros)).held == 2**17
    labels = np.arange(2**17) % 2
    assert store.add(KEY, Batch(ids, zeros, labels)) == FeedbackReceipt(0, 2**16, 2**16)
    assert store.add(KEY, Batch(ids, zeros, 1 - labels)).corrected == 2**17


@pytest.mark.parametrize("took_effect", [False, True])
def test_a_batch_whose_commit_was_not_answered_counts_once(open_store, took_effect):
    store = open_store()
    real = store._database.connection

    def commit():
        if took_effect:
            real.commit()
        real.close()
        real.execute("SELECT 1")

    store._database.connection = SimpleNamespace(
        execute=real.execute, commit=commit, close=real.close
    )
    with pytest.raises(StoreUnavailable):
        store.add(KEY, Batch(**events(1)))
    open_store().add(KEY, Batch(**events(2)))
    assert store.add(KEY, Batch(**events(1))).repeated == 300 * took_effect
    order = [events(1), events(2)] if took_effect else [events(2), events(1)]
    np.testing.assert_array_equal(fitted(store), plainly(*order))


def test_events_of_a_category_that_the_revision_lacks_are_scored_by_its_pooled_line(open_store):
    store, category = open_store(), ["US", "FR", "", " de"]
    store.add(KEY, Batch(**events(1)))
    store.refit(KEY, 0)
    before = store.status(KEY).tallies[:, 4].sum()
    store.add(KEY, Batch(list("abcd"), [1.0] * 4, [1] * 4, category))
    expected = -np.log(store.revision(KEY, 1).calibrator.transform([1.0] * 4, category)).sum()
    assert store.status(KEY).tallies[:, 4].sum() - before == pytest.approx(expected)


@pytest.mark.parametrize("mistaken", [sigmoid, lambda logits: 575 + 60 * logits])
def test_scores_that_are_plainly_not_logits_teach_nothing(open_store, mistaken):
    store, batch = open_store(), events(1)
    with pytest.raises(InputError, match="not logits"):
        store.add(KEY, Batch(**batch | {"logits": mistaken(batch["logits"])}))
    assert store.add(KEY, Batch(**batch)) == FeedbackReceipt(300, 0, 0)
