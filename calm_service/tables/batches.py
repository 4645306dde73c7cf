"""A record batch of plain types, handed to the kernel whole instead of column by column."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from calm_service import _kernels
from calm_service.errors import InputError, quoted
from calm_service.tables.arrow_schema import layout_of
from calm_service.tables.buffers import PIECE_ROWS, Source
from calm_service.tables.columns import TableLike, match_names


@dataclass(slots=True)
class WholeBatch:
    """A model's inputs, in its order."""

    view: _kernels.ArrowColumns
    rows: int
    sources: Callable[[], list[Source]]
    """The same columns one by one, for saying what is wrong in them."""

    def __len__(self) -> int:
        return self.rows


def whole_batch(X: TableLike, names: tuple[str, ...]) -> WholeBatch | None:
    """The columns `names` of `X`, if it is such a batch."""
    if type(X) is WholeBatch:
        return X
    if type(X) is not pa.RecordBatch or len(X) > PIECE_ROWS:
        return None
    layout = layout_of(X.schema)
    if layout.unusual:  # Before version 25, pyarrow crashes on exporting some string views.
        return None
    indexes = match_names(layout.names, names)
    try:
        view = _kernels.arrow_columns(X, indexes)
    except pa.ArrowException as error:
        raise damaged("batch", error) from None
    return WholeBatch(view, len(X), lambda: X.select(indexes).columns) if view else None


def damaged(what: str, error: Exception) -> InputError:
    return InputError(f"the Arrow {what} is damaged: {quoted(error, 200)}")
