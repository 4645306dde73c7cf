"""The files that a path, a glob, a folder or a URI stands for."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias
from urllib.parse import unquote

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.files.addresses import has_loose_login, is_uri, scrubbed, shown
from calm_service.files.logged_folders import DELTA, committed, logged_kind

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
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
UNSUPPORTED = (".zip", ".xz", ".7z", ".orc", ".avro")
_FIRST_BYTES = {b"PAR1": "parquet", b"ARROW1": "arrow", b"\xff" * 4: "arrow", b'{"': "jsonl"}
# No compressed file of nothing is larger.
_EMPTY_BYTES = 256
_WILDCARD = re.compile(r"[*?\[]")
# As Spark has it: a partition's key may start with an underscore.
_HIDDEN = re.compile(r"\.|_[^=]*$|.*(_\$folder\$|\.crc)$|Thumbs\.db$|desktop\.ini$")
# Dask calls its finished parts 0.part, 1.part and so on.
_UNFINISHED = re.compile(
    r"(?i)~\$|(?![0-9]+\.part$).*(~|\.(part|partial|filepart|crdownload|_COPYING_|te?mp|bak))$"
)
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def split_name(path: str) -> tuple[str, str, str | None]:
    """A path's stem, lower-case extension and compression: `a/b.CSV.gz` has `a/b` and `.csv`."""
    stem, extension = os.path.splitext(path)  # noqa: PTH122 (it may be a key in an object store)
    if compression := COMPRESSIONS.get(extension.lower()):
        return *split_name(stem)[:2], compression
    return stem, extension.lower(), None


def uncompressed(path: str) -> str:
    """The name that a file had before it was compressed."""
    return path.rpartition(".")[0] if split_name(path)[2] else path


@dataclass(frozen=True)
class Source:
    """One input file, or one Delta table."""

    name: str
    """As messages show it. Like `origin`, it holds no key or password."""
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
    is_delta: bool = False
    address: str = field(default="", repr=False)
    """As it was given, with its secrets, so that they can be kept out of messages."""
    fault: str | None = None
    """Why it is passed over, if it is."""

    @property
    def place(self) -> str:
        """What tells it from any other input, from whichever folder a job is run."""
        return os.path.normpath(self.path) if self.filesystem is None else self.name

    @cached_property
    def is_repeatable(self) -> bool:
        """Whether it can be read a second time, as a pipe cannot."""
        if self.filesystem is not None or self.is_delta:
            return True
        return self.path != STANDARD_STREAM and Path(self.path).is_file()

    @cached_property
    def format(self) -> str:
        """By its extension or, where that says nothing, by its first bytes."""
        extension = split_name(self.path)[1]
        if self.is_delta or extension in WORKBOOKS:
            return "delta" if self.is_delta else "xlsx"
        if extension in UNSUPPORTED:
            raise InputError(f"{extension} files are not read: save it as CSV or Parquet")
        if extension in EXTENSIONS or not self.is_repeatable:
            return EXTENSIONS.get(extension, "csv")
        with self.open() as stream:
            start = stream.read(8)
        return next((name for sign, name in _FIRST_BYTES.items() if start.startswith(sign)), "csv")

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
    return list_sources(given)[0]


def list_sources(given: Location | Iterable[Location]) -> tuple[list[Source], list[Source]]:
    """As `find_sources`, and then the files that were passed over, apart from mere markers."""
    locations = [given] if isinstance(given, str | os.PathLike) else list(given)
    if not all(isinstance(each, str | os.PathLike) for each in locations) or not locations:
        raise InputError("the input needs a path, or a list of one or more")
    sources = [source for each in locations for source in _at(os.fspath(each))]
    named = [s for s in sources if s.relative is None and s.path != STANDARD_STREAM]
    if len(locations) > 1:
        # A shell may have made these of a glob, which then reaches past a table's log.
        for source in {PurePosixPath(s.path).parent: s for s in named}.values():
            with _naming_address(source.address):
                _check_outside_table(source.filesystem, PurePosixPath(source.path).parent)
        unfinished = [s for s in named if _UNFINISHED.match(Path(s.path).name)]
        if 0 < len(unfinished) < len(sources):
            raise InputError(
                f"{unfinished[0].name} is unfinished or a backup: leave it out, or quote the glob"
            )
        sources = _below_one_folder(sources)
    passed, whole = [s for s in sources if s.fault], [s for s in sources if not s.fault]
    if not whole:
        raise InputError(f"{passed[0].name} is {passed[0].fault}, and there is no other file")
    # An empty file that is named is the reader's to refuse, unless it is a marker.
    needed = {s.path for s in named if not _HIDDEN.match(Path(s.path).name)}
    found: dict[str, Source] = {}
    for source in whole:
        if len(whole) > 1 and source.path not in needed and is_empty(source):
            if split_name(source.path)[1] in (*EXTENSIONS, *WORKBOOKS):
                passed.append(replace(source, fault="empty"))
        elif (other := found.setdefault(uncompressed(source.place), source)) is not source:
            raise InputError(f"{other.name} and {source.name} seem to be one table: keep one")
    return list(found.values()) or whole[:1], passed


