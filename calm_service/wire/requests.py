"""Reading a `ScoreRequest`, which may hold anything."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calm_service.errors import InputError, quoted
from calm_service.generated import scoring_pb2 as pb
from calm_service.model.definition import MAX_FEATURES
from calm_service.scoring.model import Model
from calm_service.scoring.scores import Direction
from calm_service.wire.arrow import arrow_batch
from calm_service.wire.batch import Batch, Options, input_indexes
from calm_service.wire.field_scan import refuse_too_many_fields
from calm_service.wire.framing import split_fields

ARROW = pb.ScoreRequest.ARROW_FIELD_NUMBER
ROW_TYPES: dict[int, np.dtype[Any]] = {
    pb.ScoreRequest.FLOAT64_ROWS_FIELD_NUMBER: np.dtype("<f8"),
    pb.ScoreRequest.FLOAT32_ROWS_FIELD_NUMBER: np.dtype("<f4"),
}
DIRECTIONS: dict[int, Direction] = {
    pb.DIRECTION_UP: "up",
    pb.DIRECTION_DOWN: "down",
    pb.DIRECTION_EITHER: "either",
}

_PACKED = {ARROW, *ROW_TYPES}
_LIST_TYPES = {
    pb.Column.NUMBERS_FIELD_NUMBER: "<f8",
    pb.Column.INTEGERS_FIELD_NUMBER: "<i8",
    pb.Column.BOOLEANS_FIELD_NUMBER: "?",
}


class Request(NamedTuple):
    message: pb.ScoreRequest
    packed: dict[int, memoryview]
    """The fields of `message.packed`, by number, left where they arrived."""

    def options(self) -> Options:
        message = self.message
        if message.direction not in DIRECTIONS:
            raise InputError(f"the direction {message.direction} is none of up, down and either")
        direction = DIRECTIONS[message.direction]
        return Options(message.contributions, message.reasons, direction, message.strict)

    def batch(self) -> Batch:
        message, width = self.message, self.message.width
        if len(self.packed) + bool(message.columns) != 1:
            raise InputError("a request needs just one of columns, arrow and float64/32_rows")
        if message.columns:
            return _plain_batch(message.columns, width, message.ByteSize())
        ((field, data),) = self.packed.items()
        if field == ARROW:
            return arrow_batch(data, width)
        return _row_batch(data, ROW_TYPES[field], width)


def parse_request(data: bytes) -> Request:
    packed, view = split_fields(data, _PACKED)
    rest = bytes(view) if packed else data
    refuse_too_many_fields(rest, pb.ScoreRequest.DESCRIPTOR)
    message = pb.ScoreRequest.FromString(rest)
    if len(message.columns) > MAX_FEATURES:
        raise InputError(f"the batch has more than {MAX_FEATURES:,} columns")
    if late := message.WhichOneof("packed"):
        packed = {
            message.DESCRIPTOR.fields_by_name[late].number: memoryview(getattr(message, late))
        }
    return Request(message, packed)


def _row_batch(data: memoryview, dtype: np.dtype[Any], width: int) -> Batch:
    if not width or len(data) % (width * dtype.itemsize):
        raise InputError(f"{len(data):,} bytes are not whole rows of {dtype} at a width of {width}")
    rows = np.frombuffer(data, dtype).reshape(-1, width)
    return Batch(len(rows), len(data), lambda model: rows)


def _plain_batch(columns: Sequence[pb.Column], width: int, size: int) -> Batch:
    lengths = [_length(column) for column in columns]
    for column, length in zip(columns, lengths, strict=True):
        if length != lengths[0]:
            raise InputError(
                f"{quoted(column.name)} has {length:,} values, "
                f"but {quoted(columns[0].name)} has {lengths[0]:,}",
            )

    def read(model: Model) -> dict[str, Any]:
        wanted = input_indexes([column.name for column in columns], width, model)
        return {name: _array(columns[i]) for name, i in zip(model.input_names, wanted, strict=True)}

    return Batch(lengths[0], size + 8 * sum(lengths), read)


def _length(column: pb.Column) -> int:
    lengths = len(column.numbers), len(column.integers), len(column.booleans), len(column.texts)
    if max(lengths) != sum(lengths):
        raise InputError(f"{quoted(column.name)} has values of more than one type")
    return max(lengths)


def _array(column: pb.Column) -> Any:
    # protobuf hands out a list only an element at a time, but writes it as one raw buffer.
    lists, _ = split_fields(column.SerializeToString(), _LIST_TYPES)
    arrays = [np.frombuffer(data, _LIST_TYPES[field]) for field, data in lists.items()]
    values = arrays[0] if arrays else pa.array(list(column.texts), pa.string())
    if not column.nulls:
        return values
    nulls, mask = np.array(column.nulls), np.zeros(len(values), bool)
    if nulls.max() >= len(values):
        raise InputError(f"{quoted(column.name)} has a null at row {nulls.max()}, past its end")
    mask[nulls] = True
    return pa.array(values if arrays else list(column.texts), mask=mask)
