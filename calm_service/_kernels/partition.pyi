"""The split search behind a teacher's proposals."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

class _RowEffects(Protocol):
    @property
    def values(self) -> NDArray[np.float64]: ...
    @property
    def positions(self) -> NDArray[np.float64]: ...
    @property
    def weights(self) -> NDArray[np.float64]: ...
    @property
    def cells(self) -> int: ...

def heterogeneity(local: _RowEffects, rows: NDArray[np.uintp]) -> float:
    """How much `rows` disagree with their mean curve; infinite where they are too few to tell."""

def best_split(
    local: _RowEffects,
    conditioners: Sequence[tuple[NDArray[np.uint32], int, bool]],
    regions: Sequence[NDArray[np.uintp]],
    min_rows: int,
) -> tuple[int, int, bool | None, float] | None:
    """The one split that, made in every region, leaves the least heterogeneity.

    A conditioner is (each row's bucket, the number of buckets, whether they are ordered); missing
    values are in one more bucket. The answer is (the conditioner's position, the bucket, whether
    missing values go left or `None` where there are none, the heterogeneity after).
    """

class Forest:
    """Trees whose leaves are summed.

    A node is (feature, threshold, the next node for a value below it, for any other and for NaN).
    A leaf has its value for a threshold, and itself for each next node.
    """

    def __init__(
        self, nodes: Sequence[tuple[int, float, Sequence[int]]], roots: Sequence[int]
    ) -> None: ...
    def sweep(
        self, rows: NDArray[np.float32], feature: int, grid: Sequence[float]
    ) -> NDArray[np.float64]:
        """Row by row, the sum with `feature` at each value of the ascending `grid`, then at NaN."""
