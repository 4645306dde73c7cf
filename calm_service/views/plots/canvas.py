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
from calm_service.views.numbers import counted
from calm_service.views.palette import COLOURS, FAINT, INK, colour

SMALL, TITLE = 8.5, 11.0
POINTS_PER_INCH = 72
LINE = SMALL * 1.3 / POINTS_PER_INCH
"""The height of a line of small text, in inches."""

# Without these, matplotlib reads a name such as "$x$" as mathematics.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}

_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", ":", "-.")
_FILE_BACKENDS = ("agg", "cairo", "pdf", "pgf", "ps", "svg")
_MOST_LINES = 8
_BREAKS = (" and ", " ", "_", "-")  # where a line may end, the best first


def new_figure(width: float, height: float, layout: str = "constrained") -> Figure:
    return pyplot.figure(figsize=(width, height), facecolor="white", layout=layout)


def one_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """The caller's axes, or those of a new figure."""
    return styled(ax or new_figure(width, height).add_subplot())


def given_axes(ax: Axes | Sequence[Axes], wanted: int) -> list[Axes]:
    axes = list(np.ravel(np.array(ax, dtype=object)))
    if len(axes) < wanted:
        raise InputError(f"there are {counted(wanted, 'panel')} to draw, but ax holds {len(axes)}")
    return axes[:wanted]


def finished(axes: Any, show_plot: bool, given: bool) -> Any:
    """The figure, shown unless the axes are the caller's. Without `show_plot`, (figure, axes)."""
    figure = np.ravel(axes)[0].figure
    if not show_plot:
        return figure, axes
    # A back end that only writes files has nothing to show, and would warn of it.
    if not given and pyplot.get_backend().lower() not in _FILE_BACKENDS:
        _show(figure)
    return figure


def styled(ax: Axes) -> Axes:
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


def width_of(text: str, size: float = SMALL) -> float:
    """In inches."""
    return max(sum(map(_character_width, line)) for line in text.split("\n")) * size


def wrapped(text: str, width: float, size: float = SMALL) -> str:
    """Lines of at most `width` inches, broken between words where there are any."""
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
    return LINE * (text.count("\n") + 1)


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    """Inches for each point of size. Between two bars, so that a space counts."""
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
