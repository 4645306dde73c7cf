"""Where a job's results go, checked before any work is done."""

import os
import re
import stat
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from calm_service.errors import InputError
from calm_service.files.addresses import is_uri, shown
from calm_service.files.blocks import Selection
from calm_service.files.file_errors import reading_from
from calm_service.files.options import Format, TableOptions
from calm_service.files.sources import (
    EXTENSIONS,
    STANDARD_STREAM,
    UNSUPPORTED,
    WORKBOOKS,
    Location,
    Source,
    find_sources,
    is_empty,
    split_name,
    would_read,
)
from calm_service.files.table_input import TYPED_FORMATS, TableInput, format_of
from calm_service.files.writers import Form

# The columns by which every release's results and rejects are known.
SCORES = ("prediction", "flags")
REJECTS = ("reject_row", "reject_reason")
_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class Target:
    """One file to write."""

    name: str
    form: Form

    @classmethod
    def named(cls, location: Location, format: str | None, verbatim: bool) -> "Target":
        name = checked_name(location)
        extension = split_name(name)[1]
        if extension in UNSUPPORTED + WORKBOOKS:
            raise InputError(f"{name}: {extension} files are not written: use .csv or .parquet")
        if Path(name).is_dir():
            raise InputError(f"{name}: this is a folder, and a file is needed")
        return cls(name, Form.of(name, format or EXTENSIONS.get(extension, "csv"), verbatim))

    @property
    def is_standard(self) -> bool:
        return self.name in (STANDARD_STREAM, "/dev/stdout")

    @property
    def is_stream(self) -> bool:
        """Standard output, a pipe or a device, which is written to and never replaced."""
        path = Path(self.name)
        return self.is_standard or (path.exists() and not path.is_file())

    @property
    def path(self) -> Path:
        return Path(self.name).resolve()

    def may_replace(self, columns: tuple[str, ...]) -> bool:
        """Whether nothing is there but what a job wrote with these columns, and can write again."""
        if self.is_stream or not self.path.exists():
            return True
        (source,) = find_sources(self.name)
        try:
            if is_empty(source):
                return True
            # The first line of CSV and of JSON Lines has the names.
            with reading_from(source), source.open() as stream:
                line = stream.read(_HEAD_BYTES).partition(b"\n")[0]
            if {name.encode() for name in columns} <= set(re.findall(rb"[\w ]+", line)):
                return True
            is_typed = format_of(source, TableOptions()) in TYPED_FORMATS
        except InputError:
            return False
        if not is_typed and self.form.format not in TYPED_FORMATS:
            return False
        options = TableOptions(format=None if is_typed else cast(Format, self.form.format))
        try:
            next(TableInput([source], options, Selection(columns)).blocks(source))
        except InputError as error:
            return is_typed and error.column is None  # A damaged result is no table at all.
        return True

    def stream(self) -> int:
        if not self.is_standard:
            return os.open(self.name, os.O_WRONLY)
        sys.stdout.flush()
        return os.dup(sys.stdout.fileno())


def checked_name(location: Location) -> str:
    name = os.fspath(location)
    if is_uri(name):
        raise InputError(f"{shown(name)}: results are written to a local path only")
    return name


def is_folder(output: Location, sources: Sequence[Source]) -> bool:
    name = checked_name(output)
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
        read = format_of(source, options)
        wanted = format or {"delta": "parquet", "xlsx": "csv"}.get(read, read)
        if EXTENSIONS.get(extension) != wanted:
            name = f"{stem if extension in (*EXTENSIONS, *WORKBOOKS) else name}.{wanted}"
        if (other := owners.setdefault(name, source)) is not source:
            raise InputError(f"{other.name} and {source.name} would both be written to {name}")
        targets.append(Target.named(Path(checked_name(folder), name), wanted, verbatim))
    return targets


def check_apart(
    targets: Sequence[Target], sources: Sequence[Source], others: Sequence[Location]
) -> None:
    """Refuse to write over an input or one of `others`, among the inputs, or twice to one file."""
    local = [source for source in sources if source.filesystem is None]
    origins = {source.origin for source in local if source.relative is not None}
    inputs: set[Location] = {*others, *(source.path for source in local)}
    for source in local:
        if Path(source.origin).is_dir():  # A folder below it may be a link to anywhere.
            inputs.update(p for p in Path(source.path).parents if p.is_relative_to(source.origin))
    read = {_identity(0 if path == STANDARD_STREAM else path) for path in inputs} - {None}
    globs = [origin for origin in origins if not Path(origin).exists()]
    written = set()
    for target in targets:
        if target.is_standard and _identity(1) in read:
            raise InputError("standard output would overwrite an input")
        if target.is_stream and target.name != STANDARD_STREAM:
            continue
        if target.path in written:
            raise InputError(f"{target.name}: the results and the rejects need a file each")
        written.add(target.path)
        if target.is_stream:
            continue
        for path in (target.path, *target.path.parents):
            if _identity(path) in read:
                what = "go into the input's folder" if path.is_dir() else "overwrite an input"
                raise InputError(f"{target.name}: the output would {what}")
        if any(would_read(glob, Path(target.name)) for glob in globs):
            raise InputError(f"{target.name}: the output would match the input's pattern")


def _identity(file: Location | int) -> tuple[int, int] | None:
    """The same for every name of a file or a folder. A terminal or a pipe has none."""
    try:
        status = os.stat(file)  # noqa: PTH116 (it may be a descriptor)
    except OSError:
        return None
    is_stored = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
    return (status.st_dev, status.st_ino) if is_stored else None
