"""Days that pass for a worker when a benchmark says so, however busy the machine is."""

import os
import threading
import time
from pathlib import Path

DAY = 86_400
_DAYS_AGO = 365


class Calendar:
    """A clock that `callers` threads move on together. It keeps one file in `folder`."""

    def __init__(self, folder, callers):
        self._file, self._days = Path(folder) / "clock", -_DAYS_AGO - 1
        self._barrier = threading.Barrier(callers, self._advance, timeout=120)
        self._advance()
        self.start = time.time() - _DAYS_AGO * DAY
        """When the first day began, in the worker's seconds since 1970."""

    @property
    def environment(self):
        """For a worker that is to follow this clock."""
        path = [str(Path(__file__).with_name("clock")), os.environ.get("PYTHONPATH")]
        path = os.pathsep.join(filter(None, path))
        return os.environ | {"PYTHONPATH": path, "CALM_CLOCK_OFFSET": str(self._file)}

    def end_day(self):
        """Wait for the other callers, and then let a day pass."""
        self._barrier.wait()

    def _advance(self):
        self._days += 1
        (new := self._file.with_suffix(".new")).write_text(str(self._days * DAY))
        new.replace(self._file)
