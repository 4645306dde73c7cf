from contextlib import closing

import pytest

from calm_service.feedback.backends import postgres as feedback_postgres
from calm_service.feedback.backends.postgres import PostgreSQL
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable
from tests.feedback_events import postgres  # noqa: F401


def test_defaults_that_would_lose_events_are_overridden(postgres):  # noqa: F811
    options = "-csynchronous_commit%3Doff%20-cdefault_transaction_isolation%3Dserializable"
    url = f"{postgres.new_database()}?client_encoding=latin1&options={options}"
    with closing(PostgreSQL(url)) as database, database.writing():
        names = "synchronous_commit", "transaction_isolation", "client_encoding"
        settings = [database.run(f"SHOW {name}").fetchone()[0] for name in names]
    assert settings == ["on", "read committed", "UTF8"]


def test_a_writer_gives_up_behind_one_that_stalls(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setattr(feedback_postgres, "PATIENCE_SECONDS", 2)
    url, refusal = postgres.new_database(), pytest.raises(StoreUnavailable, match="lock timeout")
    with closing(PostgreSQL(url)) as first, first.writing(), refusal, PostgreSQL(url).writing():
        pass


def test_a_database_that_cannot_hold_every_id_is_refused(postgres):  # noqa: F811
    url = postgres.new_database("ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(StoreUnusable, match="UTF8, but is LATIN1"), PostgreSQL(url).writing():
        pass
