"""Types for the text columns of a file, where no model gives them."""

import unicodedata

import numpy as np
import pyarrow as pa
from pyarrow import compute

from calm_service.errors import InputError
from calm_service.model.schema import Feature
from calm_service.tables.coding import encode
from calm_service.tables.number_marks import NUMBER_LIKE

# Digits that a number would not keep: leading zeros, or more than a float64 holds.
_IDENTIFIER = "^(0[0-9]+|[0-9]{17,})$"


def as_numbers(name: str, text: pa.ChunkedArray) -> pa.Array:
    """Text as float64, by the rules by which it is scored. Missing values become null."""
    return pa.array(encode({name: text}, (Feature(name),))[:, 0], from_pandas=True)


def inferred(name: str, text: pa.ChunkedArray, plain: pa.ChunkedArray, may_mix: bool) -> pa.Array:
    """`text` as integers, floats, booleans or trimmed text. `plain` has its numbers normalised.

    Numbers with some other text among them are an error unless `may_mix`: one stray cell would
    otherwise turn a measurement into a category.
    """
    text = compute.utf8_trim_whitespace(text)
    text = compute.if_else(compute.equal(text, ""), None, text).combine_chunks()
    values = text.unique().drop_null()
    words = compute.match_substring_regex(values, "(?i)^(true|false)$")
    if words.true_count and _are_missing(values.filter(compute.invert(words))):
        truth = encode({name: text}, (Feature(name, (False, True)),))[:, 0]
        return pa.array(truth == 1, mask=np.isnan(truth))
    if _share(values, _IDENTIFIER) > 0:
        return _composed(text, values)
    try:
        numbers = as_numbers(name, plain)
    except InputError as error:
        if may_mix or _share(text, NUMBER_LIKE) <= 0.5:
            return _composed(text, values)
        reason = f"{error.reason} (most of the column is numbers, and it is not --categorical)"
        raise InputError(reason, error.row, name) from None
    known = np.asarray(numbers.drop_null())
    if len(known) and np.all(np.abs(known) < 2**53) and np.all(known % 1 == 0):
        return numbers.cast(pa.int64())
    return numbers


def _composed(text: pa.Array, values: pa.Array) -> pa.Array:
    """One spelling of each accent. In pyarrow 19, `utf8_normalize` only ever decomposes."""
    composed = [unicodedata.normalize("NFC", value) for value in values.to_pylist()]
    return pa.array(composed, text.type).take(compute.index_in(text, values))


def _are_missing(text: pa.Array) -> bool:
    return bool(np.isnan(encode({"text": text}, (Feature("text", (False, True)),))).all())


def _share(values: pa.Array, pattern: str) -> float:
    return compute.mean(compute.match_substring_regex(values, pattern)).as_py() or 0.0
