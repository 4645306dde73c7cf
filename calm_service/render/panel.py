"""The points that draw one feature's curves, for the plots, the report and `curves()` alike."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calm_service.analysis.profile import FeatureProfile
from calm_service.analysis.regions import Region
from calm_service.analysis.rows import pooled_share
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.wording import describe_level
from calm_service.render.axis import Axis
from calm_service.render.factors import term_amount
from calm_service.render.numbers import column_format, counted, percent

# A few numeric levels are most likely names. More are most likely in order, as hours are.
_MOST_UNORDERED_NUMBERS = 4
_SAMPLES = 200
# Each special value widens the axis by this share, and all of them by at most its own length.
_SPOT_WIDTH = 0.16
# Bins of a histogram are joined until each bar has this share of the axis.
_LEAST_BAR = 0.02
# A curve is flattened if its usual values take less than this share of their axis.
_FLATTENED = 0.1


@dataclass(frozen=True)
class Trace:
    """One curve as a line through points.

    Attributes
    ----------
    region : Region
    output : int
    label : str
        What tells it from the panel's other lines. It is empty where there are none.
    x, y : ndarray
        A step has two points at each cut, and for a category `x` is the level's place. `y` is
        NaN where the region's own rule excludes `x`.
    spread : ndarray or None
        Half the width of the band around `y`.
    apart : ndarray of shape (3, special values)
        What each of the domain's special values adds, then the two ends of its band.
    """

    region: Region
    output: int
    label: str
    x: Floats
    y: Floats
    spread: Floats | None
    apart: Floats


@dataclass(frozen=True)
class Domain:
    """How a feature's values are laid along an axis.

    Attributes
    ----------
    layout : {"line", "ordered", "rows"}
        A number is a line. Levels are ordered along the axis, or have a row each.
    axis : Axis
    codes : ndarray
        The coded value of the level at each place.
    levels : list of str
        Its name.
    edges : ndarray
        Where the bars of the training histogram meet on the axis.
    bars : ndarray of int
        For each bin of that histogram, the bar that it is drawn in, or −1 for none.
    special, spots : ndarray
        A number's special values, and where each is drawn: on the axis, but left of `start`.
    start : float
        Where the curves begin, if there are special values.
    """

    layout: Literal["line", "ordered", "rows"]
    axis: Axis
    codes: Floats
    levels: list[str]
    edges: Floats
    bars: NDArray[np.intp]
    special: Floats = field(default_factory=lambda: np.empty(0))
    spots: Floats = field(default_factory=lambda: np.empty(0))
    start: float = -np.inf

    @property
    def line_axis(self) -> Axis:
        """The part of the axis that the curves run along."""
        return replace(self.axis, lo=max(self.start, self.axis.lo))

    @property
    def divide(self) -> float:
        """The value on the axis that parts the special values from the curves."""
        return float(self.axis.value(self.axis.position([self.spots[-1], self.start]).mean()))

    def ticks(self, room: int = 40) -> tuple[list[float], list[str]]:
        """Choose places and their labels, for an axis with `room` for so many characters."""
        if self.layout == "line":
            values, labels = self.line_axis.ticks(max(room // 8 - len(self.spots) // 2, 2))
            values = [*self.spots.tolist(), *values]
            labels = [*(f"{value:.7g}" for value in self.special), *labels]
            # A long label at the very end would run out of its panel.
            if values and len(labels[-1]) / 2 > (1 - self.axis.position(values[-1])) * room + 2:
                return values[:-1], labels[:-1]
            return values, labels
        most = room // (max(map(len, self.levels), default=0) + 1) or 1
        stride = 1 if self.layout == "rows" else -(-len(self.levels) // most)
        return [float(i) for i in range(0, len(self.levels), stride)], self.levels[::stride]

    def place(self, coded: float) -> float:
        """Find a coded value on the axis. A missing value and an unseen level give NaN."""
        if self.layout == "line":
            spots = self.spots[_alike(self.special, coded)]
            return float(next(iter(spots), np.clip(coded, self.line_axis.lo, self.axis.hi)))
        return float(next(iter(np.flatnonzero(self.codes == coded)), np.nan))


@dataclass(frozen=True)
class Panel:
    """A feature's curves on one pair of axes. `scope` says what they all have in common."""

    term: FeatureProfile
    scope: str
    domain: Domain
    traces: list[Trace]

    def as_drawn(self) -> "Panel":
        """Leave the bands out where several classes share the panel, since they hide its curves."""
        if len({trace.output for trace in self.traces}) < 2:
            return self
        bare = [replace(trace, spread=None, apart=trace.apart[[0, 0, 0]]) for trace in self.traces]
        return replace(self, traces=bare)

    def densities(self, *others: Floats) -> Floats:
        """Scale the training histogram and each of `others` alike, to a peak of 1."""
        domain = self.domain
        count = max(len(domain.edges) - 1, 0)
        if self.term.summary is None or not count:
            return np.zeros((1 + len(others), count))
        # Bars differ in width, so it is their area that shows their share.
        widths = np.maximum(np.diff(domain.axis.position(domain.edges)), _LEAST_BAR / 2)
        histograms = (self.term.summary.histogram, *others)
        heights = np.array([np.bincount(domain.bars + 1, h, count + 1)[1:] for h in histograms])
        heights = heights / widths
        return np.asarray(heights / (heights.max() or 1.0))

    def scale(self) -> Axis:
        """The axis of values. It is compressed if rare rows would flatten the rest of a curve."""
        scale = Axis.around(self.heights, margin=0.06)
        # Under the log link the axis is logarithmic already.
        is_even = self.domain.layout != "line" or self.term.definition.link == "log"
        if is_even or not len(usual := _usual_values(self.term)):
            return scale
        heights = np.concatenate([trace.region.heights(usual[1:-1]) for trace in self.traces])
        heights = heights[np.isfinite(heights)]
        spread = np.ptp(heights) if len(heights) else 0.0
        if not 1e-9 < spread / (scale.hi - scale.lo) < _FLATTENED:
            return scale
        ends = float(self.heights.min()), float(self.heights.max())
        return Axis(*ends, float(np.median(heights)), float(spread) / 4).padded(0.04)

    @property
    def heights(self) -> Floats:
        """Zero, and every value that is drawn, with its spread."""
        parts = [np.zeros(1)]
        for trace in self.traces:
            spread = 0.0 if trace.spread is None else trace.spread
            parts += [trace.y - spread, trace.y + spread, trace.apart.ravel()]
        heights = np.concatenate(parts)
        return heights[np.isfinite(heights)]

    def notes(self, thorough: bool = False) -> list[str]:
        """Say what the picture cannot show and, if `thorough`, what no training row met."""
        notes, summary = [], self.term.summary
        if summary is not None and summary.missing_share:
            share = percent(summary.missing_share)
            notes.append(f"if missing ({share} of rows): {self._amounts(np.nan)}")
        elif thorough:
            notes.append(f"if missing: {self._amounts(np.nan)}")
        if len(self.domain.special):
            notes.append("special values are drawn apart, at the left")
        if thorough and (unseen := _distinct(self.traces[0].region.curve.unseen)):
            codes = ", ".join(f"{value:.7g}" for value in unseen)
            notes.append(f"if {codes}, which no training row had: {self._amounts(unseen[0])}")
        if pooled := pooled_share(self.term.feature, summary):
            notes.append(f"if rare or unseen ({percent(pooled)} of rows): {self._amounts(np.inf)}")
        elif thorough and self.domain.layout != "line":
            notes.append(f"if unseen: {self._amounts(np.inf)}")
        if hidden := len(self.term.feature.levels or ()) - len(self.domain.levels):
            rarest = ", none commoner" if summary else ""
            notes.append(f"not drawn: {counted(hidden, 'level')}{rarest}")
        if self.domain.axis.scale is not None:
            notes.append("the axis is compressed in the tails")
        return notes

    def _amounts(self, coded: float) -> str:
        """What `coded` adds on each line is said once if it is the same on all."""
        heights = np.concatenate([t.region.heights(np.array([coded])) for t in self.traces])
        form, link = column_format(self.heights), self.term.definition.link
        amounts = [term_amount(height, link, form) for height in heights[~np.isnan(heights)]]
        return ", ".join(amounts if len(set(amounts)) > 1 else amounts[:1]) or "no rule holds"


