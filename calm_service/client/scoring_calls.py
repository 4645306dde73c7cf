"""The parts of scoring that do no I/O, for both clients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from grpc import StatusCode

from calm_service.client.endpoint import Job
from calm_service.client.failures import RemoteError, refusal
from calm_service.client.plan import Plan
from calm_service.errors import CalmError, InputError, quoted
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.tables.columns import TableLike, column_names
from calm_service.wire.batch import Options
from calm_service.wire.responses import Response, parse_response, read_scores

METHODS = pb.DESCRIPTOR.services_by_name["Scoring"].methods_by_name


def model_key(model: object, version: Any) -> tuple[str, int | None]:
    if not isinstance(model, str):
        raise InputError(f"the model's name comes first, not a {type(model).__name__}")
    is_count = isinstance(version, int | np.integer) and 0 <= version < 1 << 63
    if version is not None and not is_count:
        raise InputError(f"version must be a whole number from 0, but is {version!r}")
    return model, version


def check_stream(batches: Any, in_flight: int) -> None:
    if isinstance(batches, Mapping) or column_names(batches) is not None:
        raise InputError("score_stream takes an iterable of tables: give one table to score_batch")
    if in_flight < 1:
        raise InputError(f"in_flight must be at least 1, but is {in_flight}")


def stream_job(plan: Plan, X: TableLike, options: Options) -> Job:
    """Encoded at once, since the source may reuse its memory.

    Where `X` is refused there is no request, and the subject is the error.
    """
    try:
        job = plan.job(X, options)
        return Job(list(job.requests), job.length, (plan, X))
    except InputError as error:
        return Job([], 0, error)


def replanned(job: Job, plan: Plan, options: Options, error: CalmError) -> Job:
    """A stream's job that met `error`, encoded anew by `plan`. Raises if that cannot help."""
    stale, X = job.subject
    fresh = stream_job(plan, X, options)
    # Checked second, since the source may be refilling `X` at this moment.
    if stream_job(stale, X, options).requests != job.requests:
        if plan == stale:
            raise error
        raise InputError(
            f"{quoted(plan.model)} changed while this batch was on its way, and the batch cannot "
            "be sent again because it has been overwritten: yield a new table each time"
        )
    if not fresh.length:
        raise fresh.subject
    return fresh


def parse_reply(data: bytes) -> Response:
    response = parse_response(data)
    if response.message.HasField("error") and response.message.error.retryable:
        raise refusal(response.message.error)
    return response


def scores_of(replies: Sequence[Response]) -> Scores:
    """The replies to one batch's pieces, joined. Raises the first piece's refusal."""
    rows = 0
    for message, _ in replies:
        if message.HasField("error"):
            if message.error.HasField("row"):
                message.error.row += rows
            raise refusal(message.error)
        rows += message.rows
    return read_scores(replies)


def may_be_stale(error: CalmError) -> bool:
    """Whether a new plan might cure it: the model's columns or the limits may have changed."""
    if isinstance(error, RemoteError):
        return error.code == StatusCode.RESOURCE_EXHAUSTED and not error.retryable
    return isinstance(error, InputError) and error.row is None


def is_about_the_batch(error: CalmError) -> bool:
    return isinstance(error, InputError) or may_be_stale(error)
