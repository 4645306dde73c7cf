"""What scoring a batch gives."""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.definition import MAX_FEATURES

Direction: TypeAlias = Literal["up", "down", "either"]

MISSING_FLAG = 1
UNSEEN_FLAG = 2

_DIRECTIONS = get_args(Direction)


def check_reasons(reasons: int, direction: str) -> None:
    """Refuse a request for reasons that no model could meet."""
    if not isinstance(reasons, int | np.integer) or not 0 <= reasons <= MAX_FEATURES:
        raise InputError(f"reasons must be a count of features, but is {reasons!r}")
    if direction not in _DIRECTIONS:
        raise InputError(f'direction is "up", "down" or "either", not {quoted(direction)}')
    if direction != "up" and not reasons:
        raise InputError(f"direction is {quoted(direction)}, but no reasons are asked for")


@dataclass(frozen=True, eq=False)
class Reasons:
    """Each row's `k` largest contributions in one direction, largest first; all are (rows, k).

    `feature` indexes the model's features. `region` indexes that feature's curves, and is −1
    for its fallback. Where fewer than `k` features push that way, `amount` changes sign.
    """

    feature: NDArray[np.int32]
    region: NDArray[np.int32]
    amount: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores:
    """A batch's results, a row for each input row."""

    prediction: NDArray[Any]
    """The value, or the class label."""
    score: Floats
    """The raw sum, before any link or calibration."""
    probability: Floats | None = None
    """The positive class's, calibrated where there is a calibrator. `None` for a regressor."""
    contributions: Floats | None = None
    """On request: (rows, features), stored column by column."""
    reasons: Reasons | None = None
    flags: NDArray[np.uint8]
    """Bit 1 where the row had a missing value, bit 2 where it had an unseen level."""
    missing: dict[str, int] = field(default_factory=dict)
    """The count of missing values, for each feature that had any."""
    unseen: dict[str, int] = field(default_factory=dict)
    """The count of unseen levels, for each feature that had any."""
    digest: str
    """Which model scored the batch."""
    version: int | None = None
    """The served model's number in its worker's repository. `None` in process."""
    calibrator_revision: int = 0
    """0 for the calibrator in the model's file, or for none; a worker counts up as it learns."""

    def __len__(self) -> int:
        return len(self.score)
