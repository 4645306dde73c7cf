"""The services that need Python, on a Unix socket that only the server calls.

The server has checked each request's rights and size. It also keeps the streams, and passes on
their requests one by one, so every method here is unary.
"""

import logging
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from grpc import StatusCode

from calm_service.errors import CalmError, InputError
from calm_service.protocol.limits import WorkerLimits
from calm_service.protocol.status import CODES, ERROR_TRAILER, Refusal, error_message, error_text

M = TypeVar("M", bound=Message)

Handler: TypeAlias = Callable[[bytes], Awaitable[Message]]
"""Answers one serialized request, or raises a `CalmError`."""

_log = logging.getLogger(__name__)

MAX_NESTED_BYTES = 1 << 18
"""Of a request that may hold submessages. An empty one takes two bytes, and a hundred parsed."""

_SHARED_MEMORY = "/dev/shm"
# A socket's whole path has room for about a hundred bytes.
_LONGEST_PARENT = 60


@dataclass(frozen=True)
class Service:
    """A gRPC service's full name, and its handlers by their methods' names."""

    name: str
    handlers: Mapping[str, Handler]


def parse(kind: type[M], request: bytes) -> M:
    """The message of type `kind` that `request` holds."""
    name, is_nested = kind.DESCRIPTOR.full_name, any(f.message_type for f in kind.DESCRIPTOR.fields)
    if is_nested and len(request) > MAX_NESTED_BYTES:
        reason = f"a {name} may have at most {MAX_NESTED_BYTES:,} bytes"
        raise Refusal(StatusCode.RESOURCE_EXHAUSTED, reason)
    try:
        return kind.FromString(request)
    except DecodeError:
        raise InputError(f"the request is not a valid {name}") from None


@contextmanager
def private_socket() -> Iterator[Path]:
    """A path in a new folder that only our user may enter."""
    try:
        parent = tempfile.gettempdir()
    except FileNotFoundError:  # A container with a read-only root has no other place.
        parent = _SHARED_MEMORY
    if len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = _SHARED_MEMORY
    with tempfile.TemporaryDirectory(prefix="calm-serve-", dir=parent) as folder:
        yield Path(folder, "socket")


@asynccontextmanager
async def serving(
    services: Iterable[Service], socket: Path, limits: WorkerLimits
) -> AsyncIterator[None]:
    """Answer `services` at `socket`, for as many calls as `limits` let the server admit."""
    server = grpc.aio.server(
        options=[
            ("grpc.max_receive_message_length", limits.max_message_bytes),
            # Past these gRPC cancels new calls without a reason, so our own limit comes first.
            ("grpc.server.max_pending_requests", 4096 + 2 * limits.max_streams),
            ("grpc.server.max_pending_requests_hard_limit", 8192 + 2 * limits.max_streams),
            ("grpc.server_max_unrequested_time_in_server", 300),
        ]
    )
    for service in services:
        handlers: dict[str, Any] = {
            name: grpc.unary_unary_rpc_method_handler(
                partial(_answer, f"{service.name}/{name}", handler)
            )
            for name, handler in service.handlers.items()
        }
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler(service.name, handlers)]
        )
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    try:
        yield
    finally:
        await server.stop(None)


async def _answer(method: str, handler: Handler, request: bytes, context: Any) -> bytes:
    try:
        return (await handler(request)).SerializeToString()
    except CalmError as error:
        refusal = error_message(error)
    except Exception:
        _log.exception("unexpected failure", extra={"fields": {"method": method}})
        cause = "the worker failed: its log has the cause"
        refusal = error_message(Refusal(StatusCode.INTERNAL, cause))
    context.set_code(CODES[refusal.code])
    context.set_details(error_text(refusal))
    context.set_trailing_metadata([(ERROR_TRAILER, refusal.SerializeToString())])
    return b""
