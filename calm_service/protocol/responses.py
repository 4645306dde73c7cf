"""Reading a `ScoreResponse` as `Scores`."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import join_fields, split_fields
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.description import from_scalar
from calm_service.scoring.scores import Reasons, Scores

# The lists' field numbers. A packed list of fixed-width numbers is a raw array, and so is one of
# varints below 128.
_SCORE, _PROBABILITY, _CLASS, _FLAGS, _CONTRIBUTIONS, _FEATURES, _REGIONS, _AMOUNTS = range(1, 9)
_PREDICTION = pb.ScoreResponse.PREDICTION_FIELD_NUMBER
_TERM_VALUES = pb.ScoreResponse.TERM_VALUES_FIELD_NUMBER
_LISTS = bytes([*range(_SCORE, _AMOUNTS + 1), _PREDICTION, _TERM_VALUES])
_FLOAT, _INTEGER, _BYTE = np.dtype("<f8"), np.dtype("<i4"), np.dtype("u1")
_LONGEST_REMEMBERED = 1024


class Footer(NamedTuple):
    """A reply, less its lists. Replies share it, so nothing in it may be changed."""

    rows: int
    error: pb.Error | None
    warning: str
    classes: NDArray[Any] | None
    outputs: tuple[int, ...]
    """The length of the classes' axis, where a model has a score for each class."""
    feature_count: int
    term_count: int
    reason_count: int
    missing: dict[str, int]
    unseen: dict[str, int]
    version: int
    digest: str
    calibrator_revision: int


class Response(NamedTuple):
    """A reply whose lists are not yet copied."""

    footer: Footer
    lists: dict[int, memoryview]
    """By field number, left where they arrived."""


def parse_response(data: bytes | memoryview) -> Response:
    """Split an encoded reply."""
    lists, rest = split_fields(data, _LISTS)
    return Response((_remembered if len(rest) <= _LONGEST_REMEMBERED else _footer)(rest), lists)


def _footer(data: bytes) -> Footer:
    message = pb.ScoreResponse.FromString(data)
    return Footer(
        message.rows,
        message.error if message.HasField("error") else None,
        message.warning,
        np.array([from_scalar(label) for label in message.classes]) if message.classes else None,
        (message.output_count,) if message.output_count else (),
        message.feature_count,
        message.term_count,
        message.reason_count,
        {entry.feature: entry.count for entry in message.missing},
        {entry.feature: entry.count for entry in message.unseen},
        message.version,
        message.digest,
        message.calibrator_revision,
    )


# The replies to one caller mostly differ in nothing but their lists.
_remembered = lru_cache(maxsize=256)(_footer)


def read_scores(pieces: Sequence[Response]) -> Scores:
    """Join the replies to the pieces of one batch."""
    footer, lists = pieces[0]
    outputs, missing, unseen = footer.outputs, footer.missing, footer.unseen
    if len(pieces) > 1:
        missing = sum((Counter(piece.footer.missing) for piece in pieces), Counter())
        unseen = sum((Counter(piece.footer.unseen) for piece in pieces), Counter())
    score = _array(pieces, _SCORE, _FLOAT, outputs)
    probability = contributions = term_values = reasons = None
    if footer.classes is not None:
        probability = _array(pieces, _PROBABILITY, _FLOAT, outputs)
        prediction = footer.classes.take(_class_indexes(pieces))
    else:
        prediction = _array(pieces, _PREDICTION, _FLOAT) if _PREDICTION in lists else score.copy()
    if footer.feature_count:
        contributions = _array(pieces, _CONTRIBUTIONS, _FLOAT, (*outputs, footer.feature_count))
    if footer.term_count:
        term_values = _array(pieces, _TERM_VALUES, _FLOAT, (*outputs, footer.term_count))
    if footer.reason_count:
        ranks = (_FEATURES, _INTEGER), (_REGIONS, _INTEGER), (_AMOUNTS, _FLOAT)
        outer = (footer.reason_count,)
        reasons = Reasons(*(_array(pieces, field, dtype, outer) for field, dtype in ranks))
    return Scores(
        prediction=prediction,
        score=score,
        probability=probability,
        contributions=contributions,
        term_values=term_values,
        reasons=reasons,
        flags=_array(pieces, _FLAGS, _BYTE),
        missing=dict(missing),
        unseen=dict(unseen),
        digest=footer.digest,
        version=footer.version,
        calibrator_revision=footer.calibrator_revision,
    )


def _array(
    pieces: Sequence[Response], field: int, dtype: np.dtype[Any], outer: tuple[int, ...] = ()
) -> NDArray[Any]:
    """A list that is stored as (*outer, rows), with its axes reversed so that rows come first.

    It is a copy, so that it is aligned and the caller may write to it.
    """
    if len(pieces) == 1 and not outer:
        return np.frombuffer(bytearray(pieces[0].lists[field]), dtype)
    blocks = [np.frombuffer(p.lists[field], dtype).reshape(*outer, p.footer.rows) for p in pieces]
    return np.concatenate(blocks, axis=-1).T


def _class_indexes(pieces: Sequence[Response]) -> NDArray[Any]:
    digits = b"".join(piece.lists[_CLASS] for piece in pieces)
    if len(digits) == sum(piece.footer.rows for piece in pieces):
        return np.frombuffer(digits, _BYTE)
    # An index from 128 on takes several bytes, which protobuf decodes.
    message = pb.ScoreResponse.FromString(join_fields([(_CLASS, digits)], b""))
    return np.array(message.class_index)
