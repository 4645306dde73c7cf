"""What a ledger has learned: a snapshot, and a log of the changes since.

Every process rebuilds its copy from the same entries in the same order, so all agree.
"""

from dataclasses import dataclass
from typing import Any, Self, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.events import Events
from calm_service.calibration.metrics import row_log_losses, sigmoid
from calm_service.calibration.streaming import StreamingCalibrator, with_room
from calm_service.generated import calibrator_pb2 as pb
from calm_service.model.arrays import Floats
from calm_service.model.schema import Level
from calm_service.storage import calibrators
from calm_service.storage.feedback_database import Database
from calm_service.storage.feedback_ledger import Ledger, update_ledger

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

# Stored as little-endian doubles, a row for each code. All but `events` are weighted sums.
TALLIES = ("events", "weight", "positives", "loss_before", "loss_after")

SNAPSHOT_RECORDS = 1 << 18
_LEAST_ENTRY_COST = 256


@dataclass(eq=False)
class Learned:
    """One process's copy of a ledger's state, as of the log's `entry`."""

    entry: int
    calibrator: StreamingCalibrator
    tallies: Floats

    @classmethod
    def starting(cls, entry: int, calibrator: StreamingCalibrator) -> Self:
        return cls(entry, calibrator, np.zeros((len(calibrator._clocks), len(TALLIES))))

    def apply(self, new_categories: tuple[Level, ...], records: Records) -> None:
        categories = self.calibrator._categories.followed_by(new_categories)
        codes, ticks = records["code"].astype(np.uint32), records["tick"].astype(np.uint64)
        logits, labels = records["logit"].astype(np.float64), records["label"].astype(np.float64)
        weights = records["weight"] * records["sign"]
        self.calibrator._learn(Events(codes, logits, labels, weights), categories, ticks)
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
        query = "SELECT new_categories, records FROM calm_log WHERE ledger = ? AND entry > ?"
        for message, records in database.run(f"{query} ORDER BY entry", ledger.id, learned.entry):
            new_categories = calibrators.categories_of(pb.Calibrator.FromString(message))
            learned.apply(new_categories, np.frombuffer(records, RECORD))
    return learned


def append(
    database: Database,
    ledger: Ledger,
    learned: Learned,
    new_categories: tuple[Level, ...],
    records: Records,
) -> None:
    """Add an entry to the log and to `learned`, which is ahead of the store until the commit."""
    learned.apply(new_categories, records)
    backlog = ledger.backlog + max(len(records), _LEAST_ENTRY_COST)
    if backlog >= SNAPSHOT_RECORDS:
        write_snapshot(database, ledger, learned)
        return
    message = calibrators.categories_message(new_categories).SerializeToString()
    statement = "INSERT INTO calm_log VALUES (?, ?, ?, ?)"
    database.run(statement, ledger.id, learned.entry, message, records.tobytes())
    update_ledger(database, ledger, entry=learned.entry, backlog=backlog)


def write_snapshot(database: Database, ledger: Ledger, learned: Learned) -> None:
    message = calibrators.histograms_message(learned.calibrator).SerializeToString()
    tallies = learned.tallies.astype("<f8").tobytes()
    database.run("DELETE FROM calm_log WHERE ledger = ?", ledger.id)
    database.run("DELETE FROM calm_snapshots WHERE ledger = ?", ledger.id)
    database.run("INSERT INTO calm_snapshots VALUES (?, ?, ?)", ledger.id, message, tallies)
    update_ledger(database, ledger, entry=learned.entry, snapshot_entry=learned.entry, backlog=0)
