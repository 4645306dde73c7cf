"""The points that draw one feature, for the plots, the report and `curves()` alike."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.wording import describe_level
from calm_service.views.axis import Axis
from calm_service.views.card import FeatureCard, ModelCard, Region
from calm_service.views.numbers import column_format, counted, percent

# A few numeric levels are most likely names; more are most likely in order, as hours are.
_MOST_UNORDERED_NUMBERS = 4
_SAMPLES = 200


@dataclass(frozen=True)
class Trace:
    """One region's curve as a line through points. For a category, `x` is the level's place.

    A step has two points at each cut. `y` is NaN where the region's own rule excludes `x`.
    """

    region: Region
    x: Floats
    y: Floats
    spread: Floats | None

    @property
    def label(self) -> str:
        """Empty for an unsplit feature."""
        rule, share = self.region.rule, self.region.share
        return rule and f"when {rule}" + ("" if share is None else f" ({percent(share)})")


@dataclass(frozen=True)
class Panel:
    """`layout` is `line` for a number, `ordered` for levels along x, `rows` for a level a row.

    `codes` and `levels` give each place's coded value and name. `bins` indexes the training
    histogram, for each two `edges`.
    """

    card: FeatureCard
    layout: Literal["line", "ordered", "rows"]
    axis: Axis
    traces: list[Trace]
    codes: Floats
    levels: list[str]
    edges: Floats
    bins: NDArray[np.intp]

    def densities(self, *others: Floats) -> Floats:
        """A row for the training histogram and one for each of `others`, with 1 at the peak."""
        if self.card.summary is None or not len(self.bins):
            return np.zeros((1 + len(others), len(self.bins)))
        # Bins differ in width, so it is their area that shows their share.
        widths = np.maximum(np.diff(self.axis.position(self.edges)), 0.01)
        heights = np.array([self.card.summary.histogram, *others])[:, self.bins] / widths
        return np.asarray(heights / (heights.max() or 1.0))

    @property
    def heights(self) -> Floats:
        """Zero, and every contribution that is drawn, with its spread."""
        parts = [np.zeros(1)]
        for trace in self.traces:
            spread = 0.0 if trace.spread is None else trace.spread
            parts += [trace.y - spread, trace.y + spread]
        heights = np.concatenate(parts)
        return heights[np.isfinite(heights)]

    def notes(self, thorough: bool = False) -> list[str]:
        """What the picture cannot show. If `thorough`, also what no training row met."""
        notes, summary = [], self.card.summary
        if summary is not None and summary.missing_share:
            share = percent(summary.missing_share)
            notes.append(f"if missing ({share} of rows): {self._amounts(np.nan)}")
        elif thorough:
            notes.append(f"if missing: {self._amounts(np.nan)}")
        if thorough and self.layout != "line":
            notes.append(f"if unseen: {self._amounts(np.inf)}")
        if hidden := len(self.card.feature.levels or ()) - len(self.levels):
            notes.append(
                f"not drawn: {counted(hidden, 'level')}" + (", none commoner" if summary else "")
            )
        if self.axis.scale is not None:
            notes.append("the axis is compressed in the tails")
        return notes

    def _amounts(self, coded: float) -> str:
        """What `coded` adds in each region, said once if it is the same in all."""
        heights = np.concatenate([t.region.heights(np.array([coded])) for t in self.traces])
        form = "+" + column_format(self.heights)
        amounts = [format(height, form) for height in heights[~np.isnan(heights)]]
        return ", ".join(amounts if len(set(amounts)) > 1 else amounts[:1]) or "no rule holds"

    def ticks(self) -> tuple[list[float], list[str]]:
        if self.layout == "line":
            return self.axis.ticks()
        room = 40 // (max(map(len, self.levels), default=0) + 1) or 1
        stride = 1 if self.layout == "rows" else -(-len(self.levels) // room)
        return [float(i) for i in range(0, len(self.levels), stride)], self.levels[::stride]


def panel(card: FeatureCard, most_rows: int | None = None, include: float = np.nan) -> Panel:
    """`most_rows` keeps only the commonest levels. The coded value `include` is always drawn."""
    if card.feature.levels is None:
        return _number_panel(card, include)
    codes = card.feature.codes
    shares = np.zeros(len(codes)) if card.summary is None else card.summary.histogram
    is_number = card.feature.kind == "numeric_level"
    ordered = is_number and len(codes) > _MOST_UNORDERED_NUMBERS
    kept = np.lexsort([-shares, codes != include])[: None if ordered else most_rows]
    if card.feature.kind == "text":
        weights = [1.0 if r.share is None else r.share for r in card.regions]
        typical = np.dot(weights, [region.curve(codes[kept]) for region in card.regions])
        kept = kept[np.argsort(-typical, kind="stable")]
    else:
        kept = kept[np.argsort(codes[kept])]
    places = np.arange(len(kept), dtype=np.float64)
    traces = [_trace(region, places, codes[kept]) for region in card.regions]
    edges = np.append(places, len(kept)) - 0.5
    levels = [describe_level(card.feature.levels[i]) for i in kept]
    layout: Literal["ordered", "rows"] = "ordered" if ordered else "rows"
    return Panel(card, layout, Axis.around(edges), traces, codes[kept], levels, edges, kept)


def curve_points(card: ModelCard) -> dict[str, list[dict[str, Any]]]:
    rows = card.summary.rows if card.summary else 0
    return {
        drawn.card.name: [
            {
                "region": trace.region.rule or "everywhere",
                "x": trace.x,
                "y": trace.y,
                "n": None if trace.region.share is None else round(trace.region.share * rows),
                **({} if drawn.layout == "line" else {"levels": drawn.levels}),
            }
            for trace in drawn.traces
        ]
        for drawn in map(panel, card.features)
    }


def _number_panel(card: FeatureCard, include: float) -> Panel:
    edges = np.empty(0) if card.summary is None else card.summary.edges
    knots = np.unique(np.concatenate([region.curve.x for region in card.regions]))
    if len(edges):
        axis = Axis.around(edges)
    else:
        axis = Axis.around(knots if len(knots) else [0.0], margin=0.05)
    if np.isfinite(include):
        axis = Axis.around([axis.lo, axis.hi, include])
    axis = axis.spreading(knots[(knots > axis.lo) & (knots < axis.hi)])
    traces = [_trace(region, *_points(region, axis)) for region in card.regions]
    return Panel(card, "line", axis, traces, np.empty(0), [], edges, np.arange(len(edges) - 1))


def _points(region: Region, axis: Axis) -> tuple[Floats, Floats]:
    """Where to draw, and where to evaluate: just below a jump for the first of its two points."""
    curve, cuts = region.curve, region.jumps
    cuts = cuts[(cuts > axis.lo) & (cuts <= axis.hi)]
    bends = curve.fn is not None or (curve.kind == "linear" and axis.scale is not None)
    samples = axis.value(np.linspace(0, 1, _SAMPLES)[1:-1]) if bends else np.empty(0)
    at = np.unique(np.concatenate([[axis.lo, axis.hi], curve.x, cuts, samples]))
    at = at[(at >= axis.lo) & (at <= axis.hi)]
    x, values = np.concatenate([cuts, at]), np.concatenate([np.nextafter(cuts, -np.inf), at])
    order = np.argsort(x, kind="stable")
    return x[order], values[order]


def _trace(region: Region, x: Floats, values: Floats) -> Trace:
    curve = region.curve
    spread = None if curve.spread is None else Curve(curve.x, curve.spread, curve.kind)(values)
    return Trace(region, x, region.heights(values), spread)
