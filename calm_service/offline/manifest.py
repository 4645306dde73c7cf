"""`_SUCCESS`, which marks an output folder as whole and lists what each file was made from."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from calm_service.offline.summary import JobSummary
from calm_service.offline.workspace import Workspace

_NAME = "_SUCCESS"
_VERSION = 1


@dataclass(frozen=True)
class Entry:
    origin: str
    """The file, folder or glob that the job was given."""
    key: str
    summary: JobSummary


def read_manifest(folder: Path, workspace: Workspace) -> dict[Path, Entry]:
    """The files that the last job left in `folder`, and that nothing has touched since."""
    try:
        path = folder / _NAME if (folder / _NAME).exists() else workspace.folder / _NAME
        manifest = json.loads(path.read_bytes())
        return {
            file: Entry(item["origin"], item["key"], JobSummary(**item["summary"]))
            for name, item in (manifest["files"] if manifest["version"] == _VERSION else {}).items()
            if folder in (file := (folder / name).resolve()).parents
            and _state(file) == item["state"]
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}  # Spark's, for one, is empty.


def publish(
    folder: Path, workspace: Workspace, entries: dict[Path, Entry], before: dict[Path, Entry]
) -> JobSummary:
    """Move the parts into place, and take away the results of inputs that are gone.

    What other jobs wrote to the same folder stays, unless a part has its name.
    """
    origins = {entry.origin for entry in entries.values()}
    others = {path: old for path, old in before.items() if old.origin not in origins}
    replaced, staying = others.keys() & entries.keys(), others.keys() - entries.keys()
    entries = others | entries
    gone = before.keys() - entries.keys()
    if (folder / _NAME).exists():
        (folder / _NAME).replace(workspace.folder / _NAME)
    for path in gone:
        path.unlink()
    for path, entry in entries.items():
        if workspace.rows(entry.key).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            workspace.rows(entry.key).replace(path)
    files = {
        str(path.relative_to(folder)): asdict(entry) | {"state": _state(path)}
        for path, entry in entries.items()
    }
    draft = workspace.folder / "manifest"
    draft.write_text(json.dumps({"version": _VERSION, "files": files}))
    draft.replace(folder / _NAME)
    return JobSummary(removed_files=len(gone | replaced), other_files=len(staying))


def _state(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None
