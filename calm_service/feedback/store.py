"""The feedback store. Any number of threads and processes may share one."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, cast

import numpy as np

from calm_service.calibration.category import CategoryCalibrator, fixed_calibrator
from calm_service.calibration.events import check_lengths, numbers, read_events, require
from calm_service.calibration.guard import Guard
from calm_service.calibration.holds import HeldFeedback
from calm_service.calibration.metrics import sigmoid
from calm_service.calibration.plausibility import check_feedback
from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.calibration.table import CalibrationTable
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Level
from calm_service.errors import InputError, ModelError, quoted
from calm_service.feedback import ledger as ledgers
from calm_service.feedback import log, notes, pending, revisions
from calm_service.feedback.database import Database
from calm_service.feedback.errors import NotStored
from calm_service.feedback.intake import FeedbackReceipt, Intake
from calm_service.feedback.ledger import Ledger, LedgerKey
from calm_service.feedback.location import database_at
from calm_service.feedback.log import Learned
from calm_service.feedback.revisions import Revision

MAX_ID_LENGTH = 128
# A snapshot takes 1.6 kB a category, and neither database holds a value of over 1 GB.
MAX_STORED_CATEGORIES = 100_000
RETIRED_SECONDS = 180 * 86_400
# With more categories, revisions come less often: that bounds what they cost in time and space.
_CATEGORIES_PER_INTERVAL = 200
# A caller's clock may be this far ahead, as when it takes local time for UTC.
_MOST_CLOCK_LEAD = 86_400
_DROPPED = "dropped"


class Batch(NamedTuple):
    """Events as they were sent. The last three may be `None`."""

    ids: list[str]
    logits: Any
    labels: Any
    category: Any = None
    weights: Any = None
    decided_at: Any = None
    """In seconds since 1970."""


class Status(NamedTuple):
    """Where a ledger stands, with one of its revisions."""

    ledger: Ledger
    revision: Revision
    half_life: float | None
    categories: tuple[Level, ...]
    tallies: Floats
    """`log.TALLIES` of the events with no category, then of each category."""
    holds: list[HeldFeedback]


class FeedbackStore:
    """What each served model has learned from feedback, and the revisions of its calibrator.

    Parameters
    ----------
    state : str or Database
        The database, or its path or address. It is opened when it is first needed.
    window : int
        How many of a ledger's latest events are known by their ids, at the least.
    label_window : float, default 0
        How many seconds after its decision a new event may be learned.
    """

    def __init__(self, state: str | Database, window: int, label_window: float = 0.0) -> None:
        self.label_window = label_window
        self._database = database_at(state) if isinstance(state, str) else state
        self._window = window
        # By connection and ledger. The database's lock guards both.
        self._learned: dict[tuple[int, int], Learned] = {}
        self._latest: dict[tuple[int, int], Revision] = {}

    @property
    def name(self) -> str:
        """The database, for messages. It holds no password."""
        return self._database.name

    @property
    def identity(self) -> str:
        """What tells the database from others. It holds no password."""
        return self._database.identity

    @property
    def connections(self) -> int:
        """How many have been tried. Between two, the database may have been put back in time."""
        return self._database.connections

    def close(self) -> None:
        """Drop the connection. The next call makes another."""
        self._database.close()

    def attach(self, key: LedgerKey, start: StreamingCalibrator, by: str | None) -> Ledger:
        """The ledger of a model that is about to be served; a new one begins from `start`."""
        if start.max_categories > MAX_STORED_CATEGORIES:
            raise ModelError(
                f"a calibrator that is served may have a max_categories of "
                f"{MAX_STORED_CATEGORIES:,}, but this has {start.max_categories:,}"
            )
        with self._database.writing():
            try:
                ledger = ledgers.find_ledger(self._database, key)
            except NotStored:
                ledger = ledgers.create_ledger(self._database, key, by)
                log.write_snapshot(self._database, ledger, Learned.starting(0, start))
                revisions.write_revision(self._database, ledger, 0, start)
            now = time.time()
            ledgers.update_ledger(self._database, ledger, attached_at=now, used_at=now)
        return ledger

    def ledgers(self) -> list[Ledger]:
        """Every ledger, whether or not its model is being served."""
        with self._database.reading():
            return ledgers.all_ledgers(self._database)

    def add(self, key: LedgerKey, batch: Batch, *, only_new: bool = False) -> FeedbackReceipt:
        """Store a batch durably, or none of it. An `InputError` names the event.

        With `only_new`, an event whose id is known corrects nothing.
        """
        with _naming_event(batch.ids), self._writing(key) as ledger, self._intake(ledger) as intake:
            category = None if ledger.category_column is None else batch.category
            events, intake.categories = read_events(
                intake.categories, batch.logits, batch.labels, category, batch.weights
            )
            _check_ids(batch.ids, len(events.logits))
            records = np.zeros(len(events.logits), log.RECORD)
            records["sign"], records["code"], records["logit"] = 1, events.codes, events.logits
            records["label"], records["weight"] = events.labels, events.weights
            # A revision's categories are the first of its ledger's, so the codes need no matching.
            served = self._latest_fit(ledger).log_odds(events.codes, events.logits)
            records["probability"] = sigmoid(served)
            check_feedback(events, records["probability"])
            return intake.add(batch.ids, records, self._due(batch), only_new)

    def take_due(self, key: LedgerKey) -> None:
        """Take in the first of the waiting events whose label window has ended."""
        with self._writing(key) as ledger, self._intake(ledger) as intake:
            intake.take_due()

    def accept(self, key: LedgerKey, hold: int | None) -> None:
        """Learn the events of that hold, or of all."""
        with self._writing(key) as ledger, self._intake(ledger) as intake:
            intake.accept(hold)

    def discard(self, key: LedgerKey, hold: int | None) -> None:
        """Drop the events of that hold, or of all. Their ids may be sent again."""
        with self._writing(key) as ledger, self._intake(ledger) as intake:
            intake.discard(hold)
            if ledger.held:
                notes.write_note(self._database, ledger, _DROPPED, repr(time.time()))

    def last_dropped(self, key: LedgerKey) -> str | None:
        """A mark that changes whenever feedback is discarded or reset."""
        return self.note(key, _DROPPED)

    def refit(self, key: LedgerKey, interval: float) -> None:
        """Make a revision of all that has been learned; the next is due `interval` seconds on."""
        with self._writing(key) as ledger:
            # Claiming the turn spares the other workers the same fit.
            if not is_due(ledger):
                return
            learned = deepcopy(self._caught_up(ledger))
            pause = interval * max(1, len(learned.tallies) / _CATEGORIES_PER_INTERVAL)
            ledgers.update_ledger(self._database, ledger, due_at=time.time() + pause)
        table = learned.calibrator.table()
        with self._writing(key) as ledger:
            if ledger.fitted_entry < learned.entry <= ledger.entry:
                self._publish(ledger, learned, fixed_calibrator(table))

    def revision(self, key: LedgerKey, number: int | None) -> Revision:
        """That revision, or the one being served."""
        with self._writing(key) as ledger:
            number = ledger.served if number is None else number
            return revisions.read_revision(self._database, ledger, number)

    def status(self, key: LedgerKey, number: int | None = None) -> Status:
        """With that revision, or the latest."""
        with self._writing(key) as ledger:
            learned = self._caught_up(ledger)
            number = ledger.latest if number is None else number
            revision = revisions.read_revision(self._database, ledger, number)
            half_life = learned.calibrator.half_life
            levels = learned.calibrator.histograms.categories.levels
            holds = [h.described(levels) for h in notes.read_guard(self._database, ledger).holds()]
            return Status(ledger, revision, half_life, levels, learned.tallies.copy(), holds)

    def note(self, key: LedgerKey, name: str) -> str | None:
        """The text that is kept with a ledger under `name`, if any is."""
        with self._writing(key) as ledger:
            return notes.read_note(self._database, ledger, name)

    def set_note(self, key: LedgerKey, name: str, text: str) -> None:
        """Keep a small text with a ledger, for every process that shares the store."""
        with self._writing(key) as ledger:
            notes.write_note(self._database, ledger, name, text)

    def freeze(self, key: LedgerKey, number: int | None) -> None:
        """Serve that revision, or the present one, until `release`."""
        with self._writing(key) as ledger:
            number = ledger.served if number is None else number
            if revisions.read_revision(self._database, ledger, number).ledger != ledger.id:
                raise NotStored(
                    f"revision {number} was learned from another file of {quoted(key.model)}: "
                    "export it, and serve that"
                )
            revisions.point_at(self._database, ledger, ledger.latest, number)

    def release(self, key: LedgerKey) -> None:
        """Serve the latest revision again."""
        with self._writing(key) as ledger:
            revisions.point_at(self._database, ledger, ledger.latest, None)

    def reset(self, key: LedgerKey, *, waiting: bool = False) -> None:
        """Forget what is learned or held. Revisions stay, and so does a freeze.

        Events that wait stay too, unless `waiting` is set: they are mostly of the class that is
        reported first, so the labels that are still to come would be one-sided without them.
        """
        with self._writing(key) as ledger:
            start = revisions.read_revision(self._database, ledger, 0).calibrator
            learned = Learned.starting(ledger.entry + 1, cast(StreamingCalibrator, start))
            self._database.run("DELETE FROM calm_events WHERE ledger = ?", ledger.id)
            pending.drop_held(self._database, ledger)
            if waiting:
                pending.drop(self._database, ledger, pending.WAITING)
                ledgers.update_ledger(self._database, ledger, waiting=0, waiting_until=None)
            elif ledger.waiting:
                # The events that stay refer to their categories by number.
                categories = self._caught_up(ledger).calibrator.histograms.categories
                known = len(learned.calibrator.histograms.categories.levels)
                learned.apply(log.Change(categories.levels[known:], np.empty(0, log.RECORD), []))
            notes.write_note(self._database, ledger, _DROPPED, repr(time.time()))
            last_number = notes.read_guard(self._database, ledger).last_number
            notes.write_guard(self._database, ledger, Guard(last_number=last_number))
            ledgers.update_ledger(self._database, ledger, held=0)
            log.write_snapshot(self._database, ledger, learned)
            self._publish(ledger, learned, fixed_calibrator(start.table()))

    def tidy(self, served: Collection[LedgerKey], keep_seconds: float) -> None:
        """Drop what is past its time, and our copies of the ledgers that we do not serve."""
        now = time.time()
        with self._database.writing():
            wanted = set()
            for ledger in ledgers.all_ledgers(self._database):
                revisions.delete_replaced_revisions(self._database, ledger, now - keep_seconds)
                if ledger.key in served:
                    ledgers.update_ledger(self._database, ledger, used_at=now)
                    wanted.add(self._slot(ledger))
            ledgers.delete_unused_ledgers(self._database, now - max(RETIRED_SECONDS, keep_seconds))
            self._learned = {s: learned for s, learned in self._learned.items() if s in wanted}
            self._latest = {s: revision for s, revision in self._latest.items() if s in wanted}

    @contextmanager
    def _writing(self, key: LedgerKey) -> Iterator[Ledger]:
        if not self._database.exists():
            raise ledgers.no_ledger(key)
        with self._database.writing():
            yield ledgers.find_ledger(self._database, key)

    @contextmanager
    def _intake(self, ledger: Ledger) -> Iterator[Intake]:
        learned = self._caught_up(ledger)
        intake = Intake(self._database, ledger, learned, self._latest_fit(ledger))
        yield intake
        # Out of the cache meanwhile, lest a failure leave it ahead of the store.
        # A commit that fails ends the connection, and so the cache.
        del self._learned[self._slot(ledger)]
        intake.finish(self._window)
        self._learned[self._slot(ledger)] = learned

    def _due(self, batch: Batch) -> Floats:
        """When each event may be learned. One with no time counts as just decided."""
        now = time.time()
        decided = np.full(len(batch.ids), now)
        if batch.decided_at is not None:
            decided = numbers(batch.decided_at, "decided_at")
            check_lengths(batch.ids, times=decided)
            is_past = (decided >= 0) & (decided <= now + _MOST_CLOCK_LEAD)
            require(is_past, decided, "decision's time", "in the past, in seconds since 1970")
        return decided + self.label_window if self.label_window else np.zeros(len(decided))

    def _slot(self, ledger: Ledger) -> tuple[int, int]:
        return self._database.connections, ledger.id

    def _caught_up(self, ledger: Ledger) -> Learned:
        slot = self._slot(ledger)
        self._learned[slot] = log.caught_up(self._database, ledger, self._learned.pop(slot, None))
        return self._learned[slot]

    def _latest_fit(self, ledger: Ledger) -> CalibrationTable:
        slot = self._slot(ledger)
        if slot not in self._latest or self._latest[slot].number != ledger.latest:
            self._latest[slot] = revisions.read_revision(self._database, ledger, ledger.latest)
        return self._latest[slot].calibrator.table()

    def _publish(self, ledger: Ledger, learned: Learned, fit: CategoryCalibrator) -> None:
        number = revisions.next_number(self._database, ledger)
        revisions.write_revision(self._database, ledger, number, fit)
        sums = dict(zip(log.TALLIES, learned.tallies.sum(axis=0).tolist(), strict=True))
        totals = {name: sums[name] for name in ("weight", "loss_before", "loss_after")}
        ledgers.update_ledger(self._database, ledger, fitted_entry=learned.entry, **totals)


def is_due(ledger: Ledger) -> bool:
    """Whether there is feedback to fit, and the pause after the last fit is over."""
    return ledger.fitted_entry < ledger.entry and ledger.due_at <= time.time()


def has_due_events(ledger: Ledger) -> bool:
    """Whether the label window of a waiting event has ended."""
    return ledger.waiting_until is not None and ledger.waiting_until <= time.time()


def _check_ids(ids: list[str], rows: int) -> None:
    if len(ids) != rows:
        raise InputError(f"there are {rows} logits, but {len(ids)} ids")
    if ids and (not all(ids) or max(map(len, ids)) > MAX_ID_LENGTH or "\0" in "".join(ids)):
        is_bad = [not 0 < len(id) <= MAX_ID_LENGTH or "\0" in id for id in ids]
        reason = f"an id must have 1 to {MAX_ID_LENGTH} characters, and no NUL"
        raise InputError(reason, is_bad.index(True), "id")


@contextmanager
def _naming_event(ids: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.row is None or error.row >= len(ids):
            raise
        reason = f"event {quoted(ids[error.row])}: {error.reason}"
        raise InputError(reason, error.row, error.column) from None
