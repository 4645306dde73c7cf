"""Telling identical rows by a hash of their numbers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(columns: Iterable[NDArray[Any]]) -> NDArray[np.uint64]:
    """One for each row, which rows that are equal in all `columns` share."""
    digest: Any = np.uint64(0)
    for column in columns:
        # Adding zero turns −0 into 0.
        digest ^= (column + 0.0).view(np.uint64)
        for _ in range(2):
            digest *= _MIXER
            digest ^= digest >> np.uint64(32)
    return np.asarray(digest)
