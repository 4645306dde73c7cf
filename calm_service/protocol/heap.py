"""Keeping the memory of one batch for the next."""

from functools import cache


@cache
def keep_heap() -> None:
    """Freeing a large block raises glibc's thresholds for giving memory back.

    Below them, every batch of a stream would fault its pages in anew.
    """
    bytes(16 << 20)
