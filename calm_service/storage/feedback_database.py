"""The feedback store's tables, and one way to talk to SQLite and PostgreSQL."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from calm_service.extras import needs_extra
from calm_service.storage.feedback_errors import StoreUnavailable, StoreUnusable

VERSION = 1
PATIENCE_SECONDS = 5

# A ledger is all that is kept for one model; `Ledger` describes its columns.
_SCHEMA = """
CREATE TABLE calm_ledgers (
    id BIGINT PRIMARY KEY, model TEXT NOT NULL, digest TEXT NOT NULL, origin TEXT NOT NULL,
    category_column TEXT, attached_at FLOAT NOT NULL, used_at FLOAT NOT NULL,
    entry BIGINT DEFAULT 0, snapshot_entry BIGINT DEFAULT 0, backlog BIGINT DEFAULT 0,
    events BIGINT DEFAULT 0, swept_events BIGINT DEFAULT 0,
    latest BIGINT DEFAULT 0, frozen BIGINT, fitted_entry BIGINT DEFAULT 0, due_at FLOAT DEFAULT 0,
    weight FLOAT DEFAULT 0, loss_before FLOAT DEFAULT 0, loss_after FLOAT DEFAULT 0,
    UNIQUE (model, digest, origin));
CREATE TABLE calm_snapshots (
    ledger BIGINT PRIMARY KEY, calibrator {bytes} NOT NULL, tallies {bytes} NOT NULL);
CREATE TABLE calm_log (
    ledger BIGINT, entry BIGINT, new_categories {bytes} NOT NULL, records {bytes} NOT NULL,
    PRIMARY KEY (ledger, entry));
CREATE TABLE calm_events (
    ledger BIGINT, id {key}, arrival BIGINT, record {bytes}, PRIMARY KEY (ledger, id)) {clustered};
CREATE TABLE calm_revisions (
    ledger BIGINT, number BIGINT, made_at FLOAT NOT NULL, replaced_at FLOAT,
    calibrator {bytes} NOT NULL, PRIMARY KEY (ledger, number));
