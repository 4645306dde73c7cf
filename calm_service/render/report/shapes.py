"""The parts of a chart. Lines are SVG that stretches, and labels are text that does not."""

from collections.abc import Sequence

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.render.axis import Axis
from calm_service.render.document import html_text
from calm_service.render.palette import COLOURS, colour
from calm_service.render.report.figure import stretched_svg

LabelledAxis = tuple[Axis, list[float], list[str]]
"""An axis, the values of its ticks, and their labels."""

_DASHES = ("none", "6 3", "2 3", "8 3 2 3")


def legend(labels: Sequence[str]) -> str:
    """Give each series that has a label its key."""
    keys = "".join(
        f'<li><svg><path d="M0 6H18" {_stroke(index)}/></svg><span>{html_text(label)}</span></li>'
        for index, label in enumerate(labels)
        if label
    )
    return f"<ul>{keys}</ul>"


def plot_area(shapes: str, strip: str, up: LabelledAxis, across: LabelledAxis) -> str:
    """Set `shapes` on a grid, above a `strip` of further shapes and the ticks."""
    scale, values, labels = up
    grid = "".join(
        f'<div class="grid" style="bottom:{place:.1%}"><span>{label}</span></div>'
        for place, label in zip(scale.position(values), labels, strict=True)
    )
    return (
        f'<div class="plot"><div class="area">{grid}{stretched_svg("lines", shapes)}</div>'
        f"{stretched_svg('strip', strip) if strip else ''}{tick_labels(*across)}</div>"
    )


def tick_labels(axis: Axis, values: list[float], labels: list[str]) -> str:
    """Label a horizontal axis."""
    spans = "".join(
        f'<span style="left:{place:.1%}">{html_text(label)}</span>'
        for place, label in zip(axis.position(values), labels, strict=True)
    )
    return f'<div class="ticks">{spans}</div>'


def line_shape(index: int, x: Floats, y: Floats, dotted: bool) -> str:
    """Draw the series `index` through places from 0 to 1."""
    line = f'<path class="line" {_stroke(index)} d="{svg_path(x, y)}"/>'
    return line + dot_shapes(index, x, y) if dotted else line


def dot_shapes(index: int, x: Floats, y: Floats) -> str:
    """A line of no length, with round ends, stays a circle however the chart is stretched."""
    dots = "".join(f"{svg_path(x[[i]], y[[i]])}h0" for i in np.flatnonzero(np.isfinite(y)))
    return f'<path class="dots" stroke="{colour(index)}" d="{dots}"/>'


def _stroke(index: int) -> str:
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return f'stroke="{colour(index)}" stroke-dasharray="{dashes}"'


def svg_path(x: Floats, y: Floats) -> str:
    """The path runs through places from 0 to 1, with a gap wherever `y` is NaN."""
    steps, command = [], "M"
    for across, up in zip((x * 1000).tolist(), (1000 - y * 1000).tolist(), strict=True):
        if np.isnan(up):
            command = "M"
        else:
            steps.append(f"{command}{across:.1f} {up:.1f}")
            command = "L"
    return "".join(steps)
