"""Batches as Arrow IPC streams."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calm_service.errors import InputError, quoted
from calm_service.scoring.model import Model
from calm_service.wire.arrow_size import measure_stream
from calm_service.wire.batch import Batch, input_indexes
from calm_service.wire.framing import Parts

_READ = pa.ipc.IpcReadOptions(use_threads=False)
_WRITE = pa.ipc.IpcWriteOptions(use_threads=False)
_VIEWS = (pa.string_view().id, pa.binary_view().id)
_MOST_SHARING = 64
_MOST_COPIED_VALUES = 1 << 17
_LARGEST_REMEMBERED_SCHEMA = 1 << 20

_recent_layouts: list[tuple[pa.Schema, "Layout"]] = []


class Layout(NamedTuple):
    names: tuple[str, ...]
    unusual: frozenset[int]
    """The columns that are nested, or views, or of an extension type."""


def layout_of(schema: pa.Schema) -> Layout:
    """Looking at each field takes longer than scoring a row, so recent schemas are remembered."""
    for known, layout in _recent_layouts[:]:
        if schema.equals(known):
            return layout
    unusual = frozenset(index for index, kind in enumerate(schema.types) if is_unusual(kind))
    layout = Layout(tuple(schema.names), unusual)
    if schema.serialize().size <= _LARGEST_REMEMBERED_SCHEMA:
        _recent_layouts[:] = [(schema, layout), *_recent_layouts[:7]]
    return layout


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def is_unusual(kind: pa.DataType) -> bool:
    values = value_type(kind)
    return (
        values.id in _VIEWS or bool(values.num_fields) or isinstance(values, pa.BaseExtensionType)
    )


def unusable(name: str, kind: pa.DataType) -> InputError:
    reason = f"{quoted(name)} holds {kind}, which is neither numbers nor text"
    return InputError(reason, column=name)


def write_stream(batch: pa.RecordBatch) -> Parts | pa.Buffer:
    # Collecting parts saves a copy but takes the GIL for each, which only large ones repay.
    is_large = batch.num_rows * batch.num_columns > _MOST_COPIED_VALUES
    sink = Parts() if is_large else pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE) as writer:
        writer.write_batch(batch)
    return sink if isinstance(sink, Parts) else sink.getvalue()


def arrow_batch(data: memoryview, width: int) -> Batch:
    """Columns that the model ignores are never looked at."""
    rows, size = measure_stream(data)

    def read(model: Model) -> pa.RecordBatch | pa.Table:
        try:
            reader = pa.ipc.open_stream(pa.py_buffer(data), options=_READ)
            layout = layout_of(reader.schema)
            batches = list(reader)
            table = (
                batches[0] if len(batches) == 1 else pa.Table.from_batches(batches, reader.schema)
            )
            names, indexes = model.input_names, input_indexes(layout.names, width, model)
            if layout.names != names:
                table = table.select(indexes).rename_columns(names)
            for index in layout.unusual.intersection(indexes):
                _check_unusual(table.column(indexes.index(index)), layout.names[index], size)
            # Makes offsets and indexes safe to follow.
            table.validate(full=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"the Arrow stream is damaged: {quoted(error, 200)}") from None
        return table

    return Batch(rows, size, read)


def _check_unusual(column: pa.Array | pa.ChunkedArray, name: str, size: int) -> None:
    is_coded = pa.types.is_dictionary(column.type)
    if value_type(column.type).id not in _VIEWS:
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
