"""The jobs of a stream that are drawn and not yet answered."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

IN_FLIGHT = 32
_ENOUGH_BYTES = 8 << 20
_FEWEST_JOBS = 3


class Job(NamedTuple):
    """Requests on a stream that are answered together, or else all sent again."""

    requests: Iterable[bytes]
    """Iterated once for each try."""
    length: int
    size: int = 0
    """The bytes that it holds encoded."""
    subject: Any = None


class Window:
    """Once full, it takes no more until half is answered, so that the drawer wakes less often."""

    def __init__(self, in_flight: int) -> None:
        self.jobs: deque[Job] = deque()
        self._in_flight = in_flight
        self._size = 0
        self._reopens_at: int | None = None

    def add(self, job: Job) -> bool:
        """Whether it is now full."""
        self.jobs.append(job)
        self._size += job.size
        count = len(self.jobs)
        if count >= self._in_flight or (count >= _FEWEST_JOBS and self._size >= _ENOUGH_BYTES):
            self._reopens_at = min(count - count // 2, count - 1)
        return self._reopens_at is not None

    def remove_oldest(self) -> bool:
        """Whether it has just reopened."""
        self._size -= self.jobs.popleft().size
        if len(self.jobs) != self._reopens_at:
            return False
        self._reopens_at = None
        return True
