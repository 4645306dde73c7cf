"""Walking over a serialized message's fields, before protobuf parses and so copies it."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def has_more_fields(data: bytes, message_type: Any, limit: int) -> bool:
    """An empty submessage takes two bytes when serialized, and about a hundred once parsed.

    Lists of numbers or texts, in a message that holds no submessage, are not counted.
    """
    if len(data) <= 2 * limit:
        return False
    waiting, count = [(message_type, memoryview(data))], 0
    while waiting:
        descriptor, view = waiting.pop()
        nested = {f.number: f.message_type for f in descriptor.fields if f.message_type}
        for _, number, contents in fields(view) if nested else ():
            if (count := count + 1) > limit:
                return True
            if contents and number in nested:
                waiting.append((nested[number], contents))
    return False


def fields(view: memoryview) -> Iterator[tuple[int, int, memoryview | None]]:
    """Each field's end, its number and, if it is length-delimited, its contents."""
    at = 0
    while at < len(view):
        tag, at = _varint(view, at)
        number, kind = divmod(tag, 8)
        contents = None
        if kind == _VARINT:
            _, at = _varint(view, at)
        elif kind == _LENGTH_DELIMITED:
            length, start = _varint(view, at)
            at = start + length
            contents = view[start:at]
        elif kind in _FIXED_BYTES:
            at += _FIXED_BYTES[kind]
        else:
            raise DecodeError
        if at > len(view):
            raise DecodeError
        yield at, number, contents


def _varint(view: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, digit in enumerate(view[start : start + 10]):
        value |= (digit & 0x7F) << 7 * index
        if digit < 0x80:
            return value, start + index + 1
    raise DecodeError
