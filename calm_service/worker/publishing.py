"""Handing the server its models, whenever a file or a calibrator's revision changes."""

import logging
import threading
from collections.abc import Sequence
from typing import NamedTuple

from calm_service import _kernels
from calm_service.decisions.layout import Origin
from calm_service.feedback.ledger import Ledger
from calm_service.protocol import inference_description
from calm_service.protocol.description import describe
from calm_service.protocol.limits import WorkerLimits
from calm_service.worker.learning import Learning
from calm_service.worker.logs import log
from calm_service.worker.repository import Entry, Loaded
from calm_service.worker.routes import Routes


class _Published(NamedTuple):
    descriptions: tuple[bytes, bytes, bytes]
    origin: Origin
    warning: str
    served: "_kernels.server.ServedModel"


class Publisher:
    """Keeps `server` supplied with the repository's models, in the revisions of `learning`.

    The server gets all that a client may ask of a model, so it never has to ask Python.
    Any thread may call these methods.
    """

    def __init__(
        self,
        server: "_kernels.server.Server",
        learning: Learning,
        limits: WorkerLimits,
        routes: Routes,
    ) -> None:
        self.routes = routes
        self._splits: list[tuple[str, int, int, float]] = []
        self._server = server
        self._learning = learning
        self._limits = limits
        self._lock = threading.Lock()
        self._entries: Sequence[Entry] = ()
        self._published: dict[Loaded, _Published] = {}
        self._live_classes: dict[str, object] = {}

    def set_entries(self, entries: Sequence[Entry]) -> None:
        """Serve the repository's `entries` from here on."""
        with self._lock:
            self._publish(self.routes.follow(entries))
            self._warn_of_other_classes()

    def refresh(self) -> None:
        """Serve each model's present revision."""
        with self._lock:
            self._publish(self._entries)

    def origins(self) -> dict[str, dict[int, Origin]]:
        """What is being served, by name and version."""
        origins: dict[str, dict[int, Origin]] = {}
        for (name, version, _), published in self._published.items():
            origins.setdefault(name, {})[version] = published.origin
        return origins

    def _warn_of_other_classes(self) -> None:
        """Callers know a probability or a label by its class's place, which may have changed."""
        for name, origins in self.origins().items():
            live = self.routes.live_version(name)
            origin = origins[max(origins) if live is None else live]
            before, now = self._live_classes.get(name, origin.model.classes), origin.model.classes
            if before != now:
                event = "the live version has other classes"
                log(event, logging.WARNING, model=name, version=origin.version, was=before, now=now)
            self._live_classes[name] = now

    def _publish(self, entries: Sequence[Entry]) -> None:
        published = {entry.loaded: self._adopted(entry.loaded) for entry in entries if entry.loaded}
        splits = [
            (name, r.live, r.canary or 0, r.share) for name, r in self.routes.in_force.items()
        ]
        if (entries, published, splits) != (self._entries, self._published, self._splits):
            self._server.publish(
                [
                    (name, version, published[loaded].served if loaded else None, reason)
                    for name, version, loaded, reason in entries
                ],
                splits,
            )
            self._entries, self._published, self._splits = entries, published, splits
        self._server.publish_feedback(
            {name: _figures(ledgers) for name, ledgers in self._learning.ledgers().items()}
        )

    def _adopted(self, loaded: Loaded) -> _Published:
        name, version, model = loaded
        warning = self._learning.warning(name, model)
        current = self._learning.current(name, model)
        before = self._published.get(loaded)
        if before and before.origin.model is current and before.warning == warning:
            return before
        descriptions = before.descriptions if before else self._described(loaded)
        checksum = before.origin.checksum if before else model.checksum
        origin, kernel = Origin(name, version, checksum, model, current), current.predictor.kernel
        served = self._server.adopt(name, version, kernel, warning, descriptions, origin)
        return _Published(descriptions, origin, warning, served)

    def _described(self, loaded: Loaded) -> tuple[bytes, bytes, bytes]:
        name, version, model = loaded
        return (
            describe(name, version, model).SerializeToString(),
            inference_description.metadata(name, model).SerializeToString(),
            inference_description.config(name, model, self._limits.max_rows).SerializeToString(),
        )


def _figures(ledgers: list[Ledger]) -> tuple[tuple[float, float] | None, int, int]:
    """The live version's log losses, and the held and the waiting events of all versions."""
    live, weight = ledgers[0], ledgers[0].weight
    losses = (live.loss_before / weight, live.loss_after / weight) if weight else None
    return losses, sum(each.held for each in ledgers), sum(each.waiting for each in ledgers)
