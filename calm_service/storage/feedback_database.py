"""The feedback store's tables, and one way to talk to any database that holds them."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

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
    _failure: type[Exception] | tuple[type[Exception], ...]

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
        with self._turn():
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
        try:
            self._connect()
            with self._transaction():
                self._prepare_tables()
        except BaseException:
            self._disconnect()
            raise

    def _prepare_tables(self) -> None:
        self.run("CREATE TABLE IF NOT EXISTS calm_store (version BIGINT, ledgers BIGINT)")
        if not (found := self.run("SELECT version FROM calm_store").fetchall()):
            self.run("INSERT INTO calm_store VALUES (?, 0)", VERSION)
            for statement in _SCHEMA.format(**self._types).split(";"):
                self.run(statement)
        elif found[0][0] != VERSION:
            raise StoreUnusable(
                f"{self.name} is a feedback store of version {found[0][0]}, but this release "
                f"reads version {VERSION}: upgrade calm-service"
            )

    def _turn(self) -> AbstractContextManager[None]:
        """What a writer holds, besides the lock that `_begin` takes."""
        return nullcontext()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _connect(self) -> None:
        raise NotImplementedError

    def _explained(self, error: Any) -> StoreUnavailable:
        raise NotImplementedError
