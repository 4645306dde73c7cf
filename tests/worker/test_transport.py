"""The port, as clients meet it that write HTTP/2 frames in their own way or at their own pace."""

import gzip
import itertools
import queue
import socket
import struct
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pytest

from calm_service import Client
from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_model, churn_table
from tests.workers import arrow_bytes, score_stub, start_worker, stream_stub, wait_until

DATA, HEADERS, RESET, SETTINGS, GO_AWAY = 0, 1, 3, 4, 7
ACKNOWLEDGE, END_STREAM, END_HEADERS = 1, 1, 4
SCORE, STREAM = "calm.v1.Scoring/Score", "calm.v1.Scoring/ScoreStream"


def one_row(id=""):
    return pb.ScoreRequest(model="churn", id=id, width=4, float32_rows=bytes(16))


def framed(message, flag=0):
    return struct.pack(">BI", flag, len(message)) + message


def frame(kind, stream, payload=b"", flags=0):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def call(stream, method, **others):
    """A call's headers, as literals that HPACK neither indexes nor compresses."""
    fields = {":method": "POST", ":scheme": "http", ":path": f"/{method}"}
    fields |= {"content-type": "application/grpc"}
    fields |= {name.replace("_", "-"): value for name, value in others.items()}
    block = "".join(f"\0{chr(len(k))}{k}{chr(len(v))}{v}" for k, v in fields.items())
    return frame(HEADERS, stream, block.encode(), END_HEADERS)


@contextmanager
def connected(worker, http2=True):
    host, port = worker.address.split(":")
    with socket.create_connection((host, port), timeout=60) as connection:
        if http2:
            settings = frame(SETTINGS, 0) + frame(SETTINGS, 0, flags=ACKNOWLEDGE)
            connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + settings)
        yield connection


def frames(connection):
    """The kind, the flags and the payload of each frame that comes."""
    with connection.makefile("rb") as file:
        while head := file.read(9):
            yield head[3], head[4], file.read(int.from_bytes(head[:3]))


def replies(connection):
    """The messages that come, up to the end of the connection's one call."""
    data = b""
    for kind, flags, payload in frames(connection):
        data += payload if kind == DATA else b""
        if kind == HEADERS and flags & END_STREAM:
            break
    messages = []
    while data:
        end = 5 + int.from_bytes(data[1:5])
        messages.append(pb.ScoreResponse.FromString(data[5:end]))
        data = data[end:]
    return messages


@pytest.mark.parametrize("size", [1, 3, 7, 50, 10_000])
def test_a_stream_reads_the_same_however_its_bytes_are_cut_into_frames(plain_worker, size):
    requests = [one_row(str(n)).SerializeToString() for n in range(100)]
    data = b"".join(
        framed(gzip.compress(request), 1) if n % 3 else framed(request)
        for n, request in enumerate(requests)
    )
    pieces = (frame(DATA, 1, data[start : start + size]) for start in range(0, len(data), size))
    with connected(plain_worker) as connection:
        opening = call(1, STREAM, grpc_encoding="gzip")
        connection.sendall(opening + b"".join(pieces) + frame(DATA, 1, flags=END_STREAM))
        assert [(r.id, r.rows) for r in replies(connection)] == [(str(n), 1) for n in range(100)]


@pytest.mark.parametrize(
    ("headers", "data", "code"),
    [
        ({}, b"", "INVALID_ARGUMENT"),
        ({}, framed(bytes(9))[:-1], "INVALID_ARGUMENT"),
        ({}, framed(b"", flag=1), "INVALID_ARGUMENT"),
        ({"grpc_encoding": "gzip"}, framed(b"not gzip", flag=1), "INVALID_ARGUMENT"),
        ({"grpc_encoding": "snappy"}, framed(b""), "UNIMPLEMENTED"),
        ({}, b"\0\xff\xff\xff\xff", "RESOURCE_EXHAUSTED"),
        ({"grpc_timeout": "1n"}, framed(one_row().SerializeToString()), "DEADLINE_EXCEEDED"),
    ],
    ids=["nothing", "cut", "no encoding", "not gzip", "unknown encoding", "4 GiB", "late"],
)
def test_a_call_that_is_badly_framed_or_late_is_refused(plain_worker, headers, data, code):
    before = plain_worker.metric("calm_errors_total", method=SCORE, code=code)
    with connected(plain_worker) as connection:
        connection.sendall(call(1, SCORE, **headers) + frame(DATA, 1, data, END_STREAM))
        assert replies(connection) == []
    assert plain_worker.metric("calm_errors_total", method=SCORE, code=code) == before + 1


@pytest.mark.parametrize("compression", [grpc.Compression.Gzip, grpc.Compression.Deflate])
@pytest.mark.parametrize("rows", [100, 100_000])
def test_a_compressed_request_is_scored(plain_channel, compression, rows):
    request = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16 * rows))
    score = score_stub(plain_channel)
    assert score(request, compression=compression) == score(request)


