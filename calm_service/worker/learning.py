"""Keeping the served models' calibrators in step with the feedback store."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from calm_service.calibration.streaming import StreamingCalibrator
from calm_service.definition.schema import Feature
from calm_service.errors import CalmError
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable
from calm_service.feedback.last_served import LastServed
from calm_service.feedback.ledger import Ledger, LedgerKey
from calm_service.feedback.location import DefaultStore
from calm_service.feedback.store import FeedbackStore, has_due_events, is_due
from calm_service.format.calibrators import histograms_message
from calm_service.model import Model
from calm_service.worker.logs import Trouble, log
from calm_service.worker.settings import LearningSettings

_POLL_SECONDS = 0.2
_TIDY_SECONDS = 60
_UNCONFIRMED = (
    "the feedback store has not answered since this model was loaded, so its probabilities are "
    "those of the revision that this machine last served, which may not be the latest"
)
_UNKNOWN_REVISION = (
    "the feedback store is unavailable, so the calibrator's revision to serve is not known"
)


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
    logged_held: int = 0
    """How many events were held when the log last said so."""

    @property
    def category_feature(self) -> Feature | None:
        """The feature with levels that the model is calibrated by, if it is by one."""
        by = self.model.calibrate_by
        return next((f for f in self.model.schema if f.name == by and f.levels), None)


class Learning:
    """A background thread follows the store, and calls `on_change` after each look at it."""

    def __init__(self, settings: LearningSettings, paths: Iterable[Path] = ()) -> None:
        """`paths` are those of the served models, by which the default store is found."""
        state = DefaultStore(paths) if settings.state is None else settings.state
        self.store = FeedbackStore(state, settings.window, settings.label_window)
        self.on_change: Callable[[], None] = lambda: None
        self.live_version: Callable[[str], int | None] = lambda name: None
        self.trouble = Trouble(
            "calibration is not being updated", "calibration is being updated again"
        )
        self._settings = settings
        self._attached: dict[tuple[str, int], Attached] = {}
        self._following = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="learning", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)
        self.store.close()

    def attach(self, name: str, version: int, model: Model) -> None:
        """Call this before `model` is served.

        While the store is down, this raises `StoreUnavailable` unless the revision that was last
        served here is at hand.
        """
        attached = Attached(version, model, ledger_key(name, model), model)
        if attached.key.origin is not None:
            try:
                self._follow(attached, None)
            except StoreUnusable:
                raise
            except StoreUnavailable as error:
                self.trouble.report(str(error))
                if not self._carry_on(attached):
                    # The cause names hosts and paths, so only the log has it.
                    raise StoreUnavailable(_UNKNOWN_REVISION) from None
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
        """The live one of a route first, and then from the newest."""
        found = [a for a in reversed(list(self._attached.values())) if a.key.model == name]
        live = self.live_version(name)
        return sorted(found, key=lambda attached: (attached.version != live, -attached.version))

    def learners_of(self, name: str, digest: str) -> list[Attached]:
        """A version for each calibrator that learns from that digest's logits, in that order."""
        learners: dict[LedgerKey, Attached] = {}
        for attached in self.versions(name):
            if attached.key.digest == digest and attached.key.origin:
                learners.setdefault(attached.key, attached)
        return list(learners.values())

    def ledgers(self) -> dict[str, list[Ledger]]:
        """By name, those of the served models as the store last had them, the live one first."""
        found: dict[str, dict[int, Ledger]] = {}
        for name in {attached.key.model for attached in self._learners()}:
            for ledger in filter(None, (attached.ledger for attached in self.versions(name))):
                found.setdefault(name, {}).setdefault(ledger.id, ledger)
        return {name: list(ledgers.values()) for name, ledgers in found.items()}

    def refresh(self) -> None:
        """Serve what the store says to."""
        with self._following:
            ledgers = {ledger.key: ledger for ledger in self.store.ledgers()}
            try:
                for attached in self._learners():
                    self._follow(attached, ledgers.get(attached.key))
            finally:
                self.on_change()

    def _learners(self) -> list[Attached]:
        return [a for a in list(self._attached.values()) if a.key.origin is not None]

    def _follow(self, attached: Attached, ledger: Ledger | None) -> None:
        model = attached.model
        if ledger is None:
            ledger = self.store.attach(attached.key, _start(attached), model.calibrate_by)
            self._announce(ledger)
        # After a restore or a failover, the same number may name another fit.
        connection = self.store.connections
        is_stale = connection != attached.connection
        before = attached.current
        if ledger.served == 0:
            attached.current = model
        elif is_stale or ledger.served != attached.current.calibrator_revision:
            calibrator = self.store.revision(ledger.key, ledger.served).calibrator
            attached.current = model.revised(calibrator, ledger.served)
        if attached.ledger is None or attached.current is not before:
            # Without a copy, a start while the store is down only has to wait for it.
            with suppress(OSError):
                self._last_served(attached).write(ledger.served, attached.current.calibrator)
        attached.ledger, attached.connection = ledger, connection

    def _log_holds(self, attached: Attached) -> None:
        """Log when events are first held, each time that they double, and when none are left."""
        held = attached.ledger.held if attached.ledger else 0
        where = {"model": attached.key.model, "digest": attached.key.digest}
        if held > 2 * attached.logged_held:
            reasons = [hold.reason for hold in self.store.status(attached.key).holds]
            log("feedback is held", logging.WARNING, events=held, reasons=reasons[:10], **where)
            attached.logged_held = held
        elif attached.logged_held and not held:
            log("no feedback is held", logging.INFO, **where)
            attached.logged_held = 0

    def _announce(self, ledger: Ledger) -> None:
        """Log where a model's feedback is kept, and whether earlier feedback is set aside."""
        where = {"model": ledger.model, "digest": ledger.digest, "store": self.store.name}
        log("learning from feedback", logging.INFO, events=ledger.events, **where)
        earlier = sum(other.events for other in self.store.ledgers() if other.model == ledger.model)
        if earlier and not ledger.events:
            log("calibration starts afresh", logging.WARNING, events_set_aside=earlier, **where)

    def _carry_on(self, attached: Attached) -> bool:
        """Take the revision that is being served, or was last served here, if there is one."""
        for other in self._learners():
            if other.key == attached.key:
                attached.current, attached.ledger = other.current, other.ledger
                return True
        if (kept := self._last_served(attached).read()) is None:
            return False
        number, calibrator = kept
        attached.current = attached.model.revised(calibrator, number) if number else attached.model
        return True

    def _last_served(self, attached: Attached) -> LastServed:
        return LastServed(self.store.identity, attached.key)

    def _run(self) -> None:
        tidy_at = 0.0
        while not self._closing.wait(_POLL_SECONDS):
            if not self.store.connections:
                continue
            try:
                # This comes first, since it works on a disk that is too full for a refit.
                self.refresh()
                for attached in self._learners():
                    self._log_holds(attached)
                for ledger in filter(has_due_events, self.store.ledgers()):
                    self.store.take_due(ledger.key)
                for ledger in filter(is_due, self.store.ledgers()):
                    self.store.refit(ledger.key, self._settings.refit_seconds)
                    self.refresh()
                if time.monotonic() >= tidy_at:
                    served = {attached.key for attached in self._learners()}
                    self.store.tidy(served, self._settings.keep_days * 86_400)
                    tidy_at = time.monotonic() + _TIDY_SECONDS
                self.trouble.report(None)
            # Were this thread to end, calibration would go stale with nobody told.
            except Exception as error:
                self.trouble.report(str(error) if isinstance(error, CalmError) else repr(error))


def ledger_key(name: str, model: Model) -> LedgerKey:
    """Where the feedback of a model is filed. `model` is as it is in its file."""
    return LedgerKey(name, model.digest, _origin(model))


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
    known = start.histograms.categories
    if levels and not known.levels and len(levels) < start.max_categories:
        start.histograms.admit(known.followed_by(levels))
    return start
