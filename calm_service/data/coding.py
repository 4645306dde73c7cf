"""A table as coded values, and the rows that have none."""

import sys
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from calm_service import _kernels
from calm_service.data.buffers import Source, pieces
from calm_service.data.columns import Selection, TableLike, select_columns
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature
from calm_service.errors import InputError

Role = Literal["feature", "logit", "offset", "exposure"]


def encode(X: TableLike, schema: Sequence[Feature], spare: int = 0) -> Floats:
    """The coded matrix, column-major. A missing value is NaN, and an unseen level +infinity.

    An array may have `spare` more columns at its end.
    """
    names = tuple(feature.name for feature in schema)
    rows, columns = select_columns(X, names, spare)
    coders = [_kernels.Coder(feature) for feature in schema]
    coded = np.empty((len(schema), rows))
    for span, piece in pieces(rows, columns, names):
        for j, coder in enumerate(coders):
            if len(coder.read(_column(piece, j), coded[j, span])):
                raise next(problems(rows, columns, schema, most=1))
    return coded.T


def bad_rows(
    X: TableLike,
    schema: Sequence[Feature],
    unlearned: Sequence[bool] | None = None,
    roles: Sequence[Role] | None = None,
) -> list[InputError]:
    """The first fault of each row that cannot be scored, in row order.

    Given `unlearned`, unseen levels are faults too, as is a missing value in a feature it marks.
    Without `roles`, every column is a feature.
    """
    names = tuple(feature.name for feature in schema)
    return list(problems(*select_columns(X, names), schema, unlearned, roles=roles))


def problems(
    rows: int,
    columns: Selection,
    schema: Sequence[Feature],
    unlearned: Sequence[bool] | None = None,
    most: int = sys.maxsize,
    roles: Sequence[Role] | None = None,
) -> Iterator[InputError]:
    """`bad_rows` of columns that are already selected, and at most `most` of each piece."""
    learned = [False] * len(schema) if unlearned is None else [not each for each in unlearned]
    coders = list(map(_kernels.Coder, schema, learned, roles or ["feature"] * len(schema)))
    for span, piece in pieces(rows, columns, [feature.name for feature in schema]):
        yield from _kernels.faults(coders, piece, span.start, unlearned is not None, most)


def _column(columns: Selection, j: int) -> Source:
    return columns[:, j] if isinstance(columns, np.ndarray) else columns[j]
