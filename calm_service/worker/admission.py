"""How many calls, and how many bytes, a process takes on at once."""

import asyncio
from collections import Counter
from typing import Any

from grpc import StatusCode

from calm_service.wire.limits import WorkerLimits
from calm_service.wire.status import Refusal
from calm_service.worker.repository import Served

SMALL_BYTES = 64 << 10
"""Work up to this size is never refused for others' bytes: the limit on calls bounds it."""


class Admission:
    """Used from the event loop only."""

    def __init__(self, limits: WorkerLimits) -> None:
        self._limits = limits
        self._bytes_by_peer: Counter[str] = Counter()
        self.bytes_in_flight = 0
        self.calls: dict[str, set[Call]] = {"streams": set(), "unary calls": set()}

    @property
    def open_calls(self) -> int:
        return sum(map(len, self.calls.values()))

    def open(self, context: Any, *, streaming: bool) -> "Call":
        """Admit the running task's call. It is closed once the task has sent its last reply."""
        kind = "streams" if streaming else "unary calls"
        calls = self.calls[kind]
        if len(calls) >= self._limits.max_streams:
            raise _busy(f"it has {len(calls):,} {kind} open, which is its limit")
        call = Call(self, context)
        calls.add(call)

        def close(_: object) -> None:
            call.release()
            calls.remove(call)

        task = asyncio.current_task()
        assert task is not None
        task.add_done_callback(close)
        return call

    def take(self, peer: str, size: int) -> None:
        limit = self._limits.max_bytes_in_flight
        if size > SMALL_BYTES:
            if size > limit:
                raise too_large("the memory that this request needs", size, limit)
            # A connection's own bytes count twice, so that one which stops reading its replies
            # leaves room for the others.
            if self.bytes_in_flight + self._bytes_by_peer[peer] + size > limit:
                raise _busy(f"it has {self.bytes_in_flight:,} bytes in flight")
        self.bytes_in_flight += size
        self._bytes_by_peer[peer] += size

    def give_back(self, peer: str, size: int) -> None:
        self.bytes_in_flight -= size
        self._bytes_by_peer[peer] -= size
        if not self._bytes_by_peer[peer]:
            self._bytes_by_peer.pop(peer)


class Call:
    """An admitted call, unary or streamed."""

    def __init__(self, admission: Admission, context: Any) -> None:
        self.context = context
        self.received = 0
        """The bytes of the request being answered."""
        self.served: Served | None = None
        """What scored the previous request of this stream."""
        self.reading: asyncio.Task[Any] | None = None
        """A stream's read of its next request."""
        self._admission = admission
        self._peer: str = context.peer()
        self._held = 0

    def hold(self, size: int) -> None:
        """Count `size` more bytes as in flight until this request's reply is sent."""
        self._admission.take(self._peer, size)
        self._held += size

    def release(self) -> None:
        if self._held:
            self._admission.give_back(self._peer, self._held)
            self._held = 0


def too_large(what: str, size: int, limit: int, unit: str = "bytes") -> Refusal:
    return Refusal(
        StatusCode.RESOURCE_EXHAUSTED,
        f"{what} is {size:,} {unit}, and the limit is {limit:,}: send smaller batches",
    )


def _busy(cause: str) -> Refusal:
    return Refusal(StatusCode.RESOURCE_EXHAUSTED, f"the worker is busy: {cause}", retryable=True)