def panels(
    term: FeatureProfile,
    outputs: dict[int, Any],
    most_rows: int | None = None,
    include: float = np.nan,
) -> list[Panel]:
    """Draw a feature for `outputs`, which maps each output's index to its class or to `None`.

    One output has one panel, with a line for each region. Several have a panel for each region,
    with a line for each class. Only the commonest `most_rows` levels are drawn, but the coded
    value `include` always is.
    """
    regions = {output: term.regions(output) for output in outputs}
    every = [region for each in regions.values() for region in each]
    if term.feature.levels is None:
        domain = _line_domain(term, [region.curve for region in every], include)
    else:
        # The classes' curves cancel, so their levels are left in order of frequency.
        domain = level_domain(term, most_rows, include, every if len(outputs) == 1 else ())
    if len(outputs) == 1:
        ((output, label),) = outputs.items()
        traces = [_trace(domain, region, output, _when(region)) for region in every]
        return [Panel(term, "" if label is None else f"for class {label}", domain, traces)]
    return [
        Panel(
            term,
            _when(by_class[0]),
            domain,
            [
                _trace(domain, region, output, f"class {label}")
                for region, (output, label) in zip(by_class, outputs.items(), strict=True)
            ],
        )
        for by_class in zip(*regions.values(), strict=True)
    ]


