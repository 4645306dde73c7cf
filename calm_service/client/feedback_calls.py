"""Sending labels to a worker and operating its calibrators, for both clients."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from typing import Any

from calm_service.client.endpoint import Endpoint, each_of
from calm_service.generated import feedback_pb2 as pb
from calm_service.model import Model
from calm_service.protocol.feedback import (
    CalibrationState,
    calibration_request,
    read_export,
    read_state,
    streamed_request,
)

_METHODS = pb.DESCRIPTOR.services_by_name["Calibration"].methods_by_name
# A second Accept, Discard or Reset would act on feedback that came after the first.
_REPEATABLE = ("GetState", "Freeze", "Release")


class FeedbackCalls:
    """The calls of `calm.v1.Calibration`. `Client` documents their parameters."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    async def send(self, request: pb.FeedbackRequest, timeout: float | None) -> Any:
        """The reply to one batch of events."""
        return await self._endpoint.ask(_METHODS["Feedback"], request, timeout)

    def send_each(
        self,
        model: str,
        batches: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
        timeout: float | None,
    ) -> AsyncGenerator[Any, None]:
        """The reply to each batch, in order."""
        requests = (streamed_request(model, batch) async for batch in each_of(batches))
        return self._endpoint.ask_each(_METHODS["FeedbackStream"], requests, timeout)

    async def operate(
        self, method: str, model: str, digest: str | None, timeout: float | None, **fields: Any
    ) -> CalibrationState:
        """The state after `method`, whose request has these further `fields`."""
        request, retry = calibration_request(model, digest, **fields), method in _REPEATABLE
        return read_state(await self._endpoint.ask(_METHODS[method], request, timeout, retry))

    async def export(
        self, model: str, digest: str | None, revision: int | None, timeout: float | None
    ) -> Model:
        """The model with one revision of its calibrator."""
        request = calibration_request(model, digest, revision)
        return read_export(await self._endpoint.ask(_METHODS["Export"], request, timeout))
