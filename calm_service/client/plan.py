"""A caller's table as requests: only the model's columns, in pieces that the worker accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.client.window import Job
from calm_service.data.arrow_schema import VIEWS, is_unusual, layout_of, value_type
from calm_service.data.buffers import joined, standardised, unusable
from calm_service.data.columns import TableLike, all_columns, column_names, folded, select_columns
from calm_service.errors import InputError
from calm_service.protocol.description import ModelInfo
from calm_service.protocol.limits import WorkerLimits
from calm_service.protocol.requests import (
    NO_TAGS,
    ROW_FIELDS,
    Tags,
    arrow_request,
    matrix_request,
    request_header,
    small_arrow_request,
)
from calm_service.scoring.scores import Options, check_reasons

# Larger pieces are no faster, and overlap less with their scoring.
_PIECE_BYTES = 8 << 20


@dataclass(frozen=True)
class Plan:
    """What we last learned of a model and its worker. A swap may have made it stale."""

    model: str
    version: int | None
    inputs: tuple[str, ...]
    terms: int
    outputs: int
    max_rows: int = 0
    piece_bytes: int = 0
    tags: Tags = NO_TAGS

    @classmethod
    def of(cls, described: ModelInfo, version: int | None, limits: WorkerLimits) -> "Plan":
        """For calls that ask for `version` of a model, or with `None` for its newest."""
        outputs = len(described.classes or ()) if described.link == "softmax" else 1
        terms = len(described.term_names)
        return cls(described.name, version, described.input_names, terms, outputs).within(limits)

    def within(self, limits: WorkerLimits) -> "Plan":
        """The same plan for a worker with these limits."""
        piece_bytes = min(
            _PIECE_BYTES,
            limits.max_message_bytes // 2,
            limits.max_decoded_bytes // 4,
            limits.max_bytes_in_flight // 16,
        )
        return replace(self, max_rows=limits.max_rows, piece_bytes=piece_bytes)

    def tagged(self, tags: Tags) -> "Plan":
        """The same plan for one call's requests. Their column of ids is sent as an input is."""
        if tags == NO_TAGS:
            return self
        is_sent = not tags.id_column or folded(tags.id_column) in map(folded, self.inputs)
        return replace(
            self, tags=tags, inputs=self.inputs if is_sent else (*self.inputs, tags.id_column)
        )

    def job(self, X: TableLike, options: Options) -> Job:
        """The requests for `X`. Where there are several, each is encoded only as it is sent."""
        check_reasons(options.reasons, options.direction)
        most_rows = max(min(self.max_rows, self.piece_bytes // self._reply_bytes(options)), 1)
        if self._is_ready(X) and len(X) <= most_rows:
            header = request_header(self.model, self.version, 0, options, tags=self.tags)
            if request := small_arrow_request(X, header, self.piece_bytes):
                return Job([request], 1)
        table, width = self._table(X)
        first = request_header(self.model, self.version, width, options, tags=self.tags)
        if self._fits(table, most_rows):
            return Job([_request(table, first)], 1)
        later = request_header(
            self.model, self.version, width, options, continues=True, tags=self.tags
        )
        pieces = list(self._cut(table, most_rows))
        return Job(_Requests(pieces, first, later), len(pieces))

    def _reply_bytes(self, options: Options) -> int:
        """At most, for a row: its flags and class, two numbers for each output, and the rest."""
        numbers = 2 + len(self.inputs) * bool(options.contributions)
        numbers += self.terms * bool(options.term_values)
        return 4 + 8 * self.outputs * numbers + 16 * min(options.reasons, len(self.inputs))

    def _is_ready(self, X: TableLike) -> bool:
        """Whether `X` is a record batch of just the inputs, as most on a stream are."""
        if type(X) is not pa.RecordBatch:
            return False
        layout = layout_of(X.schema)
        return layout.names == self.inputs and not layout.unusual

    def _table(self, X: TableLike) -> tuple[Any, int]:
        """A float matrix or an Arrow table, and its width if its columns have no names."""
        if self.tags.id_column and column_names(X) is None:
            raise InputError("id_column needs a table whose columns have names")
        if type(X) is np.ndarray and X.dtype in ROW_FIELDS and X.shape[1:] == (len(self.inputs),):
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
        return matrix_request(piece, header)
    if isinstance(piece, pa.Table):
        piece = pa.record_batch(list(map(_whole, piece.columns)), piece.column_names)
    return arrow_request(piece, header)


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