def would_read(location: Location, path: Path) -> bool:
    """Whether a file made at `path` would be among those of a folder or a glob on this machine."""
    folder, pattern = Path(location).absolute(), list[str]()
    while _WILDCARD.search(str(folder)) and not folder.is_dir():
        folder, pattern = folder.parent, [folder.name, *pattern]
    folder = folder.resolve()
    return any(
        folder in each.parents and _matches(each.relative_to(folder).parts, pattern, True)
        for each in (path.resolve(), path.parent.resolve() / path.name)
    )


def is_empty(source: Source) -> bool:
    """Whether it is a marker, or a part that its writer had no rows for."""
    if source.size > _EMPTY_BYTES or source.is_delta or not source.is_repeatable:
        return False
    if not source.size:
        return True
    with _naming_address(source.address, source.name), source.open() as stream:
        start = stream.read(_EMPTY_BYTES + 1)
    return len(start) <= _EMPTY_BYTES and not start.strip()


@contextmanager
def _naming_address(address: str, name: str = "") -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name or shown(address)}: {scrubbed(error, address)}") from None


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
    if not is_uri(text) and (path := Path(text).absolute()).exists() and not path.is_dir():
        size, modified = path.stat().st_size, path.stat().st_mtime_ns
        return [Source(text, str(path), str(path), None, size, modified, address=text)]
    with _naming_address(text):
        sources = sorted(_listed(text), key=_natural_order)
    if not sources:
        raise InputError(f"{shown(text)}: there is no such file, nor any file in such a folder")
    return sources


def _listed(text: str) -> Iterator[Source]:
    from pyarrow import fs  # Slow to import, and one local file does without it.

    if is_uri(text) and has_loose_login(text):
        raise InputError("in a URI's password, write %2F for /, %3F for ? and %23 for #")
    if is_uri(text) and "?" in text and "=" not in text.partition("?")[2]:
        raise InputError("in a URI, ? begins the options; write %3F for the wildcard")
    filesystem, path = fs.FileSystem.from_uri(text if is_uri(text) else Path(text).absolute())
    remote = None if isinstance(filesystem, fs.LocalFileSystem) else filesystem
    given = Source(shown(text), path, shown(text) if remote else path, remote, address=text)
    found = filesystem.get_file_info(path)
    if found.is_file:
        yield replace(given, size=found.size, modified=found.mtime_ns)
        return
    top, pattern = PurePosixPath(path), list[str]()
    while _WILDCARD.search(str(top)) and found.type != fs.FileType.Directory:
        top, pattern = top.parent, [top.name, *pattern]
        found = filesystem.get_file_info(str(top))
    if _is_partition(top):
        _check_outside_table(filesystem, top.parent)
    prefix = given.name.rstrip("/").split("/")
    prefix = prefix[: len(prefix) - len(pattern)]

    def below(path: str, **facts: Any) -> Source:
        parts = PurePosixPath(path).relative_to(top).parts
        relative = "/".join(parts) or top.name
        return replace(
            given, name="/".join([*prefix, *parts]), path=path, relative=relative, **facts
        )

    # A folder at a time: a recursive listing would enter those that the glob rules out.
    folders = [top]
    while folders:
        folder = folders.pop()
        entries = filesystem.get_file_info(fs.FileSelector(str(folder), allow_not_found=True))
        parts, kind = folder.relative_to(top).parts, logged_kind(filesystem, entries)
        if kind == DELTA and _matches(parts, pattern, True):
            yield below(str(folder), is_delta=True)
            continue
        if kind:
            raise _logged(folder, kind)
        if remote is None and Path(folder).is_dir():  # pyarrow lists no link that leads nowhere.
            with os.scandir(folder) as listing:
                links = [each.path for each in listing if each.is_symlink()]
            entries += [fs.FileInfo(p, fs.FileType.NotFound) for p in links if not Path(p).exists()]
        for entry in committed(filesystem, entries):
            name = PurePosixPath(entry.path).name
            is_folder = entry.type == fs.FileType.Directory
            if _HIDDEN.match(name) or not _matches((*parts, name), pattern, not is_folder):
                continue
            # A glob may ask for such names, and a partition's value may end in anything.
            is_meant = any(map(_UNFINISHED.match, pattern)) or ("=" in name and is_folder)
            if entry.type == fs.FileType.NotFound:
                yield below(entry.path, fault="a broken link")
            elif _UNFINISHED.match(name) and not is_meant:
                yield below(entry.path, fault="unfinished or a backup")
            elif entry.is_file:
                yield below(entry.path, size=entry.size, modified=entry.mtime_ns)
            elif is_folder and name:
                folders.append(folder / name)


def _is_partition(folder: PurePosixPath) -> bool:
    """Whether a table's own folder may lie above. Iceberg keeps its files in `data`."""
    return "=" in folder.name or folder.name == "data"


def _check_outside_table(filesystem: Any, folder: PurePosixPath) -> None:
    from pyarrow import fs

    filesystem = filesystem or fs.LocalFileSystem()
    try:
        entries = filesystem.get_file_info(fs.FileSelector(str(folder), allow_not_found=True))
    except OSError:  # A user may have the right to one partition alone.
        return
    if kind := logged_kind(filesystem, entries):
        raise _logged(folder, kind)
    if _is_partition(folder):
        _check_outside_table(filesystem, folder.parent)


def _logged(folder: PurePosixPath, kind: str) -> InputError:
    advice = "give its whole folder" if kind == DELTA else "export its rows as Parquet"
    return InputError(f"{folder} is {kind}, whose log says which files count: {advice}")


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
