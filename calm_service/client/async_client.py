"""The asyncio client."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any

from calm_service.client.feedback import AsyncFeedbackCalls
from calm_service.client.scoring_calls import ScoringCalls
from calm_service.client.window import IN_FLIGHT
from calm_service.scoring.scores import Direction, Scores
from calm_service.tables.columns import TableLike
from calm_service.wire.batch import Options
from calm_service.wire.description import ModelInfo, ModelStatus, WorkerInfo


class AsyncClient(AsyncFeedbackCalls, ScoringCalls):
    """`Client` for asyncio. It belongs to the event loop that first uses it."""

    async def score_batch(
        self,
        model: str,
        X: TableLike,
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        timeout: float | None = None,
    ) -> Scores:
        options = Options(contributions, reasons, direction, strict)
        return await self._score_batch(model, version, X, options, timeout)

    def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike] | AsyncIterable[TableLike],
        *,
        contributions: bool = False,
        reasons: int = 0,
        direction: Direction = "up",
        strict: bool = False,
        version: int | None = None,
        timeout: float | None = None,
        in_flight: int = IN_FLIGHT,
        return_errors: bool = False,
    ) -> AsyncIterator[Any]:
        """As `Client.score_stream`, for `async for`. `batches` may be asynchronous too."""
        options = Options(contributions, reasons, direction, strict)
        return self._score_stream(
            model, version, batches, options, timeout, in_flight, return_errors
        )

    async def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        return await self._describe(model, version, timeout)

    async def list_models(self, *, timeout: float | None = None) -> list[ModelStatus]:
        return await self._list_models(timeout)

    async def info(self, *, timeout: float | None = None) -> WorkerInfo:
        return await self._info(timeout)
