"""What all plots share: their figure, their look, and text that fits and stays as typed."""

import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from calm_service.errors import InputError, printable
from calm_service.render.numbers import counted
from calm_service.render.palette import COLOURS, FAINT, INK, colour

SMALL, TITLE = 8.5, 11.0
BOLD_TITLE = TITLE * 1.15
"""The size to measure a title at: bold text is about 15% wider than plain."""
POINTS_PER_INCH = 72
LINE = SMALL * 1.3 / POINTS_PER_INCH
"""The height of a line of small text, in inches."""

# Without these, matplotlib reads a name such as "$x$" as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg")
_MOST_LINES = 8
# A line may end after any of these, and the earlier ones are preferred.
_BREAKS = (" and ", " ", "_", "-")


def new_figure(width: float, height: float, layout: str = "constrained") -> Figure:
    """Open a white figure, of a size in inches."""
    return pyplot.figure(figsize=(width, height), facecolor="white", layout=layout)


def one_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Style the caller's axes, or those of a new figure."""
    return styled(ax or new_figure(width, height).add_subplot())


def given_axes(ax: Axes | Sequence[Axes], wanted: int) -> list[Axes]:
    """Take one of the caller's axes for each panel."""
    axes = list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) < wanted:
        raise InputError(f"there are {counted(wanted, 'panel')} to draw, but ax holds {len(axes)}")
    return axes[:wanted]


def finished(axes: Any, show_plot: bool, given: bool) -> Any:
    """Return the figure, shown unless the axes were `given`, or else (figure, axes) unshown."""
    figure = np.ravel(axes)[0].figure
    if not show_plot:
        return figure, axes
    # A back end that only writes files has nothing to show, and would warn of it.
    if not given and pyplot.get_backend().lower() not in _FILE_BACKENDS:
        _show(figure)
    return figure


def styled(ax: Axes) -> Axes:
    """Give axes the look that all plots share, whatever style the caller has set."""
    ax.set_facecolor("white")
    ax.set_axisbelow(True)
    ax.grid(False)
    ax.spines[["top", "right", "left"]].set_visible(False)
    ax.spines["bottom"].set_color(FAINT)
    ax.tick_params(labelsize=SMALL, color=FAINT, labelcolor=INK)
    ax.tick_params(axis="y", length=0)
    return ax


def series_style(index: int) -> dict[str, Any]:
    """Markers, and then dashes, tell series apart where colour does not."""
    dashes = _DASHES[index // len(COLOURS) % len(_DASHES)]
    return {"color": colour(index), "marker": _MARKERS[index % len(_MARKERS)], "linestyle": dashes}


def ring(ax: Axes, x: float, y: float) -> None:
    """Mark the place of one row."""
    ax.scatter(x, y, s=70, facecolor="none", edgecolor=INK, linewidth=1.5, zorder=5, clip_on=False)


def width_of(text: str, size: float = SMALL) -> float:
    """Measure the longest line of `text`, in inches."""
    return max(sum(map(_character_width, line)) for line in text.split("\n")) * size


def wrapped(text: str, width: float, size: float = SMALL) -> str:
    """Break `text` into lines of at most `width` inches, between words where there are any."""
    lines: list[str] = []
    rest = printable(text)
    while rest and len(lines) < _MOST_LINES:
        widths = np.cumsum([_character_width(c) * size for c in rest[:400]])
        end = max(int(np.searchsorted(widths, width, side="right")), 1)
        if end < len(rest):
            places = (rest.rfind(mark, end // 3, end) + len(mark) for mark in _BREAKS)
            end = next((place for place in places if place > end // 3 + len(" and ")), end)
        lines.append(rest[:end].rstrip())
        rest = rest[end:]
    return "\n".join(lines) + "…" * bool(rest)


def height_of(text: str) -> float:
    """Measure the height of small `text`, in inches."""
    return LINE * (text.count("\n") + 1)


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    """The width is in inches per point. It is taken between two bars, so that a space counts."""
    font = FontProperties(size=100)
    within, bars = (
        text_to_path.get_text_width_height_descent(text, font, ismath=False)[0]
        for text in (f"|{character}|", "||")
    )
    return float(within - bars) / 100 / POINTS_PER_INCH


def _show(figure: Figure) -> None:
    pyplot.show()
    if "IPython" in sys.modules and (shell := sys.modules["IPython"].get_ipython()):
        # A notebook would draw the figure again, as the value of the cell that made it.
        vars(figure)["_ipython_display_"] = lambda: None

        def restore() -> None:
            del vars(figure)["_ipython_display_"]
            shell.events.unregister("post_execute", restore)

        shell.events.register("post_execute", restore)
