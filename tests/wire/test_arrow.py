import numpy as np
import pyarrow as pa
import pytest

from calm_service import InputError
from calm_service.generated import scoring_pb2 as pb
from calm_service.wire.arrow_size import measure_stream
from calm_service.wire.requests import parse_request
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
    table = table.set_column(2, "plan", table["plan"].cast(text))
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
