"""A uniform sample of the rows that a model has scored lately."""

import time
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from calm_service.definition.arrays import Floats

# The window moves on by one of these parts at a time.
_PARTS = 6
_MOST_ROWS = 4096


class _Period(NamedTuple):
    rows: pa.Table
    places: Floats
    threshold: float
    """Had every row drawn a place from 0 to 1, these are all the rows whose place is below it."""


class RecentRows:
    """Keeps a few thousand rows of the last `seconds`, however unevenly they were sampled."""

    def __init__(self, seconds: float) -> None:
        self._part_seconds = seconds / _PARTS
        self._parts: dict[int, _Period] = {}
        self._random = np.random.default_rng()

    def add(self, rows: pa.Table, weights: Floats) -> None:
        """Each of `rows` stands for as many as its weight."""
        now = self._expire()
        new = _Period(rows, self._random.random(len(rows)) / weights, 1 / weights.max())
        self._parts[now] = _merged([self._parts[now], new] if now in self._parts else [new])

    def table(self) -> pa.Table | None:
        """`None` where nothing has been scored in the window."""
        self._expire()
        rows = _merged(list(self._parts.values())).rows if self._parts else None
        return rows if rows is not None and len(rows) else None

    def _expire(self) -> int:
        now = int(time.monotonic() / self._part_seconds)
        self._parts = {when: part for when, part in self._parts.items() if now - when <= _PARTS}
        return now


def _merged(parts: list[_Period]) -> _Period:
    places = np.concatenate([part.places for part in parts])
    threshold = min(part.threshold for part in parts)
    if len(places) > _MOST_ROWS:
        threshold = min(threshold, np.partition(places, _MOST_ROWS)[_MOST_ROWS])
    kept = np.flatnonzero(places < threshold)
    return _Period(
        pa.concat_tables(part.rows for part in parts).take(kept), places[kept], threshold
    )
