"""Finding the wanted columns in an array, a frame, an Arrow table or a dict."""

import sys
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calm_service.errors import InputError, quoted
from calm_service.tables.buffers import Source, as_source, is_readable, standardised

TableLike: TypeAlias = Any
"""A 2-D NumPy array, a pandas or Polars frame, an Arrow table or batch, or a dict of columns."""

Selection: TypeAlias = np.ndarray[Any, Any] | list[Source]
"""A numeric matrix, or a list of equally long columns."""


def folded(name: str) -> str:
    """What is left of a name when case, outer spaces and the encoding of accents are ignored."""
    return unicodedata.normalize("NFC", name.strip().lower())


@lru_cache(maxsize=64)
def _match(available: tuple[str, ...], wanted: tuple[str, ...]) -> tuple[int, ...]:
    exact, loose, taken = defaultdict(list), defaultdict(list), set(wanted)
    for index, name in enumerate(available):
        exact[name].append(index)
        if name not in taken:
            loose[folded(name)].append(index)
    found = [exact.get(name) or loose.get(folded(name), []) for name in wanted]
    absent = [name for name, indexes in zip(wanted, found, strict=True) if not indexes]
    if absent:
        raise InputError(
            f"there is no column {_listing(absent)}; the columns are {_listing(available)}",
            column=absent[0],
        )
    claimed: dict[int, str] = {}
    for name, indexes in zip(wanted, found, strict=True):
        if len(indexes) > 1:
            twins = _listing([available[index] for index in indexes])
            raise InputError(f"{quoted(name)} could be any of the columns {twins}", column=name)
        if claimed.setdefault(indexes[0], name) != name:
            both = _listing([claimed[indexes[0]], name])
            raise InputError(f"one column matches both of {both}; name it exactly", column=name)
    return tuple(indexes[0] for indexes in found)


def _listing(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(quoted(name) for name in names[:limit]) + more or "none"


def match_names(available: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Each wanted name's index: of the exact name, else of the only one that folds alike."""
    return list(_match(tuple(available), tuple(wanted)))


def _named(X: TableLike) -> tuple[Sequence[Any], Callable[[int], Any]] | None:
    """A table's column labels, and how to get a column by position. `None` for an array."""
    if isinstance(X, np.ndarray):
        return None
    if isinstance(X, pa.Table | pa.RecordBatch):
        return X.schema.names, X.column
    if isinstance(X, Mapping):
        return list(X), list(X.values()).__getitem__
    if (pandas := sys.modules.get("pandas")) and isinstance(X, pandas.DataFrame):
        # The public `iloc` builds a Series, which takes ten times as long as scoring a row.
        return X.columns.tolist(), X._get_column_array
    if (polars := sys.modules.get("polars")) and isinstance(X, polars.DataFrame):
        return X.columns, X.to_series
    return None


def _matrix(X: TableLike) -> np.ndarray[Any, Any]:
    # As objects, the numbers in a row are not turned into text by the text beside them.
    matrix = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asanyarray(X)
    if matrix.ndim != 2:
        got = f"has shape {matrix.shape}" if matrix.ndim else f"is a {type(X).__name__}"
        raise InputError(
            f"X must be a 2-D array, a data frame, an Arrow table or a dict of columns, but {got}"
        )
    return matrix if np.ma.isMaskedArray(matrix) else np.asarray(matrix)


def column_names(X: TableLike) -> list[str] | None:
    """The columns' names, or `None` for an array."""
    named = _named(X)
    return None if named is None else [str(label) for label in named[0]]


def all_columns(X: TableLike) -> list[Any]:
    """Every column, as a numeric NumPy array or an Arrow array."""
    named = _named(X)
    if named is None:
        matrix = _matrix(X)
        named = range(matrix.shape[1]), lambda j: matrix[:, j]
    names = [str(label) for label in named[0]]
    sources = _equally_long([as_source(named[1](j), name) for j, name in enumerate(names)], names)
    return [standardised(source, name) for source, name in zip(sources, names, strict=True)]


def select_columns(X: TableLike, names: tuple[str, ...], spare: int = 0) -> tuple[int, Selection]:
    """The number of rows, and the columns `names`. An array may have `spare` more at its end."""
    named = _named(X)
    if named is not None:
        labels, column_at = named
        try:
            indexes = _match(tuple(map(str, labels)), names)
        except InputError:
            # A frame made from an array has numbers for labels, and is read as that array.
            if not labels or list(labels) != list(range(len(names))):
                raise
            indexes = tuple(range(len(names)))
        sources = [as_source(column_at(j), name) for j, name in zip(indexes, names, strict=True)]
        return len(sources[0]), _equally_long(sources, names)
    matrix = X if type(X) is np.ndarray and X.ndim == 2 else _matrix(X)
    rows, width = matrix.shape
    if not len(names) <= width <= len(names) + spare:
        raise InputError(f"X has {width} columns, but {len(names)} are needed: {_listing(names)}")
    if is_readable(matrix):
        return rows, matrix
    return rows, [as_source(matrix[:, j], name) for j, name in enumerate(names)]


def _equally_long(sources: list[Source], names: Sequence[str]) -> list[Source]:
    lengths = list(map(len, sources))
    if len(set(lengths)) > 1:
        odd = next(j for j, length in enumerate(lengths) if length != lengths[0])
        raise InputError(
            f"{quoted(names[odd])} has {lengths[odd]} rows, "
            f"but {quoted(names[0])} has {lengths[0]}",
            column=names[odd],
        )
    return sources
