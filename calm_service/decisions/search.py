"""Finding decisions by their ids."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from calm_service.decisions import layout
from calm_service.decisions.layout import LogFile

# Four bytes each. The files beyond these are read for every search that gets to them.
_MOST_INDEXED_IDS = 1 << 25


class Found(NamedTuple):
    """Some of a file's rows."""

    file: LogFile
    rows: pa.Table
    is_last: bool
    """No later file has decided the same ids."""


class DecisionIndex:
    """Searches the log `folder`, and remembers a hash of each id so as to open few files."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._hashes: dict[Path, tuple[int, NDArray[Any]]] = {}
        self._checksums: dict[str, str] = {}
        self._indexed = 0
        self._lock = threading.Lock()

    def find(self, name: str, ids: Iterable[str], reach: float) -> list[Found]:
        """The latest decision of each of the model's files, for each id that has any.

        The search goes on for `reach` seconds before the last decision of any id.
        """
        if self._indexed >= _MOST_INDEXED_IDS:
            self._forget_deleted()
        wanted, found = set(ids), []
        unknown, hashes, horizon = wanted.copy(), _hashed(wanted), math.inf
        decided = defaultdict[str, set[str]](set)
        for path in layout.newest_files(layout.model_folder(self._folder, name)):
            if not unknown and layout.start_of(path) < horizon:
                break
            try:
                checksum = self._checksum_of(path)
                if len(decided[checksum]) == len(wanted) or not self._may_hold(path, hashes):
                    continue
                file = LogFile(path)
            except FileNotFoundError:  # Old days are deleted by their owner.
                continue
            logged = file.read([layout.ID])[layout.ID].combine_chunks()
            sought = pa.array(list(wanted - decided[checksum]), logged.type)
            places = np.flatnonzero(compute.is_in(logged, sought))
            last = dict(zip(logged.take(places).to_pylist(), places.tolist(), strict=True))
            if not last:
                continue
            rows = file.read()
            for is_last in (True, False):
                if some := sorted(row for id, row in last.items() if (id in unknown) == is_last):
                    found.append(Found(file, rows.take(some), is_last))
            if not unknown.isdisjoint(last):
                horizon = layout.start_of(path) - reach - layout.FULL_SECONDS
            unknown -= last.keys()
            decided[checksum] |= last.keys()
        return found

    def _forget_deleted(self) -> None:
        with self._lock:
            self._hashes = {path: kept for path, kept in self._hashes.items() if path.exists()}
            self._indexed = sum(len(hashes) for _, hashes in self._hashes.values())

    def _checksum_of(self, path: Path) -> str:
        if (series := layout.series_of(path)) not in self._checksums:
            self._checksums[series] = LogFile(path).checksum
        return self._checksums[series]

    def _may_hold(self, path: Path, hashes: NDArray[Any]) -> bool:
        size = path.stat().st_size
        with self._lock:
            indexed_size, known = self._hashes.get(path, (-1, hashes[:0]))
            if indexed_size != size:
                if self._indexed >= _MOST_INDEXED_IDS and path not in self._hashes:
                    return True
                self._indexed -= len(known)
                known = _hashed(LogFile(path).read([layout.ID])[layout.ID].drop_null().to_pylist())
                self._hashes[path] = size, known
                self._indexed += len(known)
        return len(known) > 0 and bool(
            (known.take(known.searchsorted(hashes), mode="clip") == hashes).any()
        )


def _hashed(ids: Iterable[str]) -> NDArray[Any]:
    return np.sort(np.fromiter(map(hash, ids), np.int64).astype(np.uint32))
