import struct

import numpy as np
import pyarrow as pa
import pytest

from calm_service import InputError
from calm_service._kernels import measure_stream
from calm_service.generated import scoring_pb2 as pb
from calm_service.tables.arrow_schema import layout_of
from calm_service.tables.batches import WholeBatch
from calm_service.wire.arrow import write_stream
from calm_service.wire.requests import ARROW, parse_request
from tests.models import churn_model, churn_table
from tests.workers import arrow_bytes, assert_same_scores


def read(table, **options):
    request = pb.ScoreRequest(arrow=arrow_bytes(table, **options))
    return parse_request(request.SerializeToString()).batch().read(churn_model())


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_the_decoded_size_is_known_without_decoding(compression):
    table = pa.table({"a": np.zeros(100_000), "b": np.zeros(100_000, np.int8)})
    rows, size = measure_stream(memoryview(arrow_bytes(table, compression=compression)))
    assert rows == 100_000
    assert table.nbytes <= size < 1.01 * table.nbytes


def test_a_dictionary_counts_once_for_each_record_batch():
    column = pa.DictionaryArray.from_arrays([0], ["x" * 1_000_000])
    table = pa.table({"a": pa.chunked_array([column] * 10)})
    rows, size = measure_stream(memoryview(arrow_bytes(table, compression="zstd")))
    assert rows == 10
    assert 10_000_000 < size < 10_100_000


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pa.string_view()])
def test_a_compressed_stream_of_several_batches_is_read_whole(text):
    table = pa.concat_tables(pa.table(churn_table(50, seed)) for seed in range(3))
    table = table.set_column(2, "plan", pa.array(table["plan"].to_pylist(), text))
    model = churn_model()
    assert_same_scores(model.score_batch(read(table, compression="lz4")), model.score_batch(table))


def test_the_file_format_and_two_streams_in_one_are_refused_by_name():
    table, sink = pa.table({"a": [1]}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(InputError, match="file format"):
        measure_stream(memoryview(sink.getvalue().to_pybytes()))
    with pytest.raises(InputError, match="followed by other bytes"):
        measure_stream(memoryview(arrow_bytes(table) * 2))


def test_an_index_outside_its_dictionary_is_refused():
    plan = pa.DictionaryArray.from_arrays([0, 9], ["basic"], safe=False)
    with pytest.raises(InputError, match="damaged"):
        read(pa.table(churn_table(2)).set_column(2, "plan", plan))


def test_views_that_multiply_the_text_are_refused_before_they_are_read():
    plan = pa.array(["x" * 1_000_000], pa.string_view())
    _, view, text = plan.buffers()
    views = pa.py_buffer(view.to_pybytes()[:16] * 1000)
    plan = pa.Array.from_buffers(plan.type, 1000, [None, views, text])
    with pytest.raises(InputError, match='"plan" views 1,000,000,000 bytes'):
        read(pa.table(churn_table(1000)).set_column(2, "plan", plan))


NUMBERS = [pa.from_numpy_dtype(np.dtype(code)) for code in "bBhHiIlLfd"]
PLAIN = [*NUMBERS, pa.string(), pa.large_string()]


def random_column(rng, rows):
    """Small whole numbers, in any plain type, with or without nulls and a dictionary."""
    kind, mask = rng.choice(PLAIN), rng.random(rows) < rng.choice([0, 0.3, 1])
    if rng.random() < 0.4:
        entries = pa.array(rng.permutation(12), mask=rng.random(12) < 0.1).cast(kind)[3:]
        codes = pa.array(rng.integers(9, size=rows), mask=mask).cast(rng.choice(NUMBERS[:8]))
        return pa.DictionaryArray.from_arrays(codes, entries)
    return pa.array(rng.integers(100, size=rows), mask=mask).cast(kind)


def random_batch(seed):
    rng = np.random.default_rng(seed)
    names = rng.permutation([*churn_model().input_names, "spare"]).tolist()
    start, rows = rng.integers(20), rng.integers(1, 70)
    return pa.record_batch([random_column(rng, 100) for _ in names], names)[start : start + rows]


@pytest.mark.parametrize("seed", range(60))
def test_pyarrow_reads_back_what_the_kernels_write(seed):
    batch = random_batch(seed)
    data = layout_of(batch.schema).plain.write(batch, ARROW, b"", 1 << 20)
    (read_back,) = pa.ipc.open_stream(pb.ScoreRequest.FromString(data).arrow)
    read_back.validate(full=True)
    assert read_back.equals(batch)


@pytest.mark.parametrize("seed", range(60))
def test_the_kernels_read_what_pyarrow_writes(seed):
    table, model = pa.table(random_batch(seed)), churn_model()
    in_place = read(table)
    assert isinstance(in_place, WholeBatch)
    assert_same_scores(model.score_batch(in_place), model.score_batch(table))


@pytest.mark.parametrize("column", [pa.array([True, None]), pa.array([], pa.int8()), pa.nulls(2)])
def test_a_batch_that_is_not_plain_is_written_all_the_same(column):
    batch = pa.record_batch([column], ["a"])
    data = write_stream(batch, ARROW, b"")
    assert pa.ipc.open_stream(pb.ScoreRequest.FromString(data).arrow).read_next_batch() == batch


def texts(offsets, data):
    buffers = [None, pa.py_buffer(np.int32(offsets)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 2, buffers)


@pytest.mark.parametrize(
    "plan",
    [
        pa.DictionaryArray.from_arrays(np.int8([0, -1]), list(map(str, range(300))), safe=False),
        texts([0, 5, 3], b"basic"),
        texts([0, 1, 2], b"\xff\xfe"),
        texts([0, 1, 2], "é".encode()),
        pa.Array.from_buffers(pa.int8(), 2, [pa.py_buffer(b"\0"), pa.py_buffer(b"ab")], 1),
    ],
    ids=["negative code", "offsets that fall", "no UTF-8", "split character", "null count"],
)
def test_what_arrow_holds_invalid_is_not_read_in_place(plan):
    with pytest.raises(InputError, match="damaged"):
        read(pa.table(churn_table(2)).set_column(2, "plan", plan))


def test_a_bad_value_that_was_read_in_place_is_named():
    table = pa.table(churn_table(2))
    name = table.column_names[0]
    with pytest.raises(InputError, match=f'row 1: "{name}" needs a number, but is "warm"'):
        churn_model().score_batch(read(table.set_column(0, name, pa.array(["1", "warm"]))))


def test_a_buffer_out_of_alignment_is_damage():
    table = pa.table(churn_table(3))
    stream, length = arrow_bytes(table), table.column(0).nbytes
    moved = stream.replace(struct.pack("<qq", 0, length), struct.pack("<qq", 1, length))
    assert moved != stream
    request = parse_request(pb.ScoreRequest(arrow=moved).SerializeToString())
    with pytest.raises(InputError, match=r"damaged.*aligned"):
        request.batch().read(churn_model())
