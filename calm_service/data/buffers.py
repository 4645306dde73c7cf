"""Columns as the buffers that the kernels read, a piece at a time and in place where possible."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from calm_service._kernels import read_objects
from calm_service.data.arrow_schema import VIEWS, is_unusual, value_type
from calm_service.errors import InputError, quoted

Source: TypeAlias = Any
"""One column: a 1-D NumPy array, an Arrow array or chunked array, or a pandas `Categorical`."""

# Pieces bound the memory that temporaries and conversions take, whatever the table's size.
PIECE_ROWS = 1 << 18
CONVERTED_CELLS = 1 << 16

READABLE = frozenset(np.dtype(code) for code in "?bhilqBHILQefd")
_READ_IN_PLACE = frozenset(
    [pa.from_numpy_dtype(dtype).id for dtype in READABLE if dtype.kind != "b"]
    + [kind.id for kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())]
)
_RARE_FLOATS = frozenset([np.float16, np.longdouble])


def is_readable(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype in READABLE


def _is_categorical(column: Any) -> bool:
    return type(column).__name__ == "Categorical"


def _categories(categorical: Any, name: str) -> Source:
    return as_source(categorical.categories._values, name)


def as_source(column: Any, name: str) -> Source:
    """Unwrap a series or a list, without converting its values where that can wait."""
    if type(column) is np.ndarray and column.ndim == 1:
        return column
    if _is_categorical(column) or isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if type(column).__name__ in ("IntervalArray", "PeriodArray"):
        # These are known by their text, such as "(0, 5]". Arrow would give a period's ordinal.
        return np.asarray(column, object)
    if hasattr(column, "__arrow_array__"):
        return column.__arrow_array__()
    if hasattr(column, "array"):
        return as_source(column.array, name)
    if hasattr(column, "__arrow_c_stream__"):
        if str(getattr(column, "dtype", "")) in ("Int128", "UInt128"):
            column = column.cast(str)  # Arrow has no such type, and their text means the same.
        try:
            return pa.chunked_array(column)
        except pa.ArrowException:  # Polars has types of its own.
            raise unusable(name, getattr(column, "dtype", "a type unknown to Arrow")) from None
    array = np.array(column, object) if isinstance(column, list | tuple) else np.asanyarray(column)
    if array.ndim != 1:
        reason = f"{quoted(name)} must be a column of values, but has shape {array.shape}"
        raise InputError(reason + "; for one row, give a list of one value", column=name)
    return array


def standardised(source: Source, name: str) -> Any:
    """The column as a readable NumPy array, or as an Arrow array of any type."""
    if is_readable(source) or isinstance(source, pa.Array | pa.ChunkedArray):
        return source
    if _is_categorical(source):
        entries = standardised(_categories(source, name), name)
        if isinstance(entries, pa.ChunkedArray):
            entries = entries.combine_chunks()
        codes = pa.array(source.codes, mask=source.codes < 0)
        return pa.DictionaryArray.from_arrays(codes, entries, ordered=source.ordered)
    if np.ma.isMaskedArray(source) and source.dtype.kind in "biuf":
        return pa.array(standardised(source.data, name), mask=np.ma.getmaskarray(source))
    if source.dtype.kind in "iuf":
        native = source.dtype.newbyteorder("=")
        return np.asarray(source, native if native in READABLE else np.float64)
    if source.dtype.kind in "cmV":
        raise unusable(name, source.dtype)
    values = source if source.dtype.kind in "OM" and type(source) is np.ndarray else source.tolist()
    with suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        inferred = pa.array(values, from_pandas=True)
        # Arrow truncates these floats where they stand among integers.
        if not pa.types.is_integer(inferred.type) or _RARE_FLOATS.isdisjoint(map(type, values)):
            return inferred
    return pa.array([_spelled(value) for value in values], pa.large_string())


def _spelled(value: object) -> str | None:
    """One value of a column of mixed types, as text that the kernels read as the same value."""
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else repr(float(value)).removesuffix(".0")
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return str(value).encode(errors="replace").decode()


def unusable(name: str, kind: object) -> InputError:
    return InputError(
        f"{quoted(name)} holds {kind}, which cannot be read as numbers or text", column=name
    )


def joined(column: pa.ChunkedArray) -> pa.Array:
    """Raises pyarrow's error for dictionaries that it cannot unify."""
    chunks, kind = [chunk for chunk in column.chunks if len(chunk)], column.type
    if len(chunks) == 1:
        return chunks[0]
    if isinstance(kind, pa.DictionaryType) and kind.value_type == pa.float16():
        # Unifying these would turn each entry into the number that its bits spell.
        column = column.cast(pa.dictionary(kind.index_type, pa.float32()))
    return column.combine_chunks()


def buffers(source: Source, name: str) -> Any:
    """The whole column as the kernels take it: a NumPy or an Arrow array, plain objects, or a tuple
    of codes and their dictionary."""
    if is_readable(source):
        return source
    if _is_categorical(source):
        return source._codes, buffers(_categories(source, name), name)
    if type(source) is np.ndarray and source.dtype == object and (plain := read_objects(source)):
        return plain
    array = standardised(source, name)
    if isinstance(array, pa.ChunkedArray):
        array = joined(array)
    if is_readable(array) or not is_unusual(array.type):
        return array
    if value_type(array.type).id not in VIEWS:
        raise unusable(name, array.type)
    # Before version 25, pyarrow crashes on exporting some views.
    if isinstance(array, pa.DictionaryArray):
        entries = array.dictionary.cast(pa.large_binary())
        return pa.DictionaryArray.from_arrays(array.indices, entries, safe=False)
    return array.cast(pa.large_binary())


def _is_converted(source: Source) -> bool:
    if isinstance(source, np.ndarray):
        return not is_readable(source)
    return not _is_categorical(source) and not (
        source.type.id in _READ_IN_PLACE or isinstance(source.type, pa.DictionaryType)
    )


def pieces(rows: int, columns: Any, names: Sequence[str]) -> Iterable[tuple[slice, Any]]:
    """Each piece's rows and its kernel input, for what `select_columns` gave."""
    if isinstance(columns, np.ndarray):
        if rows <= PIECE_ROWS:
            return [(slice(0, rows), columns)]
        spans = (slice(i, min(i + PIECE_ROWS, rows)) for i in range(0, rows, PIECE_ROWS))
        return ((span, columns[span]) for span in spans)
    if rows * len(columns) <= CONVERTED_CELLS:
        # Chunks whose dictionaries Arrow cannot join are read one by one.
        with suppress(pa.ArrowException):
            return [(slice(0, rows), tuple(map(buffers, columns, names)))]
    converted = sum(map(_is_converted, columns))
    step = max(CONVERTED_CELLS // converted, 256) if converted else PIECE_ROWS
    edges = {*range(0, rows, step), rows}
    for source in columns:
        if isinstance(source, pa.ChunkedArray):
            edges.update(accumulate(map(len, source.iterchunks())))
    if len(edges) == 2:
        return [(slice(0, rows), tuple(map(buffers, columns, names)))]
    spans = (slice(start, stop) for start, stop in pairwise(sorted(edges)))
    return ((span, tuple(map(buffers, (c[span] for c in columns), names))) for span in spans)
