"""Curves and reliability diagrams as HTML."""

import numpy as np

from calm_service.analysis.reliability import Reliability
from calm_service.definition.arrays import Floats
from calm_service.errors import printable
from calm_service.render.axis import Axis
from calm_service.render.captions import diagram_axes, diagram_key, diagram_title
from calm_service.render.document import html_text
from calm_service.render.factors import term_ticks
from calm_service.render.palette import colour
from calm_service.render.panel import Panel
from calm_service.render.report.figure import ROWS_A_CARD, Chart, rounded
from calm_service.render.report.shapes import (
    dot_shapes,
    legend,
    line_shape,
    plot_area,
    svg_path,
    tick_labels,
)

_MOST_DOTS = 60


def curve_chart(drawn: Panel, caption: str, histogram: Floats | None) -> Chart:
    """Draw a feature's panel, with the `histogram` of new rows outlined over the training rows'."""
    domain, scale = drawn.domain, drawn.scale()
    densities = drawn.densities() if histogram is None else drawn.densities(histogram)
    body = (_rows if domain.layout == "rows" else _lines)(drawn, scale, densities)
    hover = {
        "name": printable(drawn.term.name),
        "axis": vars(domain.axis),
        "whole": bool(len(domain.edges) and (domain.edges % 1 == 0.5).all()),
        "factors": drawn.term.definition.link == "log",
        "levels": [printable(level) for level in domain.levels],
        "lines": [{"x": trace.x.tolist(), "y": rounded(trace.y)} for trace in drawn.traces],
        "colours": [colour(index) for index in range(len(drawn.traces))],
    }
    if len(domain.spots):
        hover["apart"] = {
            "divide": domain.divide,
            "spots": domain.spots.tolist(),
            "values": domain.special.tolist(),
            "heights": [rounded(trace.apart[0]) for trace in drawn.traces],
        }
    title = f"{drawn.term.name}, {drawn.scope}" if drawn.scope else drawn.term.name
    keys = legend([trace.label for trace in drawn.traces])
    span = max(round(len(domain.levels) / ROWS_A_CARD), 1) if domain.layout == "rows" else 1
    notes = drawn.notes(thorough=True) + ["the values' axis is compressed"] * bool(scale.scale)
    return Chart(title, caption, keys + body, notes, hover, span)


def reliability_chart(diagram: Reliability) -> Chart:
    """Draw how often an event came, against its predicted probability."""
    axis = Axis.of_shares([max(*line.predicted, *line.observed) for line in diagram.lines])
    shapes = f'<path class="zero" d="{svg_path(np.array([0, 1]), np.array([0, 1]))}"/>'
    for index, line in enumerate(diagram.lines):
        shapes += line_shape(
            index, axis.position(line.predicted), axis.position(line.observed), True
        )
    keys = legend([diagram_key(line) for line in diagram.lines])
    title, (across, up) = diagram_title(diagram), diagram_axes(diagram)
    hover = {
        "name": printable(title),
        "axis": vars(axis),
        "nearest": True,
        "lines": [{"x": rounded(n.predicted), "y": rounded(n.observed)} for n in diagram.lines],
        "colours": [colour(index) for index in range(len(diagram.lines))],
    }
    body = keys + plot_area(shapes, "", (axis, *axis.ticks(7)), (axis, *axis.ticks()))
    return Chart(title, "", body, [f"{up}, against {across}"], hover)


def _lines(drawn: Panel, scale: Axis, densities: Floats) -> str:
    shapes = f'<path class="zero" d="{svg_path(np.array([0, 1]), scale.position([0, 0]))}"/>'
    for index, trace in enumerate(drawn.traces):
        x = drawn.domain.axis.position(trace.x)
        if trace.spread is not None:
            inside = np.isfinite(trace.y)
            around = np.append(
                (trace.y + trace.spread)[inside], (trace.y - trace.spread)[inside][::-1]
            )
            outline = svg_path(np.append(x[inside], x[inside][::-1]), scale.position(around))
            shapes += f'<path class="band" fill="{colour(index)}" d="{outline}"/>'
        dotted = drawn.domain.layout == "ordered" and len(x) <= _MOST_DOTS
        shapes += line_shape(index, x, scale.position(trace.y), dotted)
    shapes += _special_values(drawn, scale) if len(drawn.domain.spots) else ""
    strip = ""
    if densities.any():
        x = drawn.domain.axis.position(np.repeat(drawn.domain.edges, 2))
        for kind, density in zip(("trained", "given"), densities, strict=False):
            strip += f'<path class="{kind}" d="{svg_path(x, np.pad(np.repeat(density, 2), 1))}"/>'
    up = (scale, *term_ticks(scale, drawn.term.definition.link, 7))
    return plot_area(shapes, strip, up, (drawn.domain.axis, *drawn.domain.ticks()))


def _special_values(drawn: Panel, scale: Axis) -> str:
    """A dot with its band for each, behind a line that parts them from the curves."""
    x, divide = (drawn.domain.axis.position(v) for v in (drawn.domain.spots, drawn.domain.divide))
    shapes = f'<path class="zero" d="{svg_path(np.full(2, divide), np.array([0, 1]))}"/>'
    for index, trace in enumerate(drawn.traces):
        y, low, high = scale.position(trace.apart)
        for i in np.flatnonzero(np.isfinite(y)):
            corners = x[i] + np.array([-0.01, 0.01, 0.01, -0.01]), np.repeat([low[i], high[i]], 2)
            shapes += f'<path class="band" fill="{colour(index)}" d="{svg_path(*corners)}"/>'
        shapes += dot_shapes(index, x, y)
    return shapes


def _rows(drawn: Panel, scale: Axis, densities: Floats) -> str:
    zero, count, rows = float(scale.position(0)), len(drawn.traces), []
    for place, level in enumerate(drawn.domain.levels):
        marks = f'<b class="origin" style="left:{zero:.1%}"></b>'
        for index, trace in enumerate(drawn.traces):
            if np.isnan(y := trace.y[place]):
                continue
            style = f"top:{(index + 1) / (count + 1):.0%};color:{colour(index)}"
            spans = {"stem": sorted([0, y]), "dot": [y, y]}
            if trace.spread is not None:
                spans["spread"] = [y - trace.spread[place], y + trace.spread[place]]
            for kind, ends in spans.items():
                lo, hi = scale.position(ends)
                marks += f'<b class="{kind}" style="{style};left:{lo:.1%};right:{1 - hi:.1%}"></b>'
        shares = "".join(
            f'<b class="{kind}" style="width:{density[place]:.0%}"></b>'
            for kind, density in zip(("trained", "given"), densities, strict=False)
            if density[place]
        )
        rows.append(
            f'<div class="level" data-place="{place}" style="min-height:{6 * count + 13}px">'
            f'<span>{html_text(level)}</span><div class="share">{shares}</div>'
            f"<div>{marks}</div></div>"
        )
    ticks = tick_labels(scale, *term_ticks(scale, drawn.term.definition.link, 4))
    return (
        f'<div class="levels">{"".join(rows)}<div class="level"><i></i><i></i>{ticks}</div></div>'
    )
