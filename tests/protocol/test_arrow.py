"""Arrow streams: what the client writes, and what a worker makes of any writer's."""

import struct

import grpc
import numpy as np
import pyarrow as pa
import pytest

from calm_service import InputError, RemoteError
from calm_service.client.failures import failure
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.requests import arrow_request
from calm_service.protocol.responses import parse_response, read_scores
from tests.models import churn_model, churn_table
from tests.workers import arrow_bytes, assert_same_scores, start_worker

CHURN = churn_model()
NUMBERS = [pa.from_numpy_dtype(np.dtype(code)) for code in "bBhHiIlLfd"]
PLAIN = [*NUMBERS, pa.string(), pa.large_string()]
LIMIT = 4_000_000


@pytest.fixture(scope="module")
def score(tmp_path_factory):
    """Scores a table, or a stream's bytes, on a worker. A refusal is raised as a client's is."""
    CHURN.save(path := tmp_path_factory.mktemp("arrow") / "churn.calm")

    def score(table, **options):
        stream = table if isinstance(table, bytes) else arrow_bytes(table, **options)
        try:
            reply = call(pb.ScoreRequest(model="churn", arrow=stream).SerializeToString())
        except grpc.RpcError as error:
            raise failure(error, worker.address) from None
        return read_scores([parse_response(reply)])

    with (
        start_worker(path, "--max-decoded-bytes", LIMIT) as worker,
        grpc.insecure_channel(worker.address) as channel,
    ):
        call = channel.unary_unary("/calm.v1.Scoring/Score")
        yield score


def with_plan(plan):
    return pa.table(churn_table(len(plan))).set_column(2, "plan", plan)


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
    names = rng.permutation([*CHURN.input_names, "spare"]).tolist()
    start, rows = rng.integers(20), rng.integers(1, 70)
    return pa.record_batch([random_column(rng, 100) for _ in names], names)[start : start + rows]


def test_pyarrow_reads_back_what_the_client_writes():
    numbers = pa.array([None if n % 7 == 3 else n % 5 for n in range(100)], pa.int32())
    texts = numbers.cast(pa.string())
    kinds = pa.bool_(), pa.date32(), pa.time32("s"), pa.decimal128(12, 2), pa.float16()
    odd = [*map(numbers.cast, kinds), pa.nulls(100), numbers.cast(pa.int64()).cast("timestamp[s]")]
    odd += map(texts.cast, (pa.binary(), pa.large_binary(), pa.binary(1)))
    odd += [column.dictionary_encode() for column in (texts, odd[0], odd[3], odd[5])]
    whole = pa.record_batch(odd, [str(n) for n in range(len(odd))])
    slices = [whole[start:end] for start in (0, 3, 8, 99, 100) for end in (start, 77, 100)]
    for batch in [*map(random_batch, range(60)), *slices]:
        request = pb.ScoreRequest.FromString(arrow_request(batch, b""))
        (read_back,) = pa.ipc.open_stream(request.arrow)
        read_back.validate(full=True)
        assert read_back.equals(batch)


def test_a_slice_is_sent_without_the_rest_of_its_buffers():
    whole = pa.record_batch({"text": ["word"] * 10_000, "number": [1.5, None] * 5000})
    assert len(arrow_request(whole[5000:5002], b"")) < 600


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("batches", [0, 1, 3])
def test_a_worker_reads_what_pyarrow_writes(score, compression, batches):
    for batch in map(random_batch, range(40)):
        table = pa.Table.from_batches([batch[n:] for n in range(batches)], batch.schema)
        assert_same_scores(score(table, compression=compression), CHURN.score_batch(table))


@pytest.mark.parametrize("deltas", [False, True])
def test_dictionaries_may_change_and_together_outgrow_their_codes(score, deltas):
    entries = ["basic", *map(str, range(100)), "plus"]
    dictionaries = [entries[:-1], entries, entries[::-1]]
    chunks = [pa.DictionaryArray.from_arrays(np.int8([0, len(d) - 1]), d) for d in dictionaries]
    table = with_plan(pa.chunked_array(chunks))
    assert_same_scores(score(table, emit_dictionary_deltas=deltas), CHURN.score_batch(table))


def test_views_of_text_are_read_as_text(score):
    plans = ["basic", None, "longer than a view can hold", "plus"]
    table = with_plan(pa.chunked_array([plans[:3], plans[3:]], pa.string_view()))
    assert_same_scores(score(table), CHURN.score_batch(with_plan(pa.array(plans))))


