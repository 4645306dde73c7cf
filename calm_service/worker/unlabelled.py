"""The thread that gives a default label to each logged decision whose label never came."""

import json
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from calm_service.decisions import layout
from calm_service.decisions.layout import LogFile
from calm_service.errors import CalmError
from calm_service.feedback.ledger import LedgerKey
from calm_service.protocol.feedback import MAX_EVENTS
from calm_service.worker.learning import Attached, Learning
from calm_service.worker.logged_labels import has_category, logged_batch
from calm_service.worker.logs import Trouble
from calm_service.worker.publishing import Publisher

_POLL_SECONDS = 0.5
# Defaults reach the store this long before the window's end. They wait there with the real labels,
# so that both classes are learned together.
_LEAD_SECONDS = 120
# Looking through the log takes at most this share of the time.
_BUDGET = 0.02


class DefaultLabels:
    """Sends `label` for the decisions in the log `folder` that have an id and no other label.

    The store keeps, for each series of files, how far that has got. A default changes no event
    that the store knows, so replicas that do the same work do no harm.
    """

    def __init__(self, folder: Path, label: int, learning: Learning, publisher: Publisher) -> None:
        self._folder = folder
        self._label = label
        self._learning = learning
        self._publisher = publisher
        self._keys: set[LedgerKey] = set()
        # For each file: its size when it was last read, and when it will next have work.
        self._seen: dict[Path, tuple[int, float]] = {}
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="unlabelled", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=2)

    def _run(self) -> None:
        trouble = Trouble(
            "unlabelled decisions are not being counted",
            "unlabelled decisions are being counted again",
        )
        pause = _POLL_SECONDS
        while not self._closing.wait(pause):
            started = time.thread_time()
            try:
                self._look()
                trouble.report(None)
            # Were this thread to end, only positives would be learned, with nobody told.
            except Exception as error:
                trouble.report(
                    str(error) if isinstance(error, CalmError | OSError) else repr(error)
                )
            spent = time.thread_time() - started
            longest = min(_LEAD_SECONDS, self._learning.store.label_window) / 4
            pause = max(_POLL_SECONDS, min(spent / _BUDGET, longest))

    def _look(self) -> None:
        names = self._publisher.origins()
        keys = {a.key for name in names for a in self._learning.versions(name) if a.ledger}
        if keys != self._keys:
            self._keys, self._seen = keys, {}
        cutoff = time.time() - self._learning.store.label_window + _LEAD_SECONDS
        for name in {key.model for key in keys}:
            # A series is followed in order, so it stops at its first file with a later decision.
            stopped = set()
            for path in layout.files_under(layout.model_folder(self._folder, name)):
                if layout.start_of(path) > cutoff or self._closing.is_set():
                    break
                if layout.series_of(path) in stopped:
                    continue
                size, (seen_size, due) = path.stat().st_size, self._seen.get(path, (-1, 0.0))
                if size != seen_size or due <= cutoff:
                    file = LogFile(path)
                    learners = self._learning.learners_of(name, file.digest)
                    due = min((self._send(file, a, cutoff) for a in learners), default=np.inf)
                    self._seen[path] = size, due
                if due < np.inf:
                    stopped.add(layout.series_of(path))

    def _send(self, file: LogFile, learner: Attached, cutoff: float) -> float:
        """Send the file's rows up to `cutoff`, and return the time of the next one."""
        store, start = self._learning.store, layout.start_of(file.path)
        key, model = learner.key, learner.model
        note = f"unlabelled {layout.series_of(file.path)}"
        reached, done = json.loads(store.note(key, note) or "[0, 0]")
        if start < reached or not has_category(model, file.model()):
            return np.inf
        done = done if start == reached else 0
        category = [] if model.calibrate_by is None else [layout.column_of(model.calibrate_by)]
        table = file.read([layout.ID, layout.TIME, layout.SCORE, *category])
        times = np.maximum.accumulate(table[layout.TIME].cast(pa.int64()).to_numpy() / 1e6)
        end = max(done, int(times.searchsorted(cutoff, "right")))
        for first in range(done, end, MAX_EVENTS):
            last = min(first + MAX_EVENTS, end)
            rows = table[first:last]
            rows = rows.filter(rows[layout.ID].is_valid())
            if len(rows):
                labels = np.full(len(rows), float(self._label))
                store.add(key, logged_batch(model, rows, labels, None), only_new=True)
            store.set_note(key, note, json.dumps([start, last]))
        return float(times[end]) if end < len(times) else np.inf
