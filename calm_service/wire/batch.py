"""A batch and what is asked of it, whichever protocol brought them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from calm_service.errors import InputError
from calm_service.scoring.model import Model
from calm_service.scoring.scores import Direction
from calm_service.tables.columns import match_names


class Batch(NamedTuple):
    """Rows that are measured but not yet decoded, so that they can be refused cheaply."""

    rows: int
    size: int
    """The bytes that they take once decoded."""
    read: Callable[[Model], Any]
    """Decodes them into an `X` for that model."""
    label_bytes: int = 0
    """The most that a row's label takes in the reply, where the protocol spells it out."""


class Options(NamedTuple):
    contributions: bool = False
    reasons: int = 0
    direction: Direction = "up"
    strict: bool = False

    def reply_bytes_per_row(self, features: int) -> int:
        """At most: a score, a probability, a class and flags, and then what was asked for."""
        return 18 + 8 * features * self.contributions + 16 * min(self.reasons, features)


def input_indexes(names: Sequence[str], width: int, inputs: Sequence[str]) -> Sequence[int]:
    """Which of the columns `names` is each of a model's `inputs`: by position, given a `width`."""
    if not width:
        return match_names(names, inputs)
    if not width == len(names) == len(inputs):
        raise InputError(
            f"the model takes {len(inputs)} columns, but the batch has {len(names)}"
            + (f" and a width of {width}" if width != len(names) else "")
        )
    return range(width)
