"""Where a decision log keeps what, and how one of its files is read.

    FOLDER/MODEL/DATE/TIME-SERIES.parquet
    FOLDER/MODEL/_models/CHECKSUM.calm

A series is what one run of one worker decided with one model file. Its last file grows by being
replaced whole, so a row keeps its place, and a file that can be seen is complete.
"""

import base64
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from calm_service.errors import CalmError, ModelError
from calm_service.format import calibrators
from calm_service.generated import calibrator_pb2
from calm_service.model import Model, load

ID, TIME, MODEL, VERSION, DIGEST = (
    "calm_id",
    "calm_time",
    "calm_model",
    "calm_version",
    "calm_digest",
)
REVISION, DIRECTION, REASONS = "calm_revision", "calm_direction", "calm_reasons"
SCORE, PREDICTION, PROBABILITY = "calm_score", "calm_prediction", "calm_probability"
FLAGS = "calm_flags"

METADATA_KEY = b"calm.decisions"
_DATE, _CLOCK = "%Y-%m-%d", "%H%M%S.%f"
FULL_SECONDS = 600
"""A file takes no rows once it is this old."""
_FILES = "[0-9]*.*-*.parquet"


class Origin(NamedTuple):
    """What scored some rows."""

    name: str
    version: int
    checksum: str
    """Of the model's file."""
    in_file: Model
    model: Model
    """With the revision that was being served."""


def column_of(input_name: str) -> str:
    """An input's column, which has the input's name unless that could be one of the log's own."""
    is_ours = input_name.strip().lower().removeprefix("input_").startswith("calm_")
    return f"input_{input_name}" if is_ours else input_name


def inputs_of(table: pa.Table, names: Sequence[str]) -> pa.Table:
    """The logged inputs `names`, under those names."""
    return table.select(list(map(column_of, names))).rename_columns(list(names))


def model_folder(folder: Path, name: str) -> Path:
    """A name that `--model-name` gave may hold anything."""
    return folder / (name if "/" not in name and name.strip(".") else quote(f"={name}", safe=""))


def model_file(folder: Path, checksum: str) -> Path:
    """Within a model's `folder`. Readers of Parquet pass over a name with this first character."""
    return folder / "_models" / f"{checksum}.calm"


def file_path(folder: Path, start: datetime, series: str) -> Path:
    return folder / start.strftime(_DATE) / f"{start.strftime(_CLOCK)}-{series}.parquet"


def series_of(path: Path) -> str:
    return path.stem.partition("-")[2]


def start_of(path: Path) -> float:
    """About when a file's first decision was made, in seconds since 1970."""
    start = f"{path.parent.name} {path.stem.partition('-')[0]}"
    return datetime.strptime(start, f"{_DATE} {_CLOCK}").replace(tzinfo=UTC).timestamp()


def newest_files(folder: Path) -> Iterator[Path]:
    """The files in a model's `folder`, the latest begun first."""
    for day in sorted(folder.glob("[0-9]*-*-*"), reverse=True):
        yield from sorted(day.glob(_FILES), reverse=True)


def files_under(path: Path) -> list[Path]:
    """A file itself, or those of a day, a model or a whole log."""
    return [path] if path.is_file() else sorted(path.rglob(_FILES))


def encoded_calibrator(model: Model) -> str:
    """For a file's metadata. The store drops old revisions, and a replay needs them."""
    message = calibrators.to_message(model.predictor.calibrator)  # type: ignore[arg-type]
    return base64.b64encode(message.SerializeToString()).decode()


class LogFile:
    """One file as it was when it was opened, though its writer may since have replaced it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with _naming_damage(path):
                self._file = pq.ParquetFile(pa.OSFile(str(path)))
            facts = json.loads(self._file.metadata.metadata[METADATA_KEY])
        except (pa.ArrowInvalid, KeyError, TypeError):
            raise CalmError(f"{path} is not a file of a decision log") from None
        self.name: str = facts["model"]
        self.version: int = facts["version"]
        self.digest: str = facts["digest"]
        self.checksum: str = facts["checksum"]
        self._revisions: dict[str, str] = facts["revisions"]

    def read(self, columns: Sequence[str] | None = None) -> pa.Table:
        with _naming_damage(self.path):
            return self._file.read(columns, use_threads=False)

    def model(self, revision: int = 0) -> Model:
        """What scored the rows of that `revision`."""
        model = _loaded(model_file(self.path.absolute().parents[1], self.checksum), self.digest)
        if not revision:
            return model
        encoded = base64.b64decode(self._revisions[str(revision)])
        calibrator = calibrators.from_message(calibrator_pb2.Calibrator.FromString(encoded))
        return model.revised(calibrator, revision)


@contextmanager
def _naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, OSError) as error:
        # Arrow's own OSErrors have no number, unlike the system's.
        if getattr(error, "errno", None) or not path.match(_FILES):
            raise
        raise CalmError(
            f"{path} is damaged: restore it from a copy, or move it out of the decision log to go "
            "on without its decisions"
        ) from None


@lru_cache(maxsize=16)
def _loaded(path: Path, digest: str) -> Model:
    model = load(path)
    if model.digest != digest:
        raise ModelError(f"{path} is not the model that made the decisions: its digest differs")
    return model
