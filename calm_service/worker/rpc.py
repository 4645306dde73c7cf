"""From handlers of one request each to gRPC methods: rights, admission, streams and errors."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc import StatusCode

from calm_service.errors import CalmError
from calm_service.wire.bundles import BadBundle, Bundler, unbundle
from calm_service.wire.field_scan import refuse_too_many_fields
from calm_service.wire.status import CODES, ERROR_TRAILER, Refusal, error_message, error_text
from calm_service.worker.admission import Call
from calm_service.worker.core import Core
from calm_service.worker.logs import log
from calm_service.worker.security import Right, Tokens

_log = logging.getLogger(__name__)

Trace: TypeAlias = Callable[[str, Call], AbstractContextManager[object]]
"""Given a method's name and a call, wraps the answering of one request."""

_UNTRACED = nullcontext()


@dataclass(frozen=True)
class Method:
    handle: Callable[[Any, Call], Awaitable[Message | bytes]]
    """Answers one request, of a unary call or of a stream."""
    right: Right | None
    """`None` for a health check, which is open to all and outside every limit on calls."""
    on_error: Callable[[Any, CalmError], Message] | None = None
    """On a stream, the reply to a refused request (`None` if unreadable). Else the stream ends."""
    parse: Callable[[bytes], Any] | None = None
    """In place of the request type's own parser."""
    takes_bundles: bool = False


@dataclass(frozen=True)
class Service:
    descriptor: ServiceDescriptor
    methods: dict[str, Method]


class Dispatcher:
    """Runs the calls of every service on one server."""

    def __init__(self, core: Core, tokens: Tokens | None, trace: Trace | None) -> None:
        self._admission = core.admission
        self._metrics = core.metrics
        self._limits = core.limits
        self._tokens = tokens
        self._trace = trace
        self._draining = False

    def handler(self, service: Service, name: str | None = None) -> grpc.GenericRpcHandler:
        """Serves `service`, under its own name unless another is given."""
        handlers: dict[str, Any] = {}
        for method_name, method in service.methods.items():
            descriptor = service.descriptor.methods_by_name[method_name]
            route = _Route(descriptor, method)
            # A unary method is registered as one that streams its requests, which is the same on
            # the wire. gRPC would otherwise buffer the request before we could refuse the call.
            handlers[method_name] = (
                grpc.stream_stream_rpc_method_handler(partial(self._stream, route))
                if descriptor.server_streaming
                else grpc.stream_unary_rpc_method_handler(partial(self._unary, route))
            )
        return grpc.method_handlers_generic_handler(name or service.descriptor.full_name, handlers)

    def drain(self) -> None:
        """End each stream once it has answered the message that it holds."""
        self._draining = True
        for call in self._admission.calls["streams"]:
            if call.reading:
                call.reading.cancel()

    async def _unary(self, route: "_Route", requests: object, context: Any) -> bytes | None:
        try:
            return await self._answer_one(route, self._open(route, context, streaming=False))
        except CalmError as error:
            status = _status(self._counted(route, error))
        try:
            await context.abort(*status)
        finally:
            # The call keeps the exception that `abort` raises, and so this frame. A cycle
            # would keep refused requests in memory until the next full collection.
            del requests, context
        return None

    async def _answer_one(self, route: "_Route", call: Call) -> bytes:
        data = await call.context.read()
        if data is grpc.aio.EOF:
            raise Refusal(StatusCode.INVALID_ARGUMENT, "the call ended without a request")
        return await self._answer(route, route.parse(data, call), call)

    async def _stream(self, route: "_Route", requests: object, context: Any) -> None:
        call = None
        try:
            call = self._open(route, context, streaming=True)
            call.reading = asyncio.create_task(context.read())
            while await self._answer_next(route, call):
                call.release()
        except CalmError as error:
            code, details, trailers = _status(self._counted(route, error))
            context.set_code(code)
            context.set_details(details)
            context.set_trailing_metadata(trailers)
        finally:
            if call and call.reading:
                call.reading.cancel()

    async def _answer_next(self, route: "_Route", call: Call) -> bool:
        """False at the stream's end. An idle stream keeps none of this frame's messages alive."""
        data = await self._read(call)
        if data is grpc.aio.EOF:
            return False
        if route.method.takes_bundles and (requests := unbundle(data)):
            await self._answer_bundle(route, requests, call)
        else:
            reply = await self._answer_or_refuse(route, data, call)
            del data
            await call.context.write(reply)
        return True

    async def _answer_bundle(self, route: "_Route", requests: list[memoryview], call: Call) -> None:
        replies = Bundler(self._limits.max_message_bytes)
        for request in requests:
            call.release()
            for message in replies.add(await self._answer_or_refuse(route, request, call)):
                await call.context.write(message)
        for message in replies.flush():
            await call.context.write(message)

    async def _answer_or_refuse(self, route: "_Route", data: Any, call: Call) -> bytes:
        request = None
        try:
            request = route.parse(data, call)
            return await self._answer(route, request, call)
        except CalmError as error:
            if route.method.on_error is None or isinstance(error, BadBundle):
                raise
            return route.method.on_error(request, self._counted(route, error)).SerializeToString()

    async def _read(self, call: Call) -> Any:
        """The next request. The one after is asked for at once, to arrive in the meantime."""
        assert call.reading is not None
        try:
            data = None if self._draining else await call.reading
        except asyncio.CancelledError:
            if not self._draining:
                raise
            data = None
        if data is None:
            raise Refusal(StatusCode.UNAVAILABLE, "the worker is stopping")
        if data is not grpc.aio.EOF:
            call.reading = asyncio.create_task(call.context.read())
        return data

    def _open(self, route: "_Route", context: Any, *, streaming: bool) -> Call:
        if route.method.right is None:
            return Call(self._admission, context)
        if self._tokens:
            self._tokens.check(context.invocation_metadata(), route.method.right)
        return self._admission.open(context, streaming=streaming)

    async def _answer(self, route: "_Route", request: Any, call: Call) -> bytes:
        try:
            with self._trace(route.name, call) if self._trace else _UNTRACED:
                reply = await route.method.handle(request, call)
        except CalmError:
            raise
        except Exception:
            _log.exception("unexpected failure", extra={"fields": {"method": route.name}})
            raise Refusal(StatusCode.INTERNAL, "the worker failed: its log has the cause") from None
        return reply if isinstance(reply, bytes) else reply.SerializeToString()

    def _counted(self, route: "_Route", error: CalmError) -> CalmError:
        code = error.code if isinstance(error, Refusal) else StatusCode.INVALID_ARGUMENT
        self._metrics.count_error(route.name, code.name)
        log("request refused", logging.DEBUG, method=route.name, code=code.name)
        return error


class _Route:
    def __init__(self, descriptor: MethodDescriptor, method: Method) -> None:
        self.name = f"{descriptor.containing_service.full_name}/{descriptor.name}"
        self.method = method
        self._type = descriptor.input_type
        self._class = GetMessageClass(self._type)

    def parse(self, data: bytes, call: Call) -> Any:
        call.received = len(data)
        try:
            if self.method.parse:
                return self.method.parse(data)
            refuse_too_many_fields(data, self._type)
            return self._class.FromString(data)
        except DecodeError:
            message = f"the request is not a valid {self._type.full_name}"
            raise Refusal(StatusCode.INVALID_ARGUMENT, message) from None


def _status(error: CalmError) -> tuple[StatusCode, str, tuple[tuple[str, bytes]]]:
    """The code, the details and the trailers."""
    message = error_message(error)
    return CODES[message.code], error_text(message), ((ERROR_TRAILER, message.SerializeToString()),)
