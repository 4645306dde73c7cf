"""The recent events of a ledger, by id: what makes one count once, and lets it be corrected."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calm_service.storage.feedback_database import Database
from calm_service.storage.feedback_ledger import Ledger, update_ledger
from calm_service.storage.feedback_log import RECORD, Records

# A whole batch goes in as one list of ids and one block of records, so the database does the
# work for each row, without Python and without the GIL. SQLite's grammar needs the WHERE.
_INSERT = (
    f"INSERT INTO calm_events SELECT ?, value, ?, substr(?, key * {RECORD.itemsize} + 1,"
    f" {RECORD.itemsize}) FROM {{each_text}} WHERE true ON CONFLICT (ledger, id) DO "
)
_REPLACE = "UPDATE SET arrival = excluded.arrival, record = excluded.record"


@dataclass(frozen=True)
class FeedbackReceipt:
    """What became of a batch's events, all of which are now durable."""

    learned: int
    corrected: int
    """Their ids were known, with another label or weight."""
    repeated: int
    """Their ids were known, and they changed nothing."""


def remember(
    database: Database,
    ledger: Ledger,
    ids: list[str],
    records: Records,
    with_ticks: Callable[[Records], Records],
    window: int,
) -> tuple[Records, FeedbackReceipt]:
    """Store a batch, and give the changes that it makes. `with_ticks` numbers new events."""
    records = with_ticks(records)
    if _insert(database, ledger, ids, records, len(ids), "NOTHING") == len(ids):
        receipt = FeedbackReceipt(len(ids), 0, 0)
    else:
        records, receipt = _reconcile(database, ledger, ids, records, with_ticks)
    events, swept = ledger.events + receipt.learned, ledger.swept_events
    # With no index by age, one pass for every half window costs far less than an index would.
    if events - swept > window // 2:
        statement = "DELETE FROM calm_events WHERE ledger = ? AND arrival <= ?"
        database.run(statement, ledger.id, events - window)
        swept = events
    update_ledger(database, ledger, events=events, swept_events=swept, used_at=time.time())
    return records, receipt


def _reconcile(
    database: Database,
    ledger: Ledger,
    ids: list[str],
    records: Records,
    with_ticks: Callable[[Records], Records],
) -> tuple[Records, FeedbackReceipt]:
    """For a batch that repeats ids. The rows that were just inserted for it are written over."""
    last = {id: row for row, id in enumerate(ids)}
    # Not a join, which PostgreSQL makes quadratic while it takes the table for a small one.
    query = (
        "SELECT value, (SELECT record FROM calm_events WHERE ledger = ? AND id = value"
        f" AND arrival <= ?) FROM {database.each_text}"
    )
    found = database.run(query, ledger.id, ledger.events, _as_json(list(last))).fetchall()
    known = {id: record for id, record in found if record is not None}
    new_ids = [id for id in last if id not in known]
    new = with_ticks(records[[last[id] for id in new_ids]])

    old, sent = np.frombuffer(b"".join(known.values()), RECORD), records[[last[id] for id in known]]
    differs = (old["label"] != sent["label"]) | (old["weight"] != sent["weight"])
    taken_back, corrected = old[differs], old[differs]
    taken_back["sign"] = -1
    corrected[["label", "weight"]] = sent[differs][["label", "weight"]]

    changed_ids = new_ids + [id for id, changed in zip(known, differs, strict=True) if changed]
    if changed_ids:
        _insert(database, ledger, changed_ids, np.concatenate([new, corrected]), len(new), _REPLACE)
    receipt = FeedbackReceipt(len(new), len(corrected), len(ids) - len(changed_ids))
    return np.concatenate([new, taken_back, corrected]), receipt


def _insert(
    database: Database, ledger: Ledger, ids: list[str], records: Records, new: int, on_conflict: str
) -> int:
    statement = _INSERT.format(each_text=database.each_text) + on_conflict
    arrival = ledger.events + new
    cursor = database.run(statement, ledger.id, arrival, records.tobytes(), _as_json(ids))
    return int(cursor.rowcount)


def _as_json(ids: list[str]) -> str:
    return json.dumps(ids, ensure_ascii=False)
