"""CSV, as blocks of text cells.

pyarrow splits a block in which every line is one full row. Any other block goes through the
standard library's reader, which is slower, but can say which row is blank or broken.
"""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from calm_service.errors import InputError, quoted
from calm_service.tables.blocks import Block, BrokenRow, Selection
from calm_service.tables.csv_layout import Layout, find_layout, row_reader
from calm_service.tables.number_marks import NumberMarks
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import Source
from calm_service.tables.text_arrays import text_array
from calm_service.tables.text_lines import ROW_LIMIT, TextLines, open_text

_HEAD_LINES = 100


def read_csv(source: Source, options: TableOptions, selection: Selection) -> Iterator[Block]:
    csv.field_size_limit(max(csv.field_size_limit(), 2 * ROW_LIMIT))
    with open_text(source, options.encoding) as file:
        for _ in islice(iter(file.line, ""), options.skip or 0):
            pass
        text = file.block().removeprefix("\ufeff")
        head = list(islice(io.StringIO(text, newline=""), _HEAD_LINES))
        layout = find_layout(head, options, selection.wanted)
        splitter = Splitter(layout, _picked(layout, selection))
        marks = NumberMarks(options, layout.separator)
        text = text[sum(map(len, head[: layout.first_line])) :]
        while True:
            block = splitter.regular(text) or splitter.careful(text, file)
            names = (name for name in block.cells.column_names if name not in selection.words)
            numbers = marks.plain({name: block.cells[name] for name in names})
            yield replace(block, numbers=numbers, progress=file.progress)
            if not (text := file.block()):
                return


def _picked(layout: Layout, selection: Selection) -> dict[str, int]:
    try:
        return selection.pick(layout.names)
    except InputError as error:
        if len(layout.names) > 1:
            raise
        advice = "if the file has more, give its --separator, or --skip the lines above them"
        raise InputError(f"{error.reason}; {advice}") from None


class Splitter:
    """Splits text into the cells of the picked columns."""

    def __init__(self, layout: Layout, picked: dict[str, int]) -> None:
        self._layout = layout
        self._picked = picked
        self._width = len(layout.names)
        self._filler = b' \t"' + layout.separator.encode()
        # A last row of our own, which a quote left open would swallow.
        self._sentinel = layout.separator.join("0" * self._width).encode() + b"\n"

    def regular(self, text: str) -> Block | None:
        """The rows of `text`, unless any is broken, spans lines, or is blank before the end."""
        layout = self._layout
        body = text.rstrip("\r\n")
        if not body or layout.separator == " " or (layout.spaced and '"' in text):
            return None
        data = b"".join([body.encode(), b"\n", self._sentinel])
        ends = _line_ends(data)
        if self._has_blank_row(data, ends):
            return None
        read = sorted({str(index) for index in self._picked.values()})
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 1,
                    column_names=list(map(str, range(self._width))),
                ),
                pyarrow.csv.ParseOptions(delimiter=layout.separator),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    include_columns=read,
                    column_types=dict.fromkeys(read, pa.string()),
                ),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != len(ends):
            return None
        table = table.slice(0, len(ends) - 1).select(list(map(str, self._picked.values())))
        if layout.spaced:
            from pyarrow import compute

            table = pa.table(
                [compute.ascii_ltrim(c, " ") for c in table.columns], table.column_names
            )
        empty_lines = text[len(body) :].splitlines()[1:]
        return Block(table.rename_columns(list(self._picked)), blank_rows=len(empty_lines))

    def _has_blank_row(self, data: bytes, ends: NDArray[np.intp]) -> bool:
        """Whether any line is all filler. Most are ruled out by their first byte."""
        codes = np.frombuffer(data, np.uint8)
        starts = np.concatenate([[0], ends[:-2] + 1])
        first = codes[starts + (codes[starts] == ord('"'))]
        suspects = starts[np.isin(first, list(self._filler + b"\r\n"))]
        blank = re.compile(b"[%b]*[\r\n]" % re.escape(self._filler))
        return any(blank.match(data, start) for start in suspects.tolist())

    def careful(self, text: str, file: TextLines) -> Block:
        """The rows that start in `text`. The last may go on in `file`."""
        lines = list(io.StringIO(text, newline=""))
        start, count = 0, len(lines)

        def supply() -> Iterator[str]:
            yield from lines[:count]
            begun = sum(map(len, lines[start:]))
            while line := file.line(begun):
                lines.append(line)
                begun += len(line)
                yield line
            yield "\n"  # So that a quote left open in the file's last line spans two.

        reader = row_reader(supply(), self._layout.separator, self._layout.spaced)
        rows: list[list[str | None]] = []
        broken, blank = {}, 0
        while (start := reader.line_num) < count:
            try:
                cells = next(reader)
            except InputError as error:
                raise InputError(error.reason, len(rows)) from None
            raw = lines[start : reader.line_num]
            if reader.line_num > start + 1:
                self._check_quotes(raw, len(rows))
            if self._is_blank(cells, raw[0]):
                blank += 1
            elif len(cells) == self._width:
                rows.append([cells[index] for index in self._picked.values()])
            else:
                line = "".join(raw).rstrip("\r\n")
                reason = f"it has {len(cells)} cells, not {self._width}: {quoted(line)}"
                broken[len(rows)] = BrokenRow(reason, line)
                rows.append([None] * len(self._picked))
        columns = [text_array([row[i] for row in rows]) for i in range(len(self._picked))]
        return Block(pa.table(columns, list(self._picked)), broken, blank)

    def _check_quotes(self, lines: list[str], row: int) -> None:
        """A stray quote joins rows into one, and then no one can say how many there were."""
        try:
            next(row_reader(lines, self._layout.separator, self._layout.spaced, strict=True))
        except csv.Error:
            raise InputError(f"a quote is not closed in {quoted(lines[0].strip())}", row) from None

    def _is_blank(self, cells: list[str], line: str) -> bool:
        # In a file of one column, "" is how a missing value is written.
        return not "".join(cells).strip(" \t") and not (self._width == 1 and '"' in line)


def _line_ends(data: bytes) -> NDArray[np.intp]:
    codes = np.frombuffer(data, np.uint8)
    ends = codes == ord("\n")
    if b"\r" in data:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
    return np.flatnonzero(ends)
