"""A caller's table as requests: only the model's columns, in pieces that the worker accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service._kernels import join_fields
from calm_service.client.window import Job
from calm_service.generated import scoring_pb2 as pb
from calm_service.scoring.scores import Direction, check_reasons
from calm_service.tables.arrow_schema import VIEWS, is_unusual, layout_of, value_type
from calm_service.tables.buffers import joined, standardised, unusable
from calm_service.tables.columns import TableLike, all_columns, column_names, folded, select_columns
from calm_service.wire.arrow import write_plain, write_stream
from calm_service.wire.batch import Options
from calm_service.wire.limits import WorkerLimits
from calm_service.wire.requests import ARROW, DIRECTIONS, ROW_TYPES

# Larger pieces are no faster, and overlap less with their scoring.
_PIECE_BYTES = 8 << 20

_ROW_FIELDS = {dtype: field for field, dtype in ROW_TYPES.items()}
_DIRECTION_NUMBERS = {name: number for number, name in DIRECTIONS.items()}


@dataclass(frozen=True)
class Plan:
    """What we last learned of a model and its worker. A swap may have made it stale."""

    model: str
    version: int | None
    inputs: tuple[str, ...]
    max_rows: int
    piece_bytes: int

    @classmethod
    def of(
        cls, model: str, version: int | None, inputs: Sequence[str], limits: WorkerLimits
    ) -> "Plan":
        piece_bytes = min(
            _PIECE_BYTES,
            limits.max_message_bytes // 2,
            limits.max_decoded_bytes // 4,
            limits.max_bytes_in_flight // 16,
        )
        return cls(model, version, tuple(inputs), limits.max_rows, piece_bytes)

    def job(self, X: TableLike, options: Options) -> Job:
        """The requests for `X`. Where there are several, each is encoded only as it is sent."""
        reply_rows = self.piece_bytes // options.reply_bytes_per_row(len(self.inputs))
        most_rows = max(min(self.max_rows, reply_rows), 1)
        if type(X) is pa.RecordBatch and len(X) <= most_rows:
            # Most batches on a stream go as they are, with no column looked at.
            layout = layout_of(X.schema)
            if layout.names == self.inputs and not layout.unusual:
                first, _ = _headers(self.model, self.version, 0, *options)
                if request := write_plain(X, layout, ARROW, first, self.piece_bytes):
                    return Job([request], 1)
                if self._fits(X, most_rows):
                    return Job([write_stream(X, ARROW, first)], 1)
        table, width = self._table(X)
        first, later = _headers(self.model, self.version, width, *options)
        if self._fits(table, most_rows):
            return Job([_request(table, first)], 1)
        pieces = list(self._cut(table, most_rows))
        return Job(_Requests(pieces, first, later), len(pieces))

    def _table(self, X: TableLike) -> tuple[Any, int]:
        """A float matrix or an Arrow table, and its width if its columns have no names."""
        if type(X) is np.ndarray and X.dtype in _ROW_FIELDS and X.shape[1:] == (len(self.inputs),):
            return X, X.shape[1]
        available = column_names(X)
        names = self.inputs if available is None else _candidates(tuple(available), self.inputs)
        _, columns = select_columns(X, names)
        if isinstance(columns, np.ndarray):
            columns = all_columns(columns)
        largest = self.piece_bytes // (2 * len(names))
        arrays = [_sendable(c, name, largest) for c, name in zip(columns, names, strict=True)]
        kind = pa.Table if pa.ChunkedArray in map(type, arrays) else pa.RecordBatch
        return kind.from_arrays(arrays, names), len(names) if available is None else 0

    def _fits(self, table: Any, most_rows: int) -> bool:
        return len(table) <= most_rows and self._size(table) <= self.piece_bytes

    def _size(self, table: Any) -> int:
        """Exact where that matters. Arrow's quick count of a slice is that of its whole."""
        size: int = table.nbytes if isinstance(table, np.ndarray) else table.get_total_buffer_size()
        return size if size <= self.piece_bytes else table.nbytes

    def _cut(self, table: Any, most_rows: int) -> Iterator[Any]:
        rows, size = len(table), self._size(table)
        parts = min(max(-(-rows // most_rows), -(-size // self.piece_bytes)), rows)
        if parts <= 1:
            yield table
            return
        step = -(-rows // parts)
        for start in range(0, rows, step):
            yield from self._cut(table[start : start + step], most_rows)


@dataclass(frozen=True)
class _Requests:
    pieces: Sequence[Any]
    first: bytes
    later: bytes

    def __iter__(self) -> Iterator[bytes]:
        return map(_request, self.pieces, chain([self.first], repeat(self.later)))


def _request(piece: Any, header: bytes) -> bytes:
    if isinstance(piece, np.ndarray):
        return join_fields([(_ROW_FIELDS[piece.dtype], piece.ravel())], header)
    if isinstance(piece, pa.Table):
        piece = pa.record_batch(list(map(_whole, piece.columns)), piece.column_names)
    return write_stream(piece, ARROW, header)


@lru_cache(maxsize=64, typed=True)
def _headers(
    model: str,
    version: int | None,
    width: int,
    contributions: bool,
    reasons: int,
    direction: Direction,
    strict: bool,
) -> list[bytes]:
    """The request, less its batch, for a first piece and for later ones."""
    check_reasons(reasons, direction)
    return [
        pb.ScoreRequest(
            model=model,
            version=version,
            width=width,
            contributions=bool(contributions),
            reasons=int(reasons),
            direction=_DIRECTION_NUMBERS[direction],  # type: ignore[arg-type]
            strict=bool(strict),
            continues=continues,
        ).SerializeToString()
        for continues in (False, True)
    ]


@lru_cache(maxsize=64)
def _candidates(available: tuple[str, ...], inputs: tuple[str, ...]) -> tuple[str, ...]:
    """Every column that could match an input, for the worker to choose among.

    Where an input has none, the inputs themselves: selecting them says what is wrong.
    """
    wanted = set(map(folded, inputs))
    found = tuple(dict.fromkeys(name for name in available if folded(name) in wanted))
    return found if set(map(folded, found)) == wanted else inputs


def _sendable(source: Any, name: str, largest_dictionary: int) -> Any:
    """The column in Arrow, in a form whose slices take no more than their share of its bytes."""
    column = standardised(source, name)
    if isinstance(column, np.ndarray):
        return pa.array(column)
    kind = column.type
    is_coded = isinstance(kind, pa.DictionaryType)
    if is_unusual(kind):
        if value_type(kind).id not in VIEWS:
            raise unusable(name, kind)
        if is_coded:
            column = column.cast(pa.dictionary(kind.index_type, pa.large_string()))
        return column.cast(pa.large_string())
    if is_coded:
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        if any(c.dictionary.get_total_buffer_size() > largest_dictionary for c in chunks):
            return _decoded(column)
    return column


def _decoded(column: Any) -> Any:
    values = column.type.value_type
    if values == pa.string():  # whose offsets would overflow at 2 GiB
        values = pa.large_string()
        column = column.cast(pa.dictionary(column.type.index_type, values))
    return column.cast(values)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    try:
        return joined(column)
    except pa.ArrowException:  # Dictionaries do not always unify.
        return _decoded(column).combine_chunks()
