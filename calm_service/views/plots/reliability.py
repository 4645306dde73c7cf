"""Reliability diagrams: how often the positive class came, against its predicted probability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.views.palette import FAINT, INK, MUTED
from calm_service.views.plots import canvas
from calm_service.views.plots.canvas import PLAIN, SMALL, TITLE
from calm_service.views.reliability import Reliability

_COLUMNS, _SIDE = 3, 3.1


def plot_reliability(
    diagrams: Sequence[Reliability], ax: Axes | Sequence[Axes] | None, show_plot: bool
) -> Any:
    titles = [canvas.wrapped(diagram.title, _SIDE - 0.7, TITLE * 1.15) for diagram in diagrams]
    if ax is None:
        columns = min(len(diagrams), _COLUMNS)
        rows = -(-len(diagrams) // columns)
        height = _SIDE + max(map(canvas.height_of, titles)) * TITLE / SMALL + 0.2
        figure = canvas.new_figure(_SIDE * columns, height * rows)
        axes = [figure.add_subplot(rows, columns, i + 1) for i in range(len(diagrams))]
    else:
        axes = canvas.given_axes(ax, len(diagrams))
    for panel, diagram, title in zip(axes, diagrams, titles, strict=True):
        _draw(canvas.styled(panel), diagram, title)
    return canvas.finished(np.array(axes), show_plot, ax is not None)


def _draw(ax: Axes, diagram: Reliability, title: str) -> None:
    for index, line in enumerate(diagram.lines):
        style = canvas.series_style(index)
        # Each is smaller than the last, so that both show where they coincide.
        style |= {"markersize": 6 - 2.8 * index, "linewidth": 2.2 - index}
        ax.plot(line.predicted, line.observed, label=line.label, **style)
    axis = diagram.axis
    ax.axline((0, 0), slope=1, color=MUTED, linewidth=0.7, linestyle="--", zorder=1)
    ax.set_xticks(*axis.ticks())
    ax.set_yticks(*axis.ticks())
    ax.set(xlim=(axis.lo, axis.hi), ylim=(axis.lo, axis.hi))
    ax.grid(color=FAINT, linewidth=0.4)
    ax.set_xlabel("predicted probability", size=SMALL, color=MUTED)
    ax.set_ylabel("observed share", size=SMALL, color=MUTED)
    pad = len(diagram.lines) * SMALL * 1.4 + 8
    ax.set_title(title, loc="left", pad=pad, size=TITLE, weight="bold", color=INK, **PLAIN)
    ax.legend(
        loc="lower left",
        bbox_to_anchor=(0, 1),
        fontsize=SMALL,
        labelcolor=INK,
        frameon=False,
        borderaxespad=0,
        labelspacing=0.25,
    )
