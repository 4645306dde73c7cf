"""A panel for each feature, with a line for each region over the data's density."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from calm_service.errors import InputError, printable
from calm_service.model.arrays import Floats
from calm_service.views.axis import Axis
from calm_service.views.card import FeatureCard, ModelCard
from calm_service.views.explanation import Explanation, Term
from calm_service.views.numbers import number
from calm_service.views.palette import FAINT, INK, MUTED, colour
from calm_service.views.panel import Panel, panel
from calm_service.views.plots import canvas
from calm_service.views.plots.canvas import LINE, PLAIN, POINTS_PER_INCH, SMALL, TITLE

_MOST_ROWS = 60
_DENSITY = 0.11  # the share of a panel's height
_GUTTER, _TALL = 0.18, 5.0  # inches


@dataclass(frozen=True)
class _Cell:
    """A panel's text, wrapped to its `width`, and the room in inches that each part needs."""

    panel: Panel
    width: float
    title: str
    legend: list[str]
    levels: list[str]
    footer: str
    marked: Term | None

    @property
    def left(self) -> float:
        return max(map(canvas.width_of, self.levels), default=0.55) + 0.14

    @property
    def legend_height(self) -> float:
        return sum(canvas.height_of(label) + 0.02 for label in self.legend) + 0.15

    @property
    def top(self) -> float:
        return self.legend_height + canvas.height_of(self.title) * TITLE / SMALL

    @property
    def height(self) -> float:
        if self.panel.layout != "rows":
            return 1.1 + self.width * 0.28
        marks = 0.055 * min(len(self.panel.traces), 8)
        row = max(marks, *map(canvas.height_of, [*self.levels, ""])) + 0.02
        return max(row * len(self.levels), 0.55)

    @property
    def bottom(self) -> float:
        return 0.25 + (canvas.height_of(self.footer) if self.footer else 0)


def plot_curves(
    card: ModelCard,
    features: Sequence[FeatureCard],
    *,
    at: Explanation | None,
    single: bool,
    ncols: int,
    share_y: bool,
    ax: Axes | Sequence[Axes] | None,
    show_plot: bool,
) -> Any:
    if not features or ncols < 1:
        raise InputError("plot_curves needs at least one feature and one column")
    marks = [at.terms[f.terms.feature] if at else None for f in features]
    if ax is None:
        width = 7.0 if len(features) == 1 else 3.8
        cells = [_cell(f, width, mark) for f, mark in zip(features, marks, strict=True)]
        caption = card.curve_key
        if 1 < len(features) < len(card.features):
            caption = f"{len(features)} of {len(card.features):,} features. {caption}"
        axes = _arranged(cells, min(ncols, len(cells)), caption)
    else:
        axes = canvas.given_axes(ax, len(features))
        widths = [a.bbox.width / a.figure.dpi for a in axes]
        cells = [_cell(*parts) for parts in zip(features, widths, marks, strict=True)]
    heights = [np.append(c.panel.heights, c.marked.amount if c.marked else 0) for c in cells]
    for cell, own, cell_axes in zip(cells, heights, axes, strict=True):
        scale = Axis.around(np.concatenate(heights) if share_y else own, margin=0.06)
        (_draw_rows if cell.panel.layout == "rows" else _draw_lines)(cell_axes, cell, scale)
        _write(cell_axes, cell, indent=cell.left if ax is None else 0.0)
    return canvas.finished(axes[0] if single else np.array(axes), show_plot, ax is not None)


def _cell(feature: FeatureCard, width: float, marked: Term | None) -> _Cell:
    drawn = panel(feature, _MOST_ROWS, marked.coded if marked else np.nan)
    title = feature.name
    if marked is not None:
        title += f" = {marked.value}: {number(marked.amount, '+')}"
    levels = drawn.levels if drawn.layout == "rows" else []
    return _Cell(
        drawn,
        width,
        canvas.wrapped(title, width, TITLE * 1.15),  # bold is wider
        [canvas.wrapped(t.label, width - 0.4) for t in drawn.traces if t.label],
        [canvas.wrapped(level, width * 0.52) for level in levels],
        "\n".join(canvas.wrapped(note, width) for note in drawn.notes()),
        marked,
    )


def _arranged(cells: list[_Cell], ncols: int, caption: str) -> list[Axes]:
    pitch = cells[0].width + 2 * _GUTTER
    caption = canvas.wrapped(caption, pitch * ncols - 2 * _GUTTER)
    depths = [canvas.height_of(caption) + 0.25] * ncols
    boxes = []
    for cell, column in zip(cells, _columns(cells, ncols), strict=True):
        foot = depths[column] + cell.top + cell.height
        boxes.append(
            (column * pitch + _GUTTER + cell.left, foot, cell.width - cell.left, cell.height)
        )
        depths[column] = foot + cell.bottom + _GUTTER * 1.3
    width, height = pitch * ncols, max(depths) - _GUTTER
    figure = canvas.new_figure(width, height, layout="none")
    corner = (_GUTTER / width, 1 - 0.1 / height)
    figure.text(*corner, caption, size=SMALL, color=MUTED, va="top", **PLAIN)
    return [
        figure.add_axes((x / width, 1 - foot / height, w / width, h / height))
        for x, foot, w, h in boxes
    ]


def _columns(cells: list[_Cell], ncols: int) -> list[int]:
    """Each panel goes to the shortest column. Tall ones choose early, so that none juts out."""
    heights = np.array([cell.top + cell.height + cell.bottom for cell in cells])
    is_late = (np.arange(len(cells)) >= ncols) & (heights < _TALL)
    columns, depths = [0] * len(cells), np.zeros(ncols)
    for index in np.argsort(is_late, kind="stable"):
        columns[index] = int(np.argmin(depths))
        depths[columns[index]] += heights[index]
    return columns


