"""What is asked of a batch, and what scoring it gives."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.inputs import MAX_FEATURES
from calm_service.errors import InputError, quoted

Direction: TypeAlias = Literal["up", "down", "either"]

MISSING_FLAG = 1
UNSEEN_FLAG = 2

_DIRECTIONS = get_args(Direction)


class Options(NamedTuple):
    """The keywords of `Model.score_batch`."""

    contributions: bool = False
    term_values: bool = False
    reasons: int = 0
    direction: Direction = "up"
    strict: bool = False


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
    """Each row's `k` largest contributions in one direction, largest first.

    Where fewer than `k` push that way, the last places are empty: their `feature` and `region` are
    −1, and their `amount` is 0. Of many classes, they are the reasons for the predicted one.

    Attributes
    ----------
    feature : array of shape (rows, k)
        An index into the model's `reason_names`, which are its features unless it has groups.
    region : array of shape (rows, k)
        An index into that feature's curves, or −1 for its fallback and for a group.
    amount : array of shape (rows, k)
        The contribution.
    """

    feature: NDArray[np.int32]
    region: NDArray[np.int32]
    amount: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class Scores:
    """A batch's results, a row for each input row. Matrices are stored column by column.

    Of many classes, `score`, `probability`, `contributions` and `term_values` have a further,
    last axis for the class.

    Attributes
    ----------
    prediction : array
        The value, or the class label.
    score : array
        The raw sum, before any link or calibration.
    probability : array or None
        Of the positive class, calibrated where there is a calibrator. `None` for a regressor.
    contributions : array of shape (rows, features) or None
        On request, each feature's Shapley value.
    term_values : array of shape (rows, terms) or None
        On request, what each term reads on its curve or table.
    reasons : Reasons or None
        On request, the largest contributions.
    flags : array
        1 where the row had a missing value, plus 2 where it had an unseen level.
    missing, unseen : dict of str to int
        The count of missing values, and of unseen levels, for each input that had any.
    digest : str
        Which model scored the batch.
    version : int or None
        The served model's number in its worker's repository. `None` in process.
    calibrator_revision : int
        0 for the calibrator in the model's file, or for none. A worker counts up as it learns.
    """

    prediction: NDArray[Any]
    score: Floats
    probability: Floats | None = None
    contributions: Floats | None = None
    term_values: Floats | None = None
    reasons: Reasons | None = None
    flags: NDArray[np.uint8]
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    digest: str
    version: int | None = None
    calibrator_revision: int = 0

    def __len__(self) -> int:
        return len(self.score)
