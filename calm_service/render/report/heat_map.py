"""A pair's table as a heat map in HTML."""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.errors import printable
from calm_service.render.document import html_text
from calm_service.render.factors import term_amount
from calm_service.render.heat_map import HeatMap, Side
from calm_service.render.palette import shade
from calm_service.render.report.figure import Chart, rounded, stretched_svg

# With few shades either side of white, neighbouring cells merge and the page stays small.
_SHADES = 16
_LEAST_HEIGHT, _LABEL_HEIGHT = 190, 15


def heat_map_chart(table: HeatMap, title: str, caption: str) -> Chart:
    """Draw the table, with white for zero and full colour for its largest value."""
    across, up, limit = table.across, table.up, float(np.abs(table.values).max())
    link = across.term.definition.link
    # Named levels are read from the top down, as in a feature's chart.
    downwards = up.domain.layout == "rows"

    def depth(places: Any) -> Floats:
        return np.asarray(places) if downwards else 1 - np.asarray(places)

    shapes = _cells(table.values / (limit or 1.0), across.edges * 1000, depth(up.edges) * 1000)
    rules = f"M{across.span * 1000:.1f} 0V1000M0 {depth(up.span) * 1000:.1f}H1000"
    drawing = stretched_svg("table", f'{shapes}<path class="zero" d="{rules}"/>')
    height = max(_LEAST_HEIGHT, _LABEL_HEIGHT * len(up.ticks))
    gradient = f"linear-gradient(90deg,{shade(-1)},{shade(0)},{shade(1)})"
    body = (
        f'<div class="map"><small>{html_text(up.term.name)}</small>'
        f'<div class="up">{_labels("top", up, depth)}</div>'
        f'<div class="cells" style="min-height:{height}px">{drawing}</div>'
        f'<div class="across">{_labels("left", across, float)}</div>'
        f"<small>{html_text(across.term.name)}</small></div>"
        f'<div class="shades"><span>{term_amount(-limit, link)}</span>'
        f'<b style="background:{gradient}"></b>'
        f"<span>{term_amount(limit, link)}</span></div>"
    )
    hover = {
        "factors": link == "log",
        "across": _bins(across),
        "up": _bins(up) | {"downwards": downwards},
        "values": [rounded(row, digits=4) for row in table.values],
    }
    return Chart(title, caption, body, table.notes, hover, round(height / _LEAST_HEIGHT))


def _cells(fractions: Floats, xs: Floats, ys: Floats) -> str:
    """Each shade is one path, with a rectangle for each run of its cells along a row."""
    rectangles = defaultdict(list)
    for steps, (start, end) in zip(np.rint(fractions * _SHADES), pairwise(ys), strict=True):
        changes = np.flatnonzero(np.diff(steps)) + 1
        for first, last in pairwise([0, *changes.tolist(), len(steps)]):
            corner = f"M{xs[first]:.0f} {start:.0f}"
            rectangles[steps[first]].append(f"{corner}H{xs[last]:.0f}V{end:.0f}H{xs[first]:.0f}z")
    return "".join(
        f'<path fill="{shade(step / _SHADES)}" d="{"".join(parts)}"/>'
        for step, parts in rectangles.items()
        if step
    )


def _labels(edge: str, side: Side, distance: Callable[[float], Any]) -> str:
    return "".join(
        f'<span class="{"upright" * tick.upright}" style="{edge}:{distance(tick.place):.1%}">'
        f"{html_text(tick.label)}</span>"
        for tick in side.ticks
    )


def _bins(side: Side) -> dict[str, Any]:
    return {"edges": rounded(side.edges), "words": [printable(words) for words in side.words]}
