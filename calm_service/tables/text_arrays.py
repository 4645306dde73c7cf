"""Arrow text, built from its buffers.

`pyarrow.array` imports pandas where that is installed, which takes longer than a small job.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def text_array(values: Sequence[str | None]) -> pa.Array:
    encoded = [(value or "").encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    valid = np.packbits(np.array([v is not None for v in values], bool), bitorder="little")
    buffers = map(pa.py_buffer, (valid, offsets, b"".join(encoded)))
    return pa.Array.from_buffers(pa.string(), len(values), list(buffers))


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())
