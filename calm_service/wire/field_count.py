"""Refusing a message of too many parts before it is parsed.

An empty submessage takes two bytes on the wire and about a hundred once parsed, so a request
within the size limit could hold the event loop for seconds and take a gigabyte.
"""

from typing import Any

from google.protobuf.message import DecodeError
from grpc import StatusCode

from calm_service.wire.status import Refusal

MAX_FIELDS = 1 << 17

_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def refuse_too_many_fields(data: bytes, message_type: Any) -> None:
    """Lists of numbers or texts in a message that holds no submessage are not counted."""
    if len(data) <= 2 * MAX_FIELDS:
        return
    spans, fields = [(message_type, 0, len(data))], 0
    while spans:
        message, at, end = spans.pop()
        nested = {f.number: f.message_type for f in message.fields if f.message_type}
        while nested and at < end:
            if (fields := fields + 1) > MAX_FIELDS:
                reason = f"the request has more than {MAX_FIELDS:,} fields"
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
            tag, at = _varint(data, at)
            number, kind = divmod(tag, 8)
            if kind == _VARINT:
                _, at = _varint(data, at)
            elif kind == _LENGTH_DELIMITED:
                length, start = _varint(data, at)
                at = start + length
                if length and number in nested:
                    spans.append((nested[number], start, at))
            elif kind in _FIXED_BYTES:
                at += _FIXED_BYTES[kind]
            else:
                raise DecodeError


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for index, digit in enumerate(data[start : start + 10]):
        value |= (digit & 0x7F) << 7 * index
        if digit < 0x80:
            return value, start + index + 1
    raise DecodeError
