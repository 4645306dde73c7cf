"""A schema from a training table: which columns are numbers, and each category's levels."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calm_service.errors import InputError, quoted
from calm_service.model.definition import MAX_FEATURES
from calm_service.model.schema import Feature, Level, Schema, checked_schema
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike, all_columns, column_names, folded

# A category with more levels than this is examined for being something else.
_MANY_LEVELS = 50
_NEARLY_ALL = 0.9
_MOST = 0.5
_NUMBER = re.compile(r"\s*[-+]?(?P<zero>0(?=\d))?\d+(?P<fraction>\.\d*)?([eE][-+]?\d+)?\s*")
_LOOKALIKES = {
    "dates": re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?"),
    "formatted numbers": re.compile(r"(?=.*[$€£%,])[-+$€£ ]{0,3}\d[\d,. ]*[%€]?"),
}


def infer_schema(
    X: TableLike, names: Sequence[str] | None = None, categorical: Sequence[bool] | None = None
) -> Schema:
    """Text, booleans and category types have levels, and other columns are numbers.

    `categorical` overrules that, column by column. An array's columns are `x_0`, `x_1` and so on.
    """
    columns = all_columns(X)
    if not columns:
        raise InputError("the table has no columns to fit on")
    if len(columns) > MAX_FEATURES:
        raise InputError(f"a model has at most {MAX_FEATURES:,} features, not {len(columns):,}")
    if names is None:
        names = column_names(X) or [f"x_{j}" for j in range(len(columns))]
    for what, given in (("names", names), ("types", categorical)):
        if given is not None and len(given) != len(columns):
            raise InputError(f"there are {len(given)} {what} for {len(columns)} columns")
    # pandas's periods have become text by now, and as levels every later one would be unseen.
    for name, dtype in zip(names, getattr(X, "dtypes", ()), strict=False):
        if type(dtype).__name__ == "PeriodDtype":
            raise _unfit(str(name), dtype)
    declared = [None] * len(columns) if categorical is None else categorical
    return checked_schema(map(_feature, map(str, names), columns, declared))


def _feature(name: str, column: Any, categorical: bool | None) -> Feature:
    kind = pa.from_numpy_dtype(column.dtype) if isinstance(column, np.ndarray) else column.type
    held = kind.value_type if pa.types.is_dictionary(kind) else kind
    if pa.types.is_nested(held) or pa.types.is_temporal(held) or _is_pandas_span(held):
        raise _unfit(name, held)
    is_numeric = (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )
    if categorical is False or (is_numeric and not categorical):
        return Feature(name)
    array = pa.array(column) if isinstance(column, np.ndarray) else column
    levels = _levels(array)
    if len(levels) > _MANY_LEVELS:
        is_guessed = categorical is None and held == kind
        if is_guessed and _holds_numbers(name, array, levels):
            return Feature(name)
        rows = len(array) - array.null_count
        if len(levels) > _NEARLY_ALL * rows:
            reason = f"has {len(levels):,} different values in {rows:,} rows, like an id: drop it"
            raise InputError(f"{quoted(name)} {reason}", column=name)
        if is_guessed:
            _warn_of_lookalike(name, levels)
    _warn_of_twins(name, levels)
    return Feature(name, tuple(levels))


def _warn_of_twins(name: str, levels: list[Level]) -> None:
    """Codes may differ only in case, so they are not joined."""
    first_of: dict[str, Level] = {}
    for level in levels:
        if isinstance(level, str) and (twin := first_of.setdefault(folded(level), level)) != level:
            warnings.warn(
                f"{quoted(name)} has levels that differ only in case or spaces, such as "
                f"{quoted(twin)} and {quoted(level)}, and each is fitted on its own",
                stacklevel=2,
            )
            return


def _unfit(name: str, kind: object) -> InputError:
    reason = f"{quoted(name)} holds {kind}: drop it, or turn it into numbers or text"
    return InputError(reason, column=name)


def _is_pandas_span(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval")


def _warn_of_lookalike(name: str, levels: list[Level]) -> None:
    """Levels have no order, so a later date or a new amount would be an unseen one."""
    sample = [str(level).strip() for level in levels[:: len(levels) // _MANY_LEVELS]]
    for what, pattern in _LOOKALIKES.items():
        if sum(bool(pattern.fullmatch(text)) for text in sample) > _MOST * len(sample):
            warnings.warn(
                f"{quoted(name)} looks like {what}, such as {quoted(sample[len(sample) // 2])}, "
                f"but is fitted as a category of {len(levels):,} levels: turn it into numbers, "
                "drop it, or mark it as categorical",
                stacklevel=2,
            )


def _levels(array: Any) -> list[Level]:
    """The values that occur, ascending or in the order that the column's type gives them."""
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    used = pc.unique(array)
    if pa.types.is_dictionary(used.type):
        used = used.take(pc.sort_indices(used.indices))
    values = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in used.to_pylist()]
    present = [v for v in values if v is not None and v == v and str(v).strip()]
    return present if getattr(used.type, "ordered", False) else sorted(set(present))


def _holds_numbers(name: str, text: Any, levels: list[Level]) -> bool:
    """Whether a column is numbers that were read as text. Whole ones alone may be codes."""
    numbers = [match for level in levels if (match := _NUMBER.fullmatch(str(level)))]
    if len(numbers) <= _NEARLY_ALL * len(levels) or any(match["zero"] for match in numbers):
        return False
    has_fractions = any(match["fraction"] for match in numbers)
    try:
        encode({name: text}, [Feature(name)])
    except InputError as error:
        if not has_fractions:
            return False
        reason = f"{error.reason}; if it is a category, give it a category type"
        raise InputError(reason, error.row, name) from None
    # What is no number has just been read as missing, like "?".
    return has_fractions or len(numbers) < len(levels)
