"""Where a job's results go, checked before any work is done."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from calm_service.errors import InputError
from calm_service.offline.writers import Form
from calm_service.tables.files import format_of
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import (
    EXTENSIONS,
    STANDARD_STREAM,
    UNSUPPORTED,
    Location,
    Source,
    split_name,
)


@dataclass(frozen=True)
class Target:
    """One file to write."""

    name: str
    form: Form

    @classmethod
    def named(cls, location: Location, format: str | None, verbatim: bool) -> "Target":
        name = checked_name(location)
        extension = split_name(name)[1]
        if extension in UNSUPPORTED:
            raise InputError(f"{name}: {extension} files are not written: use .csv or .parquet")
        if Path(name).is_dir():
            raise InputError(f"{name}: this is a folder, and a file is needed")
        return cls(name, Form.of(name, format or EXTENSIONS.get(extension, "csv"), verbatim))

    @property
    def is_stream(self) -> bool:
        """Standard output, a pipe or a device, which is written to and never replaced."""
        path = Path(self.name)
        if self.name in (STANDARD_STREAM, "/dev/stdout"):
            return True
        return path.exists() and not path.is_file()

    @property
    def path(self) -> Path:
        return Path(self.name).resolve()

    def stream(self) -> int:
        if self.name not in (STANDARD_STREAM, "/dev/stdout"):
            return os.open(self.name, os.O_WRONLY)
        sys.stdout.flush()
        return os.dup(sys.stdout.fileno())


def checked_name(location: Location) -> str:
    name = os.fspath(location)
    if "://" in name:
        raise InputError(f"{name}: results are written to a local path only")
    return name


def is_folder(output: Location, sources: Sequence[Source]) -> bool:
    name = os.fspath(output)
    if name == STANDARD_STREAM:
        return False
    if name.endswith("/") or Path(name).exists():
        return name.endswith("/") or Path(name).is_dir()
    return sources[0].relative is not None and not Path(name).suffix


def folder_targets(
    folder: Location,
    sources: Sequence[Source],
    options: TableOptions,
    format: str | None,
    verbatim: bool,
) -> list[Target]:
    """A file for each source, at its place below the input's folder, and in its format."""
    owners: dict[str, Source] = {}
    targets = []
    for source in sources:
        if source.path == STANDARD_STREAM:
            raise InputError("standard input needs a file for its results, not a folder")
        name = source.relative or Path(source.path).name
        stem, extension, _ = split_name(name)
        wanted = format or format_of(source, options)
        if EXTENSIONS.get(extension) != wanted:
            name = f"{stem if extension in EXTENSIONS else name}.{wanted}"
        if (other := owners.setdefault(name, source)) is not source:
            raise InputError(f"{other.name} and {source.name} would both be written to {name}")
        targets.append(Target.named(Path(checked_name(folder), name), wanted, verbatim))
    return targets


def check_apart(targets: Sequence[Target], inputs: Sequence[Location]) -> None:
    """Refuse to write over an input, into an input's folder, or twice to one file."""
    statuses = [os.fstat(0) if i == STANDARD_STREAM else _status(i) for i in inputs]
    read = {(status.st_dev, status.st_ino) for status in statuses if status}
    written = set()
    for target in targets:
        if target.is_stream and target.name != STANDARD_STREAM:
            continue
        if target.path in written:
            raise InputError(f"{target.name}: the results and the rejects need a file each")
        written.add(target.path)
        if target.is_stream:
            continue
        for path in (target.path, *target.path.parents):
            if (status := _status(path)) and (status.st_dev, status.st_ino) in read:
                what = "go into the input's folder" if path.is_dir() else "overwrite an input"
                raise InputError(f"{target.name}: the output would {what}")


def _status(path: Location) -> os.stat_result | None:
    try:
        return Path(path).stat()
    except OSError:
        return None