def number_domain(
    term: FeatureProfile, bends: Sequence[Floats], include: float, codes: Sequence[float] = ()
) -> Domain:
    """Span the training range, or else the `bends` of the curves, and the value `include`.

    The special values in `codes` are left out.
    """
    every = np.empty(0) if term.summary is None else term.summary.edges
    above = np.nextafter(codes, np.inf)
    is_apart = np.isin(above, every)
    edges = every[~np.isin(every, [np.array(codes)[is_apart], above[is_apart]])]
    knots = np.setdiff1d(np.concatenate(bends), [*codes, *above])
    if len(edges):
        axis = Axis.around(edges)
    else:
        axis = Axis.around(knots if len(knots) else [0.0], margin=0.05)
    if np.isfinite(include) and include not in codes:
        axis = Axis.around([axis.lo, axis.hi, include])
    axis = axis.spreading(knots[(knots > axis.lo) & (knots < axis.hi)])
    axis = axis if axis.scale else axis.spreading(_usual_values(term))
    edges = _bar_edges(edges, axis)
    bars = edges[1:-1].searchsorted(every[:-1], "right")
    bars[np.isin(every[:-1], codes)] = -1
    return Domain("line", axis, np.empty(0), [], edges, bars)


def _usual_values(term: FeatureProfile) -> Floats:
    """Values at even quantiles of a number's training rows, less any one value that is common."""
    if (summary := term.summary) is None or not len(summary.edges):
        return np.empty(0)
    is_apart = summary.points | (summary.singles & (summary.histogram > 0.5))
    reached = np.cumsum([0, *np.where(is_apart, 0, summary.histogram)])
    quantiles = np.linspace(0.025, 0.975, 39) * reached[-1]
    return np.interp(quantiles, reached, summary.edges) if reached[-1] else np.empty(0)


def _bar_edges(edges: Floats, axis: Axis) -> Floats:
    """Those of a histogram's `edges` that leave no bar too thin to see."""
    places, kept = axis.position(edges), [0]
    for i in range(1, len(edges) - 1):
        if min(places[i] - places[kept[-1]], places[-1] - places[i]) >= _LEAST_BAR:
            kept.append(i)
    return edges[[*kept, -1]] if len(edges) else edges


