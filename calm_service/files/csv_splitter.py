"""Splitting CSV text into rows of cells.

pyarrow splits a block in which every line is one full row. Any other block goes through the
standard library's reader, which is slower, but can say which row is blank, broken or a header.
"""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from calm_service.data.columns import folded
from calm_service.data.text_arrays import text_array, text_bytes
from calm_service.errors import InputError, quoted
from calm_service.files.blocks import BLANK, HEADER, Block, BrokenRow
from calm_service.files.csv_layout import Layout, row_reader
from calm_service.files.csv_quotes import Quoting


class Split(NamedTuple):
    block: Block
    text: str
    """The lines that it was made of."""
    empty_rows: int = 0
    """How many of its last rows have nothing in any cell."""


class RowSplitter:
    """Splits text into the cells of the picked columns. Errors count rows from its start."""

    def __init__(self, layout: Layout, picked: dict[str, int]) -> None:
        self._layout = layout
        self._picked = picked
        self._width = len(layout.names)
        self._quoting = Quoting(layout.separator, self._width, layout.spaced)
        self._header = list(map(_as_name, layout.names))
        # A header of numbers cannot be told from a row.
        self._names = {name for name in self._header if re.search(r"[^\W\d_]", name)}
        self._filler = ' \t"' + layout.separator
        # A last row of our own, which a quote left open would swallow.
        self._sentinel = layout.separator.join("0" * self._width).encode() + b"\n"

    def split(self, text: str, next_line: Callable[[int], str]) -> Split:
        """The rows that start in `text`. The last may go on in the lines that follow."""
        return self._regular(text) or self._careful(text, next_line)

    def _regular(self, text: str) -> Split | None:
        layout = self._layout
        has_quotes, tail = '"' in text, text[-4096:]
        if layout.separator == " " or (layout.spaced and has_quotes):
            return None
        last = tail.rstrip("\r\n")
        empty_lines = tail[len(last) :].splitlines()[1:]
        if last.rstrip(self._filler)[-1:] in "\r\n" or (empty_lines and self._width == 1):
            return None
        body = memoryview(text.encode())[: len(last) - len(tail) or None]
        data = b"".join([body, b"\n", self._sentinel])
        codes = np.frombuffer(data, np.uint8)
        if has_quotes and self._quoting.has_stray(codes):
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
        if len(table) != _line_count(codes, "\r" in text):
            return None
        table = table.slice(0, len(table) - 1).select(list(map(str, self._picked.values())))
        if self._may_hold_header(table):
            return None
        if layout.spaced:
            from pyarrow import compute

            table = pa.table(
                [compute.ascii_ltrim(c, " ") for c in table.columns], table.column_names
            )
        left_out = Counter({BLANK: len(empty_lines)})
        return Split(Block(table.rename_columns(list(self._picked)), left_out=left_out), text)

    def _may_hold_header(self, table: pa.Table) -> bool:
        """One column without a letter rules that out."""
        placed = zip(self._picked.values(), table.columns, strict=True)
        columns = [column for index, column in placed if self._header[index] in self._names]
        if not columns or not all(map(_has_letter, columns)):
            return False
        from pyarrow import compute

        names = "|".join("".join(f"\\x{{{ord(c):x}}}" for c in name) for name in self._names)
        pattern = f'(?i)^[\\s"\ufeff]*({names})[\\s"]*$'
        # The header that a second export brings may have one of these columns renamed.
        found = (compute.match_substring_regex(column, pattern) for column in columns[:2])
        return any(compute.any(each).as_py() for each in found)

    def _careful(self, text: str, next_line: Callable[[int], str]) -> Split:
        lines = list(io.StringIO(text, newline=""))
        start, count = 0, len(lines)

        def supply() -> Iterator[str]:
            for index in range(count):
                if index == start and '\\"' in lines[index]:
                    lines[index] = self._quoting.doubled(lines[index])
                yield lines[index]
            begun = sum(map(len, lines[start:]))
            while line := next_line(begun):
                lines.append(line)
                begun += len(line)
                yield line
            yield "\n"  # So that a quote left open in the file's last line spans two.

        reader = row_reader(supply(), self._layout.separator, self._layout.spaced)
        lowered = folded(text)
        has_names = sum(name in lowered for name in self._names) > len(self._names) // 2
        rows: list[list[str | None]] = []
        broken, left_out, empty_rows = {}, Counter[str](), 0
        while (start := reader.line_num) < count:
            try:
                cells = next(reader)
                raw = "".join(lines[start : reader.line_num])
                if reader.line_num > start + 1:
                    self._check_quotes(raw, lines[start : reader.line_num])
                is_header = has_names and self._is_header(cells, raw)
            except InputError as error:
                raise InputError(error.reason, len(rows)) from None
            # In a file of one column, "" is how a missing value is written, and so is nothing.
            is_empty = not "".join(cells).strip(" \t") and not (self._width == 1 and '"' in raw)
            cells = cells or [""]
            if is_header or (is_empty and len(cells) != self._width):
                left_out[HEADER if is_header else BLANK] += 1
                continue
            empty_rows = empty_rows + 1 if is_empty else 0
            if fault := self._fault(cells, raw):
                line = raw.rstrip("\r\n")
                broken[len(rows)] = BrokenRow(f"{fault}: {quoted(line)}", line)
            rows.append([None if fault else cells[index] for index in self._picked.values()])
        columns = [text_array([row[i] for row in rows]) for i in range(len(self._picked))]
        block = Block(pa.table(columns, list(self._picked)), broken, left_out)
        return Split(block, "".join(lines), empty_rows)

    def _fault(self, cells: list[str], raw: str) -> str | None:
        if '"' in raw and not self._quoting.is_sound(raw):
            return "a quote inside a quoted cell is not doubled"
        return (
            None if len(cells) == self._width else f"it has {len(cells)} cells, not {self._width}"
        )

    def _check_quotes(self, raw: str, lines: list[str]) -> None:
        """A stray quote joins rows into one, and then no one can say how many there were."""
        if not self._quoting.is_sound(raw) or self._quoting.joins_rows(lines):
            raise InputError(f"a quote is not closed in {quoted(lines[0].strip())}")

    def _is_header(self, cells: list[str], raw: str) -> bool:
        """Rows below a header of other columns would be misread, so that one is refused."""
        if self._names.isdisjoint(map(_as_name, cells[:1] + cells[1:][-2:])):
            return False
        names = list(map(_as_name, cells))
        if all(a == b for a, b in zip_longest(names, self._header, fillvalue="")):
            return True
        if len(self._names.intersection(names)) > max(len(self._names) // 2, 1):
            raise InputError(f"a second header, {quoted(raw.strip())}, differs: split the file")
        return False


def _as_name(cell: str) -> str:
    return folded(cell.strip('\ufeff"'))


def _has_letter(text: pa.ChunkedArray) -> bool:
    return any(text_bytes(chunk).max(initial=0) >= ord("A") for chunk in text.chunks)


def _line_count(codes: NDArray[np.uint8], has_returns: bool) -> int:
    ends = codes == ord("\n")
    if has_returns:
        ends[:-1] |= (codes[:-1] == ord("\r")) & ~ends[1:]
    return int(np.count_nonzero(ends))
