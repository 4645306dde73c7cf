"""The thread that moves decisions from the server's queue into the log."""

import logging
import tempfile
import threading
from collections import Counter
from pathlib import Path
from typing import Any

from calm_service import _kernels
from calm_service.decisions.layout import Origin
from calm_service.decisions.tables import decision_table
from calm_service.decisions.writer import Series
from calm_service.errors import CalmError
from calm_service.worker.logs import Trouble, log

WRITE_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 15


class DecisionLog:
    """Writes what `server` decides into `folder`, and stops it from scoring while that fails."""

    def __init__(self, folder: Path, server: "_kernels.server.Server") -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise CalmError(
                f"the decision log {folder} cannot be written: {error.strerror}"
            ) from None
        self.folder = folder
        self._server = server
        self._taken: list[dict[str, Any]] = []
        self._series: dict[tuple[str, int, str], Series] = {}
        self._written = Counter[str]()
        self._trouble = Trouble(
            "the decision log cannot be written",
            "the decision log is being written again",
            folder=str(folder),
        )
        self._steps, self._stepped = 0, threading.Condition()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="decision-log", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Close the server, and write what is left. Raises if decisions are lost."""
        # A call that outlasts the grace period must not be answered after the last write.
        self._server.close()
        self._closing.set()
        self._thread.join()
        self._step(0)
        lost = sum(series.unwritten for series in self._series.values())
        lost += sum(len(kept["times"]) for kept in self._taken)
        if lost:
            problem = self._trouble.problem
            log("decisions are lost", logging.ERROR, decisions=lost, problem=problem)
            raise CalmError(f"{lost:,} decisions could not be written to the log: {problem}")

    def catch_up(self) -> None:
        """Wait until what has been decided so far is written, unless that fails or takes long."""
        with self._stepped:
            # The step that is under way may have taken its rows already.
            enough = self._steps + 2
            self._stepped.wait_for(lambda: self._steps >= enough, _LONGEST_WAIT_SECONDS)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._step(WRITE_SECONDS)
            with self._stepped:
                self._steps += 1
                self._stepped.notify_all()

    def _step(self, seconds: float) -> None:
        try:
            self._taken += self._server.take_decisions(seconds)
            self._write()
            problem = None
        # Whatever the cause, the rows are kept, and no more are scored.
        except Exception as error:
            problem = (error.strerror if isinstance(error, OSError) else None) or repr(error)
        self._server.set_log_failing(problem is not None)
        self._trouble.report(problem)

    def _write(self) -> None:
        while self._taken:
            origin: Origin = self._taken[0]["origin"]
            if (key := origin[:3]) not in self._series:
                self._series[key] = Series(self.folder, origin)
            self._series[key].add(origin, decision_table(self._taken[0]))
            del self._taken[0]
        for (name, _, _), series in self._series.items():
            rows = series.unwritten
            series.write()
            self._written[name] += rows
        counts = [([name], float(rows)) for name, rows in self._written.items()]
        self._server.publish_metric("calm_decisions_logged_total", counts)
