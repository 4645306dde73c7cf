"""What a process has done, as plain numbers that add up across processes.

prometheus_client's own counters take a lock and a look-up for each label, which would show in
the time of a one-row request. `exposition.py` hands these numbers to it when they are scraped.
"""

import json
import os
import random
import threading
import time
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from calm_service.model.arrays import Floats
from calm_service.scoring.scores import Scores
from calm_service.worker.repository import Served

Numbers: TypeAlias = dict[tuple[Any, ...], float]
"""Keyed by a metric's name and then its labels' values. A histogram adds a bucket or "sum"."""

_STEPS = [float(f"{digit}e{power}") for power in range(-1, 7) for digit in (1, 2, 5)]
BUCKETS = {
    "batch_seconds": [float(f"{d}e{power}") for power in range(-4, 1) for d in (1, 2.5, 5)],
    "probability": [0.001, 0.01, 0.05, *(tenths / 10 for tenths in range(1, 10)), 0.95, 0.99],
    "score": [*(-step for step in reversed(_STEPS)), 0.0, *_STEPS],
}
# Every process has the same value of these, or the latest counts; all others are added.
_NOT_ADDED = {"last_time", "model_version", "model_problems", "calibration_log_loss"}
_SAMPLED_ROWS = 256
_SECONDS_TO_STALE = 5


class Statistics(NamedTuple):
    """Of one version of a model. `last_time` is that of its last batch, since the epoch, or 0."""

    rows: int
    batches: int
    seconds: float
    failures: int
    failure_seconds: float
    last_time: float


class Metrics:
    """Counted on the event loop, and read from any thread.

    Every label comes from a model or a service's descriptor, and none from a request.
    """

    def __init__(self, shared: Path | None) -> None:
        self.gauges: Callable[[], Numbers] = dict
        self._shared = shared
        self._file = f"metrics-{os.getpid()}-{time.time_ns()}.json"
        self._counts: Numbers = defaultdict(float)
        self._samples: deque[tuple[str, str, int, Floats]] = deque()
        self._binned: Numbers = defaultdict(float)
        self._binning = threading.Lock()

    def count_batch(self, served: Served, scores: Scores, seconds: float) -> None:
        counts, name, version, rows = self._counts, served.name, served.version, len(scores)
        counts["rows", name, version] += rows
        counts["batches", name, version] += 1
        counts["seconds", name, version] += seconds
        counts["last_time", name, version] = time.time()
        counts["batch_seconds", name, bisect_left(BUCKETS["batch_seconds"], seconds)] += 1
        counts["batch_seconds", name, "sum"] += seconds
        for feature, count in scores.missing.items():
            counts["missing_values", name, feature] += count
        for feature, count in scores.unseen.items():
            counts["unseen_values", name, feature] += count
        kind, values = "probability", scores.probability
        if values is None:
            kind, values = "score", scores.score
        if rows > _SAMPLED_ROWS:
            step = -(-rows // _SAMPLED_ROWS)
            values = values[random.randrange(step) :: step].copy()
        if rows:
            self._samples.append((kind, name, rows, values))

    def count_failure(self, served: Served, seconds: float) -> None:
        self._counts["failures", served.name, served.version] += 1
        self._counts["failure_seconds", served.name, served.version] += seconds

    def count_error(self, method: str, code: str) -> None:
        self._counts["errors", method, code] += 1

    def publish(self) -> None:
        """Bin the waiting samples and tell the other processes. To be called every so often."""
        counts = self._own_counts()
        if self._shared:
            draft = self._shared / f"draft-{self._file}"
            parts = [list(counts.items()), list(self.gauges().items())]
            with suppress(OSError):  # A full disk is no reason to stop serving.
                draft.write_text(json.dumps(parts))
                draft.replace(self._shared / self._file)

    def totals(self) -> Numbers:
        """Over all of the worker's processes."""
        others = published(self._shared, but=self._file) if self._shared else {}
        return _combined([self._own_counts(), self.gauges(), others])

    def statistics(self, name: str, version: int) -> Statistics:
        totals = self.totals()
        rows, batches, seconds, failures, failure_seconds, last_time = (
            totals.get((field, name, version), 0.0) for field in Statistics._fields
        )
        return Statistics(
            int(rows), int(batches), seconds, int(failures), failure_seconds, last_time
        )

    def _own_counts(self) -> Numbers:
        with self._binning:
            waiting = defaultdict(list)
            for _ in range(len(self._samples)):
                kind, name, rows, values = self._samples.popleft()
                waiting[kind, name].append((values, rows / len(values)))
            for (kind, name), samples in waiting.items():
                arrays, shares = zip(*samples, strict=True)
                values = np.concatenate(arrays)
                weights = np.repeat(shares, [len(array) for array in arrays])
                buckets = np.bincount(np.searchsorted(BUCKETS[kind], values), weights)
                for bucket, weight in enumerate(buckets.tolist()):
                    self._binned[kind, name, bucket] += weight
                self._binned[kind, name, "sum"] += float((values * weights).sum())
            return {**self._counts, **self._binned}


def published(shared: Path, but: str = "") -> Numbers:
    """The totals that processes have published. A dead one's counts stay, and its gauges go."""
    parts = []
    for path in shared.glob("metrics-*.json"):
        if path.name != but:
            counts, gauges = json.loads(path.read_text())
            alive = time.time() - path.stat().st_mtime < _SECONDS_TO_STALE
            parts.append({tuple(key): value for key, value in counts + (gauges if alive else [])})
    return _combined(parts)


def _combined(parts: Iterable[Numbers]) -> Numbers:
    totals: Numbers = {}
    for part in parts:
        for key, value in part.items():
            before = totals.get(key, 0.0)
            totals[key] = max(before, value) if key[0] in _NOT_ADDED else before + value
    return totals
