"""The guard that keeps a command from writing over what it reads."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from calm_service.errors import CalmError, InputError, ModelError
from calm_service.files.addresses import shown

if TYPE_CHECKING:
    from calm_service.model import Model

# Commands write these, and none is a table, so one among the tables is an earlier run's output.
_PRODUCTS = (".calm", ".html", ".sql", ".onnx")


def check_output(output: Path, *inputs: str | Path | None) -> None:
    """Refuse an output that is one of the inputs, however either is reached.

    Parameters
    ----------
    output : Path
        The file that the command is about to write.
    *inputs : str, Path or None
        What it reads: files, folders, patterns, URIs, or `-` for standard input. `None` stands
        for an argument that was not given.
    """
    if not output.is_file():
        return
    for given in filter(None, inputs):
        if any(os.path.samestat(output.stat(), status) for status in _files_of(str(given), output)):
            name = "standard input" if given == "-" else shown(given)
            how = "" if Path(given) == output else f", through {name}"
            raise CalmError(f"{output} is an input{how}: name another file with -o")


def check_no_table(output: Path) -> None:
    """Refuse to put a model or a page in the place of a table, as a slip of `-o` would."""
    from calm_service.files.sources import EXTENSIONS, WORKBOOKS, split_name

    if output.is_file() and split_name(output.name)[1] in (*EXTENSIONS, *WORKBOOKS):
        raise CalmError(f"{output} is a table, and would be lost: name another file with -o")


def check_replacement(output: Path, model: "Model") -> None:
    """Refuse to put a calibrator alone in the place of a whole model."""
    from calm_service.model import load

    with suppress(ModelError):
        if model.logit_source is not None and output.is_file():  # noqa: SIM102
            if load(output).logit_source is None:
                raise CalmError(
                    f"{output} is a whole model, and this is only a calibrator: "
                    "name another file with -o"
                )


def _files_of(given: str, output: Path) -> Iterator[os.stat_result]:
    """The local files that `given` stands for. A bad one is the reader's to report."""
    from calm_service.files.sources import find_sources

    with suppress(InputError, OSError):
        if given == "-":
            yield os.fstat(sys.stdin.fileno())
        elif Path(given).is_file():
            yield Path(given).stat()
        else:
            paths = [Path(s.path) for s in find_sources(given) if s.filesystem is None]
            # A folder's log and markers are not among its sources, but it is read through them.
            if any(path.resolve() in output.resolve().parents for path in [Path(given), *paths]):
                paths.append(output.resolve())
            is_pattern = not Path(given.removeprefix("file://")).is_file()
            yield from (p.stat() for p in paths if not (is_pattern and p.suffix in _PRODUCTS))
