"""Keeping a spreadsheet from running a CSV cell."""

import numpy as np
import pyarrow as pa

_FORMULA = r"^([\t\r]|\s*[=+\-@])"
# After a sign, a number, an id or a phone number calls no function and names no other file.
_HARMLESS = (
    r"^ *[+\-]("
    r"[$€£¥]?[.,]?[0-9][0-9.,' \x{a0}\x{202f}]*([eE][+\-]?[0-9]+)?[%$€£¥]?"
    r"|[\pL0-9_\-]*"
    r"|[0-9 ()./\-]+((x|ext\.?) ?[0-9]+)?"
    r") *$"
)
_CELL_REFERENCE = r"^ *[+\-][A-Z]{1,3}[0-9]{1,7} *$"
_MAY_START_ONE = np.array([chr(code) in "=+-@ \t\r\n\f" for code in range(256)])


def defused(text: pa.Array) -> tuple[pa.Array, int]:
    """`text` with an apostrophe before each cell that would be a formula, and how many were."""
    if not _has_suspect(text):
        return text, 0
    from pyarrow import compute

    formula, harmless, reference = (
        compute.match_substring_regex(text, pattern)
        for pattern in (_FORMULA, _HARMLESS, _CELL_REFERENCE)
    )
    risky = compute.or_(compute.and_not(formula, harmless), reference)
    marked = compute.utf8_replace_slice(text, 0, 0, "'")
    return compute.if_else(risky, marked, text), risky.true_count


def _has_suspect(text: pa.Array) -> bool:
    """A look at each cell's first byte, which clears most columns."""
    _, offsets, data = text.buffers()
    if not len(text) or data is None or not data.size:
        return False
    starts = np.frombuffer(offsets, np.int32, len(text), 4 * text.offset)
    return bool(_MAY_START_ONE[np.frombuffer(data, np.uint8).take(starts, mode="clip")].any())
