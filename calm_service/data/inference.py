"""A schema from a training table: which columns are numbers, and each category's levels."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from calm_service.data.arrow_schema import is_numeric, value_type
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike, all_columns, column_names, folded
from calm_service.definition.inputs import check_table_width
from calm_service.definition.schema import Feature, Level, Schema, checked_schema
from calm_service.errors import InputError, quoted

MIN_LEVEL_ROWS = 5
"""A fitted model names no level that fewer training rows had."""

# A category with more levels than this is examined for being something else.
_MANY_LEVELS = 50
_NEARLY_ALL = 0.9
# Cells of one kind are strays if there is only one, or they are at most this share of a column.
_STRAY_SHARE = 0.01
_SPELLINGS = {
    "padded": re.compile(r"[-+]?0\d+(\.\d*)?"),
    "whole": re.compile(r"[-+]?\d+"),
    "fraction": re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"),
    "formatted": re.compile(r"(?=.*[$€£%,(])[-+$€£( ]{0,3}\d[\d,. ]*[%€]?\)?"),
    "date": re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?"),
    "identifier": re.compile(r"[^@\s]+@[^@\s.]+\.[^@\s]+|(?i:[\da-f]{8}(-?[\da-f]{4}){6,})"),
}
_MARK_IT = "if it is a category, give it a category type"


def infer_schema(
    X: TableLike, names: Sequence[str] | None = None, categorical: Sequence[bool] | None = None
) -> Schema:
    """Describe a table's columns. Text, booleans and category types have levels.

    Parameters
    ----------
    X : table
        The training rows.
    names : list of str, optional
        The features' names. By default they are the table's, or `x_0`, `x_1` and so on.
    categorical : list of bool, optional
        For each column, whether it is a category, whatever its type.

    Raises
    ------
    InputError
        If a column holds dates or identifiers, or numbers with a stray word among them.
    """
    columns = all_columns(X)
    if not columns:
        raise InputError("the table has no columns to fit on")
    check_table_width(len(columns))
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
    held = value_type(kind)
    if pa.types.is_nested(held) or pa.types.is_temporal(held) or _is_pandas_span(held):
        raise _unfit(name, held)
    if categorical is False or (is_numeric(kind) and not categorical):
        return Feature(name)
    array = pa.array(column) if isinstance(column, np.ndarray) else column
    counts = _level_counts(array)
    is_plain_text = categorical is None and held == kind and not pa.types.is_boolean(kind)
    if is_plain_text:
        if _holds_numbers(name, array, counts):
            return Feature(name)
        counts = _with_spellings_joined(name, counts)
    rows, most = sum(counts.values()), max(counts.values(), default=0)
    if len(counts) > _MANY_LEVELS and (len(counts) > _NEARLY_ALL * rows or most < MIN_LEVEL_ROWS):
        reason = f"has {len(counts):,} different values in {rows:,} rows, like an id: drop it"
        raise InputError(f"{quoted(name)} {reason}", column=name)
    return Feature(name, tuple(counts))


def _unfit(name: str, kind: object) -> InputError:
    reason = f"{quoted(name)} holds {kind}: drop it, or turn it into numbers or text"
    return InputError(reason, column=name)


def _is_pandas_span(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") in ("pandas.period", "pandas.interval")


def _level_counts(array: Any) -> dict[Level, int]:
    """The rows of each value that occurs, ascending or in the order that the type gives them."""
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    if pa.types.is_null(array.type):
        return {}
    found = pc.value_counts(array)
    if pa.types.is_dictionary(array.type):
        found = found.take(pc.sort_indices(found.field(0).indices))
    counts: Counter[Any] = Counter()
    for value, count in zip(found.field(0).to_pylist(), found.field(1).to_pylist(), strict=True):
        level = value.decode(errors="replace") if isinstance(value, bytes) else value
        if level is not None and level == level and str(level).strip():
            counts[level] += count
    return counts if getattr(array.type, "ordered", False) else dict(sorted(counts.items()))


def _holds_numbers(name: str, text: Any, counts: dict[Level, int]) -> bool:
    """Whether a column of text is numbers. One that is neither numbers nor levels is refused.

    The column is judged by most of its cells, so that a stray one cannot change the answer.
    """
    rows: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for level, count in counts.items():
        cell = str(level).strip()
        kind = next((k for k, pattern in _SPELLINGS.items() if pattern.fullmatch(cell)), "word")
        rows[kind] += count
        if kind == "word":
            words[cell] += count
    marks = sum(count for word, count in words.most_common(_MANY_LEVELS) if _is_missing(word))
    rows["word"] -= marks
    total, has_many = rows.total(), len(counts) > _MANY_LEVELS
    strays = max(1, _STRAY_SHARE * total)
    if rows["identifier"] > total / 2:
        raise InputError(f"{quoted(name)} holds addresses or ids: drop it; {_MARK_IT}", column=name)
    if rows["date"] > total / 2 and has_many:
        reason = f"holds dates: drop it, or turn it into numbers; {_MARK_IT}"
        raise InputError(f"{quoted(name)} {reason}", column=name)
    numbers = rows["padded"] + rows["whole"] + rows["fraction"] + rows["formatted"]
    if numbers <= _NEARLY_ALL * total or rows["padded"] > strays:
        return False
    is_measured = has_many and rows["fraction"] + rows["formatted"] > strays
    try:
        encode({name: text}, [Feature(name)])
    except InputError as error:
        if is_measured or total - numbers + rows["formatted"] <= strays:
            raise InputError(f"{error.reason}; {_MARK_IT}", error.row, name) from None
        return False
    # Digits that came as text for no other reason, such as a mark for a missing value, are codes.
    return is_measured or marks > 0 or rows["formatted"] > 0


def _is_missing(cell: str) -> bool:
    """Whether a column of numbers would read `cell` as a missing value, like `?` or `N/A`."""
    try:
        return bool(np.isnan(encode({"cell": [cell]}, [Feature("cell")])[0, 0]))
    except InputError:
        return False


def _with_spellings_joined(name: str, counts: dict[Level, int]) -> dict[Level, int]:
    """`counts` with one level, the commonest, for spellings such as `Rent` and `RENT `.

    Scoring ignores case and outer spaces where that is unambiguous, so it finds that level.
    """
    spellings = defaultdict(list)
    for level in counts:
        spellings[folded(str(level))].append(level)
    joined, apart = dict(counts), []
    for twins in spellings.values():
        if len(twins) > 1 and _is_one_word([str(twin).strip() for twin in twins]):
            total = sum(joined.pop(twin) for twin in twins)
            joined[max(twins, key=counts.__getitem__)] = total
        elif len(twins) > 1:
            apart = twins
    if apart:
        warnings.warn(
            f"{quoted(name)} has codes that differ only in case, such as {quoted(apart[0])} and "
            f"{quoted(apart[1])}, and each is a level of its own",
            stacklevel=2,
        )
    return dict(sorted(joined.items()))


def _is_one_word(twins: list[str]) -> bool:
    """Whether these differ as people type a word. Codes like `a` and `A`, or `mW`, do not."""
    if len(set(twins)) == 1:
        return True
    usual = all(t in (t.lower(), t.upper(), t.title(), t.capitalize()) for t in twins)
    return usual and sum(map(str.isalpha, twins[0])) > 1