def test_nulls_are_read_in_a_field_that_claims_to_have_none(score):
    table = with_plan(pa.array(["basic", None]))
    schema = table.schema.set(2, pa.field("plan", pa.string(), nullable=False))
    assert score(pa.Table.from_arrays(table.columns, schema=schema)).missing == {"plan": 1}


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_the_decoded_size_is_known_without_decoding(score, compression):
    def padded(size):
        return pa.table(churn_table(1)).append_column("spare", pa.array([bytes(size)]))

    assert len(score(padded(LIMIT * 98 // 100), compression=compression)) == 1
    with pytest.raises(RemoteError, match=r"the decoded batch is 4,0\d\d,\d\d\d bytes"):
        score(padded(LIMIT), compression=compression)


def test_a_dictionary_counts_once_for_each_record_batch(score):
    column = pa.DictionaryArray.from_arrays([0], ["x" * 1_000_000])
    with pytest.raises(RemoteError, match=r"the decoded batch is 10,0\d\d,\d\d\d bytes"):
        score(with_plan(pa.chunked_array([column] * 10)), compression="zstd")


def test_the_file_format_and_two_streams_in_one_are_refused_by_name(score):
    table, sink = pa.table({"a": [1]}), pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema) as writer:
        writer.write_table(table)
    with pytest.raises(InputError, match="file format"):
        score(sink.getvalue().to_pybytes())
    with pytest.raises(InputError, match="followed by other bytes"):
        score(arrow_bytes(table) * 2)


def repeated_views(rows):
    plan = pa.array(["x" * 1_000_000], pa.string_view())
    _, view, text = plan.buffers()
    views = pa.py_buffer(view.to_pybytes()[:16] * rows)
    return pa.Array.from_buffers(plan.type, rows, [None, views, text])


def test_views_that_multiply_the_text_are_refused_before_they_are_read(score):
    with pytest.raises(InputError, match='"plan" views 1,000,000,000 bytes'):
        score(with_plan(repeated_views(1000)))
    with pytest.raises(RemoteError, match="the decoded batch is 10,000,000 bytes"):
        score(with_plan(repeated_views(10)))
    with pytest.raises(InputError, match='"plan" holds struct'):
        score(with_plan(pa.StructArray.from_arrays([repeated_views(1000)], ["text"])))


def texts(offsets, data):
    buffers = [None, pa.py_buffer(np.int32(offsets)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), 2, buffers)


INVALID = {
    "code past the end": pa.DictionaryArray.from_arrays([0, 9], ["basic"], safe=False),
    "negative code": pa.DictionaryArray.from_arrays(
        np.int8([0, -1]), list(map(str, range(300))), safe=False
    ),
    "offsets that fall": texts([0, 5, 3], b"basic"),
    "no UTF-8": texts([0, 1, 2], b"\xff\xfe"),
    "split character": texts([0, 1, 2], "é".encode()),
    "null count": pa.Array.from_buffers(pa.int8(), 2, [*map(pa.py_buffer, (b"\0", b"ab"))], 1),
    "bad dictionary": pa.DictionaryArray.from_arrays([0, 1], texts([0, 1, 2], b"\xff\xfe")),
}


@pytest.mark.parametrize("damage", INVALID)
def test_damage_is_refused_in_an_input_and_never_looked_at_elsewhere(score, damage):
    with pytest.raises(InputError, match="damaged"):
        score(with_plan(INVALID[damage]))
    table = pa.table(churn_table(2))
    spare = table.add_column(0, "spare", INVALID[damage])
    assert_same_scores(score(spare), CHURN.score_batch(table))


def test_a_bad_value_that_was_read_in_place_is_named(score):
    table = pa.table(churn_table(2)).set_column(0, "minutes", pa.array(["1", "warm"]))
    with pytest.raises(InputError, match='row 1: "minutes" needs a number, but is "warm"'):
        score(table)


def test_a_buffer_out_of_alignment_is_damage(score):
    table = pa.table(churn_table(3))
    stream, length = arrow_bytes(table), table.column(0).nbytes
    moved = stream.replace(struct.pack("<qq", 0, length), struct.pack("<qq", 1, length))
    assert moved != stream
    with pytest.raises(InputError, match=r"damaged.*aligned"):
        score(moved)
