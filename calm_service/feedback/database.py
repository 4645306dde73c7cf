"""The feedback store's tables, and one way to talk to any database that holds them."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from calm_service.feedback.errors import StoreUnavailable, StoreUnusable

PATIENCE_SECONDS = 5

# A ledger is all that is kept for one model; `Ledger` describes its columns.
_VERSION_1 = """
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
_VERSION_2 = """
ALTER TABLE calm_ledgers ADD held BIGINT DEFAULT 0;
ALTER TABLE calm_ledgers ADD waiting BIGINT DEFAULT 0;
ALTER TABLE calm_ledgers ADD waiting_until FLOAT;
ALTER TABLE calm_log ADD unsettled {bytes};
CREATE TABLE calm_pending (
    ledger BIGINT, id {key}, hold BIGINT NOT NULL, place BIGINT NOT NULL, record {bytes} NOT NULL,
    PRIMARY KEY (ledger, id)) {clustered};
CREATE INDEX calm_pending_in_order ON calm_pending (hold, ledger, place);
CREATE TABLE calm_notes (ledger BIGINT, name TEXT, note TEXT NOT NULL, PRIMARY KEY (ledger, name))
"""
# Each step brings a store from the version before it. A new store goes through them all.
_STEPS = (_VERSION_1, _VERSION_2)
VERSION = len(_STEPS)
LEDGER_TABLES = (
    "calm_snapshots",
    "calm_log",
    "calm_events",
    "calm_revisions",
    "calm_pending",
    "calm_notes",
)


def as_json(texts: list[str]) -> str:
    """The parameter for `Database.each_text` and `Database.among_texts`."""
    return json.dumps(texts, ensure_ascii=False)


class Database:
    """One connection, made on demand and shared by a process's threads. Writers take turns,
    across processes and machines too, so each sees all that was committed before it."""

    name: str
    """For messages: it holds no password."""
    identity: str
    """What tells this database from others. It holds no password either."""
    each_text: str
    """A table of `key` (from 0) and `value`, from a parameter that is a JSON list of texts."""
    among_texts: str
    """What follows a column to say that it is in such a list, and uses its index."""
    types: dict[str, str]
    """This database's words for the places that the schema leaves open."""
    begin: str
    """The statement that starts a transaction and waits for the other writers."""
    failure: type[Exception] | tuple[type[Exception], ...]
    """What the driver raises."""

    def __init__(self) -> None:
        self.connections = 0
        """How many have been made. What was read through an earlier one may be gone."""
        self.connection: Any = None
        self._lock = threading.Lock()
        self._taken_at = 0.0

    def exists(self) -> bool:
        """Whether there may be anything to read. Asking does not create the database."""
        return True

    def run(self, statement: str, *parameters: object) -> Any:
        """A cursor. Call this inside `reading` or `writing`."""
        return self.connection.execute(statement, parameters)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For statements that each stand alone."""
        # Behind a holder that hangs, callers give up at once and do not queue.
        held = time.monotonic() - self._taken_at if self._lock.locked() else 0
        if not self._lock.acquire(timeout=max(PATIENCE_SECONDS - held, 0.05)):
            raise StoreUnavailable(f"{self.name} is not answering")
        self._taken_at = time.monotonic()
        try:
            self.check_in_place()
            if self.connection is None:
                self._open()
            yield
        except self.failure as error:
            self._disconnect()
            raise self.explained(error) from None
        finally:
            self._lock.release()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction, which is durable once the block has ended."""
        with self.reading(), self._transaction():
            yield

    def close(self) -> None:
        """Drop the connection. The next call makes another."""
        if self._lock.acquire(timeout=1):
            self._disconnect()
            self._lock.release()

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self.turn():
            self.connection.execute(self.begin)
            try:
                yield
            except BaseException as error:
                # After the database's own failure the connection is dropped, which rolls back too.
                if not isinstance(error, self.failure):
                    self.connection.rollback()
                raise
            self.connection.commit()

    def _open(self) -> None:
        self.connections += 1
        try:
            self.connect()
            with self._transaction():
                self._prepare_tables()
        except BaseException:
            self._disconnect()
            raise

    def _prepare_tables(self) -> None:
        self.run("CREATE TABLE IF NOT EXISTS calm_store (version BIGINT, ledgers BIGINT)")
        if not (found := self.run("SELECT version FROM calm_store").fetchall()):
            self.run("INSERT INTO calm_store VALUES (0, 0)")
        version = found[0][0] if found else 0
        if version > VERSION:
            raise StoreUnusable(
                f"{self.name} is a feedback store of version {version}, but this release "
                f"reads up to version {VERSION}: upgrade calm-service"
            )
        for step in _STEPS[version:]:
            for statement in step.format(**self.types).split(";"):
                self.run(statement)
            self.run("UPDATE calm_store SET version = version + 1")

    def check_in_place(self) -> None:
        """Raise `StoreUnavailable` if what is written would not be found after a restart."""

    def turn(self) -> AbstractContextManager[None]:
        """What a writer holds, besides the lock that `begin` takes."""
        return nullcontext()

    def _disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            connection.close()

    def connect(self) -> None:
        """Set `connection`."""
        raise NotImplementedError

    def explained(self, error: Any) -> StoreUnavailable:
        """One of the driver's errors as one of ours."""
        raise NotImplementedError
