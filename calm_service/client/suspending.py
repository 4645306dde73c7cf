"""The steps of a call that suspend, for asyncio."""

import asyncio
import time
from collections.abc import AsyncIterable
from contextlib import suppress
from typing import Any

import grpc

from calm_service.client.endpoint import ENDING_SECONDS, ready_messages
from calm_service.client.window import Job, Window


class SuspendingStream:
    """One task draws the jobs and another writes them, while the caller reads the replies."""

    def __init__(
        self, stub: Any, metadata: Any, jobs: AsyncIterable[Job], in_flight: int, bundle_bytes: int
    ) -> None:
        self._stub = stub
        self._bundle_bytes = bundle_bytes
        self._metadata = metadata
        self._call: Any = None
        self._writer: asyncio.Task[None] | None = None
        self._room = asyncio.Semaphore(0)
        self._drawn: asyncio.Queue[Job | Exception | None] = asyncio.Queue()
        self._window = Window(in_flight)
        self._outbox: asyncio.Queue[Job | None] = asyncio.Queue()
        self._drawer = asyncio.create_task(self._draw(jobs))

    async def next_job(self) -> Job | None:
        job = await self._drawn.get()
        if isinstance(job, Exception):
            raise job
        return job

    def finish_job(self) -> None:
        if self._window.remove_oldest():
            self._room.release()

    async def read(self, deadline: float) -> bytes | None:
        if self._call is None:
            self._outbox = asyncio.Queue()
            for job in self._window.jobs:
                self._outbox.put_nowait(job)
            self._call = self._stub(metadata=self._metadata)
            self._writer = asyncio.create_task(self._write(self._call, self._outbox))
        async with asyncio.timeout(deadline - time.monotonic()):
            reply = await self._call.read()
        return reply if isinstance(reply, bytes) else None

    async def end(self) -> None:
        if self._call is not None:
            self._outbox.put_nowait(None)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._call.code(), ENDING_SECONDS)

    def hang_up(self) -> None:
        if self._writer is not None:
            self._writer.cancel()
            self._call.cancel()
        self._writer = self._call = None

    def close(self) -> None:
        self._drawer.cancel()
        self.hang_up()

    async def _draw(self, jobs: AsyncIterable[Job]) -> None:
        try:
            async for job in jobs:
                self._outbox.put_nowait(job)
                self._drawn.put_nowait(job)
                if self._window.add(job):
                    await self._room.acquire()
                await asyncio.sleep(0)  # A source that never suspends must let replies be read.
            self._drawn.put_nowait(None)
        except Exception as error:
            self._drawn.put_nowait(error)

    async def _write(self, call: Any, outbox: "asyncio.Queue[Job | None]") -> None:
        # Writing fails once the call has ended, and the reader learns why.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while job := await outbox.get():
                for message in ready_messages(job, outbox, self._bundle_bytes):
                    await call.write(message)
            await call.done_writing()


class SuspendingTransport:
    """The `Transport` of `AsyncClient`."""

    open_stream = SuspendingStream

    async def call(self, stub: Any, request: bytes, seconds: float, metadata: Any) -> bytes:
        return await stub(request, timeout=seconds, metadata=metadata)  # type: ignore[no-any-return]

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
