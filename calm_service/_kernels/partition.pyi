"""The split search behind a teacher's proposals."""

from collections.abc import Sequence

import numpy as np
from calm_service.engine.effects.local import LocalEffects
from numpy.typing import NDArray

def heterogeneity(local: LocalEffects, rows: NDArray[np.uintp]) -> float:
    """How much `rows` disagree with their mean curve; infinite where they are too few to tell."""

def best_split(
    local: LocalEffects,
    conditioners: Sequence[tuple[NDArray[np.uint32], int, bool]],
    regions: Sequence[NDArray[np.uintp]],
    min_rows: int,
) -> tuple[int, int, bool | None, float] | None:
    """The one split that, made in every region, leaves the least heterogeneity.

    A conditioner is (each row's bucket, the number of buckets, whether they are ordered); missing
    values are in one more bucket. The answer is (the conditioner's position, the bucket, whether
    missing values go left or `None` where there are none, the heterogeneity after).
    """
