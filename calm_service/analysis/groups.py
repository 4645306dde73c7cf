"""Dividing rows into groups: by a number's quantiles, by a feature's levels, or by any column."""

import re
from calendar import month_abbr, month_name
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.calibration.categories import distinct_values, spelled
from calm_service.data.arrow_schema import is_numeric
from calm_service.data.coding import encode
from calm_service.data.columns import all_columns, folded
from calm_service.definition.arrays import Floats
from calm_service.definition.histogram import DECILES, Tally, around
from calm_service.definition.levels import level_places
from calm_service.definition.rules import Interval
from calm_service.definition.schema import Feature
from calm_service.definition.wording import describe_level, describe_span
from calm_service.errors import InputError, quoted

MISSING, OTHERS = "(missing)", "(any other)"

_MOST_SEGMENTS, _MOST_LEVELS, _MOST_NUMBERS, _FEWEST_QUANTILES = 60, 30, 24, 4
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_DATE = re.compile(r"(\d{1,4})([-/.])(\d\d?)\2(\d{1,4})([ T]\d.*)?")
_MONTHS = {name.lower(): i for names in (month_name, month_abbr) for i, name in enumerate(names)}


@dataclass(frozen=True)
class Groups:
    """The groups' `names`, and each row's index among them. A group may have no rows."""

    names: list[str]
    places: NDArray[np.intp]

    def of_rows(self, rows: NDArray[Any]) -> "Groups":
        """The same groups for some rows, by their indexes or by a mask."""
        return Groups(self.names, self.places[rows])

    def members(self) -> Iterator[NDArray[np.intp]]:
        """The indexes of each group's rows."""
        order = self.places.astype(np.min_scalar_type(len(self.names))).argsort(kind="stable")
        ends = np.bincount(self.places, minlength=len(self.names)).cumsum()
        return (order[start:end] for start, end in pairwise([0, *ends.tolist()]))


def deciles(predicted: Floats, weights: Floats) -> Groups:
    """Ten groups of equal weight, from the lowest predictions up. Ties stay together."""
    cuts = Tally.of(predicted, weights).cuts(DECILES)
    names = [str(number) for number in range(1, len(cuts) + 2)]
    return Groups(names, cuts.searchsorted(predicted, "right"))


def number_groups(values: Floats, weights: Floats, special: Sequence[float] = ()) -> Groups:
    """About ten ranges of equal weight. A common or a `special` value is a group by itself, and so
    is each of only a few."""
    tally = Tally.of(values, weights)
    is_apart = tally.common | np.isin(tally.values, special) | (len(tally.values) <= _MOST_NUMBERS)
    rest, is_whole = tally.without(is_apart), tally.is_whole
    count = max(round(DECILES * float(rest.shares.sum())), _FEWEST_QUANTILES)
    cuts = np.ceil(rest.cuts(count)) - 0.5 if is_whole else rest.cuts(count)
    cuts = np.unique(np.append(cuts, around(tally.values[is_apart], is_whole)))
    cuts = cuts[np.isfinite(cuts)]
    ends = pairwise([-np.inf, *cuts.tolist(), np.inf])
    names = [describe_span(Interval(lo, hi), is_whole) for lo, hi in ends]
    places = cuts.searchsorted(values, "right") + np.isnan(values)
    return Groups([*names, MISSING], places)


def level_groups(feature: Feature, coded: Floats, weights: Floats) -> Groups:
    """A feature's commonest levels, in the model's order."""
    levels = feature.levels or ()
    places = level_places(feature, coded) + np.isnan(coded)
    names = [*map(describe_level, levels), OTHERS, MISSING]
    return _largest(Groups(names, places), weights, _MOST_LEVELS)


