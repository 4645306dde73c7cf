"""Writing decisions into rolling Parquet files."""

import json
import os
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from calm_service.decisions import layout
from calm_service.decisions.layout import Origin
from calm_service.format.file import atomic_write

# A file is written anew each time that it grows, so it is closed while that is still cheap.
_FULL_BYTES = 4 << 20


class Series:
    """The files of one model file in the log `folder`. Only one thread may use it."""

    def __init__(self, folder: Path, origin: Origin) -> None:
        self._folder = layout.model_folder(folder, origin.name)
        self._in_file = origin.in_file
        self._facts = {
            "model": origin.name,
            "version": origin.version,
            "digest": origin.model.digest,
            "checksum": origin.checksum,
        }
        self._model_file = layout.model_file(self._folder, origin.checksum)
        self._name = os.urandom(6).hex()
        self._start = datetime.fromtimestamp(0, UTC)
        self._opened = 0.0
        self._tables: list[pa.Table] = []
        self._revisions: dict[int, str] = {}
        self.unwritten = 0
        """How many rows have been added since the last `write` that succeeded."""

    def add(self, origin: Origin, table: pa.Table) -> None:
        """Take rows for the next `write`."""
        if not self._tables:
            first = table[layout.TIME][0].as_py().astimezone(UTC)
            # Names stay in order though the clock is set back.
            self._start = max(first, self._start + timedelta(microseconds=1))
            self._opened = time.monotonic()
        revision = origin.model.calibrator_revision
        if revision and revision not in self._revisions:
            self._revisions[revision] = layout.encoded_calibrator(origin.model)
        self._tables.append(table)
        self.unwritten += len(table)

    def write(self) -> None:
        """Make every row durable. After an error, it may be called again."""
        if self.unwritten:
            if not self._model_file.exists():
                self._model_file.parent.mkdir(parents=True, exist_ok=True)
                with atomic_write(self._model_file) as temporary:
                    temporary.write_bytes(self._in_file.to_bytes())
                _sync(self._model_file.parent)
            self._write_open_file()
            self.unwritten = 0
        size = sum(t.get_total_buffer_size() for t in self._tables)
        size += sum(map(len, self._revisions.values()))
        if size >= _FULL_BYTES or time.monotonic() - self._opened >= layout.FULL_SECONDS:
            self._tables, self._revisions = [], {}

    def _write_open_file(self) -> None:
        table = pa.concat_tables(self._tables)
        if table.get_total_buffer_size() < _FULL_BYTES:
            table = table.combine_chunks()
            self._tables = [table]
        path = layout.file_path(self._folder, self._start, self._name)
        path.parent.mkdir(parents=True, exist_ok=True)
        coded = [field.name for field in table.schema if pa.types.is_dictionary(field.type)]
        with (
            atomic_write(path) as temporary,
            pq.ParquetWriter(
                str(temporary),
                table.schema,
                compression="snappy",
                use_dictionary=[*coded, f"{layout.REASONS}.list.element.name"],
                write_statistics=[layout.TIME],
                write_batch_size=1 << 14,
                store_schema=False,
            ) as writer,
        ):
            writer.write_table(table)
            facts = json.dumps(self._facts | {"revisions": self._revisions})
            writer.add_key_value_metadata({layout.METADATA_KEY: facts})
        _sync(path.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
