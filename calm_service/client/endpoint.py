"""What the blocking and the asyncio connection have in common."""

import os
import threading
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from calm_service.client.failures import Attempts, RemoteError, refusal
from calm_service.errors import CalmError, quoted

File: TypeAlias = str | os.PathLike[str]
Parse: TypeAlias = Callable[[bytes], Any]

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


class Job(NamedTuple):
    """Requests on a stream that are answered together, or else all sent again."""

    requests: Iterable[bytes]
    """Iterated once for each try."""
    length: int
    subject: Any = None


class Endpoint:
    _library: Any
    """`grpc` or `grpc.aio`."""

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
        if address.startswith(("http://", "https://", "grpc://", "grpcs://")):
            raise CalmError(f"an address is HOST:PORT, with no scheme, not {quoted(address)}")
        if (cert is None) != (key is None):
            raise CalmError("a client's certificate and its key must be given together")
        if token is not None and not (token.isascii() and token.strip().isprintable()):
            raise CalmError("a token is one line of ASCII")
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

    def _attempts(self, timeout: float | None, *, retry: bool = True) -> Attempts:
        return Attempts(self._retries * retry, self._timeout if timeout is None else timeout)

    def _too_late(self) -> RemoteError:
        message = f"{self._address}: DEADLINE_EXCEEDED: no reply came in time"
        return RemoteError(grpc.StatusCode.DEADLINE_EXCEEDED, message)

    def _cut_short(self) -> RemoteError:
        message = f"{self._address} ended the stream without a reply"
        return RemoteError(grpc.StatusCode.UNAVAILABLE, message, retryable=True)


def _read_pem(file: File) -> bytes:
    """gRPC would take any bytes, and then only say that the worker is unreachable."""
    data = Path(file).read_bytes()
    if b"-----BEGIN " not in data:
        raise CalmError(f"{file} is not a PEM file")
    return data


def single_job(request: Message) -> Job:
    return Job([request.SerializeToString()], 1)


def reply_parser(method: MethodDescriptor) -> Parse:
    """Parses the method's replies, and raises for one that asks us to try again."""

    def parse(data: bytes) -> Message:
        reply: Any = GetMessageClass(method.output_type).FromString(data)
        if hasattr(reply, "error") and reply.error.retryable:
            raise refusal(reply.error)
        return reply  # type: ignore[no-any-return]

    return parse
