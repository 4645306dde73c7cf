"""Arrow IPC streams for a model, with every type, encoding and layout that a writer may choose."""

import decimal
import random

import numpy as np
import pyarrow as pa

from calm_service import Model
from fuzz import cells
from fuzz.cells import WORDS, rarely
from tests.workers import arrow_bytes

_INTEGERS = [pa.from_numpy_dtype(np.dtype(code)) for code in "bhiqBHIQ"]
_TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
_TEXTS += [pa.string(), pa.binary(), pa.large_binary(), pa.binary_view()]
_ODD_VALUES = [
    pa.nulls(1),
    pa.array([b"\xff"]),
    pa.array([b"ab"], pa.binary(2)),
    pa.array([b"u" * 16], pa.uuid()),
    pa.array([[1]]),
    pa.array([[1.5]], pa.list_(pa.float64(), 1)),
    pa.array([{"a": 1}]),
    pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())),
    pa.array([decimal.Decimal("1.5")]),
    pa.array([decimal.Decimal(2)], pa.decimal256(40, 2)),
    pa.array([2**62], pa.timestamp("s", "Nowhere/None")),
    pa.array([1], pa.timestamp("ms")),
    pa.array([2**31 - 1], pa.date32()),
    pa.array([1], pa.time32("s")),
    pa.array([1], pa.duration("s")),
    pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
    pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])]),
]


def arrow_stream(rng: random.Random, model: Model, names: list[str]) -> bytes:
    """Each record batch is a slice, and has dictionaries of its own."""
    batches, seeds = [], [rng.random() for _ in names]
    for _ in range(rarely(rng, 1, [2, 3], 0.25)):
        rows, skipped = cells.row_count(rng), rng.choice([0, 0, 1, 8])
        columns = [
            _column(random.Random(seed), rng, rows + skipped, model, name)
            for seed, name in zip(seeds, names, strict=True)
        ]
        if not batches:
            labels = [rarely(rng, n, [*WORDS, n.upper(), n + " " * 9000]) for n in names]
            metadata = rarely(rng, None, [{"pandas": "{}"}], 0.2)
        batches.append(pa.record_batch(columns, labels, metadata=metadata)[skipped:])
    return arrow_bytes(
        pa.Table.from_batches(batches),
        compression=rng.choice([None, None, None, "lz4", "zstd"]),
        emit_dictionary_deltas=rng.random() < 0.5,
        use_legacy_format=rarely(rng, False, [True]),
    )


def _column(typing: random.Random, rng: random.Random, rows: int, model: Model, name: str):
    """`typing` alone decides the type, so that it is the same in each batch."""
    if typing.random() < 0.25:
        entries = _values(typing, rng, rng.randint(1, 6), model, name)
        codes = np.array([rng.randrange(len(entries)) for _ in range(rows)], int)
        indices = pa.array(codes, typing.choice(_INTEGERS), mask=_nulls(rng, rows))
        return pa.DictionaryArray.from_arrays(indices, entries)
    if typing.random() < 0.005:
        return pa.RunEndEncodedArray.from_arrays([rows + 1], ["x"])[1:]
    return _values(typing, rng, rows, model, name)


def _values(typing: random.Random, rng: random.Random, rows: int, model: Model, name: str):
    form = typing.random()
    if form < 0.05:
        return typing.choice(_ODD_VALUES).take(np.zeros(rows, int))
    if form < 0.45:
        texts = cells.texts(rng, rows, model, name)
        return pa.array(texts, typing.choice(_TEXTS), mask=_nulls(rng, rows))
    with np.errstate(all="ignore"):
        numbers = np.array(cells.numbers(rng, rows)).astype(typing.choice("?bhiqBHIQeffddd"))
    return pa.array(numbers, mask=_nulls(rng, rows))


def _nulls(rng: random.Random, rows: int) -> np.ndarray:
    share = rng.choice([0, 0, 0, 0.2, 1])
    return np.array([rng.random() < share for _ in range(rows)], bool)
