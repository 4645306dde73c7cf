"""Fuzzes `calm.v1.Scoring/Score`, from a request's bytes to its reply's.

The twin is protobuf's own parser, pyarrow with full validation, and `Model.score_batch`.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from calm_service import Model, Scores
from calm_service.data.columns import match_names
from calm_service.generated import scoring_pb2 as pb
from fuzz import cells
from fuzz.arrow_streams import arrow_stream
from fuzz.cells import WORDS, rarely
from fuzz.driver import EXTREMES, Fuzzer, spoiled
from fuzz.local_worker import MODELS, local_worker, outcome

_ROW_TYPES = {"float64_rows": "<f8", "float32_rows": "<f4"}
_LISTS = {
    "numbers": pa.float64(),
    "integers": pa.int64(),
    "booleans": pa.bool_(),
    "texts": pa.string(),
}
_OPTIONS = {"contributions": True, "reasons": 2, "direction": 1, "strict": True, "id": "é"}


def generate(rng: random.Random, served: str | None = None) -> bytes:
    served = served or rng.choice(list(MODELS))
    options = dict(rng.sample(list(_OPTIONS.items()), rng.choice([0, 0, 1, 3])))
    if rng.random() < 0.04:
        field = rng.choice(["width", "reasons", "version", "continues", "direction"])
        options[field] = rng.choice(EXTREMES[:-1])
    parts = [_batch(rng, MODELS[served]) for _ in range(rarely(rng, 1, [0, 2], 0.04))]
    # Joined messages are one message, so fields come in any order, and some twice.
    parts.insert(
        rng.choice([0, 2, 2]), pb.ScoreRequest(model=rarely(rng, served, WORDS), **options)
    )
    data = b"".join(part.SerializeToString() for part in parts)
    return spoiled(data, rng) if rng.random() < 0.05 else data


def _batch(rng: random.Random, model: Model) -> pb.ScoreRequest:
    names, rows, form = list(model.input_names), cells.row_count(rng), rng.random()
    width = len(names) if form < 0.1 or rng.random() < 0.2 else 0
    if form < 0.1:
        field, dtype = rng.choice(list(_ROW_TYPES.items()))
        with np.errstate(over="ignore"):
            values = np.array(cells.numbers(rng, rows * width), dtype)
        return pb.ScoreRequest(width=width, **{field: values.tobytes()})
    if not width and rng.random() < 0.5:
        names = rng.sample([*names, "spare"], len(names) + 1)
    if form < 0.25:
        return pb.ScoreRequest(width=width, columns=[_column(rng, rows, model, n) for n in names])
    stream = arrow_stream(rng, model, names)
    if rng.random() < 0.4:
        # The schema comes first, and is most of a small stream: spare it half of the time.
        kept = rng.choice([0, 8 + int.from_bytes(stream[4:8], "little")])
        stream = stream[:kept] + spoiled(stream[kept:], rng)
    return pb.ScoreRequest(width=width, arrow=stream)


def _column(rng: random.Random, rows: int, model: Model, name: str) -> pb.Column:
    rows = rarely(rng, rows, [0, 1, 13])
    lists = {
        "numbers": cells.numbers(rng, rows),
        "integers": rng.choices([0, 1, 2, 2**63 - 1, -(2**63)], k=rows),
        "booleans": rng.choices([False, True], k=rows),
        "texts": cells.texts(rng, rows, model, name),
    }
    return pb.Column(
        name=rarely(rng, name, [*WORDS, name.upper(), "plan"]),
        nulls=rarely(rng, rng.sample(range(rows), rng.choice([0, rows // 2])), [EXTREMES]),
        **{kind: lists[kind] for kind in rng.sample(list(lists), rarely(rng, 1, [0, 2]))},
    )


def _table(request: pb.ScoreRequest, model: Model):
    form = request.WhichOneof("packed")
    assert bool(form) != bool(request.columns)
    if form in _ROW_TYPES:
        return np.frombuffer(getattr(request, form), _ROW_TYPES[form]).reshape(-1, request.width)
    if form:
        sent, read = pa.ipc.open_stream(request.arrow).schema.names, partial(_read, request.arrow)
    else:
        sent, read = [c.name for c in request.columns], lambda i: _listed(request.columns[i])
    if request.width:
        assert request.width == len(sent)
        indexes = range(len(sent))
    else:
        indexes = match_names(sent, model.input_names)
    return dict(zip(model.input_names, map(read, indexes), strict=True))


def _read(stream: bytes, index: int):
    """One column alone, since the worker does not look at those that the model does not take."""
    options = pa.ipc.IpcReadOptions(included_fields=[index])
    return _rebuilt(pa.ipc.open_stream(stream, options=options).read_all().column(0))


def _rebuilt(column: pa.ChunkedArray):
    """Through Python's values where it has them, so that none of the request's buffers is left."""
    column.validate(full=True)
    if not len(column):  # The worker has no value to refuse, whatever its type.
        return np.empty(0)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if pa.types.is_temporal(kind) or pa.types.is_decimal(kind) or kind == pa.float16():
        return column
    return pa.array(column.to_pylist(), kind)


def _listed(column: pb.Column) -> pa.Array:
    (kind,) = [kind for kind in _LISTS if getattr(column, kind)] or ["texts"]
    values = list(getattr(column, kind))
    for row in column.nulls:
        values[row] = None
    return pa.array(values, _LISTS[kind])


def _compare(data: bytes, reply: bytes) -> str:
    request = pb.ScoreRequest.FromString(data)
    model = MODELS[request.model]
    scores = model.score_batch(
        _table(request, model),
        contributions=request.contributions,
        reasons=request.reasons,
        direction=("up", "down", "either")[request.direction],
        strict=request.strict,
    )
    response = pb.ScoreResponse.FromString(reply)
    assert (response.id, response.rows, response.digest) == (request.id, len(scores), model.digest)
    for field, expected in _lists(scores, model).items():
        listed = [] if expected is None else expected.ravel("F")
        np.testing.assert_array_equal(getattr(response, field)[:], listed, field)
    for told, counts in ((response.missing, scores.missing), (response.unseen, scores.unseen)):
        assert {entry.feature: entry.count for entry in told} == counts
    return "scored: " + (request.WhichOneof("packed") or "columns")


def _lists(scores: Scores, model: Model) -> dict:
    reasons = scores.reasons
    return {
        "score": scores.score,
        "probability": scores.probability,
        "class_index": model.classes and scores.prediction == model.classes[1],
        "flags": scores.flags,
        "contributions": scores.contributions,
        "reason_features": reasons and reasons.feature,
        "reason_regions": reasons and reasons.region,
        "reason_amounts": reasons and reasons.amount,
    }


@contextmanager
def fuzzer() -> Iterator[Fuzzer]:
    with local_worker() as ask:
        yield Fuzzer(generate, partial(outcome, partial(ask, "/calm.v1.Scoring/Score"), _compare))


if __name__ == "__main__":
    with fuzzer() as running:
        running.main()
