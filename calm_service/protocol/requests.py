"""Writing a `ScoreRequest`, with one copy of its batch."""

import sys
from functools import lru_cache
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service._kernels import join_fields, join_stream
from calm_service.data.arrow_schema import layout_of
from calm_service.errors import InputError
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Options

EDITION = 2
"""The edition of `scoring.proto` whose replies this release reads."""

ROW_FIELDS: dict[np.dtype[Any], int] = {
    np.dtype("<f8"): pb.ScoreRequest.FLOAT64_ROWS_FIELD_NUMBER,
    np.dtype("<f4"): pb.ScoreRequest.FLOAT32_ROWS_FIELD_NUMBER,
}
"""The field for a matrix of each type that can be sent as it is."""

_DIRECTIONS = {"up": pb.DIRECTION_UP, "down": pb.DIRECTION_DOWN, "either": pb.DIRECTION_EITHER}


class Tags(NamedTuple):
    """What a request says for the decision log and for a route. Either may be empty."""

    id_column: str = ""
    routing_key: str = ""

    @classmethod
    def of(cls, id_column: object, routing_key: object) -> "Tags":
        """From a caller's keywords."""
        if not isinstance(id_column, str | None):
            raise InputError(f"id_column is a column's name, not a {type(id_column).__name__}")
        if not isinstance(routing_key, str | int | np.integer | UUID | None):
            raise InputError(
                f"routing_key is text or an integer, not a {type(routing_key).__name__}"
            )
        return cls(id_column or "", "" if routing_key is None else str(routing_key))


NO_TAGS = Tags()


@lru_cache(maxsize=64)
def request_header(
    model: str,
    version: int | None,
    width: int,
    options: Options,
    continues: bool = False,
    tags: Tags = NO_TAGS,
) -> bytes:
    """A request without its batch, encoded. The parameters are its fields."""
    return pb.ScoreRequest(
        edition=EDITION,
        model=model,
        version=version,
        width=width,
        contributions=bool(options.contributions),
        term_values=bool(options.term_values),
        reasons=int(options.reasons),
        direction=_DIRECTIONS[options.direction],
        strict=bool(options.strict),
        continues=continues,
        **tags._asdict(),
    ).SerializeToString()


def matrix_request(matrix: NDArray[Any], header: bytes) -> bytes:
    """The request of `header`, with a matrix whose type is in `ROW_FIELDS`."""
    return join_fields([(ROW_FIELDS[matrix.dtype], matrix.ravel())], header)


def arrow_request(batch: pa.RecordBatch, header: bytes) -> bytes:
    """The request of `header`, with a batch that has no nested columns and no views."""
    request = small_arrow_request(batch, header, sys.maxsize)
    assert request is not None
    return request


def small_arrow_request(batch: pa.RecordBatch, header: bytes, most_bytes: int) -> bytes | None:
    """As `arrow_request`, or `None` if the batch takes more than `most_bytes`.

    This is quicker than asking pyarrow for the size of a slice.
    """
    kind = layout_of(batch.schema).plain
    assert kind is not None
    return join_stream(pb.ScoreRequest.ARROW_FIELD_NUMBER, batch, kind, header, most_bytes)
