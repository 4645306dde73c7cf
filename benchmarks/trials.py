"""Real workers under swaps, signals, overload and malformed requests. The tests run short forms."""

import itertools
import signal
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import psutil
import pyarrow as pa
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.malformed import INFERENCE, SCORING, Protocol, refusals
from benchmarks.measure import Figure, report
from calm_service import Client, Model
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.limits import WorkerLimits
from tests.models import churn_model, churn_table
from tests.workers import Worker, arrow_bytes, start_worker, stream_stub, wait_until

TITLE = "A worker under trial"
METHOD = """Worker processes on loopback serve a small classifier. Every batch is compared with the
scores that the model named in its reply gives in process. In the swap trial each batch goes in
four pieces, files are overwritten in place, and the client may not retry."""

CHURN = churn_model()
TABLE = pa.RecordBatch.from_pandas(churn_table(5000))
WINDOW_BYTES = 4 << 20
"""How much a client may send on one call ahead of what the worker has read."""
_OWN_CONNECTION = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_receive_message_length", -1)]


def measure() -> Iterator[Figure]:
    yield swaps(200)
    yield from signals()
    yield from overload(seconds=10)
    yield idle_streams()
    yield malformed(100_000)
    yield malformed(100_000, INFERENCE)


def variant(number: int) -> Model:
    return Model(replace(CHURN.terms(), intercept=number), CHURN.schema, classes=CHURN.classes)


@contextmanager
def served(*flags: object) -> Iterator[tuple[Worker, Path]]:
    """A worker on a folder of its own, and its one file."""
    with tempfile.TemporaryDirectory() as folder:
        CHURN.save(path := Path(folder, "churn.calm"))
        with start_worker(folder, *flags) as worker:
            yield worker, path


def is_healthy(address: str) -> bool:
    with grpc.insecure_channel(address, _OWN_CONNECTION) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 30)
    return reply.status == reply.SERVING


def _under_streams(
    address: str, streams: int, models: list[Model], disturb: Callable[[], None], retries: int
) -> tuple[int, int]:
    """Run `disturb` under load. Gives the batches sent, and those not answered once and rightly."""
    expected = {model.digest: model.decision_function(TABLE) for model in models}
    done, answered = threading.Event(), [0] * streams

    def stream(index: int) -> tuple[int, int]:
        starts, right = [], 0

        def batches() -> Iterator[pa.RecordBatch]:
            while not done.is_set():
                starts.append(len(starts) % 4000)
                yield TABLE[starts[-1] : starts[-1] + 256]

        with Client(address, retries=retries, timeout=120) as client:
            for n, scores in enumerate(client.score_stream("churn", batches())):
                right += np.array_equal(scores.score, expected[scores.digest][starts[n] :][:256])
                answered[index] += 1
        return len(starts), len(starts) - right

    def wait_for_progress() -> None:
        before = list(answered)
        wait_until(lambda: min(np.subtract(answered, before)) > 8 or any(r.done() for r in runs))

    with ThreadPoolExecutor(streams) as threads:
        runs = [threads.submit(stream, index) for index in range(streams)]
        try:
            wait_for_progress()
            disturb()
            wait_for_progress()
        finally:
            done.set()
    sent, wrong = np.sum([run.result() for run in runs], axis=0)
    return int(sent), int(wrong)


def swaps(count: int) -> Figure:
    models = [variant(number) for number in range(3)]
    flags = "--poll-seconds", 0.01, "--max-rows", 64
    with served(*flags) as (worker, path), Client(worker.address) as client:

        def swap() -> None:
            for model in itertools.islice(itertools.cycle(models), count):
                model.save(draft := path.with_suffix(".draft"))
                path.write_bytes(draft.read_bytes())
                wait_until(lambda m=model: client.describe("churn").digest == m.digest)

        sent, wrong = _under_streams(worker.address, 16, [CHURN, *models], swap, retries=0)
    name = f"{count} swaps under 16 streams"
    return Figure(name, f"{sent:,} batches", "", wrong, 0, True, "failed or mixed")


