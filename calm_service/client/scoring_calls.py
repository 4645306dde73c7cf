"""Scoring on a worker, for both clients: plans that go stale, and replies joined into `Scores`."""

import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from contextlib import aclosing
from functools import cached_property
from typing import Any

import numpy as np
from grpc import StatusCode

from calm_service.client.endpoint import Endpoint, Jobs, each_of
from calm_service.client.failures import RemoteError, refusal
from calm_service.client.plan import Plan
from calm_service.client.window import Job
from calm_service.errors import CalmError, InputError, quoted
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.tables.columns import TableLike, column_names
from calm_service.wire.batch import Options
from calm_service.wire.description import (
    ModelInfo,
    ModelStatus,
    WorkerInfo,
    read_description,
    read_info,
    read_statuses,
)
from calm_service.wire.responses import Response, parse_response, read_scores

_METHODS = pb.DESCRIPTOR.services_by_name["Scoring"].methods_by_name
_SCORE, _SCORE_STREAM = _METHODS["Score"], _METHODS["ScoreStream"]


class ScoringCalls(Endpoint):
    async def _score_batch(
        self, model: str, version: int | None, X: TableLike, options: Options, timeout: float | None
    ) -> Scores:
        if plan := self._plans.get(_model_key(model, version)):
            try:
                return await self._score(plan.job(X, options), timeout)
            except CalmError as error:
                if not _may_be_stale(error):
                    raise
        plan = await self._new_plan(model, version, timeout)
        return await self._score(plan.job(X, options), timeout)

    async def _score_stream(
        self,
        model: str,
        version: int | None,
        batches: Iterable[TableLike] | AsyncIterable[TableLike],
        options: Options,
        timeout: float | None,
        in_flight: int,
        return_errors: bool,
    ) -> AsyncGenerator[Any, None]:
        key = _model_key(model, version)
        if isinstance(batches, Mapping) or column_names(batches) is not None:
            raise InputError(
                "score_stream takes an iterable of tables: give one table to score_batch"
            )
        if in_flight < 1:
            raise InputError(f"in_flight must be at least 1, but is {in_flight}")
        # A message over a limit that has been lowered would end the stream, so they are asked anew.
        if plan := self._plans.get(key):
            self._plans[key] = Plan.of(
                model, version, plan.inputs, (await self._info(timeout)).limits
            )
        else:
            await self._new_plan(model, version, timeout)

        async def jobs() -> Jobs:
            async for X in each_of(batches):
                job = _stream_job(self._plans[key], X, options)
                if not job.length:
                    job = _stream_job(await self._new_plan(model, version, timeout), X, options)
                yield job

        bundle_bytes = self._plans[key].piece_bytes
        exchange = self._exchange(
            _SCORE_STREAM, jobs(), _parse_reply, timeout, in_flight, bundle_bytes
        )
        async with aclosing(exchange):
            async for job, replies in exchange:
                result: Scores | CalmError
                try:
                    result = await self._streamed_scores(job, replies, options, timeout)
                except CalmError as error:
                    if not (
                        return_errors and (isinstance(error, InputError) or _may_be_stale(error))
                    ):
                        raise
                    result = error
                yield result

    async def _describe(self, model: str, version: int | None, timeout: float | None) -> ModelInfo:
        model, version = _model_key(model, version)
        request = pb.DescribeModelRequest(model=model, version=version)
        return read_description(await self._ask(_METHODS["DescribeModel"], request, timeout))

    async def _list_models(self, timeout: float | None) -> list[ModelStatus]:
        return read_statuses(
            await self._ask(_METHODS["ListModels"], pb.ListModelsRequest(), timeout)
        )

    async def _info(self, timeout: float | None) -> WorkerInfo:
        return read_info(await self._ask(_METHODS["GetInfo"], pb.GetInfoRequest(), timeout))

    @cached_property
    def _plans(self) -> dict[tuple[str, int | None], Plan]:
        return {}

    async def _new_plan(self, model: str, version: int | None, timeout: float | None) -> Plan:
        inputs = (await self._describe(model, version, timeout)).input_names
        plan = Plan.of(model, version, inputs, (await self._info(timeout)).limits)
        self._plans[model, version] = plan
        return plan

    async def _score(self, job: Job, timeout: float | None) -> Scores:
        if job.length == 1:
            (request,) = job.requests
            reply = await self._send(_SCORE, request, self._attempts(timeout))
            return _scores_of([_parse_reply(reply)])
        exchange = self._exchange(_SCORE_STREAM, each_of([job]), _parse_reply, timeout)
        ((_, replies),) = [done async for done in exchange]
        return _scores_of(replies)

    async def _streamed_scores(
        self, job: Job, replies: Sequence[Response], options: Options, timeout: float | None
    ) -> Scores:
        if not job.length:
            raise job.subject
        try:
            return _scores_of(replies)
        except CalmError as error:
            if not _may_be_stale(error):
                raise
            stale, _ = job.subject
            plan = await self._new_plan(stale.model, stale.version, timeout)
            return await self._score(_replanned(job, plan, options, error), timeout)


def _model_key(model: object, version: Any) -> tuple[str, int | None]:
    if not isinstance(model, str):
        raise InputError(f"the model's name comes first, not a {type(model).__name__}")
    is_count = isinstance(version, int | np.integer) and 0 <= version < 1 << 63
    if version is not None and not is_count:
        raise InputError(f"version must be a whole number from 0, but is {version!r}")
    return model, version


def _stream_job(plan: Plan, X: TableLike, options: Options) -> Job:
    """Encoded at once, since the source may reuse its memory.

    Where `X` is refused there is no request, and the subject is the error.
    """
    try:
        requests = list(plan.job(X, options).requests)
        return Job(requests, len(requests), sum(map(len, requests)), (plan, X))
    except InputError as error:
        return Job([], 0, subject=error)


def _replanned(job: Job, plan: Plan, options: Options, error: CalmError) -> Job:
    """A stream's job that met `error`, encoded anew by `plan`. Raises if that cannot help."""
    stale, X = job.subject
    fresh = _stream_job(plan, X, options)
    # Checked second, since the source may be refilling `X` at this moment.
    if _stream_job(stale, X, options).requests != job.requests:
        if plan == stale:
            raise error
        raise InputError(
            f"{quoted(plan.model)} changed while this batch was on its way, and the batch cannot "
            "be sent again because it has been overwritten: yield a new table each time"
        )
    if not fresh.length:
        raise fresh.subject
    return fresh


def _parse_reply(data: bytes | memoryview) -> Response:
    response = parse_response(data)
    if response.footer.error and response.footer.error.retryable:
        raise refusal(response.footer.error)
    return response


def _scores_of(replies: Sequence[Response]) -> Scores:
    """The replies to one batch's pieces, joined. Raises the first piece's refusal."""
    rows = 0
    for footer, _ in replies:
        if footer.error:
            raise refusal(footer.error, rows)
        rows += footer.rows
    if footer.warning:
        warnings.warn(footer.warning, RuntimeWarning, stacklevel=1)
    return read_scores(replies)


def _may_be_stale(error: CalmError) -> bool:
    """Whether a new plan might cure it: the model's columns or the limits may have changed."""
    if isinstance(error, RemoteError):
        return error.code == StatusCode.RESOURCE_EXHAUSTED and not error.retryable
    return isinstance(error, InputError) and error.row is None
