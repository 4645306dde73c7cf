import itertools
import threading
from contextlib import ExitStack

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pytest

from calm_service import Client, RemoteError
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.limits import WorkerLimits
from tests.models import churn_table
from tests.workers import arrow_bytes, score_stub, start_worker, stream_stub, wait_until

LIMITS = {
    "max_message_bytes": 1 << 20,
    "max_rows": 30_000,
    "max_decoded_bytes": 2 << 20,
    "max_streams": 8,
    "max_bytes_in_flight": 6 << 20,
}


@pytest.fixture(scope="module")
def worker(models):
    variables = {f"CALM_{name.upper()}": str(value) for name, value in LIMITS.items()}
    with start_worker(models, env=variables) as worker:
        yield worker


@pytest.fixture
def channel(worker):
    wait_until(lambda: worker.metric("calm_open_streams") == 0)
    with grpc.insecure_channel(worker.address, [("grpc.http2.bdp_probe", 0)]) as channel:
        yield channel


def zeros(rows, **fields):
    return pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16 * rows), **fields)


def compressed(**columns):
    return pb.ScoreRequest(model="churn", arrow=arrow_bytes(pa.table(columns), compression="zstd"))


def test_the_limits_are_published(worker):
    with Client(worker.address) as client:
        assert client.info().limits == WorkerLimits(**LIMITS)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (zeros(1 << 16), "larger than max"),
        (pb.ScoreRequest(columns=[{}] * 200_000), "more than 131,072 fields"),
        (zeros(30_001), "30,001 rows, and the limit is 30,000"),
        (zeros(30_000, contributions=True), "the reply is 1,500,000 bytes"),
        (compressed(a=["x" * (3 << 20)]), "the decoded batch is 3,145,"),
        (compressed(a=pa.array(["x" * (3 << 20)]).dictionary_encode()), "the decoded batch"),
        (compressed(a=pa.nulls(1 << 24)), "16,777,216 rows"),
    ],
    ids=["message", "fields", "rows", "reply", "compression", "dictionary", "nulls"],
)
def test_past_a_limit_comes_resource_exhausted(channel, message, cause):
    with pytest.raises(grpc.RpcError) as raised:
        score_stub(channel)(message)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert cause in raised.value.details()
    assert score_stub(channel)(zeros(30_000)).rows == 30_000


def test_a_message_is_measured_after_grpc_has_decompressed_it(channel):
    with pytest.raises(grpc.RpcError) as raised:
        score_stub(channel)(zeros(1 << 20), compression=grpc.Compression.Gzip)
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED


def test_streams_past_the_limit_are_refused_until_one_closes_but_unary_calls_are_not(
    worker, channel
):
    with ExitStack() as stack, Client(worker.address, retries=0) as impatient:
        done = threading.Event()
        stack.callback(done.set)
        streams = [stream_stub(channel)(iter(done.wait, True)) for _ in range(8)]
        wait_until(lambda: worker.metric("calm_open_streams") == 8)
        with pytest.raises(RemoteError, match="8 streams open") as raised:
            next(impatient.score_stream("churn", [churn_table()]))
        assert raised.value.code == grpc.StatusCode.RESOURCE_EXHAUSTED and raised.value.retryable
        assert len(impatient.score_batch("churn", churn_table(5))) == 5
        threading.Timer(0.2, streams[0].cancel).start()
        patient = stack.enter_context(Client(worker.address, retries=20))
        assert len(next(patient.score_stream("churn", [churn_table(7)]))) == 7


def test_a_client_that_stops_reading_leaves_room_for_others(worker, channel):
    message = zeros(12_000, contributions=True).SerializeToString()
    stalled = [stream_stub(channel)(itertools.repeat(message, 50)) for _ in range(6)]
    wait_until(lambda: worker.metric("calm_errors_total", method="calm.v1.Scoring/ScoreStream") > 9)
    assert 0 < worker.metric("calm_bytes_in_flight") <= LIMITS["max_bytes_in_flight"]
    with Client(worker.address, retries=0) as client:
        assert len(client.score_batch("churn", np.zeros((100_000, 4)))) == 100_000
    for stream in stalled:
        stream.cancel()
    wait_until(lambda: worker.metric("calm_bytes_in_flight") == 0)


def test_refused_requests_are_not_kept_in_memory(plain_worker, plain_channel):
    message = pb.ScoreRequest(model="absent", width=1, float64_rows=bytes(8 << 20))
    process, sizes = psutil.Process(plain_worker.process.pid), []
    for _ in range(40):
        with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
            score_stub(plain_channel)(message)
        sizes.append(process.memory_info().rss)
    assert max(sizes) - sizes[0] < 10 * message.ByteSize()
