"""A table's rows as cells that know where they are, so that a refusal can name the cell."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

import pyarrow as pa

from calm_service.data.columns import TableLike, folded
from calm_service.errors import InputError, ModelError, quoted
from calm_service.export.table.words import DOUBTFUL, NUMBER, CellError

NEEDED = ("term", "band")
NUMBERS = ("value", "points", "factor")
_READ = (*NEEDED, "class", "rule", "second band", *NUMBERS)
_MISREAD_MARK = "\ufeff".encode().decode("latin-1")
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(?:\1[0-9]{3})*(?!\1)[.,][0-9]+"
)


@dataclass(frozen=True, slots=True, eq=False)
class TableLine:
    """One row's `cells` by column. `place` names a column's cell, as in `cell D17`."""

    cells: Mapping[str, Any]
    place: Callable[[str], str]

    def text(self, column: str) -> str:
        return _text(self.cells.get(column))

    def fault(self, column: str, reason: object) -> InputError:
        return InputError(f"{self.place(column)}: {reason}", column=column)

    @contextmanager
    def reading(self, column: str) -> Iterator[str]:
        """The cell's text, for a block whose failure is that cell's."""
        try:
            yield self.text(column)
        except (CellError, ModelError) as error:
            raise self.fault(column, error) from None

    def number(self, column: str, decimal: str | None) -> float | None:
        """The cell's number, or `None` if it is empty. `decimal` settles one like 1.250."""
        cell, text = self.cells.get(column), self.text(column).replace("−", "-")
        if not text:
            return None
        if text[0] + text[-1] == "()":
            text = "-" + text[1:-1]
        if isinstance(cell, int | float | Decimal) and not isinstance(cell, bool):
            value = float(cell)
        elif grouped := _GROUPED.fullmatch(text):
            value = float(text.replace(grouped[1], "").replace(",", "."))
        elif not re.fullmatch(NUMBER, text):
            raise self.fault(column, f"it needs a number, but is {quoted(text)}")
        elif (doubtful := DOUBTFUL.fullmatch(text)) and doubtful[1] != decimal:
            reason = (
                f"{quoted(text)} can be read in two ways; add a 0 to decimals, or drop the mark"
            )
            raise self.fault(column, reason)
        else:
            value = float(text.replace(",", "."))
        if not math.isfinite(value):
            raise self.fault(column, f"it needs a finite number, but is {quoted(text)}")
        return value


def _text(cell: Any) -> str:
    is_empty = cell is None or (isinstance(cell, float) and math.isnan(cell))
    return "" if is_empty else str(cell).strip()


def decimal_mark(lines: Iterable[TableLine]) -> str | None:
    """The mark of most of the numbers that are text and can be read in one way only."""
    texts = (
        cell.strip()
        for line in lines
        for n in NUMBERS
        if isinstance(cell := line.cells.get(n), str)
    )
    sure = (text for text in texts if re.fullmatch(NUMBER, text) and not DOUBTFUL.fullmatch(text))
    votes = Counter(mark for text in sure for mark in ".," if mark in text)
    return None if votes["."] == votes[","] else votes.most_common(1)[0][0]


def lines_of_table(table: TableLike) -> list[TableLine]:
    """The rows of an Arrow table, a frame or a dict of columns. They are counted from 0."""
    try:
        arrow = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"a table like that of to_table is needed: {error}") from None
    columns = _columns(arrow.column_names)
    if absent := [name for name in NEEDED if name not in columns]:
        raise InputError(f"the table has no column {quoted(absent[0])}")
    rows = arrow.select(list(columns.values())).rename_columns(list(columns)).to_pylist()
    lines = (TableLine(row, partial(_in_table, number)) for number, row in enumerate(rows))
    return [line for line in lines if any(map(line.text, columns))]


def lines_of_sheets(sheets: Mapping[str, Sequence[Sequence[Any]]]) -> list[TableLine]:
    """The rows below the header, on each sheet that has one. A CSV file is one nameless sheet."""
    lines, has_header = [], False
    for sheet, rows in sheets.items():
        columns, width = dict[str, int](), 0
        for number, row in enumerate(rows, 1):
            names = [_text(cell) for cell in row]
            if names[:1] == [_MISREAD_MARK + NEEDED[0]]:
                raise InputError("a spreadsheet garbled its letters: open the CSV file as UTF-8")
            if set(NEEDED) <= set(map(folded, names)):
                columns, has_header = _columns(names), True
                width = max(place for place, name in enumerate(names, 1) if name)
                continue
            cells = {name: row[place] for name, place in columns.items() if place < len(row)}
            line = TableLine(cells, partial(_in_sheet, sheet, number, columns))
            if not any(map(line.text, columns)):
                continue
            # A decimal comma outside quotes moves the rest of a CSV row one cell to the right.
            if not sheet and any(names[width:]):
                raise line.fault("value", "the row has more cells than the header has names")
            lines.append(line)
    if not has_header:
        raise InputError('no row names the columns "term" and "band", as calm export writes them')
    return lines


def _columns(names: Sequence[str]) -> dict[str, int]:
    """The places of the columns that are read. Any other is the user's own."""
    columns: dict[str, int] = {}
    for place, name in enumerate(folded(name).replace("_", " ") for name in names):
        if name in _READ and columns.setdefault(name, place) != place:
            raise InputError(f"two columns are named {quoted(name)}")
    return columns


def _in_table(row: int, column: str) -> str:
    return f"row {row} of {quoted(column)}"


def _in_sheet(sheet: str, row: int, columns: Mapping[str, int], column: str) -> str:
    place, letters = columns.get(column, -1) + 1, ""
    while place:
        place, rest = divmod(place - 1, 26)
        letters = chr(ord("A") + rest) + letters
    where = f"cell {letters}{row}" if letters else f"row {row}"
    return f"{where} of {quoted(sheet)}" if sheet else where
