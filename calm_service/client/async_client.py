"""The asyncio client."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from contextlib import aclosing
from functools import cached_property
from typing import Any

from calm_service.client.async_connection import each_of
from calm_service.client.endpoint import Job
from calm_service.client.feedback import AsyncFeedbackCalls
from calm_service.client.plan import Plan
from calm_service.client.scoring_calls import (
    METHODS,
    check_stream,
    is_about_the_batch,
    may_be_stale,
    model_key,
    parse_reply,
    replanned,
    scores_of,
    stream_job,
)
from calm_service.errors import CalmError
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Direction, Scores
from calm_service.tables.columns import TableLike
from calm_service.wire.batch import Options
from calm_service.wire.description import ModelInfo, read_description


class AsyncClient(AsyncFeedbackCalls):
    """`Client` for asyncio. It belongs to the event loop that first uses it."""

    async def score_batch(
        self,
        model: str,
        X: TableLike,
        contributions: bool = False,
        reasons: int = 0,
        strict: bool = False,
        *,
        direction: Direction = "up",
        version: int | None = None,
        timeout: float | None = None,
    ) -> Scores:
        """`Model.score_batch` on the worker. A large batch goes in pieces, all to one model."""
        options = Options(contributions, reasons, direction, strict)
        if plan := self._plans.get(model_key(model, version)):
            try:
                return await self._score(plan.job(X, options), timeout)
            except CalmError as error:
                if not may_be_stale(error):
                    raise
        plan = await self._new_plan(model, version, timeout)
        return await self._score(plan.job(X, options), timeout)

    async def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike] | AsyncIterable[TableLike],
        contributions: bool = False,
        reasons: int = 0,
        strict: bool = False,
        *,
        direction: Direction = "up",
        version: int | None = None,
        timeout: float | None = None,
        in_flight: int = 4,
        return_errors: bool = False,
    ) -> AsyncIterator[Any]:
        """As `Client.score_stream`, for `async for`. `batches` may be asynchronous too."""
        options, key = Options(contributions, reasons, direction, strict), model_key(model, version)
        check_stream(batches, in_flight)
        if key not in self._plans:
            await self._new_plan(model, version, timeout)

        async def job_for(X: TableLike) -> Job:
            job = stream_job(self._plans[key], X, options)
            if job.length:
                return job
            return stream_job(await self._new_plan(model, version, timeout), X, options)

        jobs = (await job_for(X) async for X in each_of(batches))
        exchange = self._exchange(METHODS["ScoreStream"], jobs, parse_reply, timeout, in_flight)
        async with aclosing(exchange):
            async for job, replies in exchange:
                result: Scores | CalmError
                try:
                    if not job.length:
                        raise job.subject
                    try:
                        result = scores_of(replies)
                    except CalmError as error:
                        if not may_be_stale(error):
                            raise
                        plan = await self._new_plan(model, version, timeout)
                        result = await self._score(replanned(job, plan, options, error), timeout)
                except CalmError as error:
                    if not (return_errors and is_about_the_batch(error)):
                        raise
                    result = error
                yield result

    async def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """A model's inputs, classes and digest."""
        model, version = model_key(model, version)
        request = pb.DescribeModelRequest(model=model, version=version)
        return read_description(await self._call(METHODS["DescribeModel"], request, timeout))

    async def list_models(self, *, timeout: float | None = None) -> list[pb.ModelStatus]:
        """Each version's `name`, `version`, `ready`, `digest` and `problem`."""
        return list(
            (await self._call(METHODS["ListModels"], pb.ListModelsRequest(), timeout)).models
        )

    async def info(self, *, timeout: float | None = None) -> pb.GetInfoResponse:
        """The worker's `release`, `simd`, `workers` and `limits`."""
        reply: pb.GetInfoResponse = await self._call(
            METHODS["GetInfo"], pb.GetInfoRequest(), timeout
        )
        return reply

    @cached_property
    def _plans(self) -> dict[tuple[str, int | None], Plan]:
        return {}

    async def _new_plan(self, model: str, version: int | None, timeout: float | None) -> Plan:
        inputs = (await self.describe(model, version=version, timeout=timeout)).input_names
        plan = Plan.of(model, version, inputs, (await self.info(timeout=timeout)).limits)
        self._plans[model, version] = plan
        return plan

    async def _score(self, job: Job, timeout: float | None) -> Scores:
        if job.length == 1:
            (request,) = job.requests
            reply = await self._send(METHODS["Score"], request, self._attempts(timeout))
            return scores_of([parse_reply(reply)])
        exchange = self._exchange(METHODS["ScoreStream"], each_of([job]), parse_reply, timeout)
        ((_, replies),) = [done async for done in exchange]
        return scores_of(replies)
