"""Reliability diagrams: how often an event came, against its predicted probability."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.analysis.evaluation import Evaluation
from calm_service.analysis.reliability import Reliability, measure_reliability
from calm_service.render.axis import Axis
from calm_service.render.captions import diagram_axes, diagram_key, diagram_title
from calm_service.render.palette import FAINT, INK, MUTED
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import BOLD_TITLE, PLAIN, SMALL, TITLE

_COLUMNS, _SIDE = 3, 3.1


def plot_reliability(
    evaluation: Evaluation,
    by: str | None,
    max_categories: int | None,
    ax: Axes | Sequence[Axes] | None,
    show_plot: bool,
) -> Any:
    """Draw a diagram of all the rows, and one for each of the largest categories."""
    diagrams = measure_reliability(evaluation, by, max_categories)
    titles = [canvas.wrapped(diagram_title(d), _SIDE - 0.7, BOLD_TITLE) for d in diagrams]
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
        ax.plot(line.predicted, line.observed, label=diagram_key(line), **style)
    axis = Axis.of_shares([max(*n.predicted, *n.observed) for n in diagram.lines])
    ax.axline((0, 0), slope=1, color=MUTED, linewidth=0.7, linestyle="--", zorder=1)
    ax.set_xticks(*axis.ticks())
    ax.set_yticks(*axis.ticks())
    ax.set(xlim=(axis.lo, axis.hi), ylim=(axis.lo, axis.hi))
    ax.grid(color=FAINT, linewidth=0.4)
    across, up = diagram_axes(diagram)
    ax.set_xlabel(across, size=SMALL, color=MUTED)
    ax.set_ylabel(up, size=SMALL, color=MUTED)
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
