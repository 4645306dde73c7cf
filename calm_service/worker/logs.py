"""Logs: one JSON object a line, on standard error."""

import json
import logging
import traceback
from datetime import UTC, datetime

_log = logging.getLogger("calm_service.worker")


def log(event: str, level: int = logging.INFO, **fields: object) -> None:
    """Record an event. Never give it anything that came from a request."""
    _log.log(level, event, extra={"fields": fields})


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
