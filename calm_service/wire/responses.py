"""`Scores` to a `ScoreResponse` and back."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import join_fields, split_fields
from calm_service.generated import scoring_pb2 as pb
from calm_service.model.schema import Level
from calm_service.scoring.scores import Reasons, Scores
from calm_service.wire.description import from_scalar, to_scalar

# The lists' field numbers. A varint below 128 is one byte, so each list is a raw array.
_SCORE, _PROBABILITY, _CLASS, _FLAGS, _CONTRIBUTIONS, _FEATURES, _REGIONS, _AMOUNTS = range(1, 9)
_FLOAT, _INTEGER, _BYTE = np.dtype("<f8"), np.dtype("<i4"), np.dtype("u1")
_LONGEST_REMEMBERED = 1024


class Footer(NamedTuple):
    """A reply, less its lists. Replies share it, so nothing in it may be changed."""

    rows: int
    error: pb.Error | None
    warning: str
    classes: NDArray[Any] | None
    feature_count: int
    reason_count: int
    missing: dict[str, int]
    unseen: dict[str, int]
    version: int
    digest: str
    calibrator_revision: int


class Response(NamedTuple):
    footer: Footer
    lists: dict[int, memoryview]
    """By field number, left where they arrived."""


def encode_response(
    scores: Scores, classes: Sequence[Level] | None, id: str, version: int, warning: str = ""
) -> bytes:
    lists: list[tuple[int, Any]] = [(_SCORE, scores.score), (_FLAGS, scores.flags)]
    feature_count = reason_count = 0
    if scores.probability is not None:
        lists += (_PROBABILITY, scores.probability), (_CLASS, scores.probability > 0.5)
    if scores.contributions is not None:
        feature_count = scores.contributions.shape[1]
        lists.append((_CONTRIBUTIONS, scores.contributions.ravel("F")))
    if reasons := scores.reasons:
        reason_count = reasons.amount.shape[1]
        lists.append((_FEATURES, reasons.feature.ravel("F")))
        lists.append((_REGIONS, reasons.region.ravel("F")))
        lists.append((_AMOUNTS, reasons.amount.ravel("F")))
    shape = len(scores.score), feature_count, reason_count
    footer = _recurring(*shape, version, scores.digest, scores.calibrator_revision, *classes or ())
    if id or warning or scores.missing or scores.unseen:
        # Messages that follow each other are read as one.
        missing, unseen = (
            [pb.FeatureCount(feature=feature, count=count) for feature, count in counts.items()]
            for counts in (scores.missing, scores.unseen)
        )
        own = pb.ScoreResponse(id=id, warning=warning, missing=missing, unseen=unseen)
        footer += own.SerializeToString()
    return join_fields(lists, footer)


# Typed, since the classes 1, 1.0 and True are equal.
@lru_cache(maxsize=256, typed=True)
def _recurring(
    rows: int,
    features: int,
    reasons: int,
    version: int,
    digest: str,
    revision: int,
    *classes: Level,
) -> bytes:
    """The fields that one reply mostly shares with the next."""
    return pb.ScoreResponse(
        rows=rows,
        feature_count=features,
        reason_count=reasons,
        classes=map(to_scalar, classes),
        version=version,
        digest=digest,
        calibrator_revision=revision,
    ).SerializeToString()


def parse_response(data: bytes | memoryview) -> Response:
    lists, rest = split_fields(data, _AMOUNTS)
    return Response((_remembered if len(rest) <= _LONGEST_REMEMBERED else _footer)(rest), lists)


def _footer(data: bytes) -> Footer:
    message = pb.ScoreResponse.FromString(data)
    return Footer(
        message.rows,
        message.error if message.HasField("error") else None,
        message.warning,
        np.array([from_scalar(label) for label in message.classes]) if message.classes else None,
        message.feature_count,
        message.reason_count,
        {entry.feature: entry.count for entry in message.missing},
        {entry.feature: entry.count for entry in message.unseen},
        message.version,
        message.digest,
        message.calibrator_revision,
    )


_remembered = lru_cache(maxsize=256)(_footer)


def read_scores(pieces: Sequence[Response]) -> Scores:
    """Join the replies to the pieces of one batch."""
    footer, lists = pieces[0]
    missing, unseen = footer.missing, footer.unseen
    if len(pieces) > 1:
        lists = {f: memoryview(b"".join(p.lists[f] for p in pieces)) for f in lists if f <= _FLAGS}
        missing = sum((Counter(piece.footer.missing) for piece in pieces), Counter())
        unseen = sum((Counter(piece.footer.unseen) for piece in pieces), Counter())
    # Copies, so that they are aligned and the caller may write to them.
    score = np.frombuffer(bytearray(lists[_SCORE]), _FLOAT)
    probability = contributions = reasons = None
    if footer.classes is None:
        prediction = score.copy()
    else:
        probability = np.frombuffer(bytearray(lists[_PROBABILITY]), _FLOAT)
        prediction = footer.classes.take(np.frombuffer(lists[_CLASS], _BYTE))
    if footer.feature_count:
        contributions = _matrix(pieces, _CONTRIBUTIONS, _FLOAT, footer.feature_count)
    if k := footer.reason_count:
        ranks = (_FEATURES, _INTEGER), (_REGIONS, _INTEGER), (_AMOUNTS, _FLOAT)
        reasons = Reasons(*(_matrix(pieces, field, dtype, k) for field, dtype in ranks))
    return Scores(
        prediction=prediction,
        score=score,
        probability=probability,
        contributions=contributions,
        reasons=reasons,
        flags=np.frombuffer(bytearray(lists[_FLAGS]), _BYTE),
        missing=dict(missing),
        unseen=dict(unseen),
        digest=footer.digest,
        version=footer.version,
        calibrator_revision=footer.calibrator_revision,
    )


def _matrix(pieces: Sequence[Response], field: int, dtype: Any, width: int) -> NDArray[Any]:
    blocks = [np.frombuffer(ls[field], dtype).reshape(width, footer.rows) for footer, ls in pieces]
    return np.concatenate(blocks, axis=1).T
