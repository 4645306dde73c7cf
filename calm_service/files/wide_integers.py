"""Polars' integers of 128 bits, which are not in Arrow's standard and which pyarrow refuses.

One such column, wanted or not, would make a whole file unreadable. So the file's schema is shown
to pyarrow with sixteen plain bytes in their place.
"""

import base64
import io
import re
import struct
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.data.text_arrays import text_array

Signs = dict[str, bool]
"""Each wide column's name, and whether it is signed."""

# From Arrow's Schema.fbs, Message.fbs and File.fbs.
_INT, _FIXED_SIZE_BINARY = 2, 15
_MESSAGE_HEADER, _FOOTER_SCHEMA, _SCHEMA_FIELDS = 2, 1, 1
_FIELD_NAME, _FIELD_TAG, _FIELD_TYPE = 0, 2, 3
_INT_WIDTH, _INT_IS_SIGNED = 0, 1
_PREFIX_BYTES = 8


def parquet_metadata(stream: Any) -> tuple[Any, Signs]:
    from pyarrow import parquet

    try:
        return parquet.read_metadata(stream), {}
    except pa.ArrowNotImplementedError:
        size = stream.size()
        length = int.from_bytes(stream.read_at(4, size - 8), "little") + 8
        footer = stream.read_at(length, size - length)
        stored = re.search(rb"(?s)ARROW:schema.{2,6}?(/////[A-Za-z0-9+/]+=*)", footer)
        if stored is None:
            raise
    message = bytearray(base64.b64decode(stored[1]))
    signs = _narrow(message, _PREFIX_BYTES, _MESSAGE_HEADER)
    footer = footer.replace(stored[1], base64.b64encode(message))
    return parquet.read_metadata(pa.BufferReader(b"PAR1" + footer)), signs


def arrow_file(stream: Any) -> tuple[Any, Signs]:
    """An Arrow file that pyarrow can open."""
    try:
        pa.ipc.open_file(stream)
    except pa.ArrowNotImplementedError:
        end = stream.size() - len(b"ARROW1") - 4
        length = int.from_bytes(stream.read_at(4, end), "little")
        footer = bytearray(stream.read_at(stream.size() - end + length, end - length))
        signs = _narrow(footer, 0, _FOOTER_SCHEMA)
        return _NewFooter(stream, bytes(footer)), signs
    return stream, {}


def arrow_stream(stream: Any) -> tuple[Any, Signs]:
    """A reader of an Arrow stream, which may be a file from a pipe, behind its magic."""
    prefix = stream.read(_PREFIX_BYTES)
    if prefix.startswith(b"ARROW1"):
        prefix = stream.read(_PREFIX_BYTES)
    signs, message = Signs(), bytearray(prefix)
    if prefix.startswith(b"\xff" * 4):
        message += stream.read(int.from_bytes(prefix[4:], "little"))
        try:
            pa.ipc.read_schema(pa.py_buffer(bytes(message)))
        except pa.ArrowNotImplementedError:
            signs = _narrow(message, _PREFIX_BYTES, _MESSAGE_HEADER)
    return pa.ipc.open_stream(_Rejoined(bytes(message), stream)), signs


def widened(column: pa.ChunkedArray, is_signed: bool) -> pa.ChunkedArray:
    """As whole decimals, which have the same bytes, or as text if any has over 38 digits."""
    data = column.combine_chunks()
    highest = np.frombuffer(data.buffers()[1] or b"", np.int64)[2 * data.offset + 1 :: 2]
    bound = 10**38 >> 64
    if np.all((highest < bound) & (highest >= (1 - bound if is_signed else 0))):
        return pa.chunked_array([data.view(pa.decimal128(38, 0))])
    numbers = (v and int.from_bytes(v, "little", signed=is_signed) for v in data.to_pylist())
    return pa.chunked_array([text_array([None if n is None else str(n) for n in numbers])])


class _Rejoined(io.RawIOBase):
    """A stream, with the bytes that were taken from its start put back."""

    def __init__(self, start: bytes, rest: Any) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._start.read(size)
        return data + self._rest.read(size - len(data)) if len(data) < size else data


class _NewFooter(io.RawIOBase):
    """A file, with other bytes in the place of its last."""

    def __init__(self, file: Any, footer: bytes) -> None:
        self._file, self._footer, self._start = file, footer, file.size() - len(footer)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def read(self, size: int = -1) -> bytes:
        kept = self._start - self._file.tell()
        data: bytes = self._file.read(size)
        return (
            data
            if kept >= len(data)
            else (data[: max(kept, 0)] + self._footer[max(-kept, 0) :])[: len(data)]
        )


def _narrow(message: bytearray, root: int, schema_slot: int) -> Signs:
    """Change a schema, which pyarrow has found to be a sound flatbuffer, in place."""

    def number(at: int, code: str = "<i") -> int:
        return int(struct.unpack_from(code, message, at)[0])

    def slot(table: int, index: int) -> int:
        layout, at = table - number(table), 4 + 2 * index
        offset = number(layout + at, "<H") if at < number(layout, "<H") else 0
        return offset and table + offset

    def target(at: int) -> int:
        return at + number(at)

    schema = target(slot(target(root), schema_slot))
    fields, signs = target(slot(schema, _SCHEMA_FIELDS)), Signs()
    for field in (target(fields + 4 + 4 * i) for i in range(number(fields))):
        tag, kind = slot(field, _FIELD_TAG), target(slot(field, _FIELD_TYPE))
        if message[tag] == _INT and number(width := slot(kind, _INT_WIDTH)) == 128:
            name, sign = target(slot(field, _FIELD_NAME)), slot(kind, _INT_IS_SIGNED)
            spelled = message[name + 4 : name + 4 + number(name)].decode(errors="replace")
            signs[spelled] = bool(sign and message[sign])
            message[tag] = _FIXED_SIZE_BINARY
            struct.pack_into("<i", message, width, 16)
    return signs