def column_groups(name: str, column: Any, weights: Floats) -> Groups:
    """A column's values. Many numbers are put in ranges, and many dates in months or years."""
    (array,) = all_columns({name: column})
    if len(array) != len(weights):
        raise InputError(f"{quoted(name)} has {len(array):,} values for {len(weights):,} rows")
    kind = pa.from_numpy_dtype(array.dtype) if isinstance(array, np.ndarray) else array.type
    if is_numeric(kind):
        numbers = encode({name: array}, [Feature(name)])[:, 0]
        if len(np.unique(numbers)) > _MOST_SEGMENTS:
            return number_groups(numbers, weights)
    try:
        values, places = distinct_values(array)
    except InputError:
        raise InputError(f"{quoted(name)} holds {kind}, which cannot group rows") from None
    words = _spellings(values, np.bincount(places, minlength=len(values)))
    order = {word: value for word, value in zip(words, values, strict=True) if word}
    is_text = any(isinstance(value, str) for value in order.values())
    names = sorted(order, key=_natural if is_text else order.__getitem__)
    if getattr(kind, "ordered", False):
        declared = (
            array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
        ).dictionary.to_pylist()
        ranks = {value: rank for rank, value in enumerate(declared)}
        names.sort(key=lambda name: ranks.get(order[name], 0))
    elif all(name.lower() in _MONTHS for name in names):
        names.sort(key=lambda name: _MONTHS[name.lower()])
    index = {word: i for i, word in enumerate(names)} | {"": len(names) + 1}
    members = np.array([index[word] for word in words], dtype=np.intp)[places]
    return _largest(Groups([*names, OTHERS, MISSING], members), weights, _MOST_SEGMENTS)


def _spellings(values: list[Any], rows: NDArray[Any]) -> list[str]:
    """The name of each value's group, which is empty for a missing value."""
    words = [describe_level(v) if isinstance(v, bool) else spelled(v).strip() for v in values]
    words = _as_iso_dates(words)
    if len(words) > _MOST_SEGMENTS and all(_DAY.match(word) for word in words if word):
        periods = ([word[:length] for word in words] for length in (10, 7, 4))
        return next((each for each in periods if len(set(each)) <= _MOST_SEGMENTS), words)
    # A word that is typed in several cases takes its commonest. Codes such as a and A stay apart.
    counts, usual = Counter[str](), dict[str, str]()
    for word, count in zip(words, rows.tolist(), strict=True):
        counts[word] += count
    for word, _ in counts.most_common():
        usual.setdefault(folded(word), word)
    return [usual[folded(word)] if len(word) > 1 else word for word in words]


def _as_iso_dates(words: list[str]) -> list[str]:
    """Respell dates such as 31/12/2025, if all are dates and a day past 12 shows their order."""
    dates = {word: _DATE.fullmatch(word) for word in words if word}
    parts = {word: [int(n) for n in date.group(1, 3, 4)] for word, date in dates.items() if date}
    if not parts or len(parts) < len(dates):
        return words
    first, second, _ = np.max(list(parts.values()), axis=0).tolist()
    if first > 31:
        year, month, day = 0, 1, 2
    elif (first > 12) != (second > 12):
        year, month, day = (2, 1, 0) if first > 12 else (2, 0, 1)
    else:
        return words
    iso = {word: f"{p[year]:04}-{p[month]:02}-{p[day]:02}" for word, p in parts.items()}
    return (
        [iso.get(word, "") for word in words]
        if all(p[year] > 999 and p[month] <= 12 for p in parts.values())
        else words
    )


def _natural(word: str) -> list[Any]:
    """A key that puts "band 9" before "band 10"."""
    parts = re.split(r"([0-9]{1,18})", word.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)]


def _largest(groups: Groups, weights: Floats, most: int) -> Groups:
    """Keep the `most` heaviest groups. The last two are `OTHERS` and `MISSING`."""
    count = len(groups.names) - 2
    if count <= most:
        return groups
    totals = np.bincount(groups.places, weights, count)[:count]
    kept = np.append(np.sort(np.argsort(-totals, kind="stable")[:most]), [count, count + 1])
    index = np.full(count + 2, most)
    index[kept] = np.arange(most + 2)
    return Groups([groups.names[i] for i in kept], index[groups.places])
