import sqlite3
from contextlib import closing

import pytest

from calm_service import StreamingCalibrator
from calm_service.feedback.backends import sqlite as feedback_sqlite
from calm_service.feedback.backends.sqlite import SQLite
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.store import Batch, FeedbackStore
from tests.feedback_events import events

KEY = LedgerKey("churn", "abc", "origin")


def test_each_commit_is_synced_to_the_log(tmp_path):
    with closing(SQLite(str(tmp_path / "state"))) as database, database.reading():
        assert database.run("PRAGMA journal_mode").fetchone() == ("wal",)
        assert database.run("PRAGMA synchronous").fetchone() == (2,)


def test_nothing_is_touched_in_another_writers_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(feedback_sqlite, "PATIENCE_SECONDS", 0.05)
    first, second = (SQLite(str(tmp_path / "state")) for _ in range(2))
    with first.turn(), pytest.raises(StoreUnavailable, match="held by another"), second.writing():
        pass
    assert (tmp_path / "state").read_bytes() == b""
    with closing(second), second.writing():
        assert second.run("SELECT version FROM calm_store").fetchall() == [(2,)]


def test_a_full_disk_refuses_feedback_until_there_is_room(tmp_path):
    with closing(FeedbackStore(str(tmp_path / "state"), 10_000)) as store:
        store.attach(KEY, StreamingCalibrator(), "country")
        with store._database.reading():
            store._database.run("PRAGMA max_page_count = 1")  # Until it connects again.
        with pytest.raises(StoreUnavailable, match="disk is full") as refusal:
            store.add(KEY, Batch(**events(1)))
        assert not isinstance(refusal.value, StoreUnusable)
        assert store.add(KEY, Batch(**events(1))).learned == 300
        assert store.status(KEY).tallies[:, 0].sum() == 300


def test_a_sqlite_that_is_too_old_is_refused_before_any_feedback(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 23, 1))
    with pytest.raises(StoreUnusable, match=r"needs SQLite 3\.24"):
        FeedbackStore(str(tmp_path / "state"), 1).ledgers()
