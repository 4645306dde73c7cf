"""Calls with deadlines and retries, and streams that resume, for both clients.

They are written once, as coroutines. The blocking connection's steps block where asyncio's would
suspend, so it runs each coroutine to its end at once, without an event loop.
"""

import codecs
import os
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from contextlib import aclosing, closing
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from calm_service.client.failures import Attempts, RemoteError, failure, refusal
from calm_service.client.window import IN_FLIGHT, Job
from calm_service.errors import CalmError, quoted
from calm_service.wire.bundles import Bundler, unbundle
from calm_service.wire.heap import keep_heap

T = TypeVar("T")
File: TypeAlias = str | os.PathLike[str]
Parse: TypeAlias = Callable[[Any], Any]

ENDING_SECONDS = 1.0
"""How long to wait for a stream's status once every reply has come."""

_OPTIONS = [
    # The worker limits its replies.
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    # Each client has connections of its own, one to each address that the host's name has.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.lb_policy_name", "round_robin"),
]


Jobs: TypeAlias = AsyncGenerator[Job, None]


class Stream(Protocol):
    """Draws jobs ahead and sends them. After a hang-up, a read sends the unanswered ones again."""

    async def next_job(self) -> Job | None:
        """The oldest unanswered job. An error from the source comes in its turn."""

    async def read(self, deadline: float) -> bytes | None:
        """The next reply, or `None` if the call has ended. Raises `TimeoutError` when late."""

    def finish_job(self) -> None: ...

    def hang_up(self) -> None: ...

    async def end(self) -> None:
        """Let the call end well: a proxy would count a cancelled one as a failure."""

    def close(self) -> None: ...


class Endpoint(ABC):
    _library: Any
    """`grpc` or `grpc.aio`."""
    _open_stream: Callable[[Any, Any, Jobs, int, int], Stream]

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: bool = False,
        ca: File | None = None,
        cert: File | None = None,
        key: File | None = None,
        timeout: float = 60.0,
        retries: int = 7,
    ) -> None:
        """`ca`, `cert` and `key` are PEM files, and each implies `tls`.

        A call, or on a stream the wait for each reply, takes at most `timeout` seconds. Within
        that, it is tried again up to `retries` times while the worker is unreachable or busy.
        """
        if not isinstance(address, str) or address.startswith(
            ("http://", "https://", "grpc://", "grpcs://")
        ):
            raise CalmError(f"an address is HOST:PORT, with no scheme, not {quoted(address)}")
        if (cert is None) != (key is None):
            raise CalmError("a client's certificate and its key must be given together")
        if token is not None and not (token.isascii() and token.strip().isprintable()):
            raise CalmError("a token is one line of ASCII, without the rights that a worker lists")
        if tls or ca or cert:
            pems = (_read_pem(file) if file else None for file in (ca, key, cert))
            credentials = grpc.ssl_channel_credentials(*pems)
            self._open = partial(self._library.secure_channel, address, credentials, _OPTIONS)
        else:
            self._open = partial(self._library.insecure_channel, address, _OPTIONS)
        self._opening = threading.Lock()
        self._opened: Any = None
        self._pid = 0
        self._address = address
        self._metadata = (("authorization", f"Bearer {token.strip()}"),) if token else None
        self._timeout = timeout
        self._retries = retries
        self._stubs: dict[MethodDescriptor, Any] = {}

    @abstractmethod
    async def _unary(self, stub: Any, request: bytes, seconds: float) -> bytes: ...

    @abstractmethod
    async def _pause(self, seconds: float) -> None: ...

    @property
    def _channel(self) -> Any:
        """Opened on first use, so that a client can be made before a fork or an event loop."""
        with self._opening:
            if self._opened is None:
                self._opened, self._pid = self._open(), os.getpid()
            return self._opened

    def _stub(self, method: MethodDescriptor) -> Any:
        """The method as a callable that takes and gives bytes."""
        if self._pid not in (0, os.getpid()):
            raise CalmError(
                "this client was used before the process forked, and gRPC does not survive that: "
                'make no call before forking, or start processes with "spawn"'
            )
        if method not in self._stubs:
            channel = self._channel
            kind = channel.stream_stream if method.server_streaming else channel.unary_unary
            self._stubs[method] = kind(f"/{method.containing_service.full_name}/{method.name}")
        return self._stubs[method]

    def _attempts(self, timeout: float | None, retry: bool = True) -> Attempts:
        return Attempts(self._retries * retry, self._timeout if timeout is None else timeout)

    async def _ask(
        self, method: MethodDescriptor, request: Message, timeout: float | None, retry: bool = True
    ) -> Any:
        reply = await self._send(
            method, request.SerializeToString(), self._attempts(timeout, retry)
        )
        return _reply_parser(method)(reply)

    async def _ask_each(
        self, method: MethodDescriptor, requests: AsyncIterable[Message], timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        """The reply to each request, once and in order."""
        encoded = (request.SerializeToString() async for request in requests)
        jobs = (Job([data], 1, len(data)) async for data in encoded)
        async with aclosing(self._exchange(method, jobs, _reply_parser(method), timeout)) as done:
            async for _, (reply,) in done:
                yield reply

    async def _send(self, method: MethodDescriptor, request: bytes, attempts: Attempts) -> bytes:
        while True:
            try:
                return await self._unary(self._stub(method), request, attempts.seconds_left)
            except grpc.RpcError as error:
                await self._pause(attempts.pause_after(failure(error, self._address)))

    async def _exchange(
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
        stream = self._open_stream(
            self._stub(method), self._metadata, jobs, in_flight, bundle_bytes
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
                        await self._pause(attempts.pause_after(error))
                stream.finish_job()
                yield job, replies
            await stream.end()

    async def _read(self, stream: Stream, attempts: Attempts) -> bytes:
        try:
            reply = await stream.read(attempts.deadline)
        except TimeoutError:
            message = f"{self._address}: DEADLINE_EXCEEDED: no reply came in time"
            raise RemoteError(grpc.StatusCode.DEADLINE_EXCEEDED, message) from None
        except grpc.RpcError as error:
            raise failure(error, self._address) from None
        if reply is None:
            message = f"{self._address} ended the stream without a reply"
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
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item


def _read_pem(file: File) -> bytes:
    """gRPC would take any bytes, and then only say that the worker is unreachable."""
    data = Path(file).read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"-----BEGIN " not in data:
        raise CalmError(f"{file} is not a PEM file")
    return data


def _reply_parser(method: MethodDescriptor) -> Parse:
    """Parses the method's replies, and raises for one that asks us to try again."""

    def parse(data: bytes) -> Message:
        reply: Any = GetMessageClass(method.output_type).FromString(data)
        if hasattr(reply, "error") and reply.error.retryable:
            raise refusal(reply.error)
        return reply  # type: ignore[no-any-return]

    return parse
