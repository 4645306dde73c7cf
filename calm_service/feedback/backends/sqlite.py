"""The feedback store in a SQLite file."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from calm_service.feedback.database import PATIENCE_SECONDS, Database
from calm_service.feedback.errors import StoreUnavailable, StoreUnusable

# The first with ON CONFLICT.
_OLDEST = (3, 24)
# FULL syncs the log at each commit. Scattered ids touch a page each, so a checkpoint at the
# default of 1,000 pages would follow every batch. Some builds zero every page that is freed, which
# would write the log twice.
SQLITE_SETTINGS = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
PRAGMA cache_size = -16384; PRAGMA wal_autocheckpoint = 8000; PRAGMA temp_store = MEMORY;
PRAGMA journal_size_limit = 67108864; PRAGMA secure_delete = FAST;
"""


class SQLite(Database):
    """A file that the processes of one machine share."""

    each_text = "json_each(?)"
    among_texts = "IN (SELECT value FROM json_each(?))"
    begin = "BEGIN IMMEDIATE"
    failure = (sqlite3.Error, OSError)

    def __init__(self, path: str) -> None:
        super().__init__()
        self.name = path
        self._path = Path(path).resolve()
        self.identity = str(self._path)
        self._lock_path = Path(f"{self._path}-lock")
        self._opened: os.stat_result | None = None
        self.types = {"bytes": "BLOB", "key": "TEXT", "clustered": "WITHOUT ROWID"}

    def exists(self) -> bool:
        return self._opened is not None or self._path.exists()

    def check_in_place(self) -> None:
        """SQLite goes on writing to a file that has lost its name."""
        with suppress(FileNotFoundError):
            if self._opened is None or os.path.samestat(self._opened, self._path.stat()):
                return
        raise StoreUnavailable(f"{self.name} has been deleted or replaced: restart the worker")

    def connect(self) -> None:
        if sqlite3.sqlite_version_info < _OLDEST:
            raise StoreUnusable(
                f"the feedback store needs SQLite {'.'.join(map(str, _OLDEST))}, but this Python "
                f"has {sqlite3.sqlite_version}: use a later one, or PostgreSQL"
            )
        self.connection = sqlite3.connect(
            self._path, timeout=PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
        )
        with self.turn():
            self.connection.executescript(SQLITE_SETTINGS)
        # Before 3.38, a build could well leave this function out.
        self.run(f"SELECT * FROM {self.each_text}", "[]")
        self._opened = self._path.stat()

    @contextmanager
    def turn(self) -> Iterator[None]:
        """SQLite's own lock is not enough. It does not wait for the switch to WAL, nor cover the
        checkpoint after a commit, which before 3.51.3 can lose another process's commit."""
        import fcntl  # Clients import this module, on Windows too.

        deadline = time.monotonic() + PATIENCE_SECONDS
        with self._lock_path.open("ab", buffering=0) as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise StoreUnavailable(f"{self.name} is held by another process")
                time.sleep(0.001)
            yield

    def explained(self, error: Exception) -> StoreUnavailable:
        may_pass = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_BUSY", "SQLITE_FULL"))
        return (StoreUnavailable if may_pass else StoreUnusable)(f"{self.name}: {error}")
