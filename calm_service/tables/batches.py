"""A record batch of plain types, handed to the kernel whole instead of column by column."""

from typing import NamedTuple

import pyarrow as pa

from calm_service import _kernels
from calm_service.errors import InputError, quoted
from calm_service.tables.buffers import PIECE_ROWS, Source
from calm_service.tables.columns import TableLike, match_names


class WholeBatch(NamedTuple):
    view: _kernels.ArrowColumns
    batch: pa.RecordBatch
    indexes: list[int]

    def sources(self) -> list[Source]:
        return [self.batch.column(index) for index in self.indexes]


def whole_batch(X: TableLike, names: tuple[str, ...]) -> WholeBatch | None:
    """The columns `names` of `X`, if it is such a batch."""
    if type(X) is not pa.RecordBatch or len(X) > PIECE_ROWS:
        return None
    indexes = match_names(X.schema.names, names)
    try:
        view = _kernels.arrow_columns(X, indexes)
    except pa.ArrowException as error:
        raise InputError(f"the Arrow batch is damaged: {quoted(error, 200)}") from None
    return None if view is None else WholeBatch(view, X, indexes)
