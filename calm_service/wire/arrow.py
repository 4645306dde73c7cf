"""Batches as Arrow IPC streams. The kernels handle plain ones, and pyarrow all others."""

import sys
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from calm_service._kernels import ArrowLayout, join_fields, measure_stream
from calm_service.errors import InputError, quoted
from calm_service.scoring.model import Model
from calm_service.tables.arrow_schema import (
    LARGEST_REMEMBERED_SCHEMA,
    VIEWS,
    Layout,
    layout_of,
    value_type,
)
from calm_service.tables.batches import WholeBatch, damaged
from calm_service.tables.buffers import unusable
from calm_service.wire.batch import Batch, input_indexes

_READ = pa.ipc.IpcReadOptions(use_threads=False)
_WRITE = pa.ipc.IpcWriteOptions(use_threads=False)
_DAMAGE = (pa.ArrowException, OSError, UnicodeError)
_MOST_SHARING = 64


def write_plain(
    batch: pa.RecordBatch, layout: Layout, field: int, rest: bytes, most_bytes: int
) -> bytes | None:
    """As `write_stream`, if `batch` is plain and that small."""
    try:
        return layout.plain.write(batch, field, rest, most_bytes) if layout.plain else None
    except pa.ArrowException as error:
        raise damaged("batch", error) from None


def write_stream(batch: pa.RecordBatch, field: int, rest: bytes) -> bytes:
    """A message with `batch` in its field `field`, followed by the serialized `rest` of it."""
    if message := write_plain(batch, layout_of(batch.schema), field, rest, sys.maxsize):
        return message
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE) as writer:
        writer.write_batch(batch)
    return join_fields([(field, sink.getvalue())], rest)


def arrow_batch(data: memoryview, width: int) -> Batch:
    """Columns that the model ignores are never looked at."""
    rows, size = measure_stream(data)

    def read(model: Model) -> WholeBatch | pa.RecordBatch | pa.Table:
        names, end = model.input_names, 8 + int.from_bytes(data[4:8], "little")
        if end <= LARGEST_REMEMBERED_SCHEMA and model.logit_source is None:
            layout, indexes = _plain_inputs(bytes(data[:end]), width, names)
            if layout and (view := layout.read(data, indexes)):
                return WholeBatch(view, rows, lambda: _table(data, size, width, names).columns)
        return _table(data, size, width, names)

    return Batch(rows, size, read)


@lru_cache(maxsize=32)
def _plain_inputs(
    schema: bytes, width: int, names: tuple[str, ...]
) -> tuple[ArrowLayout | None, Sequence[int]]:
    try:
        layout = layout_of(pa.ipc.open_stream(schema).schema)
    except _DAMAGE as error:
        raise damaged("stream", error) from None
    # From the stream's own bytes, since writers number the dictionaries as they please.
    return layout.plain and ArrowLayout.of(schema), input_indexes(layout.names, width, names)


def _table(
    data: memoryview, size: int, width: int, names: tuple[str, ...]
) -> pa.RecordBatch | pa.Table:
    try:
        reader = pa.ipc.open_stream(pa.py_buffer(data), options=_READ)
        layout = layout_of(reader.schema)
        batches = list(reader)
        table = batches[0] if len(batches) == 1 else pa.Table.from_batches(batches, reader.schema)
        indexes = input_indexes(layout.names, width, names)
        if layout.names != names:
            table = table.select(indexes).rename_columns(names)
        for index in layout.unusual.intersection(indexes):
            _check_unusual(table.column(indexes.index(index)), layout.names[index], size)
        # Makes offsets and indexes safe to follow.
        table.validate(full=True)
    except _DAMAGE as error:
        raise damaged("stream", error) from None
    return table


def _check_unusual(column: pa.Array | pa.ChunkedArray, name: str, size: int) -> None:
    is_coded = pa.types.is_dictionary(column.type)
    if value_type(column.type).id not in VIEWS:
        raise unusable(name, column.type)
    # Views may all point at the same bytes, so that checking them would take hours.
    column.validate()
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    viewed = sum(_viewed_bytes(chunk.dictionary if is_coded else chunk) for chunk in chunks)
    if viewed > _MOST_SHARING * size:
        raise InputError(f"{quoted(name)} views {viewed:,} bytes of text in only {size:,}")


def _viewed_bytes(views: pa.Array) -> int:
    """Each view is 16 bytes, and starts with its length."""
    if not len(views):
        return 0
    return int(np.frombuffer(views.buffers()[1], "<u4", 4 * len(views))[::4].sum(dtype=np.uint64))
