"""The recent events of a ledger, by id: what makes one count once, and lets it be corrected."""

from calm_service.feedback.database import Database, as_json
from calm_service.feedback.ledger import Ledger, update_ledger
from calm_service.feedback.log import EACH_RECORD, Records


def recall(database: Database, ledger: Ledger, ids: list[str]) -> dict[str, bytes]:
    """The records of those `ids` that have been learned."""
    # Not a join, which PostgreSQL makes quadratic while it takes the table for a small one.
    record = "(SELECT record FROM calm_events WHERE ledger = ? AND id = value)"
    query = f"SELECT value, {record} FROM {database.each_text} WHERE {record} IS NOT NULL"
    return dict(database.run(query, ledger.id, as_json(ids), ledger.id).fetchall())


def remember_if_new(database: Database, ledger: Ledger, ids: list[str], records: Records) -> bool:
    """Store the events if no id is known, and say so. This spares most batches a `recall`."""
    database.run("SAVEPOINT before_new")
    if _insert(database, ledger, ids, records, len(ids), "NOTHING") == len(ids):
        return True
    database.run("ROLLBACK TO before_new")
    return False


def remember(
    database: Database, ledger: Ledger, ids: list[str], records: Records, new: int
) -> None:
    """Store learned events, of which `new` were not known."""
    replace = "UPDATE SET arrival = excluded.arrival, record = excluded.record"
    _insert(database, ledger, ids, records, new, replace)


def forget(database: Database, ledger: Ledger, ids: list[str]) -> None:
    """Undo `remember_if_new`."""
    statement = f"DELETE FROM calm_events WHERE ledger = ? AND id {database.among_texts}"
    database.run(statement, ledger.id, as_json(ids))


def advance(database: Database, ledger: Ledger, new: int, window: int) -> None:
    """Count `new` events, and forget the ids that are past the `window`."""
    events, swept = ledger.events + new, ledger.swept_events
    # With no index by age, one pass for every half window costs far less than an index would.
    if events - swept > window // 2:
        statement = "DELETE FROM calm_events WHERE ledger = ? AND arrival <= ?"
        database.run(statement, ledger.id, events - window)
        swept = events
    update_ledger(database, ledger, events=events, swept_events=swept)


def _insert(
    database: Database, ledger: Ledger, ids: list[str], records: Records, new: int, on_conflict: str
) -> int:
    # SQLite's grammar needs the WHERE.
    cursor = database.run(
        f"INSERT INTO calm_events SELECT ?, value, ?, {EACH_RECORD} FROM {database.each_text}"
        f" WHERE true ON CONFLICT (ledger, id) DO {on_conflict}",
        *(ledger.id, ledger.events + new, records.tobytes(), as_json(ids)),
    )
    return int(cursor.rowcount)
