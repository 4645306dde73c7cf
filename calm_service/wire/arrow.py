"""Batches as Arrow IPC streams."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.errors import InputError, quoted
from calm_service.scoring.model import Model
from calm_service.wire.arrow_size import measure_stream
from calm_service.wire.batch import Batch

_READ = pa.ipc.IpcReadOptions(use_threads=False)
_WRITE = pa.ipc.IpcWriteOptions(use_threads=False)
VIEW_TYPES = (pa.string_view().id, pa.binary_view().id)
_MOST_SHARING = 64


def write_stream(batch: pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema, options=_WRITE) as writer:
        writer.write_batch(batch)
    return sink.getvalue()


def arrow_batch(data: memoryview, wanted: Callable[[list[str], Model], Sequence[int]]) -> Batch:
    """`wanted` picks a model's inputs among the columns' names. Others are never looked at."""
    rows, size = measure_stream(data)

    def read(model: Model) -> dict[str, Any]:
        try:
            table = pa.ipc.open_stream(pa.py_buffer(data), options=_READ).read_all()
            indexes = wanted(table.schema.names, model)
            return {
                name: _checked(table.column(index), name, rows, size)
                for name, index in zip(model.input_names, indexes, strict=True)
            }
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"the Arrow stream is damaged: {quoted(error, 200)}") from None

    return Batch(rows, size, read)


def _checked(column: pa.ChunkedArray, name: str, rows: int, size: int) -> Any:
    """The column, once its offsets and indexes are known to be safe for the kernels to follow."""
    is_coded = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_coded else column.type
    if kind.num_fields or isinstance(kind, pa.BaseExtensionType):
        raise InputError(f"{quoted(name)} has the type {quoted(kind)}", column=name)
    if len(column) != rows:
        raise InputError(f"{quoted(name)} has {len(column):,} values for {rows:,} rows")
    if kind.id in VIEW_TYPES:
        # Views may all point at the same bytes, so that checking them would take hours.
        column.validate()
        viewed = sum(_viewed_bytes(c.dictionary if is_coded else c) for c in column.chunks)
        if viewed > _MOST_SHARING * size:
            raise InputError(f"{quoted(name)} views {viewed:,} bytes of text in only {size:,}")
    column.validate(full=True)
    return column


def _viewed_bytes(views: pa.Array) -> int:
    """Each view is 16 bytes, and starts with its length."""
    if not len(views):
        return 0
    return int(np.frombuffer(views.buffers()[1], "<u4", 4 * len(views))[::4].sum(dtype=np.uint64))
