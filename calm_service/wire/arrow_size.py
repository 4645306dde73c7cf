"""What an Arrow IPC stream will decode to, read from its headers.

pyarrow decompresses a batch as it reads it, with no limit, and shows none of these figures
beforehand. The headers are flatbuffers, laid out by Arrow's Message.fbs.
"""

import struct
from functools import lru_cache
from typing import NamedTuple

from calm_service.errors import InputError

_MAX_MESSAGES = 10_000
_LONGEST_CACHED_HEADER = 8192

_CONTINUATION = -1
_VERSION_5 = 4
_SCHEMA, _DICTIONARY, _RECORD_BATCH = 1, 2, 3

_PREFIX = struct.Struct("<iI")


class _Header(NamedTuple):
    kind: int
    body_bytes: int
    rows: int = 0
    plain_bytes: int = 0
    compressed_at: tuple[int, ...] = ()


def measure_stream(data: memoryview) -> tuple[int, int]:
    """The stream's rows, and its decoded bytes."""
    if bytes(data[:6]) == b"ARROW1":
        raise InputError("the batch is in Arrow's file format: send the stream format")
    try:
        return _measure(data)
    except (struct.error, OverflowError):
        raise InputError("the Arrow stream is cut short or damaged") from None


def _measure(data: memoryview) -> tuple[int, int]:
    rows = size = dictionaries = start = 0
    for _ in range(_MAX_MESSAGES):
        marker, length = _PREFIX.unpack_from(data, start) if start != len(data) else (-1, 0)
        if marker != _CONTINUATION:
            raise InputError("the batch is not an Arrow IPC stream")
        if not length:
            if start + _PREFIX.size < len(data):
                raise InputError("the Arrow stream is followed by other bytes")
            return rows, max(size, dictionaries)
        body = start + _PREFIX.size + length
        # The batches of one stream mostly have the same headers.
        parse = _cached_header if length <= _LONGEST_CACHED_HEADER else _header
        header = parse(bytes(data[body - length : body]))
        decoded = header.plain_bytes
        for offset in header.compressed_at:
            decoded += max(struct.unpack_from("<q", data, body + offset)[0], 0)
        if header.kind == _DICTIONARY:
            dictionaries += decoded + 8 * header.rows
        elif header.kind == _RECORD_BATCH:
            # Each record batch may come to hold a copy of the dictionaries.
            rows, size = rows + header.rows, size + decoded + dictionaries
        start = body + header.body_bytes
    raise InputError(f"the Arrow stream has more than {_MAX_MESSAGES:,} messages")


def _header(data: bytes) -> _Header:
    message = _Table(data, 0)
    if message.scalar(0, "<h") != _VERSION_5:
        raise InputError("the Arrow stream's metadata is not of version 5")
    kind, body_bytes = message.scalar(1, "<B"), message.scalar(3, "<Q")
    if kind == _SCHEMA:
        return _Header(kind, 0)
    if kind not in (_DICTIONARY, _RECORD_BATCH):
        raise InputError("the Arrow stream holds something other than record batches")
    batch = message.table(2) if kind == _RECORD_BATCH else message.table(2).table(1)
    buffers = batch.pairs(2)
    compressed = tuple(at for at, length in buffers if length) if batch.find(3) else ()
    plain_bytes = sum(length for _, length in buffers)
    return _Header(kind, body_bytes, batch.scalar(0, "<Q"), plain_bytes, compressed)


_cached_header = lru_cache(maxsize=256)(_header)


class _Table:
    """The flatbuffer table that the offset at `pointer` leads to. Fields go by their index."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)
        self._vtable = self._start - self._read("<i", self._start)

    def find(self, field: int) -> int:
        """The field's position, or 0 where it is absent."""
        slot = 4 + 2 * field
        present = slot < self._read("<H", self._vtable)
        offset = self._read("<H", self._vtable + slot) if present else 0
        return offset and self._start + offset

    def scalar(self, field: int, layout: str) -> int:
        position = self.find(field)
        return position and self._read(layout, position)

    def table(self, field: int) -> "_Table":
        return _Table(self._data, self.find(field))

    def pairs(self, field: int) -> list[tuple[int, int]]:
        """A vector of (offset, length)."""
        if not (position := self.find(field)):
            return []
        vector = position + self._read("<I", position)
        end = vector + 4 + 16 * self._read("<I", vector)
        return list(struct.iter_unpack("<QQ", self._data[vector + 4 : end]))

    def _read(self, layout: str, position: int) -> int:
        if position < 0:
            raise struct.error
        return int(struct.unpack_from(layout, self._data, position)[0])