def _draw_lines(ax: Axes, cell: _Cell, scale: Axis) -> None:
    drawn = cell.panel
    canvas.styled(ax)
    if drawn.axis.scale is not None:
        ax.set_xscale("function", functions=(drawn.axis.position, drawn.axis.value))
    for index, trace in enumerate(drawn.traces):
        style = _style(cell, index)
        if drawn.layout == "line" or len(trace.x) > _MOST_ROWS:
            style["marker"] = ""
        ax.plot(trace.x, trace.y, linewidth=1.5, markersize=3.2, label=trace.label, **style)
        if trace.spread is not None:
            band = (trace.y - trace.spread, trace.y + trace.spread)
            ax.fill_between(trace.x, *band, color=colour(index), alpha=0.18, linewidth=0)
    density, floor = _density(drawn, scale)
    if density.any():
        ax.stairs(density, drawn.edges, fill=True, color=FAINT, transform=ax.get_xaxis_transform())
    ax.axhline(0, color=MUTED, linewidth=0.6, zorder=1)
    places, labels = drawn.ticks()
    ax.set_xticks(places, [printable(label) for label in labels], **PLAIN)
    ax.set_yticks(*scale.ticks(7))
    ax.grid(axis="y", color=FAINT, linewidth=0.4)
    ax.set(xlim=drawn.axis.value([-0.01, 1.01]), ylim=(floor, scale.hi))
    if cell.marked is not None:
        _mark(ax, _place(drawn, cell.marked), cell.marked.amount)


def _draw_rows(ax: Axes, cell: _Cell, scale: Axis) -> None:
    drawn = cell.panel
    canvas.styled(ax)
    count = len(drawn.traces)
    offsets = (np.arange(count) - (count - 1) / 2) * 0.75 / count
    for index, (trace, offset) in enumerate(zip(drawn.traces, offsets, strict=True)):
        style, places = _style(cell, index), trace.x + offset
        style["linestyle"] = ""
        ax.hlines(places, 0, trace.y, color=colour(index), linewidth=0.7, alpha=0.45)
        ax.plot(trace.y, places, markersize=4.5 if count == 1 else 3.5, label=trace.label, **style)
        if trace.spread is not None:
            band = (trace.y - trace.spread, trace.y + trace.spread)
            ax.hlines(places, *band, color=colour(index), linewidth=4, alpha=0.25)
        if cell.marked is not None and cell.marked.region == trace.region.index:
            _mark(ax, cell.marked.amount, _place(drawn, cell.marked) + offset)
    density, floor = _density(drawn, scale)
    if density.any():
        ax.barh(drawn.traces[0].x, density, 0.7, color=FAINT, transform=ax.get_yaxis_transform())
    ax.axvline(0, color=MUTED, linewidth=0.6, zorder=1)
    ax.set_yticks(drawn.traces[0].x, cell.levels, **PLAIN)
    ax.set_xticks(*scale.ticks(4))
    ax.grid(axis="x", color=FAINT, linewidth=0.4)
    ax.set(xlim=(floor, scale.hi), ylim=(drawn.axis.hi, drawn.axis.lo))


def _density(drawn: Panel, scale: Axis) -> tuple[Floats, float]:
    """The density in shares of the axes, and where `scale` must start to leave it room."""
    density = drawn.densities()[0] * _DENSITY
    return density, scale.lo - (scale.hi - scale.lo) * _DENSITY / (1 - _DENSITY) * density.any()


def _style(cell: _Cell, index: int) -> dict[str, Any]:
    """With a row marked, the curves that it does not take fade."""
    taken = cell.marked is None or cell.marked.region == cell.panel.traces[index].region.index
    return canvas.series_style(index) | {"alpha": 1.0 if taken else 0.3}


def _place(drawn: Panel, term: Term) -> float:
    """NaN, which draws nothing, for a missing value or an unseen level."""
    if drawn.layout == "line":
        return float(np.clip(term.coded, drawn.axis.lo, drawn.axis.hi))
    return float(next(iter(np.flatnonzero(drawn.codes == term.coded)), np.nan))


def _mark(ax: Axes, x: float, y: float) -> None:
    ax.scatter(x, y, s=70, facecolor="none", edgecolor=INK, linewidth=1.5, zorder=5, clip_on=False)


def _write(ax: Axes, cell: _Cell, indent: float) -> None:
    """The title and legend above the axes, and the notes below, `indent` inches to their left."""
    start = -indent / (cell.width - indent)
    pad = cell.legend_height * POINTS_PER_INCH
    ax.set_title(cell.title, x=start, y=1, pad=pad, ha="left", size=TITLE, weight="bold", **PLAIN)
    ax.title.set_color(INK)
    if cell.legend:
        lines = ax.get_lines()[: len(cell.legend)]
        legend = ax.legend(
            lines,
            cell.legend,
            loc="lower left",
            bbox_to_anchor=(start, 1),
            fontsize=SMALL,
            labelcolor=INK,
            frameon=False,
            borderaxespad=0,
            borderpad=0.4,
            labelspacing=0.35,
            handlelength=1.6,
            handletextpad=0.5,
        )
        for text in legend.get_texts():
            text.set(**PLAIN)
    if cell.footer:
        below = offset_copy(ax.transAxes, ax.get_figure(), y=-LINE - 0.12)  # type: ignore[arg-type]
        ax.text(start, 0, cell.footer, transform=below, va="top", size=SMALL, color=MUTED, **PLAIN)
