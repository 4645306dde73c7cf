"""Rows that sum up the rows above them, told by their arithmetic and any label."""

import re
from collections import Counter, deque
from collections.abc import Iterable
from itertools import chain

import numpy as np
import pyarrow as pa

from calm_service.data.text_arrays import null_where
from calm_service.definition.arrays import Floats
from calm_service.files.cell_values import plain_numbers
from calm_service.files.number_marks import NUMBER_LIKE, OTHER_MARK

_TOTAL = "(grand |sub-? ?)?total(s|e|es|t)?|totaal|sum|summe|somme|gesamt(summe|ergebnis)?"
# These may as well be a level, so only their arithmetic makes them totals. pandas writes "All".
_ALL = "all|insgesamt|suma|итого|合计|合計"
_MEAN = "average|mean|mittelwert"
_COUNT = "(row |record )?count|rows|records|trailer"
_BARE = rf"(?i)^\s*({_TOTAL}|{_MEAN}|{_COUNT})\s*:?\s*$"
# "North Total" may be a sum, and may be a name.
_LABEL = rf"{_BARE}|^\s*({_TOTAL}) |\s({_TOTAL})\s*:?\s*$|^\s*({_ALL})\s*:?\s*$"
LABEL_WORD = re.compile(rf"(?i)\b({_TOTAL}|{_MEAN}|{_COUNT})\b|^\W*({_ALL})\b")
LAST_ROWS = 5
"""A table with totals has one among this many last rows."""

_NESTED_GROUPS = 50
# A sum is of the numbers themselves, which the cells may show rounded.
_TOLERANCE = 1e-3
# With no label, a sum of fewer rows, or a smaller one, may be chance.
_FEWEST_SUMMED, _LEAST_SUM = 5, 3
_SCREENED_ROWS = 50


def may_end_in_sums(table: pa.Table) -> bool:
    """Whether the last row has no word, and is mostly as large as the few above it together."""
    if not len(table) or _has_word(table, -1):
        return False
    end = _all_numbers(table.slice(max(len(table) - _SCREENED_ROWS, 0)))
    # Through lists, since pyarrow imports pandas to make an array, and every small job comes here.
    numbers = np.nan_to_num(np.array([[c.to_pylist() for c in each] for each in end], float))
    last, above = np.abs(numbers[..., -1]), np.abs(numbers[..., :-1].sum(-1))
    is_large = (last >= _LEAST_SUM) & (last >= (1 - _TOLERANCE) * above)
    return bool((2 * is_large.sum(1) >= np.count_nonzero(last, axis=1).clip(1)).any())


def find_totals(tables: Iterable[pa.Table]) -> dict[int, bool]:
    """The rows of totals in a file's consecutive tables of text, and whether each adds up.

    One that does not is among the last rows, and has nothing but numbers beside its label.
    """
    from pyarrow import compute

    found: dict[int, bool] = {}
    doubtful: dict[int, str] = {}
    ordinary, full = Counter[str](), Counter[str]()
    # The sum and the count of each column's numbers: so far, and as they stood at each total.
    running: Floats = np.zeros((2, 1, 1))
    starts, first, ends_in_sums = deque[Floats](maxlen=_NESTED_GROUPS), 0, False
    for table in tables:
        numbers = np.array([list(map(np.asarray, each)) for each in _all_numbers(table)])
        parts = np.array([np.nan_to_num(numbers), ~np.isnan(numbers)])
        labels = (compute.match_substring_regex(c, _LABEL) for c in table.columns)
        added = 0
        is_labelled = np.any([np.asarray(each.fill_null(False)) for each in labels], 0)
        for row in map(int, np.flatnonzero(is_labelled)):
            running, added = running + parts[..., added:row].sum(-1), row
            cells = [column[row].as_py().strip() for column in table.columns]
            words = [cell.lower() for cell in cells if cell and not re.match(NUMBER_LIKE, cell)]
            label = next(word for word in words if re.search(_LABEL, word))
            groups = (running - start for start in chain([np.zeros(1)], starts))
            if any(_adds_up(numbers[..., row], label, *group) for group in groups):
                found[first + row], added = True, row + 1
                starts.append(running)
                full[label] += label == "total" and all(cells)
            else:
                ordinary[label] += 1
                if re.match(_BARE, label) and len(words) == 1:
                    doubtful[first + row] = label
            # Statistics have it as a level, beside "men" and "women".
            if full[label] > 2 or (ordinary[label] > 2 and re.match(_BARE, label)):
                return {}
        running, first = running + parts[..., added:].sum(-1), first + len(table)
        if len(table):
            above = running - parts[..., -1]
            ends_in_sums = not _has_word(table, -1) and _is_sums(numbers[..., -1], *above)
    if ends_in_sums:
        found[first - 1] = True
    last = first - LAST_ROWS
    if max(found, default=-1) < max(last, 0):
        found = {}
    # Only more totals stand below one.
    while (first := first - 1) in found or ordinary[doubtful.get(first, "")] == 1:
        found.setdefault(first, False)
    return found


def _has_word(table: pa.Table, row: int) -> bool:
    cells = ((column[row].as_py() or "").strip() for column in table.columns)
    return any(cell and not re.match(NUMBER_LIKE, cell) for cell in cells)


def _is_sums(values: Floats, sums: Floats, counts: Floats) -> bool:
    """Whether a row with no label sums up all the rows above. The arrays are (marks, columns)."""
    given = np.nan_to_num(values) != 0
    is_sum = np.isclose(values, sums, _TOLERANCE, 0) & (counts >= _FEWEST_SUMMED)
    telling = (is_sum & (np.abs(values) >= _LEAST_SUM)).sum(1)
    # One large value may equal the sum above it, but not where its row is otherwise empty too.
    is_alone = (telling == 1) & (np.isnan(values).sum(1) == values.shape[1] - 1)
    return bool(((telling >= 2) & (2 * (given & is_sum).sum(1) > given.sum(1)) | is_alone).any())


def _all_numbers(table: pa.Table) -> list[list[pa.ChunkedArray]]:
    """By decimal mark, column and row."""
    return [[_numbers(c, mark) for c in table.columns] for mark in OTHER_MARK]


def _numbers(text: pa.ChunkedArray, decimal: str) -> pa.ChunkedArray:
    from pyarrow import compute

    plain = plain_numbers(text, decimal, OTHER_MARK[decimal])
    is_number = compute.match_substring_regex(plain, r"^[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$")
    return null_where(compute.invert(is_number), plain).cast(pa.float64())


def _adds_up(values: Floats, label: str, sums: Floats, counts: Floats) -> bool:
    """Whether most of a row's numbers sum up a group of rows. The arrays are (marks, columns)."""
    given = np.nan_to_num(values) != 0
    means, rows = sums / np.maximum(counts, 1), counts.max()
    is_sum, is_mean = (np.isclose(values, each, _TOLERANCE, 0) for each in (sums, means))
    is_mean |= np.round(means, 2) == values
    is_count = values == rows
    if re.match(_MEAN, label) or re.match(_COUNT, label):
        telling = is_mean if re.match(_MEAN, label) else is_count
    else:
        telling = is_sum if re.match(_BARE, label) is None else is_sum | is_count
    agreeing = (given & (is_sum | is_mean | is_count)).sum(1)
    is_enough = rows >= (1 if re.match(_BARE, label) else 2)
    return bool(is_enough and ((given & telling).any(1) & (2 * agreeing >= given.sum(1))).any())
