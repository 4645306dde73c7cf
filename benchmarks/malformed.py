"""Generated `ScoreRequest`s for `tests.models.churn_model`, nearly all of them faulty."""

import decimal
import random
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_model, churn_table
from tests.workers import arrow_bytes

_ROWS = 5
_WORDS = ["", "basic", "7", "1e999", "many", "\0", "é" * 3000, "../churn", "churn"]
_EXTREMES = [0, 1, 3, 4, 5, 255, 2**31 - 1, 2**32 - 1]
_ODD_COLUMNS = [
    pa.nulls(_ROWS),
    pa.array([b"\xff"] * _ROWS),
    pa.array([b"ab"] * _ROWS, pa.binary(2)),
    pa.array(["a long enough text"] * _ROWS, pa.string_view()),
    pa.array([True, None] * 2 + [False]),
    pa.array([[1]] * _ROWS),
    pa.array([{"a": 1}] * _ROWS),
    pa.array([decimal.Decimal("1.5")] * _ROWS),
    pa.array(np.ones(_ROWS, np.float16)),
    pa.array([2**62] * _ROWS, pa.timestamp("s", "Nowhere/None")),
    pa.array([2**31 - 1] * _ROWS, pa.date32()),
    pa.array([1] * _ROWS, pa.duration("s")),
    pa.array([(1, 2, 3)] * _ROWS, pa.month_day_nano_interval()),
    pa.array(["x", None, "2", "x", "y"]).dictionary_encode(),
    pa.DictionaryArray.from_arrays([0] * _ROWS, pa.nulls(1)),
    pa.DictionaryArray.from_arrays(pa.nulls(_ROWS, pa.uint64()), pa.array([], pa.string())),
    pa.RunEndEncodedArray.from_arrays([_ROWS], ["x"]),
]


def malformed_requests(model: str, seed: int) -> Iterator[bytes]:
    rng = random.Random(seed)
    table = pa.table(churn_table(_ROWS)).replace_schema_metadata()
    names = churn_model().feature_names
    while True:
        request = pb.ScoreRequest(model=model)
        form = rng.random()
        if form < 0.6:
            odd = table
            for j in rng.sample(range(5), rng.randrange(3)):
                odd = odd.set_column(j, table.column_names[j], rng.choice(_ODD_COLUMNS))
            odd = pa.concat_tables([odd] * rng.choice([1, 1, 2]))
            stream = arrow_bytes(odd, compression=rng.choice([None, None, "lz4", "zstd"]))
            request.arrow = _spoiled(stream, rng) if rng.random() < 0.8 else stream
        elif form < 0.9:
            request.columns.extend(_column(name, rng) for name in names)
        else:
            request.width = rng.choice(_EXTREMES)
            setattr(request, rng.choice(["float32_rows", "float64_rows"]), rng.randbytes(32))
        if rng.random() < 0.3:
            field = rng.choice(["width", "reasons", "version", "strict", "continues", "direction"])
            setattr(request, field, rng.choice(_EXTREMES[:-1]))
        if rng.random() < 0.05:
            request.model = rng.choice(_WORDS)
        data = request.SerializeToString()
        yield _spoiled(data, rng) if rng.random() < 0.2 else data


def _column(name: str, rng: random.Random) -> pb.Column:
    rows = _ROWS if rng.random() < 0.9 else rng.randrange(8)
    lists = {
        "numbers": rng.choices([0.5, np.nan, np.inf, -1e308], k=rows),
        "integers": rng.choices([0, 2**63 - 1, -(2**63)], k=rows),
        "booleans": [True] * rows,
        "texts": rng.choices(_WORDS, k=rows),
    }
    return pb.Column(
        name=name if rng.random() < 0.9 else rng.choice([name.upper(), "plan", *_WORDS]),
        nulls=rng.sample(_EXTREMES, rng.choice([0, 0, 0, 1])),
        **{kind: lists[kind] for kind in rng.sample(list(lists), rng.choice([1] * 18 + [0, 2]))},
    )


def _spoiled(data: bytes, rng: random.Random) -> bytes:
    spoiled = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, how = rng.randrange(len(spoiled) or 1), rng.random()
        if how < 0.5:
            spoiled[at : at + 1] = rng.randbytes(1)
        elif how < 0.85:
            at -= at % 4
            spoiled[at : at + 4] = rng.choice(_EXTREMES).to_bytes(4, "little")
        elif how < 0.95:
            spoiled[at:at] = rng.randbytes(rng.randrange(9))
        else:
            del spoiled[at:]
    return bytes(spoiled)
