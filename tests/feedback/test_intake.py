import time
from collections import Counter

import numpy as np
import pytest

from calm_service import FeedbackReceipt, InputError, StreamingCalibrator
from calm_service.feedback import log as feedback_log
from calm_service.feedback.store import Batch, has_due_events
from tests.feedback_events import KEY, events

DAY = 86_400


def part(batch, rows):
    return {name: np.array(column)[rows].tolist() for name, column in batch.items()}


def of_class(seed, label, each=200):
    batch = events(seed, each)
    return part(batch, batch["labels"] == label)


def flipped(batch):
    return batch | {"labels": 1 - np.array(batch["labels"])}


def counts(store):
    """Learned, held and waiting. The ledger's counts must be those of the stored rows."""
    status = store.status(KEY)
    with store._database.reading():
        rows = store._database.run("SELECT hold, count(*) FROM calm_pending GROUP BY hold")
        stored = dict(rows.fetchall())
    assert stored.pop(-1, 0) == status.ledger.waiting
    assert stored == {hold.number: hold.events for hold in status.holds}
    assert sum(stored.values()) == status.ledger.held
    return status.tallies[:, 0].sum(), status.ledger.held, status.ledger.waiting


def fit(store):
    store.refit(KEY, 0)
    table = store.status(KEY).revision.calibrator.table()
    return np.concatenate([table.slopes, table.biases])


def test_replicas_share_a_hold_and_either_can_accept_it(open_store):
    one, other, honest, positives = open_store(), open_store(), events(0), of_class(1, 1)
    one.add(KEY, Batch(**honest))
    before, count = fit(one), len(positives["ids"])
    assert one.add(KEY, Batch(**part(positives, slice(100)))).held == 100
    assert other.add(KEY, Batch(**part(positives, slice(100, 101)))).held == 1
    receipt = other.add(KEY, Batch(**positives))
    assert (receipt.repeated, receipt.held) == (101, count - 101)
    assert counts(one) == (300, count, 0)
    np.testing.assert_array_equal(fit(one), before)

    other.accept(KEY, None)
    assert counts(one) == (300 + count, 0, 0)
    assert one.add(KEY, Batch(**positives)).repeated == count
    columns = ([*honest[name], *positives[name]] for name in ("logits", "labels", "category"))
    plain = StreamingCalibrator(200).fit(*columns).table()
    np.testing.assert_allclose(fit(one), [*plain.slopes, *plain.biases], rtol=1e-6)


@pytest.mark.parametrize("discard", [False, True])
def test_flipped_labels_can_be_sent_again_the_right_way_up(open_store, discard):
    store = open_store()
    assert "flipped" in store.add(KEY, Batch(**flipped(events(1)))).hold_reason
    if discard:
        store.discard(KEY, None)
    receipt = store.add(KEY, Batch(**events(1)))
    assert receipt == (FeedbackReceipt(300, 0, 0) if discard else FeedbackReceipt(0, 300, 0))
    assert counts(store) == (300, 0, 0)


@pytest.mark.parametrize("ending", ["accept", "discard", "send again"])
def test_corrections_that_flip_what_was_learned_are_held(open_store, ending):
    store, batch = open_store(), events(1)
    store.add(KEY, Batch(**batch))
    before = fit(store)
    assert "corrections" in store.add(KEY, Batch(**flipped(batch))).hold_reason
    assert counts(store) == (300, 300, 0)
    np.testing.assert_array_equal(fit(store), before)
    if ending == "send again":
        store.add(KEY, Batch(**batch))
    else:
        getattr(store, ending)(KEY, None)
    assert counts(store) == (300, 0, 0)
    standing = flipped(batch) if ending == "accept" else batch
    assert store.status(KEY).tallies[:, 2].sum() == standing["labels"].sum()
    assert store.add(KEY, Batch(**standing)).repeated == 300


def test_chargebacks_release_the_negatives_that_were_sent_for_the_time_being(open_store):
    store, ids, logits = open_store(), list(map(str, range(2000))), np.full(2000, -2.2)
    assert store.add(KEY, Batch(ids, logits, np.zeros(2000))).held == 2000
    assert store.add(KEY, Batch(ids[:200], logits[:200], np.ones(200))).corrected == 200
    assert counts(store) == (2000, 0, 0)
    assert store.add(KEY, Batch(ids[200:230], logits[:30], np.ones(30))).corrected == 30


