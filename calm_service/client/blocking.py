"""The steps of a call that block, and running coroutines that are made of them."""

import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from queue import SimpleQueue
from typing import Any, TypeVar

import grpc

from calm_service.client.endpoint import ENDING_SECONDS, Jobs, ready_messages
from calm_service.client.window import Job, Window

T = TypeVar("T")

_WATCH_SECONDS = 0.05


def result_of(step: Awaitable[T]) -> T:
    """Run a coroutine that blocks, and so never suspends."""
    try:
        next(step.__await__())
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise TypeError("Client cannot wait for an asynchronous source: use AsyncClient")


def results_of(steps: AsyncGenerator[T, None]) -> Iterator[T]:
    """Run an asynchronous generator that blocks, and so never suspends."""
    try:
        with suppress(StopAsyncIteration):
            while True:
                yield result_of(anext(steps))
    finally:
        result_of(steps.aclose())


class BlockingStream:
    """Jobs are drawn in a thread of their own, so that a slow source holds no reply back."""

    def __init__(
        self, stub: Any, metadata: Any, jobs: Jobs, in_flight: int, bundle_bytes: int
    ) -> None:
        self._stub = stub
        self._bundle_bytes = bundle_bytes
        self._metadata = metadata
        self._call: Any = None
        self._deadline: float | None = None
        self._closed = threading.Event()
        self._room: SimpleQueue[None] = SimpleQueue()
        self._drawn: SimpleQueue[Job | BaseException | None] = SimpleQueue()
        # The lock keeps the outbox in step with the unanswered jobs when a call is opened.
        self._lock = threading.Lock()
        self._window = Window(in_flight)
        self._outbox: SimpleQueue[Job | None] = SimpleQueue()
        threading.Thread(target=self._draw, args=[results_of(jobs)], daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    async def next_job(self) -> Job | None:
        job = self._drawn.get()
        if isinstance(job, BaseException):
            raise job
        return job

    def finish_job(self) -> None:
        with self._lock:
            if self._window.remove_oldest():
                self._room.put(None)

    async def read(self, deadline: float) -> bytes | None:
        if self._call is None:
            with self._lock:
                self._outbox = outbox = SimpleQueue[Job | None]()
                for job in self._window.jobs:
                    outbox.put(job)
            bursts = (ready_messages(j, outbox, self._bundle_bytes) for j in iter(outbox.get, None))
            self._call = self._stub(chain.from_iterable(bursts), metadata=self._metadata)
        self._deadline = deadline
        try:
            return next(self._call, None)
        except grpc.RpcError:
            if time.monotonic() < deadline:
                raise
            raise TimeoutError from None
        finally:
            self._deadline = None

    async def end(self) -> None:
        if self._call is not None:
            self._outbox.put(None)
            with suppress(TimeoutError, grpc.RpcError):
                await self.read(time.monotonic() + ENDING_SECONDS)

    def hang_up(self) -> None:
        call, self._call = self._call, None
        if call is not None:
            call.cancel()
        self._outbox.put(None)

    def close(self) -> None:
        self._closed.set()
        self._room.put(None)
        self.hang_up()

    def _draw(self, jobs: Iterable[Job]) -> None:
        try:
            for job in jobs:
                with self._lock:
                    is_full = self._window.add(job)
                    self._outbox.put(job)
                self._drawn.put(job)
                if is_full:
                    self._room.get()
                if self._closed.is_set():
                    return
            self._drawn.put(None)
        except BaseException as error:
            self._drawn.put(error)

    def _watch(self) -> None:
        """gRPC has deadlines for whole calls only, so a call is cancelled when a read is late."""
        while not self._closed.wait(_WATCH_SECONDS):
            call, deadline = self._call, self._deadline
            if call is not None and deadline is not None and time.monotonic() > deadline:
                call.cancel()


class BlockingTransport:
    """The `Transport` of `Client`."""

    open_stream = BlockingStream

    async def call(self, stub: Any, request: bytes, seconds: float, metadata: Any) -> bytes:
        return stub(request, seconds, metadata)  # type: ignore[no-any-return]

    async def pause(self, seconds: float) -> None:
        time.sleep(seconds)
