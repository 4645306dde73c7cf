"""The parts of scoring that do no I/O, for both clients."""

from collections.abc import Sequence

from grpc import StatusCode

from calm_service.client.endpoint import Job
from calm_service.client.failures import RemoteError, refusal
from calm_service.client.plan import Plan
from calm_service.errors import CalmError, InputError
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Scores
from calm_service.tables.columns import TableLike
from calm_service.wire.batch import Options
from calm_service.wire.responses import Response, parse_response, read_scores

METHODS = pb.DESCRIPTOR.services_by_name["Scoring"].methods_by_name


def stream_job(plan: Plan, X: TableLike, options: Options) -> Job:
    """Encoded at once, since the source may reuse its memory. No request if `X` is refused."""
    try:
        job = plan.job(X, options)
    except InputError:
        return Job([], 0, X)
    return Job(list(job.requests), job.length, X)


def parse_reply(data: bytes) -> Response:
    response = parse_response(data)
    if response.message.HasField("error") and response.message.error.retryable:
        raise refusal(response.message.error)
    return response


def scores_of(replies: Sequence[Response]) -> Scores:
    """The replies to one batch's pieces, joined. Raises the first piece's refusal."""
    if not replies:
        raise InputError("the batch does not fit the model")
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
