"""The rows that a job set aside, each with its reason."""

from collections.abc import Sequence

import pyarrow as pa

from calm_service.data.text_arrays import text_array
from calm_service.errors import InputError
from calm_service.files.blocks import Block
from calm_service.files.pandas_columns import is_span, span_text
from calm_service.files.sources import Source

_DETAILS = ("reject_file", "reject_row", "reject_column", "reject_reason", "reject_text")


def no_rejects(names: Sequence[str]) -> pa.Table:
    """The columns. Those of the input are text, whatever type each file gave them."""
    types = [(name, pa.int64() if name == "reject_row" else pa.string()) for name in _DETAILS]
    return pa.schema(types + [(name, pa.string()) for name in names]).empty_table()


def rejects_table(
    source: Source, block: Block, errors: dict[int, InputError], names: Sequence[str]
) -> pa.Table:
    rows = sorted(errors)
    cells = block.cells.select(names).take(rows)
    columns = (span_text(c) if is_span(c.type) else c for c in cells.columns)
    details = [
        text_array([source.name] * len(rows)),
        pa.array([block.first_row + row + 1 for row in rows]),
        text_array([errors[row].column for row in rows]),
        text_array([errors[row].reason for row in rows]),
        text_array(
            [block.broken[row].text or None if row in block.broken else None for row in rows]
        ),
    ]
    values = (text_array(list(map(_spelled, column))) for column in columns)
    return pa.table([*details, *values], [*_DETAILS, *names])


def _spelled(cell: pa.Scalar) -> str | None:
    try:
        return str(cell.as_py()) if cell.is_valid else None
    except UnicodeDecodeError as error:
        return error.object.decode(errors="backslashreplace")
    except (OverflowError, ValueError):  # A date or a time that Python's own types cannot hold.
        return str(cell.cast(pa.string()))
