"""Running kernels side by side. Results keep their order, so threads never change a model."""

from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeVar

from calm_service import _kernels

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """Threads that live for one `with` block. Leaving it waits for the jobs that are running, so
    a long one calls `check` often.
    """

    def __enter__(self) -> "Workers":
        threads = _kernels.thread_limit()
        self._pool = ThreadPoolExecutor(threads, "calm-boost") if threads > 1 else None
        self._left = False
        return self

    def __exit__(self, *error: object) -> None:
        self._left = True
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def check(self) -> None:
        if self._left:
            raise CancelledError

    def map(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(job, items) if self._pool is None else self._pool.map(job, items))
