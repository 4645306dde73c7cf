"""Calls with deadlines and retries, and streams that resume, for both clients.

They are written once, as coroutines. The blocking transport's steps block where asyncio's would
suspend, so it runs each coroutine to its end at once, without an event loop.
"""

from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from contextlib import aclosing, closing
from typing import Any, Protocol, TypeAlias, TypeVar

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from calm_service.client.channel import Channel
from calm_service.client.failures import Attempts, RemoteError, failure
from calm_service.client.window import IN_FLIGHT, Job
from calm_service.protocol.bundles import Bundler, unbundle
from calm_service.protocol.heap import keep_heap

T = TypeVar("T")
Parse: TypeAlias = Callable[[Any], Any]

ENDING_SECONDS = 1.0
"""How long to wait for a stream's status once every reply has come."""

Jobs: TypeAlias = AsyncGenerator[Job, None]


class Stream(Protocol):
    """Draws jobs ahead and sends them. After a hang-up, a read sends the unanswered ones again."""

    async def next_job(self) -> Job | None:
        """The oldest unanswered job. An error from the source comes in its turn."""

    async def read(self, deadline: float) -> bytes | None:
        """The next reply, or `None` if the call has ended. Raises `TimeoutError` when late."""

    def finish_job(self) -> None:
        """Drop the oldest job, whose replies have all come."""

    def hang_up(self) -> None:
        """Cancel the call, and keep the jobs."""

    async def end(self) -> None:
        """Let the call end well: a proxy would count a cancelled one as a failure."""

    def close(self) -> None:
        """Cancel the call, and draw no more."""


class Transport(Protocol):
    """The steps of a call that wait, which either block or suspend."""

    async def call(self, stub: Any, request: bytes, seconds: float, metadata: Any) -> bytes:
        """Make one try at a unary call."""

    async def pause(self, seconds: float) -> None:
        """Wait between two tries."""

    def open_stream(
        self, stub: Any, metadata: Any, jobs: Jobs, in_flight: int, bundle_bytes: int
    ) -> Stream:
        """Begin to draw from `jobs`."""


class Endpoint:
    """A worker, or its replicas, as something to send messages to.

    Parameters
    ----------
    channel : Channel
        The way there.
    transport : Transport
        How to wait.
    timeout : float
        Seconds for a call that names none, retries included.
    retries : int
        Further tries while the worker is unreachable or busy.
    """

    def __init__(
        self, channel: Channel, transport: Transport, timeout: float, retries: int
    ) -> None:
        self._channel = channel
        self._transport = transport
        self._timeout = timeout
        self._retries = retries

    def _attempts(self, timeout: float | None, retry: bool = True) -> Attempts:
        return Attempts(self._retries * retry, self._timeout if timeout is None else timeout)

    async def ask(
        self, method: MethodDescriptor, request: Message, timeout: float | None, retry: bool = True
    ) -> Any:
        """The reply to a request."""
        reply = await self.send(method, request.SerializeToString(), timeout, retry)
        return GetMessageClass(method.output_type).FromString(reply)

    async def ask_each(
        self, method: MethodDescriptor, requests: AsyncIterable[Message], timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        """The reply to each request, once and in order."""
        encoded = (request.SerializeToString() async for request in requests)
        jobs = (Job([data], 1, len(data)) async for data in encoded)
        parse = GetMessageClass(method.output_type).FromString
        async with aclosing(self.exchange(method, jobs, parse, timeout)) as done:
            async for _, (reply,) in done:
                yield reply

    async def send(
        self, method: MethodDescriptor, request: bytes, timeout: float | None, retry: bool = True
    ) -> bytes:
        """The encoded reply to an encoded request."""
        channel, attempts = self._channel, self._attempts(timeout, retry)
        while True:
            try:
                stub, seconds = channel.stub(method), attempts.seconds_left
                return await self._transport.call(stub, request, seconds, channel.metadata)
            except grpc.RpcError as error:
                await self._transport.pause(attempts.pause_after(failure(error, channel.address)))

    async def exchange(
        self,
        method: MethodDescriptor,
        jobs: Jobs,
        parse: Parse,
        timeout: float | None,
        in_flight: int = IN_FLIGHT,
        bundle_bytes: int = 0,
    ) -> AsyncGenerator[tuple[Job, list[Any]], None]:
        """Each job with its replies. A stream that breaks resumes at the first unanswered job."""
        keep_heap()
        stream = self._transport.open_stream(
            self._channel.stub(method), self._channel.metadata, jobs, in_flight, bundle_bytes
        )
        arrived: deque[bytes | memoryview] = deque()
        with closing(stream):
            while job := await stream.next_job():
                attempts, replies = self._attempts(timeout), list[Any]()
                while len(replies) < job.length:
                    try:
                        if not arrived:
                            message = await self._read(stream, attempts)
                            arrived.extend((bundle_bytes and unbundle(message)) or [message])
                        replies.append(parse(arrived.popleft()))
                    except RemoteError as error:
                        replies.clear()
                        arrived.clear()
                        stream.hang_up()
                        await self._transport.pause(attempts.pause_after(error))
                stream.finish_job()
                yield job, replies
            await stream.end()

    async def _read(self, stream: Stream, attempts: Attempts) -> bytes:
        try:
            reply = await stream.read(attempts.deadline)
        except TimeoutError:
            message = f"{self._channel.address}: DEADLINE_EXCEEDED: no reply came in time"
            raise RemoteError(grpc.StatusCode.DEADLINE_EXCEEDED, message) from None
        except grpc.RpcError as error:
            raise failure(error, self._channel.address) from None
        if reply is None:
            message = f"{self._channel.address} ended the stream without a reply"
            raise RemoteError(grpc.StatusCode.UNAVAILABLE, message, retryable=True)
        return reply


def ready_messages(job: Job, outbox: Any, bundle_bytes: int) -> Iterator[bytes]:
    """The messages for `job`, and for those that wait behind it in the queue `outbox`."""
    bundler = Bundler(bundle_bytes)
    while True:
        for request in job.requests:
            yield from bundler.add(request)
        if outbox.empty():
            break
        if (job := outbox.get_nowait()) is None:
            outbox.put_nowait(None)
            break
    yield from bundler.flush()


async def each_of(items: Iterable[T] | AsyncIterable[T]) -> AsyncGenerator[T, None]:
    """The items of an iterable of either kind."""
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
