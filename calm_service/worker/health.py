"""gRPC's health service.

grpc_health has one, but when a watcher leaves it, the others hear of no further change.
"""

import asyncio
from collections.abc import Iterable
from typing import Any

from grpc import StatusCode
from grpc_health.v1 import health_pb2
from grpc_health.v1.health_pb2 import HealthCheckResponse as Response


class Health:
    """The server, whose name is empty, and its `services` are serving until `stop` is set."""

    def __init__(self, services: Iterable[str], stop: asyncio.Event) -> None:
        self._names = {"", *services}
        self._stop = stop

    async def Check(self, request: Any, context: Any) -> Response:
        if request.service not in self._names:
            await context.abort(StatusCode.NOT_FOUND, "the worker has no such service")
        return self._status()

    async def List(self, request: Any, context: Any) -> Any:
        """Only later releases of grpc_health have this call, and they require it."""
        return health_pb2.HealthListResponse(statuses=dict.fromkeys(self._names, self._status()))

    async def Watch(self, request: Any, context: Any) -> None:
        if request.service not in self._names:
            await context.write(Response(status=Response.SERVICE_UNKNOWN))
        else:
            if not self._stop.is_set():
                await context.write(Response(status=Response.SERVING))
                await self._stop.wait()
            await context.write(Response(status=Response.NOT_SERVING))
        await asyncio.Future()  # The protocol leaves it to the client to end a watch.

    def _status(self) -> Response:
        return Response(status=Response.NOT_SERVING if self._stop.is_set() else Response.SERVING)
