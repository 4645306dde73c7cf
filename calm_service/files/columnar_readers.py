"""Parquet and Arrow IPC, which carry their own types."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.data.columns import folded
from calm_service.data.text_arrays import is_text
from calm_service.errors import InputError, quoted
from calm_service.files.blocks import Block, Selection
from calm_service.files.options import TableOptions
from calm_service.files.pandas_columns import range_indexes, with_span_type
from calm_service.files.sources import Source
from calm_service.files.wide_integers import (
    Signs,
    arrow_file,
    arrow_stream,
    parquet_metadata,
    widened,
)

_BLOCK_ROWS = 1 << 17
_BLOCK_BYTES = 1 << 23
# A block costs most of a millisecond in Python, and a larger one only takes more memory.
_BLOCK_CELLS = 1_500_000
# Nanoseconds reach only from 1677 to 2262, and Spark cannot read them back.
INT96_UNIT = "us"


class TypedColumns:
    """The selected columns of a file with this schema, and its batches as blocks of them."""

    def __init__(self, schema: pa.Schema, selection: Selection, wide: Signs | None = None) -> None:
        wanted = set(map(folded, selection.wanted))
        self._ranges = {n: r for n, r in range_indexes(schema).items() if folded(n) in wanted}
        self._schema, self._wide = schema, wide or {}
        names = [*schema.names, *self._ranges]
        self.picked = {name: names[index] for name, index in selection.pick(names).items()}
        stored = [name for name in dict.fromkeys(self.picked.values()) if name not in self._ranges]
        self.stored = stored or schema.names[:1]
        """The columns to read from the file."""
        self.block_rows = min(_BLOCK_ROWS, _BLOCK_CELLS // max(len(self.picked), 1) + 1)

    def blocks(self, batches: Iterable[tuple[pa.RecordBatch, float]]) -> Iterator[Block]:
        """Each batch comes with the share of the file that ends with it."""
        done = 0
        for batch, progress in batches:
            for start in range(0, len(batch), self.block_rows):
                table = pa.Table.from_batches([batch.slice(start, self.block_rows)])
                yield self._block(table, done + start, progress)
            done += len(batch)
        if not done:
            yield self._block(pa.Table.from_batches([], self._schema), 0, 1.0)
        for name, index in self._ranges.items():
            if len(index) != done:  # Another tool has changed the rows, and copied the metadata.
                raise InputError(f"the index {quoted(name)} has {len(index)} rows, not {done}")

    def _block(self, table: pa.Table, first_row: int, progress: float) -> Block:
        columns = [self._column(table, name, first_row) for name in self.picked.values()]
        return Block(pa.table(columns, list(self.picked)), progress=progress)

    def _column(self, table: pa.Table, name: str, first_row: int) -> pa.ChunkedArray:
        if (index := self._ranges.get(name)) is not None:
            rows = np.arange(first_row, first_row + len(table))
            return pa.chunked_array([index.start + index.step * rows])
        if name in self._wide:
            return widened(table[name], self._wide[name])
        return _without_views(with_span_type(table[name], table.field(name)))


def read_parquet(source: Source, _: TableOptions, selection: Selection) -> Iterator[Block]:
    from pyarrow import parquet

    with source.open() as stream:
        if not stream.seekable():
            raise InputError("Parquet cannot be read from a pipe, or from a compressed file")
        metadata, wide = parquet_metadata(stream)
        settings = {"metadata": metadata, "coerce_int96_timestamp_unit": INT96_UNIT}
        schema = parquet.ParquetFile(stream, **settings).schema_arrow
        columns = TypedColumns(schema, selection, wide)
        exact = {c for name, c in columns.picked.items() if name not in selection.repeating}
        is_remote = source.filesystem is not None
        file = parquet.ParquetFile(
            stream,
            **settings,
            read_dictionary=[
                c for c in columns.stored if c not in exact and is_text(schema.field(c).type)
            ],
            # From a disk, a buffer makes it read page by page, not a whole row group at once.
            # From an object store, each read is a round trip, so those of a group are joined.
            buffer_size=0 if is_remote else 1 << 16,
            pre_buffer=is_remote,
            page_checksum_verification=True,
        )
        yield from columns.blocks(_parquet_batches(file, columns, is_remote))


def _parquet_batches(
    file: Any, columns: TypedColumns, is_remote: bool
) -> Iterator[tuple[pa.RecordBatch, float]]:
    groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
    total, done, size = sum(group.num_rows for group in groups), 0, 0
    stored, leaves = set(columns.stored), map(file.schema.column, range(file.metadata.num_columns))
    read = {i: c for i, c in enumerate(leaves) if {c.path, c.path.split(".")[0]} & stored}
    for group in groups:
        for index, leaf in read.items():
            chunk = group.column(index)
            size += chunk.total_uncompressed_size
            if not leaf.max_repetition_level and chunk.num_values != group.num_rows:
                raise _miscount(group.num_rows, chunk.num_values)
    rows = min(columns.block_rows, _BLOCK_BYTES // (size // max(total, 1) + 1) + 1)
    filled = [i for i, group in enumerate(groups) if group.num_rows]
    # Whatever one call is asked for, it buffers until it ends.
    for some in [[i] for i in filled] if is_remote or not filled else [filled]:
        for batch in file.iter_batches(rows, some, columns.stored, use_threads=False):
            done += len(batch)
            yield batch, done / total
    if done != total:
        raise _miscount(total, done)


def _miscount(said: int, held: int) -> InputError:
    return InputError(f"the file is damaged: its footer counts {said:,} rows, and it has {held:,}")


def read_arrow(source: Source, _: TableOptions, selection: Selection) -> Iterator[Block]:
    with source.open() as stream:
        if stream.seekable() and stream.read_at(6, 0) == b"ARROW1":
            readable, wide = arrow_file(stream)
            schema = pa.ipc.open_file(readable).schema
            columns = TypedColumns(schema, selection, wide)
            indexes = sorted(map(schema.names.index, columns.stored))
            file = pa.ipc.open_file(
                readable, options=pa.ipc.IpcReadOptions(included_fields=indexes)
            )
            count = file.num_record_batches
            batches = ((file.get_batch(i), (i + 1) / count) for i in range(count))
        else:
            if stream.seekable():
                stream.seek(0)
            reader, wide = arrow_stream(stream)
            columns = TypedColumns(reader.schema, selection, wide)
            batches = ((batch, 0.0) for batch in reader)
        yield from columns.blocks((_validated(batch), progress) for batch, progress in batches)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Unlike Parquet's, these buffers come straight from the file, and may be damaged."""
    batch.validate(full=True)
    return batch


def _without_views(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Polars writes text as views, from which pyarrow can take no rows."""
    kind = column.type
    if pa.types.is_dictionary(kind) and kind.value_type == pa.string_view():
        return column.cast(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    plain = {pa.string_view().id: pa.large_string(), pa.binary_view().id: pa.large_binary()}
    return column.cast(plain[kind.id]) if kind.id in plain else column
