"""Parquet and Arrow IPC, which carry their own types."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.tables.blocks import Block, Selection
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import Source
from calm_service.tables.text_arrays import is_text

_BLOCK_ROWS = 1 << 16
_BLOCK_BYTES = 1 << 23
# Blocks are scored side by side, so each is too small for the kernel to start threads of its own.
_BLOCK_CELLS = 500_000


def read_parquet(source: Source, _: TableOptions, selection: Selection) -> Iterator[Block]:
    from pyarrow import parquet

    with source.open() as stream:
        if not stream.seekable():
            raise InputError("Parquet cannot be read from a pipe, or from a compressed file")
        file = parquet.ParquetFile(stream)
        schema = file.schema_arrow
        picked = {name: schema.names[i] for name, i in selection.pick(schema.names).items()}
        total, done = file.metadata.num_rows, 0
        if not total:
            yield _block(schema.empty_table(), picked, 1.0)
            return
        columns = list(dict.fromkeys(picked.values()))
        exact = {column for name, column in picked.items() if name not in selection.repeating}
        file = parquet.ParquetFile(
            stream,
            metadata=file.metadata,
            read_dictionary=[
                c for c in columns if c not in exact and is_text(schema.field(c).type)
            ],
            # A buffer makes it read page by page, not a whole row group at once.
            buffer_size=1 << 16,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        rows = min(_block_rows(picked), _BLOCK_BYTES // _row_bytes(file.metadata, columns) + 1)
        for batch in file.iter_batches(rows, columns=columns, use_threads=False):
            done += len(batch)
            yield _block(pa.Table.from_batches([batch]), picked, done / total)


def read_arrow(source: Source, _: TableOptions, selection: Selection) -> Iterator[Block]:
    with source.open() as stream:
        if stream.seekable() and stream.read_at(6, 0) == b"ARROW1":
            schema = pa.ipc.open_file(stream).schema
            indexes = selection.pick(schema.names)
            only = pa.ipc.IpcReadOptions(included_fields=sorted(set(indexes.values())))
            file = pa.ipc.open_file(stream, options=only)
            count = file.num_record_batches
            batches = ((file.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            if stream.seekable():
                stream.seek(0)
            reader = pa.ipc.open_stream(stream)
            schema, indexes = reader.schema, selection.pick(reader.schema.names)
            batches = ((batch, 0.0) for batch in reader)
        picked = {name: schema.names[index] for name, index in indexes.items()}
        rows, empty = _block_rows(picked), True
        for batch, progress in batches:
            # Unlike Parquet's, these buffers come straight from the file, and may be damaged.
            table = pa.Table.from_batches([batch])
            table.validate(full=True)
            for start in range(0, len(table), rows):
                empty = False
                yield _block(table.slice(start, rows), picked, progress)
        if empty:
            yield _block(schema.empty_table(), picked, 1.0)


def _block_rows(picked: dict[str, str]) -> int:
    return min(_BLOCK_ROWS, _BLOCK_CELLS // max(len(picked), 1) + 1)


def _row_bytes(metadata: Any, columns: list[str]) -> int:
    """About how much a row of these columns takes, by the first row group."""
    group = metadata.row_group(0)
    chunks = map(group.column, range(group.num_columns))
    read = (c for c in chunks if {c.path_in_schema, c.path_in_schema.split(".")[0]} & {*columns})
    return int(sum(c.total_uncompressed_size for c in read) // max(group.num_rows, 1) + 1)


def _block(table: pa.Table, picked: dict[str, str], progress: float) -> Block:
    columns = map(_without_views, table.select(list(picked.values())).columns)
    return Block(pa.table(list(columns), list(picked)), progress=progress)


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars writes text as views, from which pyarrow can take no rows."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return column.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    plain = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
    return column.cast(plain[kind.id]) if kind.id in plain else column
