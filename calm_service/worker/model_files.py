"""Finding the model files under the paths that a worker was given."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

Key: TypeAlias = tuple[str, int]
"""A model's name and version."""

_Found: TypeAlias = tuple[str, str, Path]

_VERSION = re.compile(r"[0-9]{1,18}")


class ModelFile(NamedTuple):
    path: Path
    stamp: tuple[int, ...]
    """Changes whenever the contents may have."""


class Listing(NamedTuple):
    files: dict[Key, list[ModelFile]]
    """More than one for a key is a conflict."""
    misnamed: list[Path]


def list_model_files(
    paths: Iterable[Path], folders: set[Path], model_name: str | None = None
) -> Listing:
    """Each file in `paths`, and the models in those that are `folders`.

    A folder's models are `name.calm`, `name/VERSION.calm` and `name/VERSION/model.calm`.
    With a `model_name`, only that model is listed.

    Raises OSError when a folder cannot be listed, since its models are not known to be gone.
    """
    listing = Listing({}, [])
    for path in paths:
        found: Iterable[_Found] = [(model_name or path.stem, "1", path)]
        if path in folders:
            found = _one_in_folder(path, model_name) if model_name else _in_folder(path)
        for name, version, file in found:
            if not (_VERSION.fullmatch(version) and name.isprintable()):
                listing.misnamed.append(file)
            elif (stamp := _stamp(file)) is not None:
                listing.files.setdefault((name, int(version)), []).append(ModelFile(file, stamp))
    return listing


def _stamp(file: Path) -> tuple[int, ...] | None:
    """`None` where there is no such file. One that we may not see is left for loading to report."""
    try:
        info = file.stat()
    except OSError as error:
        return None if isinstance(error, FileNotFoundError) else ()
    stamp = info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
    return stamp if stat.S_ISREG(info.st_mode) else None


def _in_folder(folder: Path) -> Iterator[_Found]:
    for path in _visible(folder):
        if not path.is_dir():
            if path.suffix == ".calm":
                yield path.stem, "1", path
            continue
        # A volume's lost+found is closed to us, and a model's folder may be going.
        with suppress(PermissionError, FileNotFoundError):
            for entry in _visible(path):
                if entry.suffix == ".calm":
                    yield path.name, entry.stem, entry
                elif _VERSION.fullmatch(entry.name) and entry.is_dir():  # Triton's layout
                    yield path.name, entry.name, entry / "model.calm"


def _one_in_folder(folder: Path, name: str) -> list[_Found]:
    """The folder's model of that name. Where it has none, it is itself that model's folder."""
    found = [each for each in _in_folder(folder) if each[0] == name]
    if found:
        return found
    for path in _visible(folder):
        if path.suffix == ".calm":
            found.append((name, path.stem if _VERSION.fullmatch(path.stem) else "1", path))
        elif _VERSION.fullmatch(path.name) and path.is_dir():
            found.append((name, path.name, path / "model.calm"))
    return found


def _visible(folder: Path) -> list[Path]:
    """Hidden names are other programs' temporary files, and Kubernetes's `..data`."""
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]  # noqa: PTH208
