"""Running kernels side by side. Results keep their order, so threads never change a model."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from calm_service import _kernels

T = TypeVar("T")
R = TypeVar("R")


class Workers:
    """Threads that live for one `with` block. Jobs are short, because none is interrupted."""

    def __enter__(self) -> "Workers":
        threads = _kernels.thread_limit()
        self._pool = ThreadPoolExecutor(threads, "calm-boost") if threads > 1 else None
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map(self, job: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(job, items) if self._pool is None else self._pool.map(job, items))
