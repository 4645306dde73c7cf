"""Panels of unequal heights in columns, each with its title, legend and notes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from calm_service.render.palette import INK, MUTED
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import BOLD_TITLE, LINE, PLAIN, POINTS_PER_INCH, SMALL, TITLE

# These lengths are in inches, as all are in this file.
_GUTTER, _TALL = 0.18, 5.0


@dataclass(frozen=True, kw_only=True)
class Frame:
    """The text around a panel's axes, and the room that the panel needs.

    Attributes
    ----------
    width : float
        The width of the whole panel.
    height : float
        The height of its axes.
    left, right, below : float
        The room beside and below the axes for their labels.
    title : str
    legend : list of str
        A label for each of the first lines that are drawn on the axes.
    notes : list of str
    """

    width: float
    height: float
    left: float
    right: float = 0.0
    below: float = LINE + 0.1
    title: str
    legend: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def top(self) -> float:
        """The room above the axes."""
        return self._legend_height + canvas.height_of(self._title) * TITLE / SMALL

    @property
    def bottom(self) -> float:
        """The room below the axes."""
        return self.below + (canvas.height_of(self._footer) if self.notes else 0)

    def write(self, ax: Axes, indented: bool) -> None:
        """Write the text. It starts at the panel's edge if `indented`, else at the axes'."""
        start = -self.left / (self.width - self.left - self.right) if indented else 0.0
        pad = self._legend_height * POINTS_PER_INCH
        ax.set_title(self._title, x=start, y=1, pad=pad, ha="left", size=TITLE, weight="bold")
        ax.title.set(color=INK, **PLAIN)
        if self.legend:
            legend = ax.legend(
                ax.get_lines()[: len(self.legend)],
                self._labels,
                loc="lower left",
                bbox_to_anchor=(start, 1),
                ncols=self._legend_columns,
                fontsize=SMALL,
                labelcolor=INK,
                frameon=False,
                borderaxespad=0,
                borderpad=0.4,
                labelspacing=0.35,
                columnspacing=1.0,
                handlelength=1.6,
                handletextpad=0.5,
            )
            for text in legend.get_texts():
                text.set(**PLAIN)
        if self.notes:
            below = offset_copy(ax.transAxes, ax.get_figure(), y=-self.below - 0.02)  # type: ignore[arg-type]
            style = {"va": "top", "size": SMALL, "color": MUTED, **PLAIN}
            ax.text(start, 0, self._footer, transform=below, **style)

    @property
    def _title(self) -> str:
        return canvas.wrapped(self.title, self.width, BOLD_TITLE)

    @property
    def _labels(self) -> list[str]:
        return [canvas.wrapped(label, self.width - 0.4) for label in self.legend]

    @property
    def _legend_columns(self) -> int:
        """Short labels, such as many classes have, share their lines."""
        widest = max(map(canvas.width_of, self._labels), default=0.0) + 0.42
        return max(int(self.width / widest), 1) if len(self.legend) > 2 else 1

    @property
    def _legend_height(self) -> float:
        heights = [canvas.height_of(label) + 0.02 for label in self._labels]
        return sum(heights[:: self._legend_columns]) + 0.15

    @property
    def _footer(self) -> str:
        return "\n".join(canvas.wrapped(note, self.width) for note in self.notes)


def arrange(frames: Sequence[Frame], ncols: int, caption: str) -> list[Axes]:
    """Open a figure under `caption`, with axes for each of some equally wide frames."""
    pitch = frames[0].width + 2 * _GUTTER
    caption = canvas.wrapped(caption, pitch * ncols - 2 * _GUTTER)
    depths = [canvas.height_of(caption) + 0.25] * ncols
    boxes = []
    for frame, column in zip(frames, _columns(frames, ncols), strict=True):
        x, foot = column * pitch + _GUTTER + frame.left, depths[column] + frame.top + frame.height
        boxes.append((x, foot, frame.width - frame.left - frame.right, frame.height))
        depths[column] = foot + frame.bottom + _GUTTER * 1.3
    width, height = pitch * ncols, max(depths) - _GUTTER
    figure = canvas.new_figure(width, height, layout="none")
    corner = (_GUTTER / width, 1 - 0.1 / height)
    figure.text(*corner, caption, size=SMALL, color=MUTED, va="top", **PLAIN)
    return [
        figure.add_axes((x / width, 1 - foot / height, w / width, h / height))
        for x, foot, w, h in boxes
    ]


def _columns(frames: Sequence[Frame], ncols: int) -> list[int]:
    """Each panel goes to the shortest column. Tall ones choose early, so that none juts out."""
    heights = np.array([frame.top + frame.height + frame.bottom for frame in frames])
    is_late = (np.arange(len(frames)) >= ncols) & (heights < _TALL)
    columns, depths = [0] * len(frames), np.zeros(ncols)
    for index in np.argsort(is_late, kind="stable"):
        columns[index] = int(np.argmin(depths))
        depths[columns[index]] += heights[index]
    return columns
