"""`_SUCCESS`, which marks an output folder as whole and lists what each file was made from."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from calm_service.files.addresses import shown
from calm_service.files.sources import Source, uncompressed
from calm_service.offline.summary import NAMING_FIELDS, JobSummary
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
            return uncompressed(self.input) == uncompressed(source.place)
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
    passed: Sequence[Source],
) -> JobSummary:
    """Move the parts into place. An earlier result goes only if its input has a new one.

    An input is the same once it is compressed. Version 1 knows it by its origin and its result.
    """
    scored = {uncompressed(entry.input or "") for entry in entries.values()}
    places = {(entry.origin, uncompressed(str(path))) for path, entry in entries.items()}
    others = {path: old for path, old in before.items() if path not in entries}
    superseded = {
        path
        for path, old in others.items()
        if (
            uncompressed(old.input) in scored
            if old.input
            else (old.origin, uncompressed(str(path))) in places
        )
    }
    staying = {path: old for path, old in others.items() if path not in superseded}
    if (folder / _NAME).exists():
        (folder / _NAME).replace(workspace.folder / _NAME)
    for path, entry in entries.items():
        if workspace.rows(entry.key).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            workspace.rows(entry.key).replace(path)
    for path in superseded:
        path.unlink()
    files = {
        str(path.relative_to(folder)): asdict(entry, dict_factory=_stored) | {"state": _state(path)}
        for path, entry in (staying | entries).items()
    }
    draft = workspace.folder / "manifest"
    draft.write_text(json.dumps({"version": _VERSION, "files": files}))
    draft.replace(folder / _NAME)
    faults = {source.place: source.fault for source in passed}
    kept = {str(p.relative_to(folder)): faults.get(old.input or "") for p, old in staying.items()}
    other_files = sum(fault is None for fault in kept.values())
    return JobSummary(removed_files=len(superseded), other_files=other_files, kept_results=kept)


def _stored(fields: list[tuple[str, object]]) -> dict[str, object]:
    return {name: value for name, value in fields if name not in NAMING_FIELDS}


def _state(path: Path) -> list[int] | None:
    return [path.stat().st_size, path.stat().st_mtime_ns] if path.is_file() else None
