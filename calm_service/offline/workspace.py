"""The hidden folder in which a job keeps its finished parts until all are there.

A part is named by a key, which covers the release, the model, the settings and the input file's
state. Its summary is written last, and marks it as finished.
"""

import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from pathlib import Path

import calm_service
from calm_service.errors import CalmError
from calm_service.files.sources import Source
from calm_service.offline.summary import JobSummary


def part_key(source: Source, settings: object) -> str:
    # The time of the last change of status also tells of a copy that kept the size and the date.
    is_local = source.filesystem is None and Path(source.path).is_file()
    changed = Path(source.path).stat().st_ctime_ns if is_local else None
    state = (str(Path(source.path).absolute()), source.size, source.modified, changed)
    if not is_local and (source.filesystem is None or source.modified is None):
        return os.urandom(16).hex()  # Nothing says that it is the same as last time.
    facts = (_release(), source.name, source.partition, state, settings)
    return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:32]


@cache
def _release() -> object:
    """Another may read or score a file differently, so its work is done again."""
    return calm_service.__version__


class Workspace:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def rows(self, key: str) -> Path:
        return self.folder / f"{key}.rows"

    def rejects(self, key: str) -> Path:
        return self.folder / f"{key}.rejects"

    def finish(self, key: str, summary: JobSummary) -> None:
        for path in (self.rows(key), self.rejects(key)):
            if path.exists():
                flush(path)
        (self.folder / f"{key}.done").write_text(json.dumps(asdict(summary)))

    def finished(self, key: str) -> JobSummary | None:
        try:
            summary = JobSummary(**json.loads((self.folder / f"{key}.done").read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            return None
        whole = self.rows(key).exists() and (not summary.rejected or self.rejects(key).exists())
        return summary if whole else None

    def keep_only(self, keys: set[str]) -> None:
        for path in self.folder.iterdir():
            if path.suffix and path.stem not in keys:
                path.unlink()


@contextmanager
def open_workspace(folder: Path) -> Iterator[Workspace]:
    """One job at a time has it. It outlives a failure only if it holds something finished."""
    folder.mkdir(parents=True, exist_ok=True)
    workspace = Workspace(folder)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CalmError(f"another job is writing this output, and holds {folder}") from None
        try:
            yield workspace
        except BaseException:
            finished = {p.stem for p in folder.glob("*.done") if workspace.finished(p.stem)}
            workspace.keep_only(finished)
            if not finished:
                shutil.rmtree(folder)
            raise
        shutil.rmtree(folder)


def flush(path: Path) -> None:
    """Get a file onto the disk, so that a power cut cannot leave its name without its rows."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
