"""Sending labels to a worker, and operating its calibrators."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from typing import Any

from calm_service.client.async_connection import AsyncConnection
from calm_service.client.connection import Connection
from calm_service.client.endpoint import each_of
from calm_service.generated import feedback_pb2 as pb
from calm_service.scoring.model import Model
from calm_service.wire.feedback import (
    CalibrationState,
    FeedbackReceipt,
    calibration_request,
    feedback_request,
    read_export,
    read_receipt,
    read_state,
    streamed_request,
)

_METHODS = pb.DESCRIPTOR.services_by_name["Calibration"].methods_by_name


class _OperatorCall:
    _call: Any

    def _operate(
        self,
        method: str,
        model: str,
        digest: str | None,
        revision: int | None,
        timeout: float | None,
    ) -> Any:
        request = calibration_request(model, digest, revision)
        # A second reset would lose the feedback that came after the first.
        return self._call(_METHODS[method], request, timeout, retry=method != "Reset")


class FeedbackCalls(_OperatorCall, Connection):
    """The operator's calls take a `digest`, which by default is that of the newest version."""

    def feedback(
        self,
        model: str,
        *,
        digest: str,
        ids: Any,
        logits: Any,
        labels: Any,
        category: Any = None,
        weights: Any = None,
        timeout: float | None = None,
    ) -> FeedbackReceipt:
        """Teach the calibrator of the model that gave `logits`, the raw scores.

        On return all the events are durable. An id that is known counts once, and its label and
        weight are corrected. If one event is refused, none is learned.
        """
        request = feedback_request(model, digest, ids, logits, labels, category, weights)
        return read_receipt(self._call(_METHODS["Feedback"], request, timeout))

    def feedback_stream(
        self, model: str, batches: Iterable[Mapping[str, Any]], *, timeout: float | None = None
    ) -> Iterator[FeedbackReceipt]:
        """A receipt for each batch, in order. A batch is a dict of `feedback`'s keywords.

        Nothing is sent until this is iterated. `timeout` is for each batch.
        """
        requests = (streamed_request(model, batch) for batch in batches)
        for reply in self._stream(_METHODS["FeedbackStream"], requests, timeout):
            yield read_receipt(reply)

    def calibration_state(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """What has been learned, with the slopes and biases of `revision` or else the latest."""
        return read_state(self._operate("GetState", model, digest, revision, timeout))

    def freeze_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """Serve `revision`, or else the present one, until it is released. Learning goes on."""
        return read_state(self._operate("Freeze", model, digest, revision, timeout))

    def release_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        """Serve the latest revision again."""
        return read_state(self._operate("Release", model, digest, None, timeout))

    def reset_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        """Forget all feedback. Revisions stay, and so does a freeze."""
        return read_state(self._operate("Reset", model, digest, None, timeout))

    def export_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> Model:
        """The model with `revision`, or else with the one being served.

        Where the model is no longer served, this is its calibrator alone.
        """
        return read_export(self._operate("Export", model, digest, revision, timeout))


class AsyncFeedbackCalls(_OperatorCall, AsyncConnection):
    """`FeedbackCalls`, for asyncio."""

    async def feedback(
        self,
        model: str,
        *,
        digest: str,
        ids: Any,
        logits: Any,
        labels: Any,
        category: Any = None,
        weights: Any = None,
        timeout: float | None = None,
    ) -> FeedbackReceipt:
        request = feedback_request(model, digest, ids, logits, labels, category, weights)
        return read_receipt(await self._call(_METHODS["Feedback"], request, timeout))

    async def feedback_stream(
        self,
        model: str,
        batches: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
        *,
        timeout: float | None = None,
    ) -> AsyncIterator[FeedbackReceipt]:
        requests = (streamed_request(model, batch) async for batch in each_of(batches))
        async for reply in self._stream(_METHODS["FeedbackStream"], requests, timeout):
            yield read_receipt(reply)

    async def calibration_state(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        return read_state(await self._operate("GetState", model, digest, revision, timeout))

    async def freeze_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        return read_state(await self._operate("Freeze", model, digest, revision, timeout))

    async def release_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        return read_state(await self._operate("Release", model, digest, None, timeout))

    async def reset_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        return read_state(await self._operate("Reset", model, digest, None, timeout))

    async def export_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> Model:
        return read_export(await self._operate("Export", model, digest, revision, timeout))
