"""Types for the text columns of a file, where no model gives them."""

import unicodedata

import numpy as np
import pyarrow as pa
from pyarrow import compute

from calm_service.data.coding import encode
from calm_service.definition.schema import Feature
from calm_service.errors import InputError, quoted
from calm_service.files.cell_values import ERROR_VALUES, without_marks
from calm_service.files.number_marks import MONTH, NUMBER_LIKE

# Digits that a number would not keep: leading zeros, or more than a float64 holds.
_IDENTIFIER = "^(0[0-9]+|-?[0-9]{17,})$"
_TRUTH = "(?i)^(true|false)$"
_SOME = 0.05


def as_numbers(name: str, text: pa.ChunkedArray) -> pa.Array:
    """Text as float64, by the rules by which it is scored. Missing values become null."""
    return pa.array(encode({name: text}, (Feature(name),))[:, 0], from_pandas=True)


def inferred(name: str, text: pa.ChunkedArray, plain: pa.ChunkedArray, is_code: bool) -> pa.Array:
    """`text` as integers, floats, booleans or trimmed text. `plain` has its numbers normalised.

    Numbers or booleans with some other text among them are an error unless the column `is_code`:
    one stray cell would otherwise turn a measurement into a category.
    """
    text = without_marks(compute.utf8_trim_whitespace(text), ("", *ERROR_VALUES)).combine_chunks()
    values = text.unique().drop_null()
    truth = encode({name: text}, (Feature(name, (False, True)),))[:, 0]
    given = text.filter(~np.isnan(truth))
    truths = _share(given, _TRUTH)
    if truths == 1:
        return pa.array(truth == 1, mask=np.isnan(truth))
    if is_code or _are_codes(given):
        return _composed(text, values)
    if truths > 1 - _SOME:
        odd = given.filter(compute.invert(compute.match_substring_regex(given, _TRUTH)))[0]
        reason = f"{quoted(name)} needs true or false, but is {quoted(odd.as_py())}"
        raise _stray(InputError(reason, compute.index(text, odd).as_py(), name), "true or false")
    try:
        numbers = as_numbers(name, plain)
    except InputError as error:
        if _share(given, NUMBER_LIKE) <= 0.5:
            return _composed(text, values)
        raise _stray(error, "numbers") from None
    known = np.asarray(numbers.drop_null())
    if len(known) and np.all(np.abs(known) < 2**53) and np.all(known % 1 == 0):
        return numbers.cast(pa.int64())
    return numbers


def _composed(text: pa.Array, values: pa.Array) -> pa.Array:
    """One spelling of each accent. In pyarrow 19, `utf8_normalize` only ever decomposes."""
    composed = [unicodedata.normalize("NFC", value) for value in values.to_pylist()]
    return pa.array(composed, text.type).take(compute.index_in(text, values))


def _are_codes(given: pa.Array) -> bool:
    """Whether so many cells have digits which a number would lose that it is no slip."""
    share = _share(given, _IDENTIFIER)
    if not share:
        return _share(given, MONTH) == 1 and _share(given, "^0|[.]0") > 0
    is_one_width = len(compute.utf8_length(given).unique()) == 1
    return 3 * share >= 1 or (round(share * len(given)) > 1 and (is_one_width or share >= _SOME))


def _stray(error: InputError, usual: str) -> InputError:
    reason = f"{error.reason} (most of the column is {usual}, and it is not --categorical)"
    return InputError(reason, error.row, error.column)


def _share(values: pa.Array, pattern: str) -> float:
    return compute.mean(compute.match_substring_regex(values, pattern)).as_py() or 0.0
