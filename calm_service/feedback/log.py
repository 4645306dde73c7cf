"""What a ledger has learned: a snapshot, and a log of the changes since.

Every process rebuilds its copy from the same entries in the same order, so all agree.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.events import Events
from calm_service.calibration.histograms import with_room
from calm_service.calibration.metrics import row_log_losses, sigmoid
from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Level
from calm_service.feedback.database import Database
from calm_service.feedback.ledger import Ledger, update_ledger
from calm_service.format import calibrators
from calm_service.generated import calibrator_pb2 as pb

# Stored as it is. `sign` is −1 to take an event back. `probability` is what the latest revision
# gave the event before it was learned.
RECORD = np.dtype(
    [
        ("code", "<u4"),
        ("sign", "<i4"),
        ("tick", "<u8"),
        ("logit", "<f8"),
        ("label", "<f8"),
        ("weight", "<f8"),
        ("probability", "<f8"),
    ]
)
Records: TypeAlias = NDArray[Any]
# A whole batch goes in as one list of ids and one block of records, so the database does the work
# for each row, without Python and without the GIL. This is a row's part of the block.
EACH_RECORD = f"substr(?, key * {RECORD.itemsize} + 1, {RECORD.itemsize})"

# Stored as little-endian doubles, a row for each code. All but `events` are weighted sums.
TALLIES = ("events", "weight", "positives", "loss_before", "loss_after")

SNAPSHOT_RECORDS = 1 << 18
_LEAST_ENTRY_COST = 256


class Change(NamedTuple):
    """An entry of the log."""

    new_categories: tuple[Level, ...]
    records: Records
    unsettled: list[int]
    """The codes of the categories that are unsettled from here on."""


def events_of(records: Records) -> Events:
    """The records' events. One that is taken back has a negative weight."""
    logits, labels = records["logit"].astype(np.float64), records["label"].astype(np.float64)
    weights = records["weight"] * records["sign"]
    return Events(records["code"].astype(np.uint32), logits, labels, weights)


@dataclass(eq=False)
class Learned:
    """One process's copy of a ledger's state, as of the log's `entry`."""

    entry: int
    calibrator: StreamingCalibrator
    tallies: Floats

    @classmethod
    def starting(cls, entry: int, calibrator: StreamingCalibrator) -> Self:
        """The state of `calibrator` before any feedback."""
        return cls(entry, calibrator, np.zeros((len(calibrator.histograms.clocks), len(TALLIES))))

    def apply(self, change: Change) -> None:
        """Take in the log's next entry."""
        histograms, records = self.calibrator.histograms, change.records
        categories = histograms.categories.followed_by(change.new_categories)
        events, ticks = events_of(records), records["tick"].astype(np.uint64)
        histograms.admit(categories)
        histograms.unsettle(change.unsettled)
        histograms.learn(events, categories, ticks, self.calibrator.half_life)
        codes, logits, labels, weights = events.codes, events.logits, events.labels, events.weights
        self.tallies = with_room(self.tallies, categories)
        before = row_log_losses(sigmoid(logits), labels)
        after = row_log_losses(records["probability"], labels)
        amounts = (records["sign"], weights, weights * labels, weights * before, weights * after)
        for column, amount in enumerate(amounts):
            self.tallies[:, column] += np.bincount(codes, amount, len(self.tallies))
        self.entry += 1


def caught_up(database: Database, ledger: Ledger, learned: Learned | None) -> Learned:
    """`learned` with the entries that it lacks; from the snapshot, if the log has lost them."""
    if learned is None or not ledger.snapshot_entry <= learned.entry <= ledger.entry:
        query = "SELECT calibrator, tallies FROM calm_snapshots WHERE ledger = ?"
        ((message, tallies),) = database.run(query, ledger.id).fetchall()
        calibrator = calibrators.from_message(pb.Calibrator.FromString(message))
        tallies = np.frombuffer(tallies, "<f8").astype(np.float64).reshape(-1, len(TALLIES))
        learned = Learned(ledger.snapshot_entry, cast(StreamingCalibrator, calibrator), tallies)
    if learned.entry < ledger.entry:
        query = (
            "SELECT new_categories, records, unsettled FROM calm_log"
            " WHERE ledger = ? AND entry > ? ORDER BY entry"
        )
        for message, records, unsettled in database.run(query, ledger.id, learned.entry):
            new_categories = calibrators.categories_of(pb.Calibrator.FromString(message))
            codes = np.frombuffer(unsettled or b"", "<u4").tolist()
            learned.apply(Change(new_categories, np.frombuffer(records, RECORD), codes))
    return learned


def append(database: Database, ledger: Ledger, learned: Learned, change: Change) -> None:
    """Add an entry to the log and to `learned`, which is ahead of the store until the commit."""
    learned.apply(change)
    new_categories, records, unsettled = change
    backlog = ledger.backlog + max(len(records), _LEAST_ENTRY_COST)
    if backlog >= SNAPSHOT_RECORDS:
        write_snapshot(database, ledger, learned)
        return
    message = calibrators.categories_message(new_categories).SerializeToString()
    statement = "INSERT INTO calm_log VALUES (?, ?, ?, ?, ?)"
    codes = np.array(unsettled, "<u4").tobytes()
    database.run(statement, ledger.id, learned.entry, message, records.tobytes(), codes)
    update_ledger(database, ledger, entry=learned.entry, backlog=backlog)


def write_snapshot(database: Database, ledger: Ledger, learned: Learned) -> None:
    """Store `learned` whole, in place of the earlier snapshot and the log."""
    message = calibrators.histograms_message(learned.calibrator).SerializeToString()
    tallies = learned.tallies.astype("<f8").tobytes()
    database.run("DELETE FROM calm_log WHERE ledger = ?", ledger.id)
    database.run("DELETE FROM calm_snapshots WHERE ledger = ?", ledger.id)
    database.run("INSERT INTO calm_snapshots VALUES (?, ?, ?)", ledger.id, message, tallies)
    update_ledger(database, ledger, entry=learned.entry, snapshot_entry=learned.entry, backlog=0)
