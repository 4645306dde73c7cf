"""Arrow text, built from its buffers.

`pyarrow.array` imports pandas where that is installed, which takes longer than a small job.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def text_array(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.packbits(np.array([v is not None for v in values], bool), bitorder="little")
    buffers = map(pa.py_buffer, (valid, offsets, b"".join(encoded)))
    return pa.Array.from_buffers(pa.string(), len(values), list(buffers))


def null_where(is_null: pa.ChunkedArray, column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Given a null scalar, older pyarrows' `if_else` garbles sliced text (Arrow's GH-49410)."""
    from pyarrow import compute

    return compute.if_else(is_null, pa.nulls(len(column), column.type), column)


def text_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all the cells of a string array, in place, for a quick look at them."""
    data, ends = _layout(text)
    return data[ends[0] : ends[-1]]


def last_bytes(text: pa.Array) -> NDArray[np.uint8]:
    """The last byte of each cell, of an array that has some. An empty cell gives a neighbour's."""
    data, ends = _layout(text)
    return np.asarray(data.take(ends[1:] - 1, mode="clip"))


def _layout(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    _, offsets, data = text.buffers()
    width = np.int32 if text.type == pa.string() else np.int64
    if not len(text) or data is None:
        return np.empty(0, np.uint8), np.zeros(1, width)
    ends = np.frombuffer(offsets, width, text.offset + len(text) + 1)
    return np.frombuffer(data, np.uint8), ends[text.offset :]


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
