"""Keeping the served models' calibrators in step with the feedback store."""

import hashlib
import logging
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.errors import CalmError
from calm_service.model.schema import Feature
from calm_service.scoring.model import Model
from calm_service.storage.calibrators import histograms_message
from calm_service.storage.feedback import FeedbackStore, is_due
from calm_service.storage.feedback_errors import StoreUnavailable, StoreUnusable
from calm_service.storage.feedback_ledger import Ledger, LedgerKey
from calm_service.worker.logs import log

_POLL_SECONDS = 0.2
_TIDY_SECONDS = 60
_UNCONFIRMED = (
    "the feedback store has not answered since this model was loaded, so its probabilities are "
    "those of revision 0, which may not be the revision to serve"
)


@dataclass(frozen=True)
class LearningSettings:
    state: str = "calm-state.sqlite"
    """A file's path or a PostgreSQL URL, which may hold a password."""
    window: int = 1_000_000
    refit_seconds: float = 1.0
    keep_days: float = 7.0


class Losses(NamedTuple):
    """Sums over all of a model's feedback, the same in every process that shares the store."""

    name: str
    digest: str
    weight: float
    loss_before: float
    loss_after: float


@dataclass(eq=False)
class Attached:
    version: int
    model: Model
    """As it is in its file."""
    key: LedgerKey
    """Its origin is `None` where the model does not learn."""
    current: Model
    ledger: Ledger | None = None
    """As the store last had it."""
    connection: int = 0
    """The store's, when `current` was read."""

    @property
    def category_feature(self) -> Feature | None:
        """The feature with levels that the model is calibrated by, if it is by one."""
        by = self.model.calibrate_by
        return next((f for f in self.model.schema if f.name == by and f.levels), None)


class Learning:
    """Scoring reads one attribute, which a background thread replaces: it never waits."""

    def __init__(self, settings: LearningSettings) -> None:
        self.store = FeedbackStore(settings.state, settings.window)
        self._settings = settings
        self._attached: dict[tuple[str, int], Attached] = {}
        self._following = threading.Lock()
        self._problem: str | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="learning", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)
        self.store.close()

    def attach(self, name: str, version: int, model: Model) -> None:
        """Call this before `model` is served. A store that is only down is no error."""
        attached = Attached(version, model, LedgerKey(name, model.digest, _origin(model)), model)
        if attached.key.origin is not None:
            try:
                self._follow(attached, None)
            except StoreUnusable:
                raise
            except StoreUnavailable as error:
                self.report(str(error))
                self._inherit(attached)
        self._attached[name, id(model)] = attached

    def detach(self, name: str, model: Model) -> None:
        self._attached.pop((name, id(model)), None)

    def current(self, name: str, model: Model) -> Model:
        """`model` with the revision that is to be served."""
        attached = self._attached.get((name, id(model)))
        return model if attached is None else attached.current

    def warning(self, name: str, model: Model) -> str:
        """What its callers must be told, if anything. Ask this before `current`."""
        attached = self._attached.get((name, id(model)))
        return _UNCONFIRMED if attached and attached.key.origin and not attached.ledger else ""

    def versions(self, name: str) -> list[Attached]:
        """The newest first."""
        found = [a for a in reversed(list(self._attached.values())) if a.key.model == name]
        return sorted(found, key=lambda attached: -attached.version)

    def losses(self) -> list[Losses]:
        learners = sorted(self._learners(), key=lambda attached: attached.version)
        newest = {a.key[:2]: a.ledger for a in learners if a.ledger is not None}
        return [Losses(*key, s.weight, s.loss_before, s.loss_after) for key, s in newest.items()]

    def refresh(self) -> None:
        """Serve what the store says to."""
        with self._following:
            ledgers = {ledger.key: ledger for ledger in self.store.ledgers()}
            for attached in self._learners():
                self._follow(attached, ledgers.get(attached.key))

    def _learners(self) -> list[Attached]:
        return [a for a in list(self._attached.values()) if a.key.origin is not None]

    def _follow(self, attached: Attached, ledger: Ledger | None) -> None:
        model = attached.model
        if ledger is None:
            ledger = self.store.attach(attached.key, _start(attached), model.calibrate_by)
        # After a restore or a failover, the same number may name another fit.
        connection = self.store.connections
        is_stale = connection != attached.connection
        if ledger.served == 0:
            attached.current = model
        elif is_stale or ledger.served != attached.current.calibrator_revision:
            calibrator = self.store.revision(ledger.key, ledger.served).calibrator
            attached.current = model._revised(calibrator, model.calibrate_by, ledger.served)
        attached.ledger, attached.connection = ledger, connection

    def _inherit(self, attached: Attached) -> None:
        """A file that is only loaded anew keeps its revision while the store is down."""
        for other in self._learners():
            if other.key == attached.key:
                attached.current, attached.ledger = other.current, other.ledger

    def _run(self) -> None:
        tidy_at = 0.0
        while not self._closing.wait(_POLL_SECONDS):
            if not self.store.connections:
                continue
            try:
                # This comes first, since it works on a disk that is too full for a refit.
                self.refresh()
                for ledger in filter(is_due, self.store.ledgers()):
                    self.store.refit(ledger.key, self._settings.refit_seconds)
                    self.refresh()
                if time.monotonic() >= tidy_at:
                    served = {attached.key for attached in self._learners()}
                    self.store.tidy(served, self._settings.keep_days * 86_400)
                    tidy_at = time.monotonic() + _TIDY_SECONDS
                self.report(None)
            # Were this thread to end, calibration would go stale with nobody told.
            except Exception as error:
                self.report(str(error) if isinstance(error, CalmError) else repr(error))

    def report(self, problem: str | None) -> None:
        """Log a change in the store's health."""
        if problem is not None and problem != self._problem:
            log("calibration is not being updated", logging.ERROR, problem=problem)
        elif problem is None and self._problem is not None:
            log("calibration is being updated again")
        self._problem = problem


def _origin(model: Model) -> str | None:
    """A file with another calibrator or column is a fresh start, though its digest is the same."""
    if not isinstance(calibrator := model.calibrator, StreamingCalibrator):
        return None
    message = histograms_message(calibrator).SerializeToString(deterministic=True)
    column = b"" if model.calibrate_by is None else b"=" + model.calibrate_by.encode()
    return hashlib.sha256(hashlib.sha256(message).digest() + column).hexdigest()


def _start(attached: Attached) -> StreamingCalibrator:
    """The file's calibrator. Feedback comes as text, so a feature's levels tell it their type."""
    start: StreamingCalibrator = attached.model.calibrator
    levels = feature.levels if (feature := attached.category_feature) else None
    if levels and not start._categories.levels and len(levels) < start.max_categories:
        start._admit(start._categories.followed_by(levels))
    return start
