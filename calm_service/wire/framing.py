"""A message's large fields, written with one copy and read with none.

protobuf's library would copy each twice more, which costs as much as scoring it. `bytes` and
packed lists are both a tag, a length and the raw contents, and fields may come in any order.
"""

from collections.abc import Container, Iterable, Mapping
from typing import Any

from google.protobuf.message import Message

_LENGTH_DELIMITED = 2


class Parts(list[Any]):
    """Buffers that are one value together. As a file, it keeps what it is given uncopied."""

    closed = False
    write = list.append


def join_fields(message: Message, fields: Mapping[int, Iterable[Any]]) -> bytes:
    """Serialize `message`, after an occurrence of each field for each of its C-order buffers."""
    parts: list[Any] = []
    for number, buffers in fields.items():
        for buffer in buffers:
            views = [memoryview(b) for b in (buffer if isinstance(buffer, Parts) else [buffer])]
            length = sum([view.nbytes for view in views])
            parts += (_varint(number << 3 | _LENGTH_DELIMITED), _varint(length), *views)
    parts.append(message.SerializeToString())
    return b"".join(parts)


def split_fields(data: bytes, numbers: Container[int]) -> tuple[dict[int, memoryview], memoryview]:
    """The fields among `numbers` (all below 16) that `data` starts with, and the rest of it.

    Whatever is repeated, out of place or malformed stays in the rest, for protobuf to judge.
    """
    view, fields, start = memoryview(data), {}, 0
    while start < len(data):
        number, kind = divmod(data[start], 8)
        if kind != _LENGTH_DELIMITED or number not in numbers or number in fields:
            break
        length, end = _read_length(data, start + 1)
        if end + length > len(data):
            break
        start = end + length
        fields[number] = view[end:start]
    return fields, view[start:]


def _varint(value: int) -> bytes:
    digits = []
    while value > 0x7F:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes((*digits, value))


def _read_length(data: bytes, start: int) -> tuple[int, int]:
    """The varint at `start` and its end, which is past the data's if it is cut short."""
    length = 0
    for index, digit in enumerate(data[start : start + 5]):
        length |= (digit & 0x7F) << 7 * index
        if digit < 0x80:
            return length, start + index + 1
    return 0, len(data) + 1
