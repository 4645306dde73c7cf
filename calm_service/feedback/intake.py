"""What becomes of events within one transaction: they are learned, held, or left to wait."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from calm_service.calibration.categories import Categories
from calm_service.calibration.holds import LEARN, chosen_holds, interleaved
from calm_service.calibration.metrics import sigmoid
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Booleans, Floats
from calm_service.feedback import log, notes, pending, window
from calm_service.feedback.database import Database
from calm_service.feedback.ledger import Ledger, update_ledger
from calm_service.feedback.log import RECORD, Learned, Records, events_of

# Waiting events are judged in batches of this size, so that other writers get their turns.
_MOST_DUE = 20_000
_SENT = ["label", "weight"]


@dataclass(frozen=True)
class FeedbackReceipt:
    """What became of a batch's events, all of which are durable. The counts add up to its size.

    Attributes
    ----------
    learned : int
        New events that the calibrator has taken in.
    corrected : int
        Their ids were known, with another label or weight.
    repeated : int
        Their ids were known, and they changed nothing.
    held : int
        Events that the served probabilities cannot plausibly have produced. They do not reach
        what is served until later feedback explains them or an operator accepts them.
    waiting : int
        New events whose decisions are younger than the worker's label window.
    hold_reason : str
        Why events were held, if any were.
    """

    learned: int
    corrected: int
    repeated: int
    held: int = 0
    waiting: int = 0
    hold_reason: str = ""


class Intake:
    """Call `add`, `take_due`, `accept` or `discard` once, and then `finish`.

    Parameters
    ----------
    database : Database
        In a transaction.
    ledger : Ledger
        As that transaction read it.
    learned : Learned
        Our copy of the ledger's state, which `finish` brings ahead of the store until the commit.
    fit : CalibrationTable
        The latest revision, against which events are judged.
    """

    def __init__(
        self, database: Database, ledger: Ledger, learned: Learned, fit: CalibrationTable
    ) -> None:
        self.categories: Categories = learned.calibrator.histograms.categories
        """Set this to those of the records, before `add`."""
        self._database = database
        self._ledger = ledger
        self._learned = learned
        self._fit = fit
        self._guard = notes.read_guard(database, ledger)
        self._now = round(time.time() * 1e6)
        self._waiting = ledger.waiting
        self._is_vouched_for = self._has_released = False
        # What `finish` is to learn: new events, and corrections with the records that they replace.
        self._new_ids: list[str] = []
        self._new = [np.empty(0, RECORD)]
        self._remembered: list[str] = []
        """Ids that were stored as learned before they were judged, as most turn out to be."""
        self._corrected_ids: list[str] = []
        self._replaced = self._corrected = np.empty(0, RECORD)

    def add(self, ids: list[str], records: Records, due: Floats, only_new: bool) -> FeedbackReceipt:
        """Take in a batch. `due` is when each new event may be learned, in seconds."""
        sent, places = len(ids), np.rint(due * 1e6).astype(np.int64)
        overruled = 0
        if len(set(ids)) < sent:
            overruled = _corrections_within(ids, records)
            last = {id: row for row, id in enumerate(ids)}
            ids, records, places = list(last), records[[*last.values()]], places[[*last.values()]]
        stays, was_pending, is_amended = self._amend_pending(ids, records, places, only_new)
        known = self._recall(ids, records, is_plain=not (stays | (places > self._now)).any())
        is_known = _among(ids, known)
        holds = np.full(len(ids), LEARN)

        is_correction = is_known & ~stays & (not only_new)
        if is_correction.any():
            old = _records([known[id] for id in compress(ids, is_correction)])
            differs = old[_SENT] != records[is_correction][_SENT]
            is_correction[is_correction] = differs
            if differs.any():
                chosen = list(compress(ids, is_correction))
                holds[is_correction] = self._correct(chosen, old[differs], records[is_correction])

        is_new = ~is_known & ~stays
        waits = is_new & (places > self._now)
        if waits.any():
            waiting = list(compress(ids, waits)), records[waits], places[waits]
            pending.put(self._database, self._ledger, pending.WAITING, *waiting)
            self._waiting += int(waits.sum())
        is_due = is_new & ~waits
        if is_due.any():
            holds[is_due] = self._judge(*_chosen(ids, records, is_due))

        is_held, is_first = holds != LEARN, is_new & ~was_pending
        counts = [is_first & is_due & ~is_held, (is_amended | is_correction) & ~is_held, is_held]
        learned, corrected, held, waited = (int(c.sum()) for c in [*counts, is_first & waits])
        corrected += overruled
        repeated = sent - learned - corrected - held - waited
        reason = self._reason(holds[is_held]) if held else ""
        return FeedbackReceipt(learned, corrected, repeated, held, waited, reason)

    def take_due(self) -> None:
        """Judge the first of the waiting events that are due."""
        ids, records = pending.take_due(self._database, self._ledger, self._now, _MOST_DUE)
        if ids:
            self._waiting -= len(ids)
            events = events_of(records)
            records["probability"] = sigmoid(self._fit.log_odds(events.codes, events.logits))
            self._judge(ids, records)

    def accept(self, hold: int | None) -> None:
        """Learn the events of that hold, or of all."""
        numbers = chosen_holds(self._guard.holds(), hold)
        if not numbers:
            return
        self._guard.accept(numbers)
        self._is_vouched_for = self._has_released = True
        taken = [pending.take(self._database, self._ledger, number) for number in numbers]
        ids = [id for some, _ in taken for id in some]
        records = np.concatenate([some for _, some in taken])
        known = window.recall(self._database, self._ledger, ids)
        is_known = _among(ids, known)
        self._new_ids, self._new = list(compress(ids, ~is_known)), [records[~is_known]]
        self._corrected_ids, self._corrected = list(compress(ids, is_known)), records[is_known]
        self._replaced = _records([known[id] for id in self._corrected_ids])

    def discard(self, hold: int | None) -> None:
        """Drop the events of that hold, or of all."""
        numbers = chosen_holds(self._guard.holds(), hold)
        self._guard.remove(numbers)
        for number in numbers:
            pending.drop(self._database, self._ledger, number)

    def finish(self, id_window: int) -> None:
        """Write what has been decided. `id_window` is how many learned ids must stay known."""
        database, ledger = self._database, self._ledger
        histograms = self._learned.calibrator.histograms
        new, taken_back = np.concatenate(self._new), self._replaced.copy()
        if self._has_released:
            order = interleaved(new["label"])
            new, self._new_ids = new[order], [self._new_ids[row] for row in order.tolist()]
        self._set_ticks(new)
        taken_back["sign"] = -1
        if (ids := self._new_ids + self._corrected_ids) != self._remembered:
            window.forget(database, ledger, self._remembered)
            window.remember(database, ledger, ids, np.concatenate([new, self._corrected]), len(new))
        window.advance(database, ledger, len(new), id_window)

        changes = np.concatenate([new, taken_back, self._corrected])
        unsettled = self._guard.unsettled(histograms.settled, changes["code"].astype(np.uint32))
        unsettled = [] if self._is_vouched_for else unsettled
        new_categories = self.categories.levels[len(histograms.categories.levels) :]
        if len(changes) or new_categories or unsettled != sorted(histograms.settled):
            log.append(
                database, ledger, self._learned, log.Change(new_categories, changes, unsettled)
            )

        notes.write_guard(database, ledger, self._guard)
        update_ledger(
            database,
            ledger,
            used_at=time.time(),
            held=sum(hold.events for hold in self._guard.holds()),
            waiting=self._waiting,
            waiting_until=pending.first_due(database, ledger) if self._waiting else None,
        )

    def _recall(self, ids: list[str], records: Records, is_plain: bool) -> dict[str, bytes]:
        """The records of the learned `ids`. A batch `is_plain` if all of it may be learned now."""
        if is_plain and ids:
            self._set_ticks(numbered := records.copy())
            if window.remember_if_new(self._database, self._ledger, ids, numbered):
                self._remembered = ids
                return {}
        return window.recall(self._database, self._ledger, ids)

    def _set_ticks(self, new: Records) -> None:
        histograms = self._learned.calibrator.histograms
        new["tick"] = histograms.next_ticks(new["code"].astype(np.uint32), self.categories)

    def _amend_pending(
        self, ids: list[str], records: Records, places: NDArray[np.int64], only_new: bool
    ) -> tuple[Booleans, Booleans, Booleans]:
        """Which events are pending and stay so, which leave, and which of those have a new label.

        Those that leave arrive anew, and `records` and `places` get what they keep. A batch that
        amends a hold is judged whole, with the events of that hold whose labels it repeats.
        """
        is_amended, leaves = np.zeros((2, len(ids)), bool)
        if not (self._ledger.held or self._ledger.waiting):
            return leaves, leaves, is_amended
        found = pending.find(self._database, self._ledger, ids)
        is_pending = _among(ids, found)
        rows = [found[id] for id in compress(ids, is_pending)]
        old = _records([row.record for row in rows])
        differs = (old[_SENT] != records[is_pending][_SENT]) & (not only_new)
        is_amended[is_pending] = differs
        if differs.any():
            holds = np.array([row.hold for row in rows])
            chosen = differs | np.isin(holds, holds[differs & (holds != pending.WAITING)])
            leaves[is_pending] = chosen
            rows, old, holds = list(compress(rows, chosen)), old[chosen], holds[chosen]
            pending.delete(self._database, self._ledger, [row.id for row in rows])
            for hold in set(holds.tolist()) - {pending.WAITING}:
                some = old[holds == hold]
                self._guard.withdraw(hold, events_of(some), _served(some))
            self._waiting -= int(np.count_nonzero(holds == pending.WAITING))
            places[leaves] = [row.place * (row.hold == pending.WAITING) for row in rows]
            old[_SENT] = records[leaves][_SENT]
            records[leaves] = old
        return is_pending & ~leaves, leaves, is_amended

    def _correct(self, ids: list[str], old: Records, sent: Records) -> int:
        new = old.copy()
        new[_SENT] = sent[_SENT]
        calibrator = self._learned.calibrator
        ages = calibrator.histograms.clocks[old["code"]] - old["tick"]
        kept = np.exp2(ages / -(calibrator.half_life or np.inf))
        hold = self._guard.judge_corrections(
            events_of(old), events_of(new), _served(old), kept, calibrator.histograms.weight
        )
        if hold == LEARN:
            self._corrected_ids, self._replaced, self._corrected = ids, old, new
        else:
            self._hold(hold, ids, new)
        return hold

    def _judge(self, ids: list[str], records: Records) -> NDArray[np.int64]:
        earlier = {hold.number for hold in self._guard.holds()}
        holds, moves = self._guard.judge(events_of(records), _served(records))
        for hold in sorted(moves.keys() & earlier):
            if moves[hold] == LEARN:
                self._learn(*pending.take(self._database, self._ledger, hold))
                self._has_released = True
            else:
                pending.move(self._database, self._ledger, hold, moves[hold])
        for hold in np.unique(holds).tolist():
            chosen = _chosen(ids, records, holds == hold)
            if hold == LEARN:
                self._learn(*chosen)
            else:
                self._hold(hold, *chosen)
        return holds

    def _learn(self, ids: list[str], records: Records) -> None:
        self._new_ids += ids
        self._new.append(records)

    def _hold(self, hold: int, ids: list[str], records: Records) -> None:
        places = self._now + np.arange(len(ids))
        pending.put(self._database, self._ledger, hold, ids, records, places)

    def _reason(self, holds: NDArray[np.int64]) -> str:
        """That of the hold which took most of the batch."""
        number = np.bincount(holds - holds.min()).argmax() + holds.min()
        hold = next(hold for hold in self._guard.holds() if hold.number == number)
        return hold.described(self.categories.levels).reason


def _corrections_within(ids: list[str], records: Records) -> int:
    """How many events change what an earlier one of the same batch said."""
    count = 0
    latest: dict[str, tuple[float, float]] = {}
    for id, said in zip(ids, records[_SENT].tolist(), strict=True):
        count += latest.setdefault(id, said) != said
        latest[id] = said
    return count


def _chosen(ids: list[str], records: Records, rows: Booleans) -> tuple[list[str], Records]:
    return (ids, records) if rows.all() else (list(compress(ids, rows)), records[rows])


def _among(ids: list[str], known: Collection[str]) -> Booleans:
    if not known:
        return np.zeros(len(ids), bool)
    return np.fromiter((id in known for id in ids), bool, len(ids))


def _records(stored: list[bytes]) -> Records:
    return np.frombuffer(b"".join(stored), RECORD)


def _served(records: Records) -> Floats:
    """The log-odds that each event was given when it was judged."""
    chances = records["probability"].clip(1e-15, 1 - 1e-15)
    log_odds: Floats = np.log(chances) - np.log1p(-chances)
    return log_odds
