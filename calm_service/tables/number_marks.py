"""Decimal commas and thousands marks in the text of numbers."""

import re

import pyarrow as pa

from calm_service.errors import InputError, quoted
from calm_service.tables.columns import folded
from calm_service.tables.options import TableOptions

_SPACES = " \u00a0\u202f"
NUMBER_LIKE = (
    f"^[-+−(]?[$€£]?([0-9]+([.,'{_SPACES}][0-9]{{3}})*([.,][0-9]*)?|[.,][0-9]+)"
    f"([eE][-+]?[0-9]+)?[{_SPACES}]?[-%)€]?$"
)
"""What a person would take for a number, whether or not we can read it."""

_OTHER_MARK = {".": ",", ",": "."}
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_EITHER = r"^\s*[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}\s*$"


class NumberMarks:
    """One file's marks. Unless commas separate its cells, its own numbers settle them."""

    def __init__(self, options: TableOptions, separator: str) -> None:
        self._thousands = options.thousands
        self._decimal = options.decimal or _OTHER_MARK.get(options.thousands or "")
        if self._decimal is None and separator == ",":
            self._decimal = "."

    def plain(self, columns: dict[str, pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
        """The columns' numbers written with a point and nothing else, unless they are already."""
        if self._decimal is None:
            self._settle({name: text for name, text in columns.items() if _has_mark(text)})
        plain = {}
        for name, text in columns.items():
            if self._thousands:
                plain[name] = text = self._ungrouped(text, self._thousands)
            if self._decimal == ",":
                # A point becomes a comma, so that 1.234 is refused and not read as a fraction.
                plain[name] = pa.chunked_array(map(_swap_marks, text.chunks), pa.string())
        return plain

    def _settle(self, columns: dict[str, pa.ChunkedArray]) -> None:
        if not columns:
            return
        from pyarrow import compute

        votes, doubt = dict.fromkeys(".,", 0), None
        for name, column in columns.items():
            either = compute.match_substring_regex(column, _EITHER)
            for mark in votes:
                pattern = rf"^\s*[-+]?[0-9]*[{mark}][0-9]+([eE][-+]?[0-9]+)?\s*$"
                sure = compute.and_not(compute.match_substring_regex(column, pattern), either)
                votes[mark] += compute.sum(sure).as_py() or 0
            if doubt is None and compute.any(either).as_py():
                doubt = name, either.to_pylist().index(True)
        if any(votes.values()):
            self._decimal = max(votes, key=votes.__getitem__)
        elif doubt:
            name, row = doubt
            value = columns[name][row].as_py().strip()
            mark = value[-4]
            raise InputError(
                f"{quoted(name)} is {quoted(value)}, which can be read in two ways: "
                f'give --decimal "{mark}" or --thousands "{mark}"',
                row,
                name,
            )

    @staticmethod
    def _ungrouped(column: pa.ChunkedArray, mark: str) -> pa.ChunkedArray:
        from pyarrow import compute

        marks = _SPACES if mark == " " else mark
        grouped = rf"^\s*[-+]?[1-9][0-9]{{0,2}}([{marks}][0-9]{{3}})+([^0-9{marks}][0-9]*)?\s*$"
        without = compute.replace_substring_regex(column, f"[{marks}]", "")
        return compute.if_else(compute.match_substring_regex(column, grouped), without, column)


def as_written(error: InputError, cells: pa.Table, plain: pa.Table) -> InputError:
    """An error about a cell of `plain`, with the file's own text and the flags that may help."""
    if error.row is None or error.column not in cells.column_names:
        return error
    try:
        written, seen = (table[error.column][error.row].as_py() for table in (cells, plain))
    except UnicodeDecodeError:  # Damaged text in a Parquet file, which is what the error says.
        return error
    if not isinstance(written, str):
        return error
    reason = error.reason.replace(quoted(seen), quoted(written))
    if re.match(NUMBER_LIKE, written.strip()) and re.search(f"[0-9][.,'{_SPACES}][0-9]", written):
        reason += "; --decimal and --thousands say how numbers are written"
    elif folded(written) == folded(error.column or ""):
        reason += "; this row looks like a header"
    return InputError(reason, error.row, error.column)


def _has_mark(text: pa.ChunkedArray) -> bool:
    """A quick look at the bytes. It may see cells that were sliced away."""
    texts = (chunk.buffers()[2].to_pybytes() for chunk in text.chunks if len(chunk))
    return any(b"." in data or b"," in data for data in texts)


def _swap_marks(text: pa.Array) -> pa.Array:
    valid, offsets, data = text.buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(_SWAP_MARKS))
    buffers = [valid, offsets, swapped]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)
