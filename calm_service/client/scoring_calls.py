"""Scoring on a worker, for both clients: plans that go stale, and replies joined into `Scores`."""

import warnings
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any

import numpy as np
from grpc import StatusCode

from calm_service.client.endpoint import Endpoint, Jobs, each_of
from calm_service.client.failures import RemoteError, refusal
from calm_service.client.plan import Plan
from calm_service.client.window import Job
from calm_service.data.columns import TableLike, column_names
from calm_service.errors import CalmError, InputError, quoted
from calm_service.generated import drift_pb2
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.description import (
    ModelInfo,
    ModelStatus,
    WorkerInfo,
    read_description,
    read_info,
    read_statuses,
)
from calm_service.protocol.drift import VersionDrift, read_drift
from calm_service.protocol.requests import Tags
from calm_service.protocol.responses import Response, parse_response, read_scores
from calm_service.scoring.scores import Options, Scores

_METHODS = pb.DESCRIPTOR.services_by_name["Scoring"].methods_by_name
_SCORE, _SCORE_STREAM = _METHODS["Score"], _METHODS["ScoreStream"]
_GET_DRIFT = drift_pb2.DESCRIPTOR.services_by_name["Drift"].methods_by_name["GetDrift"]


class ScoringCalls:
    """The calls of `calm.v1.Scoring`. `Client` documents their parameters."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._plans: dict[tuple[str, int | None], Plan] = {}

    async def score_batch(
        self,
        model: str,
        version: int | None,
        X: TableLike,
        options: Options,
        timeout: float | None,
        tags: Tags,
    ) -> Scores:
        """Score by the plan that is at hand, and once more by a new one if it was stale."""
        if plan := self._plans.get(_model_key(model, version)):
            try:
                return await self._score(plan.tagged(tags).job(X, options), options, timeout)
            except CalmError as error:
                if not _may_be_stale(error):
                    raise
        plan = await self._new_plan(model, version, timeout)
        return await self._score(plan.tagged(tags).job(X, options), options, timeout)

    async def score_stream(
        self,
        model: str,
        version: int | None,
        batches: Iterable[TableLike] | AsyncIterable[TableLike],
        options: Options,
        timeout: float | None,
        in_flight: int,
        return_errors: bool,
        tags: Tags,
    ) -> AsyncGenerator[Any, None]:
        """Each batch's scores or, with `return_errors`, its refusal."""
        key = _model_key(model, version)
        if isinstance(batches, Mapping) or column_names(batches) is not None:
            raise InputError(
                "score_stream takes an iterable of tables: give one table to score_batch"
            )
        if in_flight < 1:
            raise InputError(f"in_flight must be at least 1, but is {in_flight}")
        # A message over a limit that has been lowered would end the stream, so they are asked anew.
        if plan := self._plans.get(key):
            self._plans[key] = plan.within((await self.info(timeout)).limits)
        else:
            await self._new_plan(model, version, timeout)

        async def jobs() -> Jobs:
            async for X in each_of(batches):
                job = _stream_job(self._plans[key].tagged(tags), X, options)
                if not job.length:
                    job = _stream_job(
                        (await self._new_plan(model, version, timeout)).tagged(tags), X, options
                    )
                yield job

        bundle_bytes = self._plans[key].piece_bytes
        exchange = self._endpoint.exchange(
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

    async def describe(self, model: str, version: int | None, timeout: float | None) -> ModelInfo:
        """What the worker says of one model."""
        model, version = _model_key(model, version)
        request = pb.DescribeModelRequest(model=model, version=version)
        return read_description(
            await self._endpoint.ask(_METHODS["DescribeModel"], request, timeout)
        )

    async def drift(self, model: str, timeout: float | None) -> list[VersionDrift]:
        """What the worker has measured of the rows that it has scored lately."""
        request = drift_pb2.DriftRequest(model=_model_key(model, None)[0])
        return read_drift(await self._endpoint.ask(_GET_DRIFT, request, timeout))

    async def list_models(self, timeout: float | None) -> list[ModelStatus]:
        """What the worker serves, or has failed to load."""
        return read_statuses(
            await self._endpoint.ask(_METHODS["ListModels"], pb.ListModelsRequest(), timeout)
        )

    async def info(self, timeout: float | None) -> WorkerInfo:
        """What the worker says of itself."""
        return read_info(
            await self._endpoint.ask(_METHODS["GetInfo"], pb.GetInfoRequest(), timeout)
        )

    async def _new_plan(self, model: str, version: int | None, timeout: float | None) -> Plan:
        described = await self.describe(model, version, timeout)
        plan = Plan.of(described, version, (await self.info(timeout)).limits)
        self._plans[model, version] = plan
        return plan

    async def _score(self, job: Job, options: Options, timeout: float | None) -> Scores:
        if job.length == 1:
            (request,) = job.requests
            reply = await self._endpoint.send(_SCORE, request, timeout)
            return _scores_of([_parse_reply(reply)], options)
        exchange = self._endpoint.exchange(_SCORE_STREAM, each_of([job]), _parse_reply, timeout)
        ((_, replies),) = [done async for done in exchange]
        return _scores_of(replies, options)

    async def _streamed_scores(
        self, job: Job, replies: Sequence[Response], options: Options, timeout: float | None
    ) -> Scores:
        if not job.length:
            raise job.subject
        try:
            return _scores_of(replies, options)
        except CalmError as error:
            if not _may_be_stale(error):
                raise
            stale, _ = job.subject
            plan = (await self._new_plan(stale.model, stale.version, timeout)).tagged(stale.tags)
            return await self._score(_replanned(job, plan, options, error), options, timeout)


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


def _scores_of(replies: Sequence[Response], options: Options) -> Scores:
    """The replies to one batch's pieces, joined. Raises the first piece's refusal."""
    rows = 0
    for footer, _ in replies:
        if footer.error:
            raise refusal(footer.error, rows)
        rows += footer.rows
    if options.term_values and not footer.term_count:
        raise RemoteError(StatusCode.UNIMPLEMENTED, "this worker's release gives no term_values")
    if footer.warning:
        warnings.warn(footer.warning, RuntimeWarning, stacklevel=1)
    return read_scores(replies)


def _may_be_stale(error: CalmError) -> bool:
    """Whether a new plan might cure it: the model's columns or the limits may have changed."""
    if isinstance(error, RemoteError):
        return error.code == StatusCode.RESOURCE_EXHAUSTED and not error.retryable
    return isinstance(error, InputError) and error.row is None
