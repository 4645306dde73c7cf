"""The cells that draw one pair's table, for the plots, the report and `curves()` alike."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from calm_service.analysis.importance import pair_heights
from calm_service.analysis.profile import FeatureProfile, PairProfile
from calm_service.analysis.rows import pooled_share
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.jumps import curve_jumps
from calm_service.definition.rules import Interval
from calm_service.definition.wording import describe_condition
from calm_service.render.numbers import counted
from calm_service.render.panel import Domain, level_domain, number_domain

# Named levels need more room along the foot of a map than up its side.
_MOST_LEVELS_ACROSS, _MOST_LEVELS_UP = 12, 30
# This share of a side goes to the strip for a missing value, and to that for an unseen level.
_STRIP = 0.09
_LONGEST_LABEL = 18
# About so many characters fit along the foot of a narrow map.
_FOOT_CHARACTERS = 26


@dataclass(frozen=True)
class Tick:
    """A label along a side. At a map's foot, an `upright` one is turned on its end to fit."""

    place: float
    label: str
    upright: bool = False


@dataclass(frozen=True)
class Side:
    """One feature's bins along a side of a map, whose length is 1.

    Attributes
    ----------
    term : FeatureProfile
    domain : Domain
        The layout of the feature's ordinary values.
    span : float
        Where those values end. Strips for a missing value and an unseen level may follow.
    codes : ndarray
        A coded value from each bin.
    words : list of str
        Each bin as a condition, such as `0.2 ≤ temp < 0.35`.
    edges : ndarray
        Where the bins meet.
    """

    term: FeatureProfile
    domain: Domain
    span: float
    codes: Floats
    words: list[str]
    edges: Floats

    @property
    def ticks(self) -> list[Tick]:
        """The labels of the ordinary values, and then of the strips."""
        values, names = self.domain.ticks(32)
        places = (self.domain.axis.position(values) * self.span).tolist()
        ticks = [Tick(place, _shortened(name)) for place, name in zip(places, names, strict=True)]
        if self.span < 1 and self.domain.layout != "rows":
            # A number's last label gives way to that of the strip beside it.
            ticks = [tick for tick in ticks if tick.place < self.span - _STRIP / 2]
        if any(
            (b.place - a.place) * _FOOT_CHARACTERS < (len(a.label) + len(b.label)) / 2 + 1
            for a, b in pairwise(ticks)
        ):
            ticks = [replace(tick, upright=True) for tick in ticks]
        return ticks + [Tick(place, _strip_name(code), True) for code, place in self._strips]

    def place(self, coded: float) -> float:
        """Find a coded value along the side."""
        if not math.isnan(place := self.domain.place(coded)):
            return float(self.domain.axis.position(place)) * self.span
        return next(at for code, at in self._strips if math.isnan(code) == math.isnan(coded))

    @property
    def _strips(self) -> list[tuple[float, float]]:
        middles = (self.edges[:-1] + self.edges[1:]) / 2
        is_strip = middles > self.span
        return list(zip(self.codes[is_strip].tolist(), middles[is_strip].tolist(), strict=True))


@dataclass(frozen=True)
class HeatMap:
    """A pair's table for one output. `values` has a row for each bin of the side `up`."""

    term: PairProfile
    output: int
    across: Side
    up: Side
    values: Floats

    @property
    def notes(self) -> list[str]:
        """What the picture cannot show."""
        notes = []
        for side in (self.across, self.up):
            if hidden := len(side.term.feature.levels or ()) - len(side.domain.levels):
                notes.append(f"not drawn: {counted(hidden, 'level')} of {side.term.name}")
            if side.domain.axis.scale is not None:
                notes.append(f"the axis of {side.term.name} is compressed in the tails")
        return notes


def heat_map(
    term: PairProfile, output: int, *, thorough: bool = False, row: Floats | None = None
) -> HeatMap:
    """Draw a pair for one output, over the training range and the coded `row`.

    A missing value and an unseen level each have a strip where the training rows or `row` had
    one, and always if `thorough`.
    """
    table = term.tables[output]
    first, second = (_named_levels(feature) for feature in term.features)
    limits = (_MOST_LEVELS_ACROSS, _MOST_LEVELS_UP)[:: -1 if first > second else 1]
    a, b = (
        side(feature, axis, limit, thorough, None if row is None else row[feature.index])
        for feature, axis, limit in zip(term.features, table.axes, limits, strict=True)
    )
    values = pair_heights(table, a.codes, b.codes)
    if first > second:
        return HeatMap(term, output, b, a, values)
    return HeatMap(term, output, a, b, values.T)


def side(
    term: FeatureProfile, axis: Curve, most_levels: int | None, thorough: bool, marked: float | None
) -> Side:
    """Lay out the bins of a pair's `axis`, with the coded value `marked` among them."""
    feature, include = term.feature, math.nan if marked is None else marked
    if feature.levels is None:
        domain = number_domain(term, [axis.x], include)
        lo, hi, jumps = domain.axis.lo, domain.axis.hi, curve_jumps(axis)
        codes = np.append(lo, jumps[(jumps > lo) & (jumps <= hi)])
        edges = domain.axis.position(np.append(codes, hi))
        ends = np.concatenate([[-np.inf], jumps, [np.inf]])
        bins = (Interval(*ends[i : i + 2]) for i in np.searchsorted(jumps, codes, side="right"))
        words = [describe_condition(feature, interval, term.summary) for interval in bins]
    else:
        domain = level_domain(term, most_levels, include)
        codes, edges = domain.codes, domain.axis.position(domain.edges)
        words = [f"{feature.name} is {level}" for level in domain.levels]
    strips = []
    lacked = term.summary is not None and term.summary.missing_share > 0
    pooled = pooled_share(feature, term.summary)
    if thorough or lacked or (marked is not None and math.isnan(marked)):
        strips.append(math.nan)
    if feature.levels is not None and (thorough or pooled or marked == math.inf):
        strips.append(math.inf)
    width = 1 / (len(codes) + len(strips)) if domain.layout == "rows" else _STRIP
    span = 1 - width * len(strips)
    edges = np.append(edges * span, span + width * np.arange(1, len(strips) + 1))
    words += [f"{feature.name} is {_strip_name(code)}" for code in strips]
    return Side(term, domain, span, np.append(codes, strips), words, edges)


def _named_levels(term: FeatureProfile) -> int:
    """The feature with more of these goes up the side, where its labels can be read."""
    return len(term.feature.codes) if term.feature.kind == "text" else 0


def _strip_name(code: float) -> str:
    return "missing" if math.isnan(code) else "unseen"


def _shortened(label: str) -> str:
    """The middle is cut out, since long names often differ only at one end."""
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[1 - half :]}"