def level_domain(
    term: FeatureProfile, most_rows: int | None, include: float, order_by: Sequence[Region] = ()
) -> Domain:
    """Lay out levels: numbers in their order, and text by what it adds in the given regions."""
    feature = term.feature
    codes, names = feature.codes, feature.levels or ()
    shares = np.zeros(len(codes)) if term.summary is None else term.summary.histogram
    ordered = feature.kind == "numeric_level" and len(codes) > _MOST_UNORDERED_NUMBERS
    kept = np.lexsort([-shares, codes != include])[: None if ordered else most_rows]
    if feature.kind != "text":
        kept = kept[np.argsort(codes[kept])]
    elif order_by:
        weights = [1.0 if region.share is None else region.share for region in order_by]
        typical = np.dot(weights, [region.curve(codes[kept]) for region in order_by])
        kept = kept[np.argsort(-typical, kind="stable")]
    edges = np.arange(len(kept) + 1, dtype=np.float64) - 0.5
    levels = [describe_level(names[i]) for i in kept]
    axis = Axis.around(edges)
    bars = np.full(len(codes), -1)
    bars[kept] = np.arange(len(kept))
    return Domain("ordered" if ordered else "rows", axis, codes[kept], levels, edges, bars)


def _line_domain(term: FeatureProfile, curves: Sequence[Curve], include: float) -> Domain:
    """A number's domain, with room at its left for the special values that were learned."""
    learned = {value for curve in curves for value in curve.special}
    unseen = {value for curve in curves for value in curve.unseen}
    domain = number_domain(term, [curve.x for curve in curves], include, [*learned, *unseen])
    if not (special := _distinct(learned | unseen & {include})):
        return domain
    axis, width = domain.axis, min(_SPOT_WIDTH, 1 / len(special))
    places = (np.arange(len(special)) - len(special)) * width
    wider = replace(axis, lo=float(axis.value(places[0] - width / 2)))
    return replace(
        domain, axis=wider, special=np.array(special), spots=axis.value(places), start=axis.lo
    )


def _distinct(codes: Collection[float]) -> list[float]:
    """Special values in order, without the float32 rounding of any that is there in full."""
    with np.errstate(over="ignore"):
        roundings = {float(np.float32(code)) for code in codes if float(np.float32(code)) != code}
    return sorted(set(codes) - roundings)


def _alike(special: Floats, coded: float) -> NDArray[np.bool_]:
    with np.errstate(over="ignore"):
        return np.asarray((special == coded) | (special.astype(np.float32).astype(float) == coded))


def _when(region: Region) -> str:
    share = "" if region.share is None else f" ({percent(region.share)})"
    return region.rule and f"when {region.rule}{share}"


def _trace(domain: Domain, region: Region, output: int, label: str) -> Trace:
    x, values = np.arange(len(domain.codes), dtype=np.float64), domain.codes
    if domain.layout == "line":
        x, values = _points(region, domain.line_axis)
    curve = region.curve
    half = Curve.constant(0) if curve.spread is None else Curve(curve.x, curve.spread, curve.kind)
    apart = region.heights(domain.special) + np.outer([0, -1, 1], half(domain.special))
    spread = None if curve.spread is None else half(values)
    return Trace(region, output, label, x, region.heights(values), spread, apart)


def _points(region: Region, axis: Axis) -> tuple[Floats, Floats]:
    """Choose where to draw and where to evaluate. A jump's first point is read just below it."""
    curve, cuts = region.curve, region.jumps
    cuts = cuts[(cuts > axis.lo) & (cuts <= axis.hi)]
    # A straight piece is bent by a compressed axis.
    is_bent = curve.kind == "linear" and axis.scale is not None
    samples = axis.value(np.linspace(0, 1, _SAMPLES)[1:-1]) if is_bent else np.empty(0)
    at = np.unique(np.concatenate([[axis.lo, axis.hi], curve.x, cuts, samples]))
    at = at[(at >= axis.lo) & (at <= axis.hi)]
    x, values = np.concatenate([cuts, at]), np.concatenate([np.nextafter(cuts, -np.inf), at])
    # The line passes over a special value, as though it were any other number.
    is_code = np.isin(values, [*curve.special, *curve.unseen])
    values[is_code] = np.nextafter(values[is_code], np.inf)
    order = np.argsort(x, kind="stable")
    return x[order], values[order]
