import asyncio
import os
import signal
import time
from contextlib import ExitStack

import grpc
import pytest

from calm_service import AsyncClient, Client, RemoteError
from calm_service.worker.ports import address_of, reserved
from tests.models import rides_table
from tests.workers import start_worker


def freeze(worker):
    """Its threads may answer for a moment after the signal, so this waits for them to stop."""
    worker.process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, worker.process.pid, os.WSTOPPED | os.WNOWAIT)


def blocking(address, batches, each, **options):
    with Client(address, **options) as client:
        for scores in client.score_stream("rides", batches):
            each(scores)


def asynchronous(address, batches, each, **options):
    async def main():
        async with AsyncClient(address, **options) as client:
            async for scores in client.score_stream("rides", batches):
                each(scores)

    asyncio.run(main())


both_clients = pytest.mark.parametrize("stream", [blocking, asynchronous])


@both_clients
def test_a_stream_resumes_on_a_worker_that_replaces_a_killed_one(repository, stream):
    model, lengths = repository / "rides.calm", []
    with ExitStack() as stack:
        first = stack.enter_context(start_worker(model))

        def each(scores):
            lengths.append(len(scores))
            if len(lengths) == 10:
                first.process.kill()
                first.process.wait()
                stack.enter_context(start_worker(model, "--listen", first.address))

        stream(first.address, map(rides_table, range(30)), each, timeout=120)
    assert lengths == list(range(30))


@both_clients
def test_a_stream_to_a_worker_that_hangs_ends_at_the_deadline(worker, stream):
    try:
        with pytest.raises(RemoteError, match="no reply came in time") as raised:
            stream(worker.address, [rides_table(1)] * 100, lambda _: freeze(worker), timeout=2)
    finally:
        worker.process.send_signal(signal.SIGCONT)
    assert raised.value.code == grpc.StatusCode.DEADLINE_EXCEEDED


def test_a_call_to_a_worker_that_hangs_ends_at_its_deadline(worker, client):
    client.score_batch("rides", rides_table(1))
    freeze(worker)
    try:
        with pytest.raises(RemoteError) as raised:
            client.score_batch("rides", rides_table(1), timeout=0.2)
    finally:
        worker.process.send_signal(signal.SIGCONT)
    assert raised.value.code == grpc.StatusCode.DEADLINE_EXCEEDED


@both_clients
def test_an_unreachable_worker_is_retried_with_pauses_and_then_named(stream):
    with reserved("127.0.0.1:0") as port:
        silent, started = address_of(port), time.monotonic()
        with pytest.raises(RemoteError, match=f"{silent}: UNAVAILABLE"):
            stream(silent, [rides_table(1)], print, retries=3)
    assert time.monotonic() - started >= (0.1 + 0.2 + 0.4) / 2


def test_a_stream_keeps_to_a_message_limit_that_was_lowered(repository):
    model, table = repository / "rides.calm", rides_table(20_000)
    with ExitStack() as stack:
        with start_worker(model) as first:
            client = stack.enter_context(Client(first.address))
            client.score_batch("rides", table)
        with start_worker(model, "--listen", first.address, "--max-message-bytes", 65536):
            assert [len(scores) for scores in client.score_stream("rides", [table])] == [20_000]


def test_a_timeout_may_be_infinite(client):
    assert len(client.score_batch("rides", rides_table(1), timeout=float("inf"))) == 1
