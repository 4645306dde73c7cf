"""Columns as the buffers that the kernels read, a piece at a time and in place where possible."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.errors import InputError, quoted

Source: TypeAlias = Any
"""One column: a 1-D NumPy array, an Arrow array or chunked array, or a pandas `Categorical`."""

# Pieces bound the memory that temporaries and conversions take, whatever the table's size.
PIECE_ROWS = 1 << 18
_CONVERTED_CELLS = 1 << 16

_READABLE = frozenset(np.dtype(code) for code in "?bhilqBHILQefd")
_NUMBERS = {pa.from_numpy_dtype(d).id: d for d in _READABLE if d.kind != "b"}
_OFFSETS: dict[int, np.dtype[Any]] = {
    **dict.fromkeys([pa.string().id, pa.binary().id], np.dtype(np.int32)),
    **dict.fromkeys([pa.large_string().id, pa.large_binary().id], np.dtype(np.int64)),
}
_RARE_FLOATS = frozenset([np.float16, np.longdouble])
_BOOLEAN = pa.bool_().id
_BYTE = np.dtype(np.uint8)


class Column(NamedTuple):
    """`values` are offsets into `text`, codes into `dictionary`, or else the numbers themselves.

    A negative code is null, and so is a row whose bit in `validity` is clear.
    """

    values: NDArray[Any]
    text: NDArray[np.uint8] | None = None
    dictionary: Any = None
    validity: NDArray[np.uint8] | None = None
    validity_offset: int = 0


def is_readable(array: Any) -> bool:
    return type(array) is np.ndarray and array.dtype in _READABLE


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
        try:
            return pa.chunked_array(column)
        except pa.ArrowException:  # Polars has types of its own, such as Int128.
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
        return np.asarray(source, native if native in _READABLE else np.float64)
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


def buffers(source: Source, name: str) -> NDArray[Any] | Column:
    """The whole column, as the kernels read it."""
    if is_readable(source):
        return source  # type: ignore[no-any-return]
    if _is_categorical(source):
        return Column(source._codes, None, buffers(_categories(source, name), name))
    array = standardised(source, name)
    if isinstance(array, pa.ChunkedArray):
        array = joined(array)
    return array if is_readable(array) else _arrow_buffers(array, name)


def _arrow_buffers(array: pa.Array, name: str) -> NDArray[Any] | Column:
    kind, rows, offset = array.type, len(array), array.offset
    if not rows:
        return np.empty(0)
    if isinstance(kind, pa.DictionaryType):
        codes = _arrow_buffers(array.indices, name)
        coded = codes if isinstance(codes, Column) else Column(codes)
        return coded._replace(dictionary=_arrow_buffers(array.dictionary, name))
    bitmap, *data = array.buffers()
    text = None
    if kind.id in _NUMBERS:
        dtype = _NUMBERS[kind.id]
        values = np.frombuffer(data[0], dtype, rows, offset * dtype.itemsize)
    elif kind.id in _OFFSETS:
        dtype = _OFFSETS[kind.id]
        values = np.frombuffer(data[0], dtype, rows + 1, offset * dtype.itemsize)
        text = np.frombuffer(data[1] or b"", _BYTE)
    elif kind.id == _BOOLEAN:
        bits = np.frombuffer(data[0], _BYTE)[offset // 8 :]
        values = np.unpackbits(bits, count=offset % 8 + rows, bitorder="little")
        values = values[offset % 8 :].view(bool)
    elif pa.types.is_nested(kind) or isinstance(kind, pa.DurationType | pa.BaseExtensionType):
        # The last two would be cast to the text of what they store, not of what they mean.
        raise unusable(name, kind)
    else:
        # Decimals, dates and string views mean what their text means.
        try:
            return _arrow_buffers(array.cast(pa.large_string()), name)
        except pa.ArrowException:
            raise unusable(name, kind) from None
    if array.null_count:
        return Column(values, text, None, np.frombuffer(bitmap, _BYTE), offset)
    return values if text is None else Column(values, text)


def _is_converted(source: Source) -> bool:
    if isinstance(source, np.ndarray):
        return not is_readable(source)
    return not _is_categorical(source) and not (
        source.type.id in _NUMBERS
        or source.type.id in _OFFSETS
        or isinstance(source.type, pa.DictionaryType)
    )


def pieces(rows: int, columns: Any, names: Sequence[str]) -> Iterable[tuple[slice, Any]]:
    """Each piece's rows and its kernel input, for what `select_columns` gave."""
    if isinstance(columns, np.ndarray):
        if rows <= PIECE_ROWS:
            return [(slice(0, rows), columns)]
        spans = (slice(i, min(i + PIECE_ROWS, rows)) for i in range(0, rows, PIECE_ROWS))
        return ((span, columns[span]) for span in spans)
    if rows * len(columns) <= _CONVERTED_CELLS:
        # Chunks whose dictionaries Arrow cannot join are read one by one.
        with suppress(pa.ArrowException):
            return [(slice(0, rows), tuple(map(buffers, columns, names)))]
    converted = sum(map(_is_converted, columns))
    step = max(_CONVERTED_CELLS // converted, 256) if converted else PIECE_ROWS
    edges = {*range(0, rows, step), rows}
    for source in columns:
        if isinstance(source, pa.ChunkedArray):
            edges.update(accumulate(map(len, source.iterchunks())))
    if len(edges) == 2:
        return [(slice(0, rows), tuple(map(buffers, columns, names)))]
    spans = (slice(start, stop) for start, stop in pairwise(sorted(edges)))
    return ((span, tuple(map(buffers, (c[span] for c in columns), names))) for span in spans)