def test_a_run_stays_in_check_for_a_process_that_starts_from_the_log_or_a_snapshot(
    open_store, monkeypatch
):
    start = StreamingCalibrator(10).fit([0] * 99, [0, 0, 1] * 33)
    monkeypatch.setattr(feedback_log, "SNAPSHOT_RECORDS", 1000)
    for id in "abcdef":
        assert open_store(start=start).add(KEY, Batch([id], [0], [1])).learned == 1
        store = open_store(start=start)
        store.refit(KEY, 0)
        move = store.revision(KEY, None).calibrator.transform(0.0) - start.transform(0.0)
        assert 0 < move <= 0.015


def test_events_wait_out_the_label_window_and_are_then_judged_together(open_store, monkeypatch):
    store, now = open_store(label_window=30 * DAY), time.time()
    for label in (1, 0):
        batch = of_class(1, label)
        decided = [
            now - (10 + 10 * (int(id.rpartition('"')[2]) < 300)) * DAY for id in batch["ids"]
        ]
        assert store.add(KEY, Batch(**batch, decided_at=decided)).waiting == len(decided)
    assert store.add(KEY, Batch(**events(1, 200))).repeated == 600
    changed = flipped(part(events(1, 200), slice(1)))
    assert store.add(KEY, Batch(**changed)) == FeedbackReceipt(0, 1, 0)
    other = open_store()
    for days, learned in [(9, 0), (11, 300), (21, 600)]:
        monkeypatch.setattr(time, "time", lambda days=days: now + days * DAY)
        assert has_due_events(other.ledgers()[0]) == bool(learned)
        other.take_due(KEY)
        assert counts(store) == (learned, 0, 600 - learned)
    assert store.add(KEY, Batch(**changed)).repeated == 1


def test_defaults_leave_alone_the_labels_that_are_learned_held_or_waiting(open_store):
    store, known = open_store(label_window=DAY), []
    for batch, decided in [(events(1), 0), (flipped(events(2)), 0), (events(3), time.time())]:
        store.add(KEY, Batch(**batch, decided_at=[decided] * 300))
        known += batch["ids"]
    zeros = np.zeros(901)
    receipt = store.add(KEY, Batch([*known, "new"], zeros, zeros, None, None, zeros), only_new=True)
    assert receipt.repeated == 900
    assert sum(counts(store)) == 901


def test_a_reset_forgets_what_is_held_and_on_request_what_waits(open_store):
    store = open_store(label_window=DAY)
    store.add(KEY, Batch(**flipped(events(1)), decided_at=[0] * 150 + [time.time()] * 150))
    assert counts(store) == (0, 150, 150)
    store.set_note(KEY, "cursor", "kept")
    store.reset(KEY)
    assert counts(open_store()) == (0, 0, 150)
    store.reset(KEY, waiting=True)
    assert (counts(store), open_store().note(KEY, "cursor")) == ((0, 0, 0), "kept")


def test_events_that_wait_through_a_reset_keep_their_categories(open_store):
    store, batch = open_store(label_window=0.3), events(1)
    store.add(KEY, Batch(["early"], [0.0], [1], ["gone"], decided_at=[0]))
    store.add(KEY, Batch(**batch))
    store.reset(KEY)
    time.sleep(0.3)
    open_store().take_due(KEY)
    status = store.status(KEY)
    learned = dict(zip(status.categories, status.tallies[1:, 0], strict=True))
    assert {name: n for name, n in learned.items() if n} == Counter(batch["category"])


@pytest.mark.parametrize("decided", [np.nan, -1, 1.7e12])
def test_a_bad_time_is_named_and_its_batch_changes_nothing(open_store, decided):
    store = open_store(label_window=DAY)
    with pytest.raises(InputError, match='event "b": a decision\'s time must be in the past'):
        store.add(KEY, Batch(["a", "b"], [0, 0], [0, 1], decided_at=[0, decided]))
    assert counts(store) == (0, 0, 0)


def test_whatever_is_sent_each_id_is_kept_once(open_store):
    rng, pool = np.random.default_rng(0), events(1, 1000)
    stores, sent = [open_store(), open_store()], set()
    for _ in range(120):
        rows = rng.choice(3000, rng.choice([1, 5, 40]))
        batch = part(pool, rows)
        labels = np.array(batch["labels"])
        batch["labels"] = [labels, labels, 1 - labels, 0 * labels, labels**0][rng.integers(5)]
        receipt = stores[rng.integers(2)].add(KEY, Batch(**batch))
        assert min(receipt.learned, receipt.corrected, receipt.repeated, receipt.held) >= 0
        sent.update(rows)
        counts(stores[0])
    stores[0].accept(KEY, None)
    assert counts(stores[1]) == (len(sent), 0, 0)
