"""`Scores` to a `ScoreResponse` and back."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service.generated import scoring_pb2 as pb
from calm_service.model.schema import Level
from calm_service.scoring.scores import Reasons, Scores
from calm_service.wire.description import from_scalar, to_scalar
from calm_service.wire.framing import join_fields, split_fields

# The lists' field numbers. A varint below 128 is one byte, so each list is a raw array.
_LISTS = range(1, 9)
_SCORE, _PROBABILITY, _CLASS, _FLAGS, _CONTRIBUTIONS, _FEATURES, _REGIONS, _AMOUNTS = _LISTS


class Response(NamedTuple):
    message: pb.ScoreResponse
    lists: dict[int, memoryview]
    """Its lists, by field number, left where they arrived."""


def encode_response(
    scores: Scores, classes: Sequence[Level] | None, id: str, version: int
) -> bytes:
    message = pb.ScoreResponse(
        id=id,
        rows=len(scores),
        version=version,
        digest=scores.digest,
        calibrator_revision=scores.calibrator_revision,
    )
    for feature, count in scores.missing.items():
        message.missing.add(feature=feature, count=count)
    for feature, count in scores.unseen.items():
        message.unseen.add(feature=feature, count=count)
    lists: dict[int, Any] = {_SCORE: scores.score, _FLAGS: scores.flags}
    if classes is not None and scores.probability is not None:
        message.classes.extend(map(to_scalar, classes))
        lists[_PROBABILITY] = scores.probability
        lists[_CLASS] = scores.probability > 0.5
    if scores.contributions is not None:
        message.features = scores.contributions.shape[1]
        lists[_CONTRIBUTIONS] = scores.contributions
    if reasons := scores.reasons:
        message.reasons = reasons.amount.shape[1]
        lists |= {_FEATURES: reasons.feature, _REGIONS: reasons.region, _AMOUNTS: reasons.amount}
    return join_fields(message, {field: [array.ravel("F")] for field, array in lists.items()})


def parse_response(data: bytes) -> Response:
    lists, rest = split_fields(data, _LISTS)
    return Response(pb.ScoreResponse.FromString(rest), lists)  # type: ignore[arg-type]


def read_scores(pieces: Sequence[Response]) -> Scores:
    """Join the replies to the pieces of one batch."""
    first = pieces[0].message

    def joined(field: int, dtype: str) -> NDArray[Any]:
        return np.frombuffer(bytearray().join([piece.lists[field] for piece in pieces]), dtype)

    def matrix(field: int, dtype: str, width: int) -> NDArray[Any]:
        blocks = [np.frombuffer(ls[field], dtype).reshape(width, m.rows) for m, ls in pieces]
        return np.concatenate(blocks, axis=1).T

    def counts(kind: str) -> dict[str, int]:
        totals: dict[str, int] = {}
        for piece in pieces:
            for entry in getattr(piece.message, kind):
                totals[entry.feature] = totals.get(entry.feature, 0) + entry.count
        return totals

    score, probability, contributions, reasons = joined(_SCORE, "<f8"), None, None, None
    if first.classes:
        probability = joined(_PROBABILITY, "<f8")
        labels = np.array([from_scalar(label) for label in first.classes])
        prediction = labels.take(joined(_CLASS, "u1"))
    else:
        prediction = joined(_SCORE, "<f8")
    if first.features:
        contributions = matrix(_CONTRIBUTIONS, "<f8", first.features)
    if k := first.reasons:
        reasons = Reasons(
            matrix(_FEATURES, "<i4", k), matrix(_REGIONS, "<i4", k), matrix(_AMOUNTS, "<f8", k)
        )
    return Scores(
        prediction=prediction,
        score=score,
        probability=probability,
        contributions=contributions,
        reasons=reasons,
        flags=joined(_FLAGS, "u1"),
        missing=counts("missing"),
        unseen=counts("unseen"),
        digest=first.digest,
        calibrator_revision=first.calibrator_revision,
    )
