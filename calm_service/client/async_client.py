"""The asyncio client."""

import inspect
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from typing import Any, Self

import grpc

from calm_service.client.channel import Channel, File, Security
from calm_service.client.client import Client
from calm_service.client.endpoint import Endpoint
from calm_service.client.feedback_calls import FeedbackCalls
from calm_service.client.scoring_calls import ScoringCalls
from calm_service.client.suspending import SuspendingTransport
from calm_service.client.window import IN_FLIGHT
from calm_service.data.columns import TableLike
from calm_service.model import Model
from calm_service.protocol.description import ModelInfo, ModelStatus, WorkerInfo
from calm_service.protocol.drift import VersionDrift
from calm_service.protocol.feedback import (
    CalibrationState,
    FeedbackReceipt,
    feedback_request,
    read_receipt,
)
from calm_service.protocol.requests import Tags
from calm_service.scoring.scores import Direction, Options, Scores


class AsyncClient:
    """`Client` for asyncio. It belongs to the event loop that first uses it.

    Parameters
    ----------
    address, token, tls, ca, cert, key, timeout, retries, insecure
        As for `Client`.

    Examples
    --------
    >>> async with AsyncClient("127.0.0.1:50051") as client:  # doctest: +SKIP
    ...     scores = await client.score_batch("churn", X, reasons=3)
    """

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
        insecure: bool = False,
    ) -> None:
        self._channel = Channel(grpc.aio, address, Security(token, tls, ca, cert, key, insecure))
        endpoint = Endpoint(self._channel, SuspendingTransport(), timeout, retries)
        self._scoring = ScoringCalls(endpoint)
        self._feedback = FeedbackCalls(endpoint)

    async def close(self) -> None:
        """End every call, and close the connection."""
        if closing := self._channel.close():
            await closing

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def score_batch(
        self,
        model: str,
        X: TableLike,
        *,
        contributions: bool = False,
        term_values: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        id_column: str | None = None,
        routing_key: str | int | None = None,
        timeout: float | None = None,
    ) -> Scores:
        """As `Client.score_batch`."""
        options = Options(contributions, term_values, reasons, direction, strict)
        tags = Tags.of(id_column, routing_key)
        return await self._scoring.score_batch(model, version, X, options, timeout, tags)

    def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike] | AsyncIterable[TableLike],
        *,
        contributions: bool = False,
        term_values: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        id_column: str | None = None,
        routing_key: str | int | None = None,
        timeout: float | None = None,
        in_flight: int = IN_FLIGHT,
        return_errors: bool = False,
    ) -> AsyncIterator[Any]:
        """As `Client.score_stream`, but `batches` may be asynchronous.

        It is drawn on the event loop, so a source that waits must be asynchronous.
        """
        options = Options(contributions, term_values, reasons, direction, strict)
        tags = Tags.of(id_column, routing_key)
        return self._scoring.score_stream(
            model, version, batches, options, timeout, in_flight, return_errors, tags
        )

    async def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """As `Client.describe`."""
        return await self._scoring.describe(model, version, timeout)

    async def drift(self, model: str, *, timeout: float | None = None) -> list[VersionDrift]:
        """As `Client.drift`."""
        return await self._scoring.drift(model, timeout)

    async def list_models(self, *, timeout: float | None = None) -> list[ModelStatus]:
        """As `Client.list_models`."""
        return await self._scoring.list_models(timeout)

    async def info(self, *, timeout: float | None = None) -> WorkerInfo:
        """As `Client.info`."""
        return await self._scoring.info(timeout)

    async def feedback(
        self,
        model: str,
        *,
        digest: str | None = None,
        ids: Any,
        logits: Any = None,
        labels: Any,
        category: Any = None,
        weights: Any = None,
        decided_at: Any = None,
        skip_unknown: bool = False,
        timeout: float | None = None,
    ) -> FeedbackReceipt:
        """As `Client.feedback`."""
        request = feedback_request(
            model, digest, ids, logits, labels, category, weights, decided_at, skip_unknown
        )
        return read_receipt(await self._feedback.send(request, timeout))

    async def feedback_stream(
        self,
        model: str,
        batches: Iterable[Mapping[str, Any]] | AsyncIterable[Mapping[str, Any]],
        *,
        timeout: float | None = None,
    ) -> AsyncIterator[FeedbackReceipt]:
        """As `Client.feedback_stream`, but `batches` may be asynchronous."""
        async for reply in self._feedback.send_each(model, batches, timeout):
            yield read_receipt(reply)

    async def calibration_state(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """As `Client.calibration_state`."""
        return await self._feedback.operate("GetState", model, digest, timeout, revision=revision)

    async def freeze_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """As `Client.freeze_calibration`."""
        return await self._feedback.operate("Freeze", model, digest, timeout, revision=revision)

    async def release_calibration(
        self, model: str, *, digest: str | None = None, timeout: float | None = None
    ) -> CalibrationState:
        """As `Client.release_calibration`."""
        return await self._feedback.operate("Release", model, digest, timeout)

    async def accept_feedback(
        self,
        model: str,
        *,
        hold: int | None = None,
        digest: str | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """As `Client.accept_feedback`."""
        return await self._feedback.operate("Accept", model, digest, timeout, hold=hold)

    async def discard_feedback(
        self,
        model: str,
        *,
        hold: int | None = None,
        digest: str | None = None,
        timeout: float | None = None,
    ) -> CalibrationState:
        """As `Client.discard_feedback`."""
        return await self._feedback.operate("Discard", model, digest, timeout, hold=hold)

    async def reset_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        waiting: bool = False,
        timeout: float | None = None,
    ) -> CalibrationState:
        """As `Client.reset_calibration`."""
        return await self._feedback.operate("Reset", model, digest, timeout, waiting=waiting)

    async def export_calibration(
        self,
        model: str,
        *,
        digest: str | None = None,
        revision: int | None = None,
        timeout: float | None = None,
    ) -> Model:
        """As `Client.export_calibration`."""
        return await self._feedback.export(model, digest, revision, timeout)


def _share_docstrings() -> None:
    """Follow each "As `Client.NAME`" with that method's docstring, for `help` to show."""
    for name, method in vars(AsyncClient).items():
        if (own := inspect.getdoc(method) or "").startswith(f"As `Client.{name}`"):
            method.__doc__ = f"{own}\n\n{inspect.getdoc(getattr(Client, name))}"


_share_docstrings()
