"""What went wrong with a call, and whether to try it again."""

import random
import re
import time
from typing import Any

from grpc import StatusCode

from calm_service.errors import CalmError, InputError
from calm_service.generated import scoring_pb2 as pb
from calm_service.protocol.status import CODES, ERROR_TRAILER, error_text

# How gRPC reports a connection that broke. The worker's own refusals come with a trailer, but
# grpc.aio puts INTERNAL in place of one that meets a write, and only another try shows it.
_BROKEN = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.INTERNAL, StatusCode.UNKNOWN)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_LONGEST_TIMEOUT = 1e8  # gRPC overflows on much more, and takes it for the past.
_FAILED_HANDSHAKE = re.compile("all (addresses|backends).*(Socket closed|handshake)", re.IGNORECASE)


class RemoteError(CalmError):
    """A call to a worker failed, for another cause than bad input.

    Parameters
    ----------
    code : grpc.StatusCode
        The call's status. It is kept as an attribute.
    message : str
        What went wrong.
    retryable : bool, default False
        Whether a pause may cure it. It is kept as an attribute.
    """

    def __init__(self, code: StatusCode, message: str, retryable: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.retryable = retryable

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, str(self), self.retryable)


def refusal(error: pb.Error, first_row: int = 0) -> InputError | RemoteError:
    """The worker's refusal. Bad input raises what it would in process."""
    if CODES[error.code] != StatusCode.INVALID_ARGUMENT:
        return RemoteError(CODES[error.code], error_text(error), error.retryable)
    row = first_row + error.row if error.HasField("row") else None
    return InputError(error.message, row, error.column if error.HasField("column") else None)


def failure(error: Any, address: str) -> InputError | RemoteError:
    """Translate a `grpc.RpcError`."""
    for key, value in error.trailing_metadata() or ():
        if key == ERROR_TRAILER:
            return refusal(pb.Error.FromString(value))
    message = f"{address}: {error.code().name}: {error.details()}"
    if error.code() == StatusCode.RESOURCE_EXHAUSTED:
        message += "; the worker's --max-message-bytes limits a request, so send fewer rows at once"
    elif _FAILED_HANDSHAKE.search(message):
        message += "; check that tls, ca, cert and key are what the worker asks for"
    return RemoteError(error.code(), message, error.code() in _BROKEN)


class Attempts:
    """The tries at getting one reply, within `timeout` seconds in all."""

    def __init__(self, retries: int, timeout: float) -> None:
        self.deadline = time.monotonic() + min(timeout, _LONGEST_TIMEOUT)
        self._retries = retries
        self._failed = 0

    @property
    def seconds_left(self) -> float:
        """The time until the deadline."""
        return self.deadline - time.monotonic()

    def pause_after(self, error: CalmError) -> float:
        """How long to wait before the next try. Raises `error` if there is to be none."""
        pause = min(_FIRST_PAUSE * 2 ** min(self._failed, 10), _LONGEST_PAUSE)
        pause *= random.uniform(0.5, 1)
        self._failed += 1
        worthwhile = isinstance(error, RemoteError) and error.retryable
        if not worthwhile or self._failed > self._retries or pause >= self.seconds_left:
            raise error from None
        return pause
