"""The files that a path, a glob, a folder or a URI stands for."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from calm_service.errors import InputError

Location: TypeAlias = str | os.PathLike[str]

STANDARD_STREAM = "-"
COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
EXTENSIONS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".arrows": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
}
UNSUPPORTED = (".xlsx", ".xls", ".ods", ".zip", ".xz", ".7z")
_WILDCARD = re.compile(r"[*?\[]")
# As Spark has it: a partition's key may start with an underscore.
_HIDDEN = re.compile(r"\.|_[^=]*$|.*\._COPYING_$")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def split_name(path: str) -> tuple[str, str, str | None]:
    """A path's stem, lower-case extension and compression: `a/b.CSV.gz` has `a/b` and `.csv`."""
    stem, extension = os.path.splitext(path)  # noqa: PTH122 (it may be a key in an object store)
    if compression := COMPRESSIONS.get(extension.lower()):
        return *split_name(stem)[:2], compression
    return stem, extension.lower(), None


@dataclass(frozen=True)
class Source:
    """One input file."""

    name: str
    """As messages show it."""
    path: str
    """Absolute, if it is on this machine."""
    origin: str
    """The file, folder or glob that was given. Absolute too."""
    filesystem: Any = None
    """`None` for this machine's."""
    size: int = 0
    modified: int | None = None
    relative: str | None = None
    """The path below the folder or the glob's fixed part. `None` for a file named outright."""

    @property
    def partition(self) -> dict[str, str | None]:
        """The columns that `key=value` folders stand for."""
        pairs = (
            name.split("=", 1) for name in (self.relative or "").split("/")[:-1] if "=" in name
        )
        return {unquote(k): None if v == _NULL_PARTITION else unquote(v) for k, v in pairs}

    @property
    def compression(self) -> str | None:
        return split_name(self.path)[2]

    @contextmanager
    def open(self) -> Iterator[Any]:
        """The file's bytes, decompressed."""
        if self.path == STANDARD_STREAM:
            file = pa.PythonFile(os.fdopen(os.dup(sys.stdin.fileno()), "rb"), "r")
        elif self.filesystem is not None:
            file = self.filesystem.open_input_file(self.path)
        elif Path(self.path).is_file():
            file = pa.OSFile(self.path)
        else:
            file = pa.PythonFile(Path(self.path).open("rb"), "r")  # noqa: SIM115
        with pa.input_stream(file, compression=self.compression) as stream:
            yield stream


def find_sources(given: Location | Iterable[Location]) -> list[Source]:
    """Every file at each location. A folder's or a glob's are in the order of their names."""
    locations = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not all(isinstance(each, str | os.PathLike) for each in locations) or not locations:
        raise InputError("the input needs a path, or a list of one or more")
    sources = [source for each in locations for source in _at(os.fspath(each))]
    return sources if len(locations) == 1 else _below_one_folder(sources)


def _below_one_folder(sources: list[Source]) -> list[Source]:
    """Place files as the glob would have, which a shell has turned into their names."""
    paths: dict[Path, Source] = {}
    for source in sources:
        if source.path == STANDARD_STREAM:
            raise InputError("standard input cannot be one of several inputs")
        if paths.setdefault(Path("/", os.path.normpath(source.path)), source) is not source:
            raise InputError(f"{source.name} is given twice")
    folder = Path(os.path.commonpath([path.parent for path in paths]))
    while "=" in folder.name:
        folder = folder.parent
    return [replace(s, relative=str(path.relative_to(folder))) for path, s in paths.items()]


def _at(text: str) -> list[Source]:
    if text == STANDARD_STREAM:
        return [Source("standard input", text, text)]
    if (path := Path(text).absolute()).exists() and not path.is_dir():
        status = path.stat()
        return [Source(text, str(path), str(path), None, status.st_size, status.st_mtime_ns)]
    try:
        sources = sorted(_listed(text), key=_natural_order)
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{text}: {error}") from None
    if not sources:
        raise InputError(f"{text}: there is no such file, nor any file in such a folder")
    return sources


def _listed(text: str) -> Iterator[Source]:
    from pyarrow import fs  # Slow to import, and one local file does without it.

    is_uri = "://" in text
    if is_uri and "?" in text and "=" not in text.partition("?")[2]:
        raise InputError(f"{text}: in a URI, ? begins the options; write %3F for the wildcard")
    filesystem, path = fs.FileSystem.from_uri(text if is_uri else Path(text).absolute())
    remote = None if isinstance(filesystem, fs.LocalFileSystem) else filesystem
    origin = text if remote else path
    found = filesystem.get_file_info(path)
    if found.is_file:
        yield Source(text, path, origin, remote, found.size, found.mtime_ns)
        return
    folder, pattern = PurePosixPath(path), list[str]()
    while _WILDCARD.search(str(folder)) and found.type != fs.FileType.Directory:
        folder, pattern = folder.parent, [folder.name, *pattern]
        found = filesystem.get_file_info(str(folder))
    shown = (text.partition("?")[0] if is_uri else text).rstrip("/").split("/")
    shown = shown[: len(shown) - len(pattern)]

    # A folder at a time: a recursive listing would enter those that the glob rules out.
    folders = [str(folder)]
    while folders:
        for entry in filesystem.get_file_info(fs.FileSelector(folders.pop(), allow_not_found=True)):
            parts = PurePosixPath(entry.path).relative_to(folder).parts
            if _HIDDEN.match(parts[-1]) or not _matches(parts, pattern, entry.is_file):
                continue
            if entry.is_file:
                name, relative = "/".join([*shown, *parts]), "/".join(parts)
                yield Source(name, entry.path, origin, remote, entry.size, entry.mtime_ns, relative)
            elif entry.type == fs.FileType.Directory:
                folders.append(entry.path)


def _matches(parts: Sequence[str], pattern: Sequence[str], is_file: bool) -> bool:
    """Whether a glob matches a path or a folder above it, or may match something in it."""
    if not pattern or not parts:
        return not pattern or not is_file
    if pattern[0] == "**":
        return _matches(parts, pattern[1:], is_file) or _matches(parts[1:], pattern, is_file)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:], is_file)


def _natural_order(source: Source) -> tuple[list[int | str], str]:
    pieces = re.split(r"([0-9]+)", source.path)
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)], source.path