def test_slow_senders_are_dropped_and_an_idle_stream_is_not(models):
    with start_worker(models) as worker, ExitStack() as stack:
        silent, heading = (stack.enter_context(connected(worker, http2=False)) for _ in range(2))
        unary, stream, idle = (stack.enter_context(connected(worker)) for _ in range(3))
        started = time.monotonic()
        heading.sendall(b"GET /v2 HTTP/1.1\r\nHost: loc")
        half = framed(bytes(1 << 20))[:200_000]
        unary.sendall(call(1, SCORE) + frame(DATA, 1, half))
        stream.sendall(call(1, STREAM) + frame(DATA, 1, half))
        idle.sendall(call(1, STREAM))
        wait_until(lambda: worker.metric("calm_bytes_in_flight") > 100_000)

        assert silent.recv(1) == heading.recv(1) == b""
        assert replies(unary) == replies(stream) == []
        assert time.monotonic() - started > 9
        assert worker.metric("calm_errors_total", code="DEADLINE_EXCEEDED") == 2
        assert worker.metric("calm_bytes_in_flight") == 0
        idle.sendall(frame(DATA, 1, framed(one_row().SerializeToString()), END_STREAM))
        assert [reply.rows for reply in replies(idle)] == [1]


def test_a_flood_of_reset_streams_ends_its_connection_and_keeps_nothing(models):
    cancel = struct.pack(">I", 8)
    flood = b"".join(call(n, STREAM) + frame(RESET, n, cancel) for n in range(1, 100_000, 2))
    with start_worker(models) as worker, Client(worker.address, retries=0) as client:
        process = psutil.Process(worker.process.pid)
        before = process.memory_info().rss
        with connected(worker) as connection, suppress(ConnectionError):
            connection.sendall(flood)
            assert GO_AWAY in (kind for kind, _, _ in frames(connection))
        wait_until(lambda: worker.metric("calm_open_streams") == 0)
        assert process.memory_info().rss - before < 30e6
        assert len(next(client.score_stream("churn", [churn_table(2)]))) == 2


def test_an_old_connection_is_replaced_while_its_stream_goes_on_and_no_call_fails(models):
    def client_ports():
        port = int(worker.address.split(":")[1])
        connections = psutil.Process(worker.process.pid).net_connections()
        return {each.raddr.port for each in connections if each.raddr and each.laddr.port == port}

    outbox, ports = queue.SimpleQueue(), set()
    with (
        start_worker(models, "--max-connection-age-seconds", 0.2) as worker,
        grpc.insecure_channel(worker.address) as channel,
    ):
        stream = stream_stub(channel)(iter(outbox.get, None))
        for turn in itertools.count():
            assert score_stub(channel)(one_row()).rows == 1
            outbox.put(one_row(str(turn)))
            assert next(stream).id == str(turn)
            if len(ports := ports | client_ports()) == 4:
                break
        outbox.put(None)
        assert list(stream) == []


def test_an_old_http_connection_is_told_to_close_with_its_next_response(models):
    with (
        start_worker(models, "--max-connection-age-seconds", 0.2) as worker,
        connected(worker, http2=False) as connection,
    ):

        def is_last():
            connection.sendall(b"GET /v2/health/live HTTP/1.1\r\nHost: localhost\r\n\r\n")
            response = connection.recv(1 << 16)
            assert response.startswith(b"HTTP/1.1 200")
            return b"connection: close" in response

        wait_until(is_last)
        assert connection.recv(1) == b""


def thread_seconds(worker, name):
    tasks = Path(f"/proc/{worker.process.pid}/task").iterdir()
    named = (task for task in tasks if (task / "comm").read_text().strip() == name)
    return sum(int((task / "schedstat").read_text().split()[0]) for task in named) / 1e9


@pytest.mark.skipif(sys.platform != "linux", reason="it reads threads' times from /proc")
def test_a_connection_moves_between_loops_with_its_traffic_and_its_calls_go_on(plain_worker):
    def busiest_loop(work):
        names = "calm-serve", "calm-bulk"
        before = {name: thread_seconds(plain_worker, name) for name in names}
        work()
        return max(names, key=lambda name: thread_seconds(plain_worker, name) - before[name])

    large, requests = churn_table(20_000), queue.SimpleQueue()
    with grpc.insecure_channel(plain_worker.address) as channel:
        score, replies = score_stub(channel), stream_stub(channel)(iter(requests.get, None))

        def check(rows, times):
            request = pb.ScoreRequest(model="churn", arrow=arrow_bytes(pa.table(large[:rows])))
            expected = churn_model().decision_function(large[:rows]).tobytes()
            for _ in range(times):
                requests.put(request)
                for reply in (score(request), next(replies)):
                    assert np.array(reply.score).tobytes() == expected

        assert busiest_loop(lambda: check(len(large), 20)) == "calm-bulk"
        assert busiest_loop(lambda: check(1, 100)) == "calm-serve"
        # A connection that mixes both kinds stays where small requests are quick.
        assert busiest_loop(lambda: check(len(large), 3)) == "calm-serve"
        requests.put(None)
        assert list(replies) == []
