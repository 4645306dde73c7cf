"""Each of a worker's limits, at its value and just past it."""

import re
import threading
from pathlib import Path

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pytest

from calm_service.generated import inference_pb2, scoring_pb2
from tests.workers import arrow_bytes, start_worker, wait_until

MESSAGE, ROWS, DECODED, STREAMS, FIELDS = 1 << 20, 30_000, 1 << 19, 3, 131_072
SCORE, INFER = "/calm.v1.Scoring/Score", "/inference.GRPCInferenceService/ModelInfer"
NAMES = ["hr", "temp", "workingday", "season", "weather"]


def score(rows=1, size=4, reasons=0, contributions=False):
    batch = {f"float{8 * size}_rows": bytes(4 * size * rows), "width": 4}
    options = {"reasons": reasons, "contributions": contributions}
    return scoring_pb2.ScoreRequest(model="churn", **batch, **options).SerializeToString()


def infer(rows=1, size=4, reasons=0, contributions=False, model="churn"):
    width = {"churn": 4, "rides": 5}[model]
    return inference_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": "input", "datatype": f"FP{8 * size}", "shape": [rows, width]}],
        parameters={
            "reasons": {"int64_param": reasons},
            "contributions": {"bool_param": contributions},
        },
        raw_input_contents=[bytes(width * size * rows)],
    ).SerializeToString()


def padded(request, size):
    """With an unknown field, whose length takes four bytes."""
    spare = size - len(request) - 6
    length = bytes(spare >> 7 * place & 0x7F | 0x80 * (place < 3) for place in range(4))
    return request + b"\xa2\x06" + length + bytes(spare)


def with_fields(count):
    """The model, its columns, and unknown ones."""
    columns = [{"name": name, "numbers": [1]} for name in NAMES]
    request = scoring_pb2.ScoreRequest(model="rides", columns=columns).SerializeToString()
    return request + b"\xa0\x06\x00" * (count - len(columns) - 1)


def with_columns(count):
    columns = [{"name": name, "booleans": [True]} for name in NAMES + [""] * (count - len(NAMES))]
    return scoring_pb2.ScoreRequest(model="rides", columns=columns).SerializeToString()


def with_messages(count):
    """A schema, and record batches."""
    batches = [pa.record_batch({name: [1.0] for name in NAMES})] * (count - 1)
    stream = arrow_bytes(pa.Table.from_batches(batches))
    return scoring_pb2.ScoreRequest(model="rides", arrow=stream).SerializeToString()


@pytest.fixture(scope="module")
def tight_worker(models):
    flags = ["--max-message-bytes", MESSAGE, "--max-rows", ROWS, "--max-streams", STREAMS]
    with start_worker(models, *flags, "--max-decoded-bytes", DECODED) as worker:
        yield worker


def usage(pid):
    """The most bytes that have been resident, and the seconds of CPU time."""
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]
    return np.array([1024 * int(peak), sum(psutil.Process(pid).cpu_times()[:2])])


def refusal(worker, path, request, **options):
    """Its cause, or `None` if the request is served. Either way it costs the worker little."""
    before, cause = usage(worker.process.pid), None
    with grpc.insecure_channel(worker.address) as channel:
        try:
            channel.unary_unary(path)(request, **options)
        except grpc.RpcError as error:
            cause = f"{error.code().name}: {error.details()}"
    assert all(usage(worker.process.pid) - before < [100e6, 10])
    return cause


