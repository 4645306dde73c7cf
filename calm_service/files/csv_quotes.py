"""Quotes that a CSV reader would take in silence for something that the writer did not mean."""

import re

import numpy as np
from numpy.typing import NDArray

from calm_service.files.number_marks import NUMBER_LIKE

# Temporaries this small stay in the cache, and need no fresh pages from the system.
_PIECE_BYTES = 1 << 16


class Quoting:
    """The rules of quotes, for rows of `width` cells."""

    def __init__(self, separator: str, width: int, spaced: bool) -> None:
        self._separator, self._width, self._spaced = separator, width, spaced
        mark, lead = re.escape(separator), " *+" if spaced else ""

        def row(inside: str) -> re.Pattern[str]:
            cell = f'{lead}(?:"(?:{inside})*+"(?:(?!{mark}) )*+|(?!")[^{mark}\r\n]*+)'
            return re.compile(f"{cell}(?:{mark}{cell})*+[\r\n]*")

        self._doubled, self._escaped = row('[^"]++|""'), row(r'[^"\\]++|\\.')
        self._whole_cell = re.compile(f'(?<![^{mark}]){lead}"(?:[^"]++|"")*+"(?![^{mark}])')

    def has_stray(self, codes: NDArray[np.uint8]) -> bool:
        """Whether text has a quote that stands neither at a cell's edge nor beside another."""
        for start in range(0, len(codes), _PIECE_BYTES):
            piece = codes[start : start + _PIECE_BYTES + 2]
            quotes = piece == ord('"')
            edges = piece <= ord("\r")
            edges |= piece == ord(self._separator)
            edges |= quotes
            if (quotes[1:-1] > (edges[:-2] | edges[2:])).any():
                return True
        return False

    def is_sound(self, row: str) -> bool:
        """Whether each cell that opens with a quote ends with the one that closes it."""
        return bool(self._doubled.fullmatch(row))

    def doubled(self, line: str) -> str:
        r"""`line` with "" for each \", if it is a row only as Spark writes them."""
        if not self._escaped.fullmatch(line):
            return line
        if self.is_sound(line) and len(self._bare_cells(line)) == self._width:
            return line
        return re.sub(r'\\(["\\])', lambda found: found[1].replace('"', '""'), line)

    def joins_rows(self, lines: list[str]) -> bool:
        """Whether the lines of one row are each a row, which two stray quotes have joined."""
        rows = [self._bare_cells(line) for line in lines if line.strip()]
        if self._width == 1 or any(len(row) != self._width for row in rows):
            return False
        if not self._spaced and any(cell.startswith(" ") for row in rows for cell in row):
            return False  # Those are the commas of a sentence.
        columns = [[cell.strip(' "') for cell in column] for column in zip(*rows, strict=True)]
        numbers = [[bool(re.match(NUMBER_LIKE, c)) for c in column if c] for column in columns]
        # Words below a number, in a column that has no quote, are the lines of one cell.
        del numbers[next((i for i, cell in enumerate(rows[0]) if '"' in cell), 0)]
        if any(any(each) and not all(each) for each in numbers):
            return False
        return min(len(rows), self._width) > 2 or any(len(n) > 1 and all(n) for n in numbers)

    def _bare_cells(self, line: str) -> list[str]:
        return self._whole_cell.sub("", line.rstrip("\r\n")).split(self._separator)
