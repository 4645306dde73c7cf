"""Finding the separator and the header in a CSV file's first lines.

The columns that the caller wants settle both: the header is the row that names them.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from calm_service.data.columns import folded
from calm_service.errors import InputError, quoted
from calm_service.files.number_marks import NUMBER_LIKE
from calm_service.files.options import TableOptions

# Where two fit as well, the one less likely to stand inside a cell comes first.
_SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    first_line: int
    """The index of the line at which the data starts."""
    spaced: bool
    """Whether spaces follow the separators."""
    title_lines: int = 0
    """How many lines above the table hold anything."""


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    start: int
    end: int

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def find_layout(lines: Sequence[str], options: TableOptions, wanted: Sequence[str]) -> Layout:
    keys = set() if options.no_header else set(map(folded, wanted))

    def named(row: _Row) -> int:
        return len(keys.intersection(map(folded, row.cells))) if keys else 0

    def fit(separator: str) -> tuple[int, int, bool]:
        rows = splits[separator]
        width, count = _usual_width(rows)
        return max(map(named, rows), default=0), count * (width > 1), width > 1 or separator == ","

    splits = {mark: _split(lines, mark) for mark in options.separator or _SEPARATORS}
    separator = max(splits, key=fit)
    rows = splits[separator]
    if not rows and options.names:
        return Layout(separator, list(options.names), len(lines), spaced=False)
    if not rows:
        raise InputError("the file is empty")

    # One name alone could be a value in the data, so it counts only down to the first full row.
    fullest = max(range(len(rows)), key=lambda i: rows[i].filled)
    scores = [named(row) for row in (rows if len(keys) > 1 else rows[: fullest + 1])]
    is_guess = options.skip is None and not any(scores)
    if is_guess:
        top = _below_title(rows, options.no_header)
    else:
        top = scores.index(max(scores)) if options.skip is None else 0
    first, data = rows[top], rows[top + (not options.no_header) :]
    spaced = any(_is_spaced(lines[row.start], separator) for row in [first, *data[:1]])
    if options.no_header:
        return Layout(separator, _given_names(data, options), first.start, spaced, top)
    numbers = [cell for cell in map(str.strip, first.cells) if re.match(NUMBER_LIKE, cell)]
    # A lone wanted name, such as 0, may be a value in a first row of fractions.
    is_fractions = len(numbers) == first.filled and not all(map(str.isdigit, numbers))
    if (is_guess and numbers) or (options.skip is None and len(keys) == 1 and is_fractions):
        raise InputError(
            f"the first row, {quoted(lines[first.start].strip(), 40)}, looks like data: "
            "give --names or --no-header or, if it is the header, --skip"
        )
    full = [row for row in rows[:top] if row.filled >= max(first.filled, 2)]
    if len(full) > 1 and any(re.match(NUMBER_LIKE, c.strip()) for r in full for c in r.cells):
        raise InputError(
            f"the header seems to be line {first.start + 1}, but rows of data stand above it, from "
            f"{quoted(lines[full[0].start].strip(), 40)}: split the file, or give --skip"
        )
    return Layout(separator, _with_trailing_separator(first.cells, data), first.end, spaced, top)


def row_reader(lines: Iterable[str], separator: str, spaced: bool) -> Any:
    if separator == " ":
        lines = (line.rstrip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=spaced)


def _split(lines: Sequence[str], separator: str) -> list[_Row]:
    """The rows that hold anything."""
    reader = row_reader(lines, separator, spaced=True)
    rows, start = [], 0
    for cells in reader:
        rows.append(_Row(cells, start, reader.line_num))
        start = reader.line_num
    return [row for row in rows if any(map(str.strip, row.cells))]


def _usual_width(rows: Sequence[_Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: item[::-1], default=(0, 0))


def _below_title(rows: Sequence[_Row], no_header: bool) -> int:
    """The first row of the table. With no header, only what cannot be data counts as a title."""
    if no_header:
        least = min(2, _usual_width(rows)[0])
        return next(i for i, row in enumerate(rows) if len(row.cells) >= least)
    fullest = max(row.filled for row in rows)
    return next(i for i, row in enumerate(rows) if 2 * row.filled > fullest)


def _is_spaced(line: str, separator: str) -> bool:
    spaced = line.count(separator + " ")
    everywhere = spaced > 0 and spaced >= line.rstrip(separator + "\r\n").count(separator)
    return separator == " " or everywhere or separator + ' "' in line


def _given_names(data: Sequence[_Row], options: TableOptions) -> list[str]:
    width = _usual_width(data)[0]
    given = options.names or [f"column{i + 1}" for i in range(width)]
    names = _with_trailing_separator(list(given), data)
    if len(names) != width:
        raise InputError(f"--names has {len(names)} names, but the rows have {width} cells")
    return names


def _with_trailing_separator(names: list[str], data: Sequence[_Row]) -> list[str]:
    """A name for each cell, where only the header, or only the data, ends in a separator."""
    width = _usual_width(data)[0]
    beyond = [row.cells[len(names) :] for row in data]
    if data and all(cells and not "".join(cells).strip() for cells in beyond):
        return names + [""] * (width - len(names))
    if (
        data
        and all(len(row.cells) < len(names) for row in data)
        and not "".join(names[width:]).strip()
    ):
        return names[:width]
    return names
