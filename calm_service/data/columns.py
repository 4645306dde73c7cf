"""Finding the wanted columns in an array, a frame, an Arrow table or a dict."""

import sys
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calm_service import _kernels
from calm_service.data.arrow_schema import layout_of
from calm_service.data.buffers import (
    CONVERTED_CELLS,
    PIECE_ROWS,
    READABLE,
    Source,
    as_source,
    is_readable,
    pieces,
    standardised,
)
from calm_service.errors import InputError

TableLike: TypeAlias = Any
"""A 2-D NumPy array, a pandas or Polars frame, an Arrow table or batch, or a dict of columns."""

Selection: TypeAlias = np.ndarray[Any, Any] | list[Source]
"""A numeric matrix, or a list of equally long columns."""


def folded(name: str) -> str:
    """What is left of a name when case, outer spaces and the encoding of accents are ignored."""
    return unicodedata.normalize("NFC", name.strip().lower())


_ALL = slice(0, None)
_match = lru_cache(maxsize=64)(_kernels.match_names)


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
            indexes = list(range(len(names)))
        sources = [as_source(column_at(j), name) for j, name in zip(indexes, names, strict=True)]
        return len(sources[0]), _equally_long(sources, names)
    matrix = X if type(X) is np.ndarray and X.ndim == 2 else _matrix(X)
    rows, width = matrix.shape
    if not len(names) <= width <= len(names) + spare:
        _kernels.check_width(width, names, spare)
    if is_readable(matrix):
        return rows, matrix
    return rows, [as_source(matrix[:, j], name) for j, name in enumerate(names)]


def _equally_long(sources: list[Source], names: Sequence[str]) -> list[Source]:
    if len(set(map(len, sources))) > 1:
        _kernels.check_lengths(list(map(len, sources)), names)
    return sources


@dataclass(slots=True)
class BatchColumns:
    """Some columns of a record batch, which the kernels borrow in one step."""

    batch: pa.RecordBatch
    type: _kernels.BatchType
    indexes: list[int]


def table_pieces(
    X: TableLike, names: tuple[str, ...], spare: int = 0
) -> tuple[int, Iterable[tuple[slice, Any]]]:
    """The number of rows, and the columns `names` as the kernels take them, a piece at a time."""
    if type(X) is np.ndarray:
        if X.ndim == 2 and X.shape[1] == len(names) and X.size <= CONVERTED_CELLS:
            if X.dtype in READABLE:
                return len(X), ((_ALL, X),)
            if X.dtype == object and (plain := _kernels.read_objects(X)):
                return len(X), ((_ALL, plain),)
    elif type(X) is pa.RecordBatch and len(X) <= PIECE_ROWS:
        layout = layout_of(X.schema)
        if layout.plain:
            return len(X), ((_ALL, BatchColumns(X, layout.plain, _match(layout.names, names))),)
    elif type(X) is pa.Table and len(X) <= PIECE_ROWS and X.num_columns == len(names):
        # A file's block is mostly such a table, of one batch.
        batches = X.to_batches()
        if len(batches) == 1:
            return table_pieces(batches[0], names, spare)
    rows, columns = select_columns(X, names, spare)
    return rows, pieces(rows, columns, names)
