"""A ledger: the row that says where one model's feedback stands."""

import time
from typing import NamedTuple

from calm_service.errors import quoted
from calm_service.feedback.database import LEDGER_TABLES, Database
from calm_service.feedback.errors import NotStored


class LedgerKey(NamedTuple):
    """Which model a ledger belongs to."""

    model: str
    digest: str
    origin: str | None = None
    """A hash of the calibrator in the model's file. `None` finds the one attached last."""


class Ledger(NamedTuple):
    """A row of `calm_ledgers`."""

    id: int
    model: str
    digest: str
    origin: str
    category_column: str | None
    entry: int
    """The log's last entry. There is one for each batch that changed anything."""
    snapshot_entry: int
    """The log holds the entries after this one."""
    backlog: int
    """What replaying those would cost, in records."""
    events: int
    """How many distinct events have been learned."""
    swept_events: int
    """`events`, when old ids were last forgotten."""
    latest: int
    frozen: int | None
    fitted_entry: int
    """The last entry that the latest revision takes in."""
    due_at: float
    """When the next revision may be made."""
    weight: float
    loss_before: float
    loss_after: float
    """These three are sums over the events up to `fitted_entry`."""
    held: int
    waiting: int
    """How many events are in holds, and how many are not due yet."""
    waiting_until: float | None
    """When the first of the latter is due."""

    @property
    def key(self) -> LedgerKey:
        """What finds this ledger again."""
        return LedgerKey(self.model, self.digest, self.origin)

    @property
    def served(self) -> int:
        """The number of the revision to serve."""
        return self.latest if self.frozen is None else self.frozen


_SELECT = f"SELECT {', '.join(Ledger._fields)} FROM calm_ledgers"


def all_ledgers(database: Database) -> list[Ledger]:
    """Every ledger, whether or not its model is being served."""
    return [Ledger(*row) for row in database.run(_SELECT).fetchall()]


def find_ledger(database: Database, key: LedgerKey) -> Ledger:
    """The ledger of `key`, or else `NotStored`."""
    query = f"{_SELECT} WHERE model = ? AND digest = ? ORDER BY attached_at DESC"
    # PostgreSQL refuses a NUL in text.
    rows = [] if "\0" in key.model + key.digest else database.run(query, *key[:2]).fetchall()
    for ledger in map(Ledger._make, rows):
        if key.origin in (None, ledger.origin):
            return ledger
    raise no_ledger(key)


def no_ledger(key: LedgerKey) -> NotStored:
    """The error for a `key` that has no ledger."""
    return NotStored(
        f"no model named {quoted(key.model)} with the digest {quoted(key.digest)} "
        "has been served here with a StreamingCalibrator"
    )


def create_ledger(database: Database, key: LedgerKey, category_column: str | None) -> Ledger:
    """Add a ledger that has no events, snapshot or revision yet."""
    # An id is never used twice, since other processes may remember it.
    database.run("UPDATE calm_store SET ledgers = ledgers + 1")
    database.run(
        "INSERT INTO calm_ledgers"
        " (id, model, digest, origin, category_column, attached_at, used_at)"
        " SELECT ledgers, ?, ?, ?, ?, ?, ? FROM calm_store",
        *key,
        category_column,
        *[time.time()] * 2,
    )
    return find_ledger(database, key)


def update_ledger(database: Database, ledger: Ledger, **changes: object) -> None:
    """Set the columns that `changes` names. `ledger` itself stays as it was read."""
    assignments = ", ".join(f"{column} = ?" for column in changes)
    database.run(
        f"UPDATE calm_ledgers SET {assignments} WHERE id = ?", *changes.values(), ledger.id
    )


def delete_unused_ledgers(database: Database, since: float) -> None:
    """Drop all that is kept for models that have not been used since that time."""
    for (id,) in database.run("SELECT id FROM calm_ledgers WHERE used_at < ?", since).fetchall():
        for table in LEDGER_TABLES:
            database.run(f"DELETE FROM {table} WHERE ledger = ?", id)
        database.run("DELETE FROM calm_ledgers WHERE id = ?", id)