@pytest.mark.parametrize(
    ("path", "make", "most", "cause"),
    [
        (SCORE, lambda n: padded(score(), n), MESSAGE, "EXHAUSTED: .*larger than max"),
        (INFER, lambda n: padded(infer(), n), MESSAGE, "EXHAUSTED: .*larger than max"),
        (SCORE, score, ROWS, "EXHAUSTED: the batch is 30,001 rows"),
        (INFER, lambda n: infer(n, 2, model="rides"), ROWS, "EXHAUSTED: the batch is 30,001 rows"),
        (SCORE, lambda n: score(n, 8), DECODED // 32, "EXHAUSTED: the decoded batch"),
        (INFER, lambda n: infer(n, 8, model="rides"), DECODED // 40, "EXHAUSTED: the decoded"),
        (SCORE, lambda n: score(n, 4, 4, True), MESSAGE // 114, "EXHAUSTED: the reply"),
        # This protocol also spells out each label: "yes", after four bytes of length.
        (INFER, lambda n: infer(n, 4, 4, True), MESSAGE // 121, "EXHAUSTED: the reply"),
        (SCORE, lambda n: score(reasons=n), 4, "INVALID_ARGUMENT: reasons"),
        (INFER, lambda n: infer(reasons=n), 4, "INVALID_ARGUMENT: reasons"),
    ],
)
def test_a_flags_limit_holds_to_the_unit(tight_worker, path, make, most, cause):
    assert refusal(tight_worker, path, make(most)) is None
    assert re.search(cause, refusal(tight_worker, path, make(most + 1)))


@pytest.mark.parametrize(
    ("make", "most", "cause"),
    [
        (with_fields, FIELDS, "more than 131,072 fields"),
        (with_columns, 65_536, "more than 65,536 columns"),
        (with_messages, 10_000, "more than 10,000 messages"),
    ],
)
def test_a_fixed_limit_holds_to_the_unit(plain_worker, make, most, cause):
    assert refusal(plain_worker, SCORE, make(most)) is None
    assert cause in refusal(plain_worker, SCORE, make(most + 1))


def test_the_bytes_in_flight_hold_to_the_byte(models):
    with start_worker(models, "--max-bytes-in-flight", 1 << 20) as worker:
        cause = refusal(worker, SCORE, padded(score(), 1 << 20))
        needed = int(re.search(r"this request needs is ([\d,]+)", cause)[1].replace(",", ""))
        most = (1 << 20) - (needed - (1 << 20))
        assert refusal(worker, SCORE, padded(score(), most)) is None
        assert "is 1,048,577 bytes" in refusal(worker, SCORE, padded(score(), most + 1))


def test_a_compressed_message_is_not_inflated_past_the_limit(tight_worker):
    cause = refusal(tight_worker, INFER, bytes(150 << 20), compression=grpc.Compression.Gzip)
    assert cause.startswith("RESOURCE_EXHAUSTED")


def test_the_streams_of_both_protocols_count_together(tight_worker):
    def opened(path):
        return channel.stream_stream(path)(iter(done.wait, True))

    done, ours, theirs = threading.Event(), SCORE + "Stream", INFER[:-5] + "StreamInfer"
    with grpc.insecure_channel(tight_worker.address) as channel:
        streams = [opened(path) for path in (ours, theirs, theirs)]
        wait_until(lambda: tight_worker.metric("calm_open_streams") == STREAMS)
        assert all("3 streams open" in opened(path).details() for path in (ours, theirs))
        done.set()
        assert [stream.code() for stream in streams] == [grpc.StatusCode.OK] * STREAMS


def test_a_model_file_past_the_limit_is_reported(models, tmp_path):
    with (tmp_path / "churn.calm").open("wb") as file:
        file.write((models / "churn.calm").read_bytes())
        file.truncate((64 << 20) + 1)
    with start_worker(tmp_path) as worker:
        assert re.search("is not ready: .*limit", refusal(worker, SCORE, score()))


def test_unary_calls_have_the_same_limit_beside_the_streams(tight_worker):
    done = threading.Event()

    def held_back():
        done.wait()
        yield score()

    with grpc.insecure_channel(tight_worker.address) as channel:
        calls = [channel.stream_unary(SCORE).future(held_back()) for _ in range(STREAMS + 1)]
        try:
            (refused,) = wait_until(lambda: [call for call in calls if call.done()])
        finally:
            done.set()
        assert "3 unary calls open" in refused.details()
        assert [call.code() for call in calls].count(grpc.StatusCode.OK) == STREAMS


def test_a_nested_request_that_python_answers_has_a_small_limit(plain_worker):
    path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
    list_services = b"\x3a\x00"
    assert refusal(plain_worker, path, padded(list_services, 1 << 18)) is None
    cause = refusal(plain_worker, path, padded(list_services, (1 << 18) + 1))
    assert re.match("RESOURCE_EXHAUSTED: .* at most 262,144 bytes", cause)
