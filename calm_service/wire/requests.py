"""Reading a `ScoreRequest`, which may hold anything."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calm_service._kernels import split_fields
from calm_service.errors import InputError, quoted
from calm_service.generated import scoring_pb2 as pb
from calm_service.model.definition import MAX_FEATURES
from calm_service.scoring.model import Model
from calm_service.scoring.scores import Direction
from calm_service.wire.arrow import arrow_batch
from calm_service.wire.batch import Batch, Options, input_indexes
from calm_service.wire.bundles import BadBundle
from calm_service.wire.field_scan import refuse_too_many_fields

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

_LAST_PACKED = max(ARROW, *ROW_TYPES)
_LONGEST_REMEMBERED = 512
_LIST_TYPES = {
    pb.Column.NUMBERS_FIELD_NUMBER: "<f8",
    pb.Column.INTEGERS_FIELD_NUMBER: "<i8",
    pb.Column.BOOLEANS_FIELD_NUMBER: "?",
}


class Header(NamedTuple):
    """A request, less its packed batch."""

    model: str
    version: int | None
    id: str
    continues: bool
    width: int
    options: Options | int
    """Or else the direction's number, which is unknown."""
    columns: Sequence[pb.Column]


class Request(NamedTuple):
    header: Header
    packed: dict[int, memoryview]
    """The fields of `ScoreRequest.packed`, by number, left where they arrived."""

    def options(self) -> Options:
        if isinstance(options := self.header.options, int):
            raise InputError(f"the direction {options} is none of up, down and either")
        return options

    def batch(self) -> Batch:
        columns, width = self.header.columns, self.header.width
        if len(self.packed) + bool(columns) != 1:
            raise InputError("a request needs just one of columns, arrow and float64/32_rows")
        if columns:
            return _plain_batch(columns, width)
        ((field, data),) = self.packed.items()
        if field == ARROW:
            return arrow_batch(data, width)
        return _row_batch(data, ROW_TYPES[field], width)


def parse_request(data: bytes | memoryview) -> Request:
    packed, rest = split_fields(data, _LAST_PACKED)
    # The requests of one caller mostly differ in nothing but their batch.
    parse = _remembered if packed and len(rest) <= _LONGEST_REMEMBERED else _parse
    header, late = parse(rest)
    return Request(header, late or packed)


def _parse(data: bytes) -> Request:
    refuse_too_many_fields(data, pb.ScoreRequest.DESCRIPTOR)
    message, packed = pb.ScoreRequest.FromString(data), {}
    if message.bundle:
        raise BadBundle
    if len(message.columns) > MAX_FEATURES:
        raise InputError(f"the batch has more than {MAX_FEATURES:,} columns")
    if name := message.WhichOneof("packed"):
        packed[message.DESCRIPTOR.fields_by_name[name].number] = memoryview(getattr(message, name))
    direction = DIRECTIONS.get(message.direction)
    header = Header(
        message.model,
        message.version if message.HasField("version") else None,
        message.id,
        message.continues,
        message.width,
        Options(message.contributions, message.reasons, direction, message.strict)
        if direction
        else message.direction,
        message.columns or (),
    )
    return Request(header, packed)


_remembered = lru_cache(maxsize=256)(_parse)


def _row_batch(data: memoryview, dtype: np.dtype[Any], width: int) -> Batch:
    if not width or len(data) % (width * dtype.itemsize):
        raise InputError(f"{len(data):,} bytes are not whole rows of {dtype} at a width of {width}")
    rows = np.frombuffer(data, dtype).reshape(-1, width)
    return Batch(len(rows), len(data), lambda model: rows)


def _plain_batch(columns: Sequence[pb.Column], width: int) -> Batch:
    lengths = [_length(column) for column in columns]
    for column, length in zip(columns, lengths, strict=True):
        if length != lengths[0]:
            raise InputError(
                f"{quoted(column.name)} has {length:,} values, "
                f"but {quoted(columns[0].name)} has {lengths[0]:,}",
            )

    def read(model: Model) -> dict[str, Any]:
        wanted = input_indexes([column.name for column in columns], width, model.input_names)
        return {name: _array(columns[i]) for name, i in zip(model.input_names, wanted, strict=True)}

    return Batch(lengths[0], sum(c.ByteSize() for c in columns) + 8 * sum(lengths), read)


def _length(column: pb.Column) -> int:
    lengths = len(column.numbers), len(column.integers), len(column.booleans), len(column.texts)
    if max(lengths) != sum(lengths):
        raise InputError(f"{quoted(column.name)} has values of more than one type")
    return max(lengths)


def _array(column: pb.Column) -> Any:
    # protobuf hands out a list only an element at a time, but writes it as one raw buffer.
    lists, _ = split_fields(column.SerializeToString(), max(_LIST_TYPES))
    arrays = [np.frombuffer(data, _LIST_TYPES[field]) for field, data in lists.items()]
    values = arrays[0] if arrays else pa.array(list(column.texts), pa.string())
    if not column.nulls:
        return values
    nulls, mask = np.array(column.nulls), np.zeros(len(values), bool)
    if nulls.max() >= len(values):
        raise InputError(f"{quoted(column.name)} has a null at row {nulls.max()}, past its end")
    mask[nulls] = True
    return pa.array(values if arrays else list(column.texts), mask=mask)
