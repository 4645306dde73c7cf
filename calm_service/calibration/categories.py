"""The categories that a calibrator knows, and how new ones join them."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, TypeGuard, cast

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.data.buffers import joined
from calm_service.data.coding import encode
from calm_service.data.columns import all_columns
from calm_service.definition.schema import Feature, Level
from calm_service.errors import InputError, quoted

MAX_CATEGORIES = 1_000_000
MAX_CATEGORY_LENGTH = 1000


@dataclass(frozen=True)
class Categories:
    """Levels of one type, in the order of their arrival. The code of the first is 1."""

    levels: tuple[Level, ...] = ()
    limit: int = MAX_CATEGORIES

    def extended(self, column: Any) -> tuple[NDArray[np.uint32], "Categories"]:
        """Each row's code (0 where it has no category), and the categories with the new ones."""
        if isinstance(column, list):
            # As feedback mostly comes: every category is known, and in its usual spelling.
            with suppress(KeyError):
                return np.fromiter(map(self._codes.__getitem__, column), np.uint32), self
        values, places = distinct_values(column)
        codes = np.array([self._codes.get(value, -1) for value in values], np.int64)
        strangers = np.flatnonzero(codes < 0)
        if not len(strangers):
            return codes.astype(np.uint32).take(places), self
        try:
            codes[strangers], new = self._placed([values[place] for place in strangers.tolist()])
        except InputError as error:
            row = int(np.argmax(places == strangers[error.row]))
            raise InputError(error.reason, row, "category") from None
        return codes.astype(np.uint32).take(places), self.followed_by(new)

    def followed_by(self, levels: tuple[Level, ...]) -> "Categories":
        """These categories, and then the new `levels`."""
        if not levels:
            return self
        return Categories(Feature("category", self.levels + levels).levels or (), self.limit)

    @cached_property
    def _codes(self) -> dict[Level | None, int]:
        """By level, and by the text in which it comes as feedback."""
        codes: dict[Level | None, int] = {spelled(v): i + 1 for i, v in enumerate(self.levels)}
        return codes | {None: 0} | {level: i + 1 for i, level in enumerate(self.levels)}

    def _placed(self, values: list[Any]) -> tuple[list[int], tuple[Level, ...]]:
        """The codes of values that are not spelled as any level is, and the new levels."""
        levels, known = self._as_levels(values), self._codes
        new = tuple(level for level in dict.fromkeys(levels) if level not in known)
        if past := new[self.limit - len(self.levels) :]:
            reason = f"{quoted(past[0])} is past the limit of {self.limit} categories"
            raise InputError(reason, levels.index(past[0]))
        if long := [v for v in new if isinstance(v, str) and len(v) > MAX_CATEGORY_LENGTH]:
            reason = f"{quoted(long[0])} is over {MAX_CATEGORY_LENGTH} characters"
            raise InputError(reason, levels.index(long[0]))
        codes = known | dict(zip(new, count(len(self.levels) + 1)))
        return [codes[level] for level in levels], cast(tuple[Level, ...], new)

    def _as_levels(self, values: list[Any]) -> list[Level | None]:
        """The level that scoring would match each value to, else the value as a new level."""
        if not self.levels:
            return [_cleaned(value) for value in values]
        feature = Feature("category", self.levels)
        if feature.kind == "boolean":
            feature = Feature("category", (False, True))
        column = {"category": values}
        level_of = dict(zip(feature.codes.tolist(), feature.levels or (), strict=True))
        matches = encode(column, (feature,))[:, 0].tolist()
        if feature.kind == "numeric_level":
            numbers = encode(column, (Feature("category"),))[:, 0].tolist()
            values = list(map(_exact, values, numbers))
        elif feature.kind == "text":
            values = [spelled(_cleaned(value)) for value in values]
        elif np.inf in matches:
            row = matches.index(np.inf)
            raise InputError(f"categories are true or false, but one is {quoted(values[row])}", row)
        else:
            values = [None] * len(values)
        return [level_of.get(m, _cleaned(value)) for m, value in zip(matches, values, strict=True)]


def is_text_list(column: Any) -> TypeGuard[list[str]]:
    """Whether `column` is a list of nothing but text, as feedback's categories are."""
    return isinstance(column, list) and set(map(type, column)) == {str}


def distinct_values(column: Any) -> tuple[list[Any], NDArray[np.int32]]:
    """A column's values in the order of their first rows, and each row's place among them."""
    (array,) = all_columns({"category": column})
    try:
        array = array if isinstance(array, pa.Array | pa.ChunkedArray) else pa.array(array)
        if isinstance(array, pa.ChunkedArray):
            array = joined(array)
        if array.type == pa.float16():
            array = array.cast(pa.float32())
        is_coded = pa.types.is_dictionary(array.type)
        coded = (array.indices if is_coded else array).dictionary_encode(null_encoding="encode")
        values = (array if is_coded else coded).dictionary
        if pa.types.is_temporal(values.type) or not pa.types.is_primitive(values.type):
            values = values.cast(pa.large_string())
        if is_coded:
            values = values.take(coded.dictionary)
    except pa.ArrowException:
        reason = f"categories must be numbers or UTF-8 text, but are {array.type}"
        raise InputError(reason, column="category") from None
    return values.to_pylist(), coded.indices.to_numpy()


def spelled(level: Level | None) -> str:
    """The text that matches a level. That of a missing value is empty."""
    if level is None or level != level:
        return ""
    if isinstance(level, bool):
        return str(level).lower()
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    return str(level)


def _exact(value: Any, number: float) -> int | float:
    """`number`, but an integer with all its digits. One past 2**53 turns the levels into text."""
    if isinstance(value, float) or not number.is_integer():
        return number
    try:
        return int(value)
    except ValueError:
        return int(number)


def _cleaned(value: Level | None) -> Level | None:
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value.strip() or None if isinstance(value, str) else value