CREATE INDEX calm_revisions_by_age ON calm_revisions (ledger, replaced_at)
"""
LEDGER_TABLES = ("calm_snapshots", "calm_log", "calm_events", "calm_revisions")


class Database:
    """One connection, made on demand and shared by a process's threads. Writers take turns,
    across processes and machines too, so each sees all that was committed before it."""

    name: str
    """For messages: it holds no password."""
    each_text: str
    """A table of `key` (from 0) and `value`, from a parameter that is a JSON list of texts."""
    _types: dict[str, str]
    _begin: str
    _failure: type[Exception]

    def __init__(self) -> None:
        self.connections = 0
        """How many have been made. What was read through an earlier one may be gone."""
        self._connection: Any = None
        self._lock = threading.Lock()
        self._taken_at = 0.0

    def exists(self) -> bool:
        return True

    def run(self, statement: str, *parameters: object) -> Any:
        """A cursor. Call this inside `reading` or `writing`."""
        return self._connection.execute(statement, parameters)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For statements that each stand alone."""
        # Behind a holder that hangs, callers give up at once and do not queue.
        held = time.monotonic() - self._taken_at if self._lock.locked() else 0
        if not self._lock.acquire(timeout=max(PATIENCE_SECONDS - held, 0.05)):
            raise StoreUnavailable(f"{self.name} is not answering")
        self._taken_at = time.monotonic()
        try:
            if self._connection is None:
                self._open()
            yield
        except self._failure as error:
            self._disconnect()
            raise self._explained(error) from None
        finally:
            self._lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction, which is durable once the block has ended."""
        with self.reading(), self._transaction():
            yield

    def close(self) -> None:
        if self._lock.acquire(timeout=1):
            self._disconnect()
            self._lock.release()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self._connection.execute(self._begin)
        try:
            yield
        except BaseException as error:
            # After the database's own failure the connection is dropped, which rolls back too.
            if not isinstance(error, self._failure):
                self._connection.rollback()
            raise
        self._connection.commit()

    def _open(self) -> None:
        self.connections += 1
        self._connect()
        with self._transaction():
            self.run("CREATE TABLE IF NOT EXISTS calm_store (version BIGINT, ledgers BIGINT)")
            if not (found := self.run("SELECT version FROM calm_store").fetchall()):
                self.run("INSERT INTO calm_store VALUES (?, 0)", VERSION)
                for statement in _SCHEMA.format(**self._types).split(";"):
                    self.run(statement)
        if found and found[0][0] != VERSION:
            self._disconnect()
            raise StoreUnusable(
                f"{self.name} is a feedback store of version {found[0][0]}, but this release "
                f"reads version {VERSION}: upgrade calm-service"
            )

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _connect(self) -> None:
        raise NotImplementedError

    def _explained(self, error: Any) -> StoreUnavailable:
        raise NotImplementedError


class _SQLite(Database):
    each_text = "json_each(?)"
    _begin = "BEGIN IMMEDIATE"
    _failure = sqlite3.Error

    def __init__(self, path: str) -> None:
        super().__init__()
        self.name = path
        self._path = Path(path).absolute()
        self._types = {"bytes": "BLOB", "key": "TEXT", "clustered": "WITHOUT ROWID"}

    def exists(self) -> bool:
        return self._connection is not None or self._path.exists()

    def _connect(self) -> None:
        self._connection = sqlite3.connect(
            self._path, PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        self._connection.executescript(SQLITE_SETTINGS)

    def _explained(self, error: sqlite3.Error) -> StoreUnavailable:
        is_busy = getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")
        return (StoreUnavailable if is_busy else StoreUnusable)(f"{self.name}: {error}")


# FULL syncs the log at each commit. Scattered ids touch a page each, so a checkpoint at the
# default of 1,000 pages would follow every batch.
SQLITE_SETTINGS = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8000; PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864;
"""


class _PostgreSQL(Database):
    name = "PostgreSQL"
    each_text = (
        "(SELECT CAST(ordinality - 1 AS INT) AS key, value"
        " FROM json_array_elements_text(CAST(? AS JSON)) WITH ORDINALITY) AS texts"
    )
    # The lock's key is "calm" in ASCII.
    _begin = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(1667329133)"

    def __init__(self, url: str) -> None:
        super().__init__()
        with needs_extra("postgres"):
            import psycopg
        self._failure = psycopg.Error
        self._types = {"bytes": "BYTEA", "key": 'TEXT COLLATE "C"', "clustered": ""}
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except psycopg.Error:
            # The driver's own message would repeat the password.
            raise StoreUnusable("--state is not a valid PostgreSQL URL") from None
        limits = {"connect_timeout": PATIENCE_SECONDS, "tcp_user_timeout": 1000 * PATIENCE_SECONDS}
        self._options: dict[str, Any] = {**limits, "keepalives_idle": PATIENCE_SECONDS, **given}

    def run(self, statement: str, *parameters: object) -> Any:
        return super().run(statement.replace("?", "%s"), *parameters)

    def _connect(self) -> None:
        import psycopg

        self._connection = psycopg.connect(autocommit=True, client_encoding="utf8", **self._options)
        # A worker that stalls in a transaction must not hold the others up for ever.
        self._connection.execute(
            f"SET lock_timeout = '{PATIENCE_SECONDS}s';"
            "SET idle_in_transaction_session_timeout = '30s';"
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )

    def _explained(self, error: Exception) -> StoreUnavailable:
        return StoreUnavailable(f"{self.name}: {' '.join(str(error).split())}")


def database_at(state: str) -> Database:
    """The database of a `postgresql://` URL or of a file's path. Nothing is opened yet."""
    if state.startswith(("postgresql://", "postgres://")):
        return _PostgreSQL(state)
    if "://" in state:
        raise StoreUnusable("--state must be the path of a SQLite file, or a postgresql:// URL")
    return _SQLite(state)
