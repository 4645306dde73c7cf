"""A table as coded values, and the rows that have none."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service import _kernels
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.schema import Feature
from calm_service.tables.buffers import Source, pieces
from calm_service.tables.columns import Selection, TableLike, select_columns


def encode(X: TableLike, schema: Sequence[Feature]) -> Floats:
    """The coded matrix, column-major. A missing value is NaN, and an unseen level +infinity."""
    names = tuple(feature.name for feature in schema)
    rows, columns = select_columns(X, names)
    coders = [_kernels.Coder(feature) for feature in schema]
    coded = np.empty((len(schema), rows))
    for span, piece in pieces(rows, columns, names):
        for j, coder in enumerate(coders):
            if len(coder.read(_column(piece, j), coded[j, span])):
                raise next(problems(rows, columns, schema))
    return coded.T


def bad_rows(
    X: TableLike, schema: Sequence[Feature], unlearned: Sequence[bool] | None = None
) -> list[InputError]:
    """The first fault of each row that cannot be scored, in row order.

    Given `unlearned`, unseen levels are faults too, as is a missing value in a feature it marks.
    """
    names = tuple(feature.name for feature in schema)
    return list(problems(*select_columns(X, names), schema, unlearned))


def problems(
    rows: int,
    columns: Selection,
    schema: Sequence[Feature],
    unlearned: Sequence[bool] | None = None,
) -> Iterator[InputError]:
    """`bad_rows` of columns that are already selected."""
    coders = [_kernels.Coder(feature) for feature in schema]
    for span, piece in pieces(rows, columns, [feature.name for feature in schema]):
        coded = np.empty(span.stop - span.start)
        culprit = np.full(len(coded), -1, dtype=np.int32)
        fault = np.zeros(len(coded), dtype=np.uint8)
        for j in reversed(range(len(schema))):
            found: list[NDArray[Any]] = [coders[j].read(_column(piece, j), coded)]
            if unlearned is not None:
                found.append(np.isnan(coded) & unlearned[j])
                found.append(np.isinf(coded) & (schema[j].levels is not None))
            for kind, where in reversed(list(enumerate(found))):
                culprit[where], fault[where] = j, kind
        for row in map(int, np.flatnonzero(culprit >= 0)):
            feature, source = schema[culprit[row]], _column(columns, culprit[row])
            reason = _reason(feature, int(fault[row]), source, span.start + row)
            yield InputError(f"{quoted(feature.name)} {reason}", span.start + row, feature.name)


def _column(columns: Selection, j: int) -> Source:
    return columns[:, j] if isinstance(columns, np.ndarray) else columns[j]


def _reason(feature: Feature, fault: int, source: Source, row: int) -> str:
    if fault == 1:
        return "is missing, and the model has learned nothing for that"
    try:
        cell = source[row]
        value = quoted(cell.as_py() if isinstance(cell, pa.Scalar) else cell)
    except (pa.ArrowException, ValueError, IndexError, ArithmeticError):
        value = "unreadable"
    if fault == 2:
        return f"is {value}, a level that the model has not seen"
    return f"needs {'UTF-8 text' if feature.kind == 'text' else 'a number'}, but is {value}"
