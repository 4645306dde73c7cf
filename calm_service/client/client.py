"""The blocking client."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cached_property
from typing import Any

from calm_service.client.endpoint import Job
from calm_service.client.feedback import FeedbackCalls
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


class Client(FeedbackCalls):
    """A connection to a worker, or to its replicas. Threads may share it.

    Bad input raises `InputError`, as it does in process. Other failures raise `RemoteError`.
    """

    def score_batch(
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
                return self._score(plan.job(X, options), timeout)
            except CalmError as error:
                if not may_be_stale(error):
                    raise
        plan = self._new_plan(model, version, timeout)
        return self._score(plan.job(X, options), timeout)

    def score_stream(
        self,
        model: str,
        batches: Iterable[TableLike],
        contributions: bool = False,
        reasons: int = 0,
        strict: bool = False,
        *,
        direction: Direction = "up",
        version: int | None = None,
        timeout: float | None = None,
        in_flight: int = 4,
        return_errors: bool = False,
    ) -> Iterator[Any]:
        """The `Scores` of each batch, once and in order, even if the stream breaks.

        Another thread draws from `batches`, up to `in_flight` ahead. A refused batch raises
        its error in its turn; with `return_errors` the error is yielded and the stream goes on.
        """
        options, key = Options(contributions, reasons, direction, strict), model_key(model, version)
        check_stream(batches, in_flight)
        if key not in self._plans:
            self._new_plan(model, version, timeout)

        def job_for(X: TableLike) -> Job:
            job = stream_job(self._plans[key], X, options)
            if job.length:
                return job
            return stream_job(self._new_plan(model, version, timeout), X, options)

        jobs = (job_for(X) for X in batches)
        exchange = self._exchange(METHODS["ScoreStream"], jobs, parse_reply, timeout, in_flight)
        with closing(exchange):
            for job, replies in exchange:
                result: Scores | CalmError
                try:
                    if not job.length:
                        raise job.subject
                    try:
                        result = scores_of(replies)
                    except CalmError as error:
                        if not may_be_stale(error):
                            raise
                        plan = self._new_plan(model, version, timeout)
                        result = self._score(replanned(job, plan, options, error), timeout)
                except CalmError as error:
                    if not (return_errors and is_about_the_batch(error)):
                        raise
                    result = error
                yield result

    def describe(
        self, model: str, *, version: int | None = None, timeout: float | None = None
    ) -> ModelInfo:
        """A model's inputs, classes and digest."""
        model, version = model_key(model, version)
        request = pb.DescribeModelRequest(model=model, version=version)
        return read_description(self._call(METHODS["DescribeModel"], request, timeout))

    def list_models(self, *, timeout: float | None = None) -> list[pb.ModelStatus]:
        """Each version's `name`, `version`, `ready`, `digest` and `problem`."""
        return list(self._call(METHODS["ListModels"], pb.ListModelsRequest(), timeout).models)

    def info(self, *, timeout: float | None = None) -> pb.GetInfoResponse:
        """The worker's `release`, `simd`, `workers` and `limits`."""
        reply: pb.GetInfoResponse = self._call(METHODS["GetInfo"], pb.GetInfoRequest(), timeout)
        return reply

    @cached_property
    def _plans(self) -> dict[tuple[str, int | None], Plan]:
        return {}

    def _new_plan(self, model: str, version: int | None, timeout: float | None) -> Plan:
        inputs = self.describe(model, version=version, timeout=timeout).input_names
        plan = Plan.of(model, version, inputs, self.info(timeout=timeout).limits)
        self._plans[model, version] = plan
        return plan

    def _score(self, job: Job, timeout: float | None) -> Scores:
        if job.length == 1:
            (request,) = job.requests
            reply = self._send(METHODS["Score"], request, self._attempts(timeout))
            return scores_of([parse_reply(reply)])
        ((_, replies),) = self._exchange(METHODS["ScoreStream"], [job], parse_reply, timeout)
        return scores_of(replies)
