"""`_SUCCESS`, which marks an output folder as whole and lists what each file was made from."""

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from calm_service.files.addresses import shown
from calm_service.files.sources import Source
from calm_service.offline.summary import JobSummary
from calm_service.offline.workspace import Workspace

_NAME = "_SUCCESS"
_VERSION = 2


@dataclass(frozen=True)
class ManifestEntry:
    origin: str
    """The file, folder or glob that the job was given."""
    key: str
    summary: JobSummary
    input: str | None = None
    """The file that was scored. Version 1 does not say."""

    def is_from(self, source: Source) -> bool:
        if self.input is not None:
            return self.input == source.place
        folder = re.sub(r"/[^/]*[*?\[].*", "", self.origin).rstrip("/")
        folder = folder if source.filesystem is not None else os.path.normpath(folder)
        return self.origin == source.origin or f"{source.place}/".startswith(f"{folder}/")


def read_manifest(folder: Path, workspace: Workspace) -> dict[Path, ManifestEntry]:
    """The files that the last job left in `folder`, and that nothing has touched since."""
    try:
        path = folder / _NAME if (folder / _NAME).exists() else workspace.folder / _NAME
        manifest = json.loads(path.read_bytes())
        files = manifest["files"] if manifest["version"] in (1, _VERSION) else {}
        return {
            # Version 1 has an address as it was given, with its keys.
            file: ManifestEntry(
                shown(item["origin"]), item["key"], JobSummary(**item["summary"]), item.get("input")
            )
            for name, item in files.items()
            if folder in (file := (folder / name).resolve()).parents
            and _state(file) == item["state"]
        }
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}  # Spark's, for one, is empty.


def publish(
    folder: Path,
    workspace: Workspace,
    entries: dict[Path, ManifestEntry],
    before: dict[Path, ManifestEntry],
) -> JobSummary:
    """Move the parts into place. An earlier result goes only if its input has a new one."""
    scored = {entry.input for entry in entries.values()}
    others = {path: old for path, old in before.items() if path not in entries}
    superseded = [path for path, old in others.items() if old.input in scored]
    staying = {path: old for path, old in others.items() if old.input not in scored}
    if (folder / _NAME).exists():
        (folder / _NAME).replace(workspace.folder / _NAME)
    for path, entry in entries.items():
        if workspace.rows(entry.key).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            workspace.rows(entry.key).replace(path)
    for path in superseded:
        path.unlink()
    files = {
        str(path.relative_to(folder)): asdict(entry) | {"state": _state(path)}
        for path, entry in (staying | entries).items()
    }
    draft = workspace.folder / "manifest"
    draft.write_text(json.dumps({"version": _VERSION, "files": files}))
    draft.replace(folder / _NAME)
    return JobSummary(removed_files=len(superseded), other_files=len(staying))


def _state(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None
