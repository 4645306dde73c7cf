"""Several requests, or replies, in one message: grpcio spends more on a message than on a batch."""

from calm_service._kernels import join_fields, split_repeated
from calm_service.generated import scoring_pb2 as pb

MOST_BUNDLED = 64
BUNDLE_BYTES = 2 << 20

_FIELD = pb.ScoreRequest.BUNDLE_FIELD_NUMBER  # A reply's too.
_MOST_FRAMING_BYTES = 5


class Bundler:
    """Collects messages, and gives them back, bundled, once they are to be sent."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = min(most_bytes, BUNDLE_BYTES)
        self._waiting: list[bytes] = []
        self._size = 0

    def add(self, message: bytes) -> list[bytes]:
        size = len(message) + _MOST_FRAMING_BYTES
        ready = self.flush() if self._size + size > self._most_bytes else []
        self._waiting.append(message)
        self._size += size
        if self._size >= self._most_bytes or len(self._waiting) == MOST_BUNDLED:
            ready += self.flush()
        return ready

    def flush(self) -> list[bytes]:
        waiting, self._waiting, self._size = self._waiting, [], 0
        return waiting if len(waiting) < 2 else [join_fields([(_FIELD, m) for m in waiting], b"")]


def unbundle(data: bytes) -> list[memoryview]:
    """The messages in a bundle that keeps to the limits. Of anything else, none."""
    return split_repeated(data, _FIELD, MOST_BUNDLED) if len(data) <= BUNDLE_BYTES else []
