"""Actual against expected, as charts: a dot with its interval beside what the model expects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from calm_service.analysis.outcomes import GroupOutcome
from calm_service.errors import printable
from calm_service.render.axis import Axis
from calm_service.render.document import html_text
from calm_service.render.estimates import estimate_words, figure_words, mean_format
from calm_service.render.numbers import counted
from calm_service.render.palette import colour
from calm_service.render.report.figure import ROWS_A_CARD, Chart
from calm_service.render.report.shapes import (
    LabelledAxis,
    dot_shapes,
    legend,
    line_shape,
    plot_area,
    svg_path,
    tick_labels,
)

Series = Mapping[Any, Sequence[GroupOutcome]]
"""The same groups' outcomes for each class, or under `None` for a model's only output."""

# The interval of a smaller group than this may run off the axis, so that it flattens no other.
_LEAST_SHARE = 0.02


def decile_chart(title: str, groups: Sequence[GroupOutcome], are_shares: bool) -> Chart:
    """Draw the expected means as a line over the deciles, and the actual ones as dots."""
    scale, across = _scale({None: groups}), Axis(-0.5, len(groups) - 0.5)
    x = across.position(np.arange(len(groups)))
    shapes = line_shape(0, x, scale.position([group.expected for group in groups]), len(x) == 1)
    for place, group in zip(x, groups, strict=True):
        ends = scale.position([group.actual.low, group.actual.high]).clip(0, 1)
        path = svg_path(np.full(2, place), ends)
        shapes += f'<path class="whisker" stroke="{colour(1)}" d="{path}"/>'
    shapes += dot_shapes(1, x, scale.position([group.actual.value for group in groups]))
    ticks = across, [float(i) for i in range(len(groups))], [group.name for group in groups]
    body = legend(["expected", "actual"]) + plot_area(
        shapes, "", _ticks(scale, are_shares, 7), ticks
    )
    hover = _hover("decile", {None: groups}, are_shares) | {"axis": vars(across), "whole": True}
    caption = counted(sum(group.rows for group in groups), "row")
    return Chart(title, caption, body, _notes(scale), hover)


def gains_chart(groups: Sequence[GroupOutcome]) -> Chart:
    """Draw the share of all that happened against the share of rows, from the top decile down."""
    shares = np.array([[g.share, g.share * g.actual.value] for g in reversed(groups)]).T
    x, y = np.pad(shares.cumsum(axis=1) / shares.sum(axis=1, keepdims=True), [(0, 0), (1, 0)])
    axis = Axis(-0.05, 1.05)
    across, up = axis.position(x), axis.position(y)
    shapes = f'<path class="zero" d="{svg_path(across[[0, -1]], up[[0, -1]])}"/>'
    shapes += line_shape(1, across, up, True)
    body = legend([]) + plot_area(shapes, "", _ticks(axis, True, 4), _ticks(axis, True, 4))
    readings = [[f"the top {a:.1%}", [f"{b:.1%} of the total"]] for a, b in zip(x, y, strict=True)]
    hover = {"axis": vars(axis), "places": x.tolist(), "groups": readings, "colours": [colour(1)]}
    note = "the share of the actual total that is in the highest predictions"
    return Chart("Cumulative gains", "", body, [note], hover)


def group_chart(title: str, name: str, series: Series, are_shares: bool) -> Chart:
    """Give each group of the column `name` a row, with its share and a mark for each output."""
    scale, first, rows = _scale(series), next(iter(series.values())), []
    largest = max(group.share for group in first)
    for place, groups in enumerate(zip(*series.values(), strict=True)):
        marks = "".join(_marks(scale, g, i, len(groups)) for i, g in enumerate(groups))
        ratio = figure_words(groups[0].ratio.value, ".2f") if len(groups) == 1 else ""
        ratio = f"<strong>{ratio}</strong>" if groups[0].is_off else ratio
        rows.append(
            f'<div class="level" data-place="{place}" style="min-height:{7 * len(groups) + 12}px">'
            f'<span>{html_text(groups[0].name)}</span><div class="share">'
            f'<b class="trained" style="width:{groups[0].share / largest:.0%}"></b></div>'
            f"<div>{marks}</div><span>{ratio}</span></div>"
        )
    ticks = tick_labels(*_ticks(scale, are_shares, 3))
    foot = f'<div class="level"><i></i><i></i>{ticks}<i></i></div>'
    keys = legend(["" if label is None else f"class {label}" for label in series])
    body = f'{keys}<div class="levels outcomes">{"".join(rows)}{foot}</div>'
    caption = counted(sum(group.rows for group in first), "row")
    span = max(round(len(first) * (len(series) + 2) / 3 / ROWS_A_CARD), 1)
    return Chart(title, caption, body, _notes(scale), _hover(name, series, are_shares), span)


def _marks(scale: Axis, group: GroupOutcome, index: int, count: int) -> str:
    actual, top = group.actual, f"top:{(index + 1) / (count + 1):.0%}"
    low, high, value, expected = scale.position(
        [actual.low, actual.high, actual.value, group.expected]
    ).clip(0, 1)
    # One output has the colours of the deciles' chart, and each of many classes has its own.
    line, dot = (f"{top};color:{colour(i)}" for i in ((0, 1) if count == 1 else (index, index)))
    marks = f'<b class="dot" style="{dot};left:{value:.1%}"></b>'
    if not np.isnan(low + high):
        marks += f'<b class="spread" style="{dot};left:{low:.1%};right:{1 - high:.1%}"></b>'
    return f'{marks}<b class="expected" style="{line};left:{expected:.1%}"></b>'


def _scale(series: Series) -> Axis:
    groups = [group for each in series.values() for group in each]
    least = _LEAST_SHARE * sum(group.share for group in groups) / len(series)
    means = np.array([[group.actual.value, group.expected] for group in groups]).ravel()
    ends = [end for g in groups if g.share >= least for end in (g.actual.low, g.actual.high)]
    values = np.append(means, ends)
    values = values[np.isfinite(values)]
    return Axis.around(values if len(values) else [0.0]).spreading(means).padded(0.05)


def _ticks(scale: Axis, are_shares: bool, most: int) -> LabelledAxis:
    values, labels = scale.ticks(most)
    if len(values) < 3:  # Two may be so close that they neither fit nor show the scale.
        values, labels = scale.ticks(most + 3)
    if are_shares:  # The axis has a margin, in which no share can lie.
        values = [value for value in values if 0 <= value <= 1]
        labels = [f"{value * 100:z.6g}%" for value in values]
    return scale, values, labels


def _notes(scale: Axis) -> list[str]:
    return ["the axis is compressed in the tails"] * bool(scale.scale)


def _hover(name: str, series: Series, are_shares: bool) -> dict[str, Any]:
    form = mean_format((g.expected for each in series.values() for g in each), are_shares)

    def reading(label: Any, group: GroupOutcome) -> str:
        of_class = "" if label is None else f"class {label}: "
        actual, expected = estimate_words(group.actual, form), figure_words(group.expected, form)
        return printable(f"{of_class}actual {actual}, expected {expected}")

    return {
        "colours": [colour(index + (len(series) == 1)) for index in range(len(series))],
        "groups": [
            [
                printable(f"{name}: {groups[0].name} ({counted(groups[0].rows, 'row')})"),
                list(map(reading, series, groups)),
            ]
            for groups in zip(*series.values(), strict=True)
        ],
    }