def signals() -> Iterator[Figure]:
    with served() as (worker, path), ExitStack() as stack:
        workers = [worker]

        def restart(number: signal.Signals, expected: int) -> None:
            workers[-1].process.send_signal(number)
            if (status := workers[-1].process.wait(60)) != expected:
                raise RuntimeError(f"the worker ended with status {status}")
            workers.append(stack.enter_context(start_worker(path, "--listen", worker.address)))

        for number, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)):
            disturb = partial(restart, number, status)
            sent, wrong = _under_streams(worker.address, 4, [CHURN], disturb, retries=100)
            name = f"{number.name} and a restart, under load"
            yield Figure(name, f"{sent:,} batches", "", wrong, 0, True, "lost")


def overload(seconds: float) -> Iterator[Figure]:
    """Batches that are cheap to send and slow to score, beside streams that are never read."""
    rows, stalled_streams, limits = 100_000, 8, WorkerLimits()
    table = pa.table({name: np.zeros(rows, np.int8) for name in CHURN.feature_names})
    costly = pb.ScoreRequest(model="churn", arrow=arrow_bytes(table, compression="zstd"), reasons=4)
    large = pb.ScoreRequest(model="churn", width=4, float64_rows=bytes(32 * rows))
    with (
        served() as (worker, _),
        grpc.insecure_channel(worker.address, _OWN_CONNECTION) as deaf,
        grpc.insecure_channel(worker.address, _OWN_CONNECTION) as channel,
    ):
        process, codes = psutil.Process(worker.process.pid), Counter()
        idle = peak = process.memory_info().rss
        stalled = [stream_stub(deaf)(itertools.repeat(large, 99)) for _ in range(stalled_streams)]
        score = channel.unary_unary("/calm.v1.Scoring/Score", pb.ScoreRequest.SerializeToString)
        room, slowest, end = threading.Semaphore(limits.max_streams), 0.0, time.time() + seconds

        def finished(call: grpc.Future) -> None:
            codes[call.code().name] += 1
            room.release()

        while time.time() < end or codes.total() < 10 * max(codes["OK"], 1):
            for _ in range(200):
                room.acquire()
                score.future(costly).add_done_callback(finished)
            started = time.perf_counter()
            if not is_healthy(worker.address) or time.time() > end + 60:
                raise RuntimeError(f"the worker is not healthy, or not overloaded: {codes}")
            slowest = max(slowest, time.perf_counter() - started)
            peak = max(peak, process.memory_info().rss)
        for _ in range(limits.max_streams):
            room.acquire()
        for stream in stalled:
            stream.cancel()
    if set(codes) != {"OK", "RESOURCE_EXHAUSTED"}:
        raise RuntimeError(f"an overloaded worker answered {codes}")
    bound = 2 * limits.max_bytes_in_flight + stalled_streams * (large.ByteSize() + WINDOW_BYTES)
    load = f"{codes.total() / codes['OK']:.0f}× the calls served"
    yield Figure(
        "overload: memory over idle", load, "", (peak - idle) / 1e6, bound / 1e6, True, "MB"
    )
    yield Figure("overload: the slowest health check", "", "", slowest * 1e3, unit="ms")


def idle_streams() -> Figure:
    done = threading.Event()
    with served() as (worker, _), grpc.insecure_channel(worker.address) as channel:
        streams = [stream_stub(channel)(iter(done.wait, True)) for _ in range(500)]
        try:
            wait_until(lambda: worker.metric("calm_open_streams") == len(streams))
            with Client(worker.address, retries=0) as client:
                answers = [
                    is_healthy(worker.address),
                    len(client.score_batch("churn", TABLE)) == len(TABLE),
                    len(next(client.score_stream("churn", [TABLE]))) == len(TABLE),
                ]
        finally:
            done.set()
    asked = "health, a call, a stream"
    return Figure("500 idle streams", asked, "", answers.count(False), 0, True, "not served")


def malformed(count: int, protocol: Protocol = SCORING) -> Figure:
    with served() as (worker, _):
        return refusals(worker, protocol, count)


if __name__ == "__main__":
    report(__name__)
