"""Looking over a large request's fields before protobuf parses, and so copies, it."""

from typing import Any

from grpc import StatusCode

from calm_service.storage.field_walk import fields, has_more_fields
from calm_service.wire.status import Refusal

MAX_FIELDS = 1 << 17

# A field takes at least two bytes. Up to this size, parsing is also quicker than looking.
_SMALL_BYTES = 2 * MAX_FIELDS


def refuse_too_many_fields(data: bytes, message_type: Any) -> None:
    if has_more_fields(data, message_type, MAX_FIELDS):
        raise _too_many_fields()


def split_trailing(data: bytes, wanted: int) -> tuple[bytes, list[memoryview]]:
    """The message without the run of the `bytes` field `wanted` that ends it, and that run."""
    if len(data) <= _SMALL_BYTES:
        return data, []
    head, run = 0, []
    for count, (end, number, contents) in enumerate(fields(memoryview(data))):
        if count == MAX_FIELDS:
            raise _too_many_fields()
        if number == wanted and contents is not None:
            run.append(contents)
        else:
            head, run = end, []
    return data[:head], run


def _too_many_fields() -> Refusal:
    reason = f"the request has more than {MAX_FIELDS:,} fields"
    return Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
