"""A model's inputs.

Curves and rules work on *coded* values: a number is itself, a numeric level is its value,
a boolean level is 0 or 1, and a text level is its index. Missing is NaN.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.errors import ModelError, quoted

Level: TypeAlias = str | bool | int | float

# From here on, neighbouring integers share a float64.
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Feature:
    """A named input: a number, or a category when it has `levels`.

    Parameters
    ----------
    name : str
        The column that it is read from.
    levels : tuple or None, default=None
        All booleans, all numbers or all text. A mixture, or integers too large for a float64 to
        tell apart, become text.
    verbatim : bool, default=False
        For text levels: only a null is missing, so that `"NA"` or `""` is an unseen level like any
        other. That is how interpret's models read text.
    """

    name: str
    levels: tuple[Level, ...] | None = None
    verbatim: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise ModelError(f"a feature's name must be text, but is {self.name!r}")
        if self.levels is None:
            return
        levels = _of_one_type(self.levels)
        if any(isinstance(level, float) and not np.isfinite(level) for level in levels):
            raise ModelError(f"{quoted(self.name)} has a level that is NaN or infinite")
        if len(set(levels)) < len(levels):
            twice = Counter(levels).most_common(1)[0][0]
            raise ModelError(f"{quoted(self.name)} has the level {quoted(twice)} twice")
        vars(self).update(levels=levels)

    @property
    def kind(self) -> Literal["number", "text", "boolean", "numeric_level"]:
        """A number, or the type of the levels."""
        if self.levels is None:
            return "number"
        if not self.levels or isinstance(self.levels[0], str):
            return "text"
        return "boolean" if isinstance(self.levels[0], bool) else "numeric_level"

    @property
    def codes(self) -> Floats:
        """Each level's coded value, in the order of `levels`."""
        if self.kind == "text":
            return np.arange(len(self.levels or ()), dtype=np.float64)
        return np.array(self.levels or (), dtype=np.float64)


Schema: TypeAlias = tuple[Feature, ...]


def checked_schema(features: Iterable[Feature | str]) -> Schema:
    """Features with distinct names. A bare name stands for a number."""
    schema = tuple(Feature(f) if isinstance(f, str) else f for f in features)
    for name, count in Counter(f.name for f in schema).items():
        if count > 1:
            raise ModelError(f"{count} features are named {quoted(name)}")
    return schema


def _of_one_type(levels: Iterable[Level]) -> tuple[Level, ...]:
    plain = [v.item() if isinstance(v, np.generic) else v for v in levels]
    if all(isinstance(v, bool) for v in plain):
        return tuple(plain)
    if all(isinstance(v, float) or (type(v) is int and abs(v) < _EXACT_INTEGERS) for v in plain):
        return tuple(int(v) if v % 1 == 0 and abs(v) < _EXACT_INTEGERS else v for v in plain)  # type: ignore[arg-type]
    return tuple(str(v) for v in plain)
