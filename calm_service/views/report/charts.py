"""Charts as HTML. Lines are SVG that stretches, and labels are text that does not."""

import json
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from calm_service.errors import printable
from calm_service.model.arrays import Floats
from calm_service.views.axis import Axis
from calm_service.views.document import html_text
from calm_service.views.palette import COLOURS, colour
from calm_service.views.panel import Panel
from calm_service.views.reliability import Reliability

_DASHES = ("none", "6 3", "2 3", "8 3 2 3")
_MOST_DOTS = 60
_ROWS_A_CARD = 15


def curve_chart(drawn: Panel, caption: str, histogram: Floats | None) -> str:
    """`histogram` is new data's, to outline over the training rows'."""
    scale = Axis.around(drawn.heights, margin=0.06)
    densities = drawn.densities() if histogram is None else drawn.densities(histogram)
    body = (_rows if drawn.layout == "rows" else _lines)(drawn, scale, densities)
    labels = [trace.label for trace in drawn.traces]
    hover = {
        "axis": vars(drawn.axis),
        "whole": bool(len(drawn.edges) and (drawn.edges % 1 == 0.5).all()),
        "levels": [printable(level) for level in drawn.levels],
        "lines": [{"x": trace.x.tolist(), "y": _short(trace.y)} for trace in drawn.traces],
    }
    span = max(round(len(drawn.levels) / _ROWS_A_CARD), 1) if drawn.layout == "rows" else 1
    return _figure(drawn.card.name, caption, labels, body, drawn.notes(thorough=True), hover, span)


def reliability_chart(diagram: Reliability) -> str:
    axis = diagram.axis
    shapes = f'<path class="zero" d="{_path(np.array([0, 1]), np.array([0, 1]))}"/>'
    for index, line in enumerate(diagram.lines):
        shapes += _line(index, axis.position(line.predicted), axis.position(line.observed), True)
    body = _plot(shapes, axis, "", axis, axis.ticks())
    hover = {
        "axis": vars(axis),
        "nearest": True,
        "lines": [{"x": _short(n.predicted), "y": _short(n.observed)} for n in diagram.lines],
    }
    notes = ["observed share, against predicted probability"]
    return _figure(diagram.title, "", [line.label for line in diagram.lines], body, notes, hover)


def _figure(
    title: str,
    caption: str,
    labels: Sequence[str],
    body: str,
    notes: Sequence[str],
    hover: dict[str, Any],
    span: int = 1,
) -> str:
    keys = "".join(
        f'<li><svg><path d="M0 6H18" {_stroke(index)}/></svg><span>{html_text(label)}</span></li>'
        for index, label in enumerate(labels)
        if label
    )
    hover["colours"] = [colour(index) for index in range(len(labels))]
    data = escape(json.dumps(hover, separators=(",", ":")))
    return (
        f'<figure style="grid-row:span {span}" data-hover="{data}"><figcaption>'
        f"<h3>{html_text(title)}</h3><small>{html_text(caption)}</small></figcaption>"
        f"<ul>{keys}</ul>{body}{''.join(f'<p>{html_text(note)}</p>' for note in notes)}</figure>"
    )


def _lines(drawn: Panel, scale: Axis, densities: Floats) -> str:
    shapes = f'<path class="zero" d="{_path(np.array([0, 1]), scale.position([0, 0]))}"/>'
    for index, trace in enumerate(drawn.traces):
        x = drawn.axis.position(trace.x)
        if trace.spread is not None:
            inside = np.isfinite(trace.y)
            around = np.append(
                (trace.y + trace.spread)[inside], (trace.y - trace.spread)[inside][::-1]
            )
            outline = _path(np.append(x[inside], x[inside][::-1]), scale.position(around))
            shapes += f'<path class="band" fill="{colour(index)}" d="{outline}"/>'
        dotted = drawn.layout == "ordered" and len(x) <= _MOST_DOTS
        shapes += _line(index, x, scale.position(trace.y), dotted)
    strip = ""
    if densities.any():
        x = drawn.axis.position(np.repeat(drawn.edges, 2))
        for kind, density in zip(("trained", "given"), densities, strict=False):
            strip += f'<path class="{kind}" d="{_path(x, np.pad(np.repeat(density, 2), 1))}"/>'
    return _plot(shapes, scale, strip, drawn.axis, drawn.ticks())


def _plot(
    shapes: str, scale: Axis, strip: str, axis: Axis, ticks: tuple[list[float], list[str]]
) -> str:
    canvas = '<svg class="{}" viewBox="0 0 1000 1000" preserveAspectRatio="none">{}</svg>'
    values, labels = scale.ticks(7)
    grid = "".join(
        f'<div class="grid" style="bottom:{place:.1%}"><span>{label}</span></div>'
        for place, label in zip(scale.position(values), labels, strict=True)
    )
    return (
        f'<div class="plot"><div class="area">{grid}{canvas.format("lines", shapes)}</div>'
        f"{canvas.format('strip', strip) if strip else ''}{_ticks(axis, *ticks)}</div>"
    )


def _rows(drawn: Panel, scale: Axis, densities: Floats) -> str:
    zero, count, rows = float(scale.position(0)), len(drawn.traces), []
    for place, level in enumerate(drawn.levels):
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
    ticks = _ticks(scale, *scale.ticks(4))
    return (
        f'<div class="levels">{"".join(rows)}<div class="level"><i></i><i></i>{ticks}</div></div>'
    )


def _ticks(axis: Axis, values: list[float], labels: list[str]) -> str:
    spans = "".join(
        f'<span style="left:{place:.1%}">{html_text(label)}</span>'
        for place, label in zip(axis.position(values), labels, strict=True)
    )
    return f'<div class="ticks">{spans}</div>'


def _line(index: int, x: Floats, y: Floats, dotted: bool) -> str:
    line = f'<path class="line" {_stroke(index)} d="{_path(x, y)}"/>'
    if not dotted:
        return line
    # A line of no length, with round ends, stays a circle however the chart is stretched.
    dots = "".join(f"{_path(x[[i]], y[[i]])}h0" for i in np.flatnonzero(np.isfinite(y)))
    return f'{line}<path class="dots" stroke="{colour(index)}" d="{dots}"/>'


def _stroke(index: int) -> str:
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return f'stroke="{colour(index)}" stroke-dasharray="{dashes}"'


def _path(x: Floats, y: Floats) -> str:
    """Through places from 0 to 1, with a gap wherever `y` is NaN."""
    steps, command = [], "M"
    for across, up in zip((x * 1000).tolist(), (1000 - y * 1000).tolist(), strict=True):
        if np.isnan(up):
            command = "M"
        else:
            steps.append(f"{command}{across:.1f} {up:.1f}")
            command = "L"
    return "".join(steps)


def _short(values: Floats) -> list[float | None]:
    return [None if np.isnan(value) else float(f"{value:.7g}") for value in values.tolist()]
