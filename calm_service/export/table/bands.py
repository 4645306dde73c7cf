"""A curve as a list of bands with their values, and a band as a cell."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from calm_service.definition.curve import Curve
from calm_service.definition.rules import Interval
from calm_service.definition.schema import Feature, Level
from calm_service.definition.special import ordinary_steps, special_values
from calm_service.export.table.rules import read_range, spelled_levels, spelled_range
from calm_service.export.table.words import CellError, Words, spelled_level, spelled_number

BandKind: TypeAlias = Literal[
    "range", "levels", "knot", "missing", "unseen", "other", "slope below", "slope above"
]
SLOPES: tuple[BandKind, ...] = ("slope below", "slope above")
_SINGLE_WORDS: tuple[BandKind, ...] = ("missing", "unseen", "other", *SLOPES)
# Levels of one value share a row, up to about this many characters.
_LONGEST_LIST = 200


class Band(NamedTuple):
    """A range is from `lo` up to but not including `hi`, and a knot is at `lo`.

    `levels` are a category's, or special values. A missing or special value that training lacked
    is not `learned`.
    """

    kind: BandKind
    lo: float = -math.inf
    hi: float = math.inf
    levels: tuple[Level, ...] = ()
    learned: bool = True


def bands_of(curve: Curve, feature: Feature, average: float) -> list[tuple[Band, float]]:
    """Each band of the curve with its value. `average` is what an unlearned missing value takes."""
    if feature.levels is not None:
        *values, unseen = curve(np.r_[feature.codes, np.inf]).tolist()
        bands = [*_listed(zip(feature.levels, values, strict=True)), (Band("unseen"), unseen)]
    elif curve.kind == "levels":
        points = zip(curve.x.tolist(), curve.y.tolist(), strict=True)
        bands = [*_listed(points), (Band("other"), curve.other)]
    elif curve.kind == "linear":
        knots = [Band("knot", x) for x in curve.x.tolist()]
        values = [curve.slopes[0], *curve.y.tolist(), curve.slopes[1]]
        bands = list(zip([Band(SLOPES[0]), *knots, Band(SLOPES[1])], values, strict=True))
    else:
        cuts, y = ordinary_steps(curve)
        ends = [-math.inf, *cuts.tolist(), math.inf]
        bands = [(Band("range", ends[i], ends[i + 1]), value) for i, value in enumerate(y.tolist())]
        for code, value in special_values(curve).items():
            band = Band("levels", levels=(code,), learned=code not in curve.unseen)
            last, its_value = bands[-1]
            # A special value and its float32 rounding are one value to a reader.
            if last.levels and (last.learned, its_value) == (band.learned, value):
                with np.errstate(over="ignore"):
                    if np.float32(last.levels[0]) == np.float32(code):
                        band = band._replace(levels=(*bands.pop()[0].levels, code))
            bands.append((band, value))
    missing = average if curve.missing is None else curve.missing
    return [*bands, (Band("missing", learned=curve.missing is not None), missing)]


def _listed(values: Iterable[tuple[Level, float]]) -> Iterator[tuple[Band, float]]:
    lists: dict[float, list[list[Level]]] = {}
    lengths: dict[float, int] = {}
    for level, value in values:
        if lengths.get(value, _LONGEST_LIST) >= _LONGEST_LIST:
            lists.setdefault(value, []).append([])
            lengths[value] = 0
        lists[value][-1].append(level)
        lengths[value] += len(spelled_level(level)) + len(" or ")
    for value, rows in lists.items():
        yield from ((Band("levels", levels=tuple(levels)), value) for levels in rows)


def spelled_band(band: Band) -> str:
    if band.kind == "range":
        return spelled_span(band.lo, band.hi) or "any"
    if band.kind == "knot":
        return f"at {spelled_number(band.lo)}"
    text = f"is {spelled_levels(band.levels)}" if band.kind == "levels" else band.kind
    return text if band.learned else f"{text} (not learned)"


def spelled_span(lo: float, hi: float) -> str:
    """An edge one float above a short number is spelled by that number: `> 0.5` or `<= 0.5`."""
    (lo, lo_is_own), (hi, hi_is_own) = _shorter(lo), _shorter(hi)
    return spelled_range(Interval(lo, hi, lo_is_own, not hi_is_own))


def _shorter(edge: float) -> tuple[float, bool]:
    below = math.nextafter(edge, -math.inf)
    is_own = not math.isfinite(edge + below) or len(repr(below)) + 3 > len(repr(edge))
    return (edge if is_own else below), is_own


def read_band(text: str) -> Band:
    words = Words(text, ">= 20 and < 30, is 'basic' or 'plus', is -9, missing or unseen")
    if (span := read_range(words)) is not None:
        least, greatest = span.bounds
        if least > greatest or math.inf in (least, -greatest):
            raise CellError("it holds no value")
        band = Band("range", least, math.nextafter(greatest, math.inf))
    elif words.take("any"):
        band = Band("range")
    elif words.take("at"):
        band = Band("knot", words.number())
    elif words.take("is"):
        band = Band("levels", levels=words.levels())
    elif kind := next((kind for kind in _SINGLE_WORDS if words.take(*kind.split())), None):
        band = Band(kind)
    else:
        raise words.slip()
    if band.kind in ("levels", "missing") and words.take("(", "not", "learned", ")"):
        band = band._replace(learned=False)
    words.end()
    return band
