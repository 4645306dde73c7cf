"""The feedback store. Any number of threads and processes may share one."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from calm_service.calibration.category import CategoryCalibrator
from calm_service.calibration.events import Events, read_events
from calm_service.calibration.metrics import sigmoid
from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.calibration.table import CalibrationTable
from calm_service.errors import InputError, ModelError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.schema import Level
from calm_service.storage import feedback_ledger as ledgers
from calm_service.storage import feedback_log as log
from calm_service.storage import feedback_revisions as revisions
from calm_service.storage.feedback_database import Database
from calm_service.storage.feedback_errors import NotStored, StoreUnusable
from calm_service.storage.feedback_ledger import Ledger, LedgerKey
from calm_service.storage.feedback_log import Learned, Records
from calm_service.storage.feedback_postgres import PostgreSQL
from calm_service.storage.feedback_revisions import Revision
from calm_service.storage.feedback_sqlite import SQLite
from calm_service.storage.feedback_window import FeedbackReceipt, remember

MAX_ID_LENGTH = 128
# A snapshot takes 1.6 kB a category, and neither database holds a value of over 1 GB.
MAX_STORED_CATEGORIES = 100_000
RETIRED_SECONDS = 180 * 86_400
# With more categories, revisions come less often: that bounds what they cost in time and space.
_CATEGORIES_PER_INTERVAL = 200


class Batch(NamedTuple):
    """Events as they were sent. `category` and `weights` may be `None`."""

    ids: list[str]
    logits: Any
    labels: Any
    category: Any = None
    weights: Any = None


class Status(NamedTuple):
    ledger: Ledger
    revision: Revision
    half_life: float | None
    categories: tuple[Level, ...]
    tallies: Floats
    """`feedback_log.TALLIES` of the events with no category, then of each category."""


class FeedbackStore:
    """`window` is how many of a ledger's latest events are known by their ids, at the least."""

    def __init__(self, state: str, window: int) -> None:
        self._database = _database_at(state)
        self._window = window
        # By connection and ledger. The database's lock guards both.
        self._learned: dict[tuple[int, int], Learned] = {}
        self._latest: dict[tuple[int, int], Revision] = {}

    @property
    def connections(self) -> int:
        """How many have been tried. Between two, the database may have been put back in time."""
        return self._database.connections

    def close(self) -> None:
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
        with self._database.reading():
            return ledgers.all_ledgers(self._database)

    def add(self, key: LedgerKey, batch: Batch) -> FeedbackReceipt:
        """Learn a batch durably, or none of it. An `InputError` names the event."""
        with _naming_event(batch.ids), self._writing(key) as ledger:
            learned = self._caught_up(ledger)
            calibrator, known = learned.calibrator, learned.calibrator._categories
            category = None if ledger.category_column is None else batch.category
            events, categories = read_events(known, *batch[1:3], category, batch.weights)
            _check_ids(batch.ids, len(events.logits))
            records = np.empty(len(events.logits), log.RECORD)
            records["sign"], records["code"], records["logit"] = 1, events.codes, events.logits
            records["label"], records["weight"] = events.labels, events.weights
            records["probability"] = _probabilities(self._latest_fit(ledger), events)

            def with_ticks(new: Records) -> Records:
                new["tick"] = calibrator._next_ticks(new["code"].astype(np.uint32), categories)
                return new

            changes, receipt = remember(
                self._database, ledger, batch.ids, records, with_ticks, self._window
            )
            if len(changes):
                new_categories = categories.levels[len(known.levels) :]
                # Out of the cache meanwhile, lest a failure leave it ahead of the store.
                # A commit that fails ends the connection, and so the cache.
                del self._learned[self._slot(ledger)]
                log.append(self._database, ledger, learned, new_categories, changes)
                self._learned[self._slot(ledger)] = learned
        return receipt

    def refit(self, key: LedgerKey, interval: float) -> None:
        """Make a revision of all that has been learned; the next is due `interval` seconds on."""
        with self._writing(key) as ledger:
            # Claiming the turn spares the other workers the same fit.
            if not is_due(ledger):
                return
            learned = deepcopy(self._caught_up(ledger))
            pause = interval * max(1, len(learned.tallies) / _CATEGORIES_PER_INTERVAL)
            ledgers.update_ledger(self._database, ledger, due_at=time.time() + pause)
        table = learned.calibrator._table()
        with self._writing(key) as ledger:
            if ledger.fitted_entry < learned.entry <= ledger.entry:
                self._publish(ledger, learned, CategoryCalibrator._of(table))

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
            half_life, levels = learned.calibrator.half_life, learned.calibrator._categories.levels
            return Status(ledger, revision, half_life, levels, learned.tallies.copy())

    def freeze(self, key: LedgerKey, number: int | None) -> None:
        with self._writing(key) as ledger:
            number = ledger.served if number is None else number
            if revisions.read_revision(self._database, ledger, number).ledger != ledger.id:
                raise NotStored(
                    f"revision {number} was learned from another file of {quoted(key.model)}: "
                    "export it, and serve that"
                )
            revisions.point_at(self._database, ledger, ledger.latest, number)

    def release(self, key: LedgerKey) -> None:
        with self._writing(key) as ledger:
            revisions.point_at(self._database, ledger, ledger.latest, None)

    def reset(self, key: LedgerKey) -> None:
        """Forget all feedback. Revisions stay, and so does a freeze."""
        with self._writing(key) as ledger:
            start = revisions.read_revision(self._database, ledger, 0).calibrator
            learned = Learned.starting(ledger.entry + 1, cast(StreamingCalibrator, start))
            self._database.run("DELETE FROM calm_events WHERE ledger = ?", ledger.id)
            log.write_snapshot(self._database, ledger, learned)
            self._publish(ledger, learned, CategoryCalibrator._of(start._table()))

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
        return self._latest[slot].calibrator._table()

    def _publish(self, ledger: Ledger, learned: Learned, fit: CategoryCalibrator) -> None:
        number = revisions.next_number(self._database, ledger)
        revisions.write_revision(self._database, ledger, number, fit)
        sums = dict(zip(log.TALLIES, learned.tallies.sum(axis=0).tolist(), strict=True))
        totals = {name: sums[name] for name in ("weight", "loss_before", "loss_after")}
        ledgers.update_ledger(self._database, ledger, fitted_entry=learned.entry, **totals)


def is_due(ledger: Ledger) -> bool:
    return ledger.fitted_entry < ledger.entry and ledger.due_at <= time.time()


def _database_at(state: str) -> Database:
    """The database of a `postgresql://` URL or of a file's path. Nothing is opened yet."""
    if state.startswith(("postgresql://", "postgres://")):
        return PostgreSQL(state)
    if "://" in state:
        raise StoreUnusable("--state must be the path of a SQLite file, or a postgresql:// URL")
    if not Path(state).parent.is_dir():
        raise StoreUnusable(f"the folder of --state, {Path(state).parent}, does not exist")
    return SQLite(state)


def _probabilities(fit: CalibrationTable, events: Events) -> Floats:
    """A revision's categories are the first of its ledger's, so the codes need no matching."""
    lines = np.minimum(events.codes.astype(np.intp), len(fit.slopes)) - 1
    return sigmoid(fit.slopes[lines] * events.logits + fit.biases[lines])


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
