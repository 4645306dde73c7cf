"""Logs: one JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime

_log = logging.getLogger("calm_service.worker")


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    """Record an event. Never give it anything that came from a request."""
    _log.log(level, event, extra={"fields": fields})


class Trouble:
    """Logs a repeated chore's problem only when it changes, and once when the chore works again."""

    def __init__(self, failing: str, recovered: str, **fields: object) -> None:
        self.problem: str | None = None
        self._failing, self._recovered, self._fields = failing, recovered, fields

    def report(self, problem: str | None) -> None:
        """Say how the latest try went. `None` is well."""
        if problem is not None and problem != self.problem:
            log(self._failing, logging.ERROR, **self._fields, problem=problem)
        elif problem is None and self.problem is not None:
            log(self._recovered)
        self.problem = problem


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("calm_service").setLevel(level.upper())
    logging.captureWarnings(True)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "event": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # Without the exception's own message, which may quote a feature's value.
            entry["exception"] = record.exc_info[0].__name__
            frames = traceback.extract_tb(record.exc_info[2])
            entry["traceback"] = [f"{f.filename}:{f.lineno} in {f.name}" for f in frames]
        return json.dumps(entry, default=str)
