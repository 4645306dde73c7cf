"""A chain's accuracy against K."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from calm_service.render.chain import ChainStep
from calm_service.render.numbers import column_format
from calm_service.render.palette import DOWN, FAINT, INK, MUTED
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import PLAIN, SMALL, TITLE


def plot_chain(
    steps: Sequence[ChainStep], metric: str, *, ax: Axes | None = None, show_plot: bool = True
) -> Any:
    form = column_format(step.value for step in steps)
    labels = [
        canvas.wrapped(f"K = {step.k}: {step.value:{form}}, {step.label}", 3.4) for step in steps
    ]
    height = max(3.4, sum(canvas.height_of(label) + 0.07 for label in labels) + 0.9)
    axes = canvas.one_axes(ax, max(map(canvas.width_of, labels)) + 5, height)
    axes.plot([step.k for step in steps], [step.value for step in steps], "o-", color=DOWN)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(axis="y", color=FAINT, linewidth=0.4)
    axes.set_xlabel("K, the number of conditional interactions", size=SMALL, color=MUTED)
    axes.set_ylabel(metric, size=SMALL, color=MUTED, **PLAIN)
    axes.set_title("What each step gained", loc="left", size=TITLE, weight="bold", color=INK)
    # Beside the axes, since names written at the points would run into each other.
    key = axes.legend(
        [Line2D([], [], linestyle="")] * len(labels),
        labels,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        fontsize=SMALL,
        labelcolor=INK,
        frameon=False,
        handlelength=0,
    )
    for text in key.get_texts():
        text.set(**PLAIN)
    return canvas.finished(axes, show_plot, ax is not None)
