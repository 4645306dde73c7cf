"""A Delta table's present rows, as its log has them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.extras import needs_extra
from calm_service.files.addresses import scrubbed
from calm_service.files.blocks import Block, Selection
from calm_service.files.columnar_readers import INT96_UNIT, TypedColumns
from calm_service.files.options import TableOptions
from calm_service.files.sources import Source


def read_delta(source: Source, _: TableOptions, selection: Selection) -> Iterator[Block]:
    with needs_extra("delta"):
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError
    from pyarrow import fs

    with ExitStack() as stack:
        folder = source.path
        if source.filesystem is not None:
            # deltalake would look for credentials of its own, so it is given a copy of the log.
            folder = stack.enter_context(TemporaryDirectory())
            _copy_log(source, Path(folder))
        files = fs.SubTreeFileSystem(source.path, source.filesystem or fs.LocalFileSystem())
        try:
            table = DeltaTable(folder)
            columns = TypedColumns(pa.schema(table.schema().to_arrow()), selection)
            yield from columns.blocks(_batches(table, files, columns, source))
        except DeltaError as error:
            reason = scrubbed(error, source.address).splitlines()[0]
            raise InputError(f"the Delta table cannot be read: {reason}") from None


def _copy_log(source: Source, folder: Path) -> None:
    from pyarrow import fs

    listing = fs.FileSelector(f"{source.path}/_delta_log", recursive=True)
    for entry in source.filesystem.get_file_info(listing):
        copy = folder / Path(entry.path).relative_to(source.path)
        if entry.is_file and ".." not in copy.parts:
            copy.parent.mkdir(parents=True, exist_ok=True)
            fs.copy_files(entry.path, str(copy), source_filesystem=source.filesystem)


def _batches(
    table: Any, files: Any, columns: TypedColumns, source: Source
) -> Iterator[tuple[pa.RecordBatch, float]]:
    """File by file, oldest first, where the table's features allow that."""
    from deltalake.exceptions import DeltaProtocolError
    from pyarrow.dataset import ParquetReadOptions

    try:
        reading = ParquetReadOptions(coerce_int96_timestamp_unit=INT96_UNIT)
        dataset = table.to_pyarrow_dataset(filesystem=files, parquet_read_options=reading)
    except DeltaProtocolError:  # It has deletion vectors, or renamed columns.
        if source.filesystem is not None:
            raise
        for batch in pa.RecordBatchReader.from_stream(table.scan(columns.stored)):
            yield batch, 0.0
        return
    parts = sorted(
        dataset.get_fragments(), key=lambda p: (files.get_file_info(p.path).mtime, p.path)
    )
    for done, part in enumerate(parts):
        batches = part.to_batches(
            dataset.schema, columns.stored, batch_size=columns.block_rows, batch_readahead=1
        )
        for batch in batches:
            yield batch, done / len(parts)
