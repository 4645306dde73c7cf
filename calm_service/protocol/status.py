"""Why a request was refused, as an exception and as a message."""

from grpc import StatusCode

from calm_service.errors import CalmError, InputError
from calm_service.generated import scoring_pb2 as pb

ERROR_TRAILER = "calm-error-bin"
CODES: dict[int, StatusCode] = {code.value[0]: code for code in StatusCode}

# A status travels in trailers, of which clients accept 8 KiB, and a character may take 12 bytes.
_LONGEST_MESSAGE = 400


class Refusal(CalmError):
    """A request that the worker does not serve."""

    def __init__(self, code: StatusCode, message: str) -> None:
        super().__init__(message)
        self.code = code


def error_message(error: CalmError) -> pb.Error:
    """Any error but a `Refusal` is the request's own fault."""
    message = pb.Error(code=StatusCode.INVALID_ARGUMENT.value[0])
    text = str(error)
    if isinstance(error, Refusal):
        message.code, message.retryable = error.code.value[0], error.code == StatusCode.UNAVAILABLE
    elif isinstance(error, InputError):
        column = error.column if len(error.column or "") <= _LONGEST_MESSAGE else None
        message.MergeFrom(pb.Error(row=error.row, column=column))
        text = error.reason
    message.message = text if len(text) <= _LONGEST_MESSAGE else text[:_LONGEST_MESSAGE] + "…"
    return message


def error_text(error: pb.Error) -> str:
    return f"row {error.row}: {error.message}" if error.HasField("row") else error.message
