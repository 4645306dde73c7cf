"""What a cell means: amounts as a spreadsheet shows them, and the marks of a missing value."""

import re
from collections.abc import Sequence
from functools import cache

import pyarrow as pa

from calm_service.data.text_arrays import is_text, last_bytes, null_where, text_array, text_bytes
from calm_service.files.number_marks import CURRENCIES, OTHER_MARK, SPACES

ERROR_VALUES = (
    "#N/A",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
)
MISSING_MARKS = ("", "NA", "N/A", "NaN", "null", "?", *ERROR_VALUES)
_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def plain_numbers(text: pa.ChunkedArray, decimal: str, thousands: str | None) -> pa.ChunkedArray:
    """`text` with each number as the kernels read it: (1.200,50 €) is -1200.50, and 5% is 5e-2.

    Any other cell is left to be refused, and so is a lone 1,200 unless `thousands` settles it.
    """
    plain = text
    if decimal == ",":  # A point becomes a comma, so that 1.234 is not read as a fraction.
        plain = pa.chunked_array(map(_swap_marks, text.chunks), text.type)
    if not any(_is_decorated(chunk, OTHER_MARK[decimal]) for chunk in text.chunks):
        return plain
    from pyarrow import compute

    is_amount = compute.match_substring_regex(text, _amount(decimal, thousands))
    if compute.any(is_amount).as_py():
        digits = compute.replace_substring_regex(text, f"[^0-9{decimal}]+", "")
        minus, plus, hundredths, nothing = text_array(["-0", "0", "e-2", ""])
        sign = compute.if_else(compute.match_substring_regex(text, "[-−(]"), minus, plus)
        scale = compute.if_else(compute.match_substring(text, "%"), hundredths, nothing)
        digits = compute.replace_substring(digits, ",", ".").cast(pa.string())
        amounts = compute.binary_join_element_wise(sign, digits, scale, nothing)
        plain = compute.if_else(is_amount, amounts.cast(text.type), plain)
    return without_marks(plain, ERROR_VALUES)


def boolean_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """`text` with 1 and 0 for a workbook's booleans."""
    from pyarrow import compute

    ones = compute.replace_substring_regex(text, "^true$", "1")
    return compute.replace_substring_regex(ones, "^false$", "0")


def without_marks(column: pa.ChunkedArray, marks: Sequence[str]) -> pa.ChunkedArray:
    """`column` with a null for each of `marks`, in any letter case. -9 is -9.0 too."""
    from pyarrow import compute

    kind = getattr(column.type, "value_type", None) if pa.types.is_dictionary(column.type) else None
    kind = kind or column.type
    if pa.types.is_floating(kind):
        numbers = pa.array([float(m) for m in marks if _NUMBER.fullmatch(m)], pa.float64())
        is_mark = compute.is_in(column.cast(kind), numbers.cast(kind))
    elif is_text(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        pattern = rf"(?i)^\s*({'|'.join(map(_spellings, marks))})\s*$"
        is_mark = compute.match_substring_regex(column.cast(pa.large_string()), pattern)
    else:
        return column
    return null_where(is_mark, column) if compute.any(is_mark).as_py() else column


def _spellings(mark: str) -> str:
    if not _NUMBER.fullmatch(mark):
        return "".join(f"\\x{{{ord(character):x}}}" for character in mark)
    whole, _, fraction = mark.replace("+", "[+]?").partition(".")
    fraction = fraction.rstrip("0")
    return f"{whole}[.,]{fraction}0*" if fraction else f"{whole}([.,]0*)?"


@cache
def _amount(decimal: str, thousands: str | None) -> str:
    gap, sign, money = f"[\\t{SPACES}]*", "[-+−]", f"[{CURRENCIES}]"
    fraction, other = f"([{decimal}][0-9]*)", OTHER_MARK[decimal]

    def grouped(marks: str) -> str:  # In India, all groups but the last have two digits.
        return f"[1-9][0-9]{{0,2}}([{marks}][0-9]{{2,3}})*[{marks}][0-9]{{3}}"

    marks = "'\u2019" + SPACES + (other if thousands == other else "")
    number = (
        f"([0-9]+{fraction}?|[{decimal}][0-9]+|{grouped(marks)}{fraction}?"
        f"|{grouped(other)}([{decimal}][0-9]*|[{other}][0-9]{{3}}))"
    )
    # Money has no three decimals, so its 1,200 is beyond doubt.
    price = f"({number}|{grouped(other)})"
    unsigned = f"({number}({gap}%)?|{money}{gap}{price}|{price}{gap}{money})"
    forms = (
        f"({sign}{gap})?{unsigned}",
        f"{money}{gap}{sign}{price}",
        f"{unsigned}-",
        rf"\({gap}{unsigned}{gap}\)",
        rf"{money}{gap}\({price}\)",
        rf"\({number}\){gap}({money}|%)",
        f"{money}{gap}-|-{gap}{money}",  # An accountant's zero.
    )
    return f"^{gap}({'|'.join(forms)}){gap}$"


def _is_decorated(text: pa.Array, grouping: str) -> bool:
    """A look at the bytes, which clears a column of plain numbers and words for missing ones."""
    data = text_bytes(text)
    # As signed bytes, those outside ASCII lie below the plus sign, with $, %, ( and the space.
    least = data.view("i1").min(initial=ord("0"))
    if least < ord("+") or (least <= ord(grouping) and (data == ord(grouping)).any()):
        return True
    return bool(least <= ord("-") and (last_bytes(text) == ord("-")).any())


def _swap_marks(text: pa.Array) -> pa.Array:
    valid, offsets, data = text.buffers()
    swapped = pa.py_buffer(data.to_pybytes().translate(_SWAP_MARKS))
    buffers = [valid, offsets, swapped]
    return pa.Array.from_buffers(text.type, len(text), buffers, offset=text.offset)
