"""`connection.py`, for asyncio."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable
from contextlib import aclosing, closing, suppress
from typing import Any, Self, TypeVar

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message

from calm_service.client.endpoint import (
    ENDING_SECONDS,
    Endpoint,
    Job,
    Parse,
    reply_parser,
    single_job,
)
from calm_service.client.failures import Attempts, RemoteError, failure

T = TypeVar("T")


class AsyncConnection(Endpoint):
    _library = grpc.aio

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _call(
        self,
        method: MethodDescriptor,
        request: Message,
        timeout: float | None = None,
        *,
        retry: bool = True,
    ) -> Any:
        attempts = self._attempts(timeout, retry=retry)
        return reply_parser(method)(await self._send(method, request.SerializeToString(), attempts))

    async def _stream(
        self,
        method: MethodDescriptor,
        requests: Iterable[Message] | AsyncIterable[Message],
        timeout: float | None = None,
    ) -> AsyncIterator[Any]:
        """The reply to each request, once and in order."""
        jobs = (single_job(request) async for request in each_of(requests))
        async with aclosing(self._exchange(method, jobs, reply_parser(method), timeout)) as done:
            async for _, (reply,) in done:
                yield reply

    async def _send(self, method: MethodDescriptor, request: bytes, attempts: Attempts) -> bytes:
        while True:
            try:
                reply: bytes = await self._stub(method)(
                    request, timeout=attempts.seconds_left, metadata=self._metadata
                )
                return reply
            except grpc.RpcError as error:
                await asyncio.sleep(attempts.pause_after(failure(error, self._address)))

    async def _exchange(
        self,
        method: MethodDescriptor,
        jobs: AsyncIterable[Job],
        parse: Parse,
        timeout: float | None,
        in_flight: int = 4,
    ) -> AsyncGenerator[tuple[Job, list[Any]], None]:
        """Each job with its replies. A stream that breaks resumes at the first unanswered job."""
        with closing(_Stream(self._stub(method), self._metadata, jobs, in_flight)) as stream:
            while job := await stream.next_job():
                attempts = self._attempts(timeout)
                while True:
                    try:
                        replies = [
                            parse(await self._read(stream, attempts)) for _ in range(job.length)
                        ]
                        break
                    except RemoteError as error:
                        stream.hang_up()
                        await asyncio.sleep(attempts.pause_after(error))
                stream.finish_job()
                yield job, replies
            await stream.end()

    async def _read(self, stream: "_Stream", attempts: Attempts) -> bytes:
        try:
            async with asyncio.timeout(attempts.seconds_left):
                reply = await stream.read()
        except TimeoutError:
            raise self._too_late() from None
        except grpc.RpcError as error:
            raise failure(error, self._address) from None
        if not isinstance(reply, bytes):
            raise self._cut_short()
        return reply


class _Stream:
    def __init__(self, stub: Any, metadata: Any, jobs: AsyncIterable[Job], in_flight: int) -> None:
        self._stub = stub
        self._metadata = metadata
        self._call: Any = None
        self._writer: asyncio.Task[None] | None = None
        self._room = asyncio.Semaphore(in_flight - 1)
        self._drawn: asyncio.Queue[Job | Exception | None] = asyncio.Queue()
        self._unanswered: deque[Job] = deque()
        self._outbox: asyncio.Queue[Job | None] = asyncio.Queue()
        self._drawer = asyncio.create_task(self._draw(jobs))

    async def next_job(self) -> Job | None:
        """The oldest unanswered job. An error from the source comes in its turn."""
        job = await self._drawn.get()
        if isinstance(job, Exception):
            raise job
        return job

    def finish_job(self) -> None:
        self._unanswered.popleft()
        self._room.release()

    async def read(self) -> Any:
        if self._call is None:
            self._outbox = asyncio.Queue()
            for job in self._unanswered:
                self._outbox.put_nowait(job)
            self._call = self._stub(metadata=self._metadata)
            self._writer = asyncio.create_task(self._write(self._call, self._outbox))
        return await self._call.read()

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
                self._unanswered.append(job)
                self._outbox.put_nowait(job)
                self._drawn.put_nowait(job)
                await self._room.acquire()
            self._drawn.put_nowait(None)
        except Exception as error:
            self._drawn.put_nowait(error)

    @staticmethod
    async def _write(call: Any, outbox: "asyncio.Queue[Job | None]") -> None:
        # Writing fails once the call has ended, and the reader learns why.
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while job := await outbox.get():
                for request in job.requests:
                    await call.write(request)
            await call.done_writing()


async def each_of(items: Iterable[T] | AsyncIterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
