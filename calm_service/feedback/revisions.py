"""Revisions: the numbered, unchanging fits that workers serve.

Revision 0 of a ledger is the calibrator in the model's file. The others are numbered across
the ledgers of one name and digest, so that a reply's digest and revision name a single fit.
"""

import time
from typing import NamedTuple

from calm_service.calibration.base import BaseCalibrator
from calm_service.errors import quoted
from calm_service.feedback.database import Database
from calm_service.feedback.errors import NotStored
from calm_service.feedback.ledger import Ledger, update_ledger
from calm_service.format.calibrators import from_message, to_message
from calm_service.generated import calibrator_pb2 as pb


class Revision(NamedTuple):
    """One fit, with the id and the category column of the ledger that made it."""

    number: int
    made_at: float
    calibrator: BaseCalibrator
    ledger: int
    category_column: str | None


def read_revision(database: Database, ledger: Ledger, number: int) -> Revision:
    """The revision of that number, or `NotStored` if it is not kept."""
    rows = database.run(
        "SELECT made_at, calibrator, id, category_column"
        " FROM calm_ledgers JOIN calm_revisions ON ledger = id"
        " WHERE model = ? AND digest = ? AND number = ? AND (number > 0 OR id = ?)",
        *(ledger.model, ledger.digest, min(number, 2**62), ledger.id),
    ).fetchall()
    if not rows:
        raise NotStored(
            f"{quoted(ledger.model)} has no revision {number}: "
            + (
                "it is no longer kept"
                if number < ledger.latest
                else f"its latest is {ledger.latest}"
            )
        )
    made_at, message, *owner = rows[0]
    return Revision(number, made_at, from_message(pb.Calibrator.FromString(message)), *owner)


def write_revision(
    database: Database, ledger: Ledger, number: int, calibrator: BaseCalibrator
) -> None:
    """Store `calibrator` as the ledger's latest revision."""
    message = to_message(calibrator).SerializeToString()
    statement = "INSERT INTO calm_revisions VALUES (?, ?, ?, NULL, ?)"
    database.run(statement, ledger.id, number, time.time(), message)
    point_at(database, ledger, number, ledger.frozen)


def next_number(database: Database, ledger: Ledger) -> int:
    """A number that no ledger of this name and digest has used."""
    query = "SELECT max(latest) FROM calm_ledgers WHERE model = ? AND digest = ?"
    return int(database.run(query, ledger.model, ledger.digest).fetchall()[0][0]) + 1


def point_at(database: Database, ledger: Ledger, latest: int, frozen: int | None) -> None:
    """A revision's time starts to run out when it is neither of these."""
    update_ledger(database, ledger, latest=latest, frozen=frozen)
    statement = "UPDATE calm_revisions SET replaced_at = ? WHERE ledger = ? AND number = ?"
    for number in {ledger.latest, ledger.served, latest, frozen} - {0, None}:
        database.run(
            statement, None if number in (latest, frozen) else time.time(), ledger.id, number
        )


def delete_replaced_revisions(database: Database, ledger: Ledger, before: float) -> None:
    """Drop the revisions that have not been served since the time `before`."""
    statement = "DELETE FROM calm_revisions WHERE ledger = ? AND replaced_at < ?"
    database.run(statement, ledger.id, before)
