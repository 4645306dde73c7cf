"""Events that are stored but not learned: those of each hold, and those that wait to be due.

An event's `place` orders it among the others. It is a time in microseconds: when a waiting event
is due, or when a held one was held.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service.feedback.database import Database, as_json
from calm_service.feedback.ledger import Ledger
from calm_service.feedback.log import EACH_RECORD, RECORD, Records

WAITING = -1
"""In place of a hold's number, for events that are not due yet."""

_DIGITS = 18


class Pending(NamedTuple):
    """A row of `calm_pending`."""

    id: str
    hold: int
    place: int
    record: bytes


def put(
    database: Database,
    ledger: Ledger,
    hold: int,
    ids: list[str],
    records: Records,
    places: NDArray[np.int64],
) -> None:
    """Store events whose ids are not pending."""
    # A statement can go through only one list, so each place is written in front of its id.
    texts = [f"{place:0{_DIGITS}}{id}" for place, id in zip(places.tolist(), ids, strict=True)]
    database.run(
        f"INSERT INTO calm_pending SELECT ?, substr(value, {_DIGITS + 1}), ?,"
        f" CAST(substr(value, 1, {_DIGITS}) AS BIGINT), {EACH_RECORD} FROM {database.each_text}",
        *(ledger.id, hold, records.tobytes(), as_json(texts)),
    )


def find(database: Database, ledger: Ledger, ids: list[str]) -> dict[str, Pending]:
    """Those of `ids` that are pending."""
    hold, place, record = (
        f"(SELECT {column} FROM calm_pending WHERE ledger = ? AND id = value)"
        for column in Pending._fields[1:]
    )
    rows = database.run(
        f"SELECT value, {hold}, {place}, {record} FROM {database.each_text}"
        f" WHERE {hold} IS NOT NULL",
        *(ledger.id, ledger.id, ledger.id, as_json(ids), ledger.id),
    )
    return {row[0]: Pending(*row) for row in rows.fetchall()}


def delete(database: Database, ledger: Ledger, ids: list[str]) -> None:
    """Drop the events that have these `ids`."""
    statement = f"DELETE FROM calm_pending WHERE ledger = ? AND id {database.among_texts}"
    database.run(statement, ledger.id, as_json(ids))


def move(database: Database, ledger: Ledger, hold: int, to: int) -> None:
    """File the events of one hold under another."""
    statement = "UPDATE calm_pending SET hold = ? WHERE ledger = ? AND hold = ?"
    database.run(statement, to, ledger.id, hold)


def drop(database: Database, ledger: Ledger, hold: int) -> None:
    """Drop the events of a hold."""
    database.run("DELETE FROM calm_pending WHERE ledger = ? AND hold = ?", ledger.id, hold)


def drop_held(database: Database, ledger: Ledger) -> None:
    """Drop the events of every hold."""
    database.run("DELETE FROM calm_pending WHERE ledger = ? AND hold <> ?", ledger.id, WAITING)


def take(database: Database, ledger: Ledger, hold: int) -> tuple[list[str], Records]:
    """Remove the events of a hold, and give them in their order."""
    query = "SELECT id, record FROM calm_pending WHERE ledger = ? AND hold = ? ORDER BY place"
    rows = database.run(query, ledger.id, hold).fetchall()
    drop(database, ledger, hold)
    return _columns(rows)


def take_due(database: Database, ledger: Ledger, now: int, most: int) -> tuple[list[str], Records]:
    """Remove the first waiting events that are due, and give them in their order."""
    rows = database.run(
        "SELECT id, record FROM calm_pending WHERE ledger = ? AND hold = ? AND place <= ?"
        " ORDER BY place LIMIT ?",
        *(ledger.id, WAITING, now, most),
    ).fetchall()
    ids, records = _columns(rows)
    delete(database, ledger, ids)
    return ids, records


def first_due(database: Database, ledger: Ledger) -> float | None:
    """When the next waiting event is due, in seconds."""
    query = "SELECT min(place) FROM calm_pending WHERE ledger = ? AND hold = ?"
    ((place,),) = database.run(query, ledger.id, WAITING).fetchall()
    return None if place is None else place / 1e6


def _columns(rows: list[tuple[str, bytes]]) -> tuple[list[str], Records]:
    records = np.frombuffer(b"".join(record for _, record in rows), RECORD).copy()
    return [id for id, _ in rows], records
