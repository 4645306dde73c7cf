"""The thread that measures drift, and how far a route's versions differ, on sampled rows."""

import asyncio
import logging
import threading
import time
from collections import defaultdict
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from grpc import StatusCode

from calm_service import _kernels
from calm_service.analysis.drift import measure_drift
from calm_service.analysis.score_drift import score_drift
from calm_service.decisions.layout import Origin
from calm_service.decisions.tables import input_table
from calm_service.errors import CalmError, quoted
from calm_service.generated import drift_pb2 as pb
from calm_service.protocol.status import Refusal
from calm_service.worker.backend import Service, parse
from calm_service.worker.logs import Trouble, log
from calm_service.worker.publishing import Publisher
from calm_service.worker.recent_rows import RecentRows
from calm_service.worker.route_losses import RouteLosses

Samples: TypeAlias = dict[str, list[tuple[list[str], float]]]

_TAKE_SECONDS = 1.0
# Measuring takes at most this share of one core.
_BUDGET = 0.005
_FAMILIES = [
    f"calm_{name}"
    for name in (
        *("feature_drift", "score_drift", "drift_rows", "route_share", "route_problems"),
        *("route_difference", "route_disagreement", "route_log_loss", "route_labels"),
    )
]


class Watcher:
    """Keeps the samples of `server` for `window` seconds, and publishes what they show.

    A shadow is scored only here, so no request waits for it or fails with it.
    """

    def __init__(
        self,
        server: "_kernels.server.Server",
        publisher: Publisher,
        losses: RouteLosses,
        window: float,
    ) -> None:
        self._server = server
        self._publisher = publisher
        self._losses = losses
        self._window = window
        self._recent: dict[tuple[str, int, str], RecentRows] = {}
        self._refusing: set[str] = set()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="watching", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def service(self) -> Service:
        """`calm.v1.Drift`."""

        async def answer(data: bytes) -> pb.DriftResponse:
            return await asyncio.to_thread(self._drift_of, parse(pb.DriftRequest, data).model)

        return Service("calm.v1.Drift", {"GetDrift": answer})

    def _drift_of(self, name: str) -> pb.DriftResponse:
        if not (origins := self._publisher.origins().get(name)):
            raise Refusal(StatusCode.NOT_FOUND, f"no model named {quoted(name)} is served")
        if not self._window:
            raise Refusal(StatusCode.FAILED_PRECONDITION, "this worker's --drift-window is 0")
        self._take()
        tables = [(origin, self._rows(origin)) for origin in origins.values()]
        versions = [_drift(origin, rows) for origin, rows in tables if rows is not None]
        return pb.DriftResponse(window_seconds=self._window, versions=versions)

    def _run(self) -> None:
        trouble = Trouble("drift is not being measured", "drift is being measured again")
        measure_at = 0.0
        while not self._closing.wait(_TAKE_SECONDS):
            try:
                self._take()
                if time.monotonic() >= measure_at:
                    started = time.thread_time()
                    self._measure()
                    measure_at = time.monotonic() + (time.thread_time() - started) / _BUDGET
                trouble.report(None)
            # Were this thread to end, the metrics would go stale with nobody told.
            except Exception as error:
                trouble.report(repr(error))

    def _take(self) -> None:
        with self._lock:
            for kept in self._server.take_samples():
                key = kept["origin"][:3]
                if key not in self._recent:
                    self._recent[key] = RecentRows(self._window)
                self._recent[key].add(_plain(input_table(kept)), kept["weights"])
            served = {o[:3] for each in self._publisher.origins().values() for o in each.values()}
            self._recent = {key: rows for key, rows in self._recent.items() if key in served}

    def _rows(self, origin: Origin) -> pa.Table | None:
        with self._lock:
            recent = self._recent.get(origin[:3])
            return recent.table() if recent else None

    def _measure(self) -> None:
        samples: Samples = defaultdict(list)
        refused_before, self._refusing = self._refusing, set()
        for name, origins in self._publisher.origins().items():
            tables = {version: self._rows(origin) for version, origin in origins.items()}
            for version, rows in tables.items():
                if rows is not None:
                    _add_drift(samples, name, _drift(origins[version], rows))
            self._add_route(samples, name, origins, tables)
        for name in self._publisher.routes.problems.keys() | self._refusing:
            samples["calm_route_problems"].append(([name], 1))
        for name in self._refusing - refused_before:
            log("a routed version refuses live rows", logging.ERROR, model=name)
        for family in _FAMILIES:
            self._server.publish_metric(family, samples[family])

    def _add_route(
        self,
        samples: Samples,
        name: str,
        origins: dict[int, Origin],
        tables: dict[int, pa.Table | None],
    ) -> None:
        route = self._publisher.routes.in_force.get(name)
        if route is None or not origins.keys() >= set(route.roles.values()):
            return
        rows = tables[route.live]
        rows = tables[route.canary] if rows is None and route.canary is not None else rows
        weight, losses = self._losses.means(name)
        if weight:
            samples["calm_route_labels"].append(([name], weight))
        for role, version in route.roles.items():
            labels = [name, str(version), role]
            samples["calm_route_share"].append((labels, route.shares[role]))
            if version in losses:
                samples["calm_route_log_loss"].append((labels, losses[version]))
            if role == "live" or rows is None:
                continue
            try:
                live, other = (origins[v].model.score_batch(rows) for v in (route.live, version))
            except CalmError:  # The cause would name a caller's value.
                self._refusing.add(name)
                continue
            if live.probability is None or other.probability is None:
                gaps = live.prediction - other.prediction
            else:
                gaps = live.probability - other.probability
                changed = float(np.mean(live.prediction != other.prediction))
                samples["calm_route_disagreement"].append((labels, changed))
            samples["calm_route_difference"].append((labels, float(np.abs(gaps).mean())))


def _plain(table: pa.Table) -> pa.Table:
    """With no dictionary, since one would keep every unseen level that it ever had."""
    kinds = [getattr(kind, "value_type", kind) for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def _drift(origin: Origin, rows: pa.Table) -> pb.VersionDrift:
    predictor = origin.model.predictor
    message = pb.VersionDrift(version=origin.version, rows=len(rows))
    for name, found in measure_drift(predictor, rows).features.items():
        message.features.add(
            name=name, index=found.index, chance=found.chance, is_lower_bound=found.is_lower_bound
        )
    if score := score_drift(predictor, rows):
        message.score.index, message.score.chance = score.index, score.chance
        message.is_score_estimated = score.is_estimate
    return message


def _add_drift(samples: Samples, name: str, drift: pb.VersionDrift) -> None:
    labels = [name, str(drift.version)]
    samples["calm_drift_rows"].append((labels, drift.rows))
    samples["calm_feature_drift"] += [([*labels, f.name], f.index) for f in drift.features]
    if drift.HasField("score"):
        reference = "estimate" if drift.is_score_estimated else "training"
        samples["calm_score_drift"].append(([*labels, reference], drift.score.index))
