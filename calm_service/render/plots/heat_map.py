"""A pair's panel: its table as a heat map, with a colour bar."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from calm_service.analysis.explanation import Explanation
from calm_service.analysis.regions import for_class
from calm_service.definition.arrays import Floats
from calm_service.errors import printable
from calm_service.render.axis import Axis
from calm_service.render.factors import term_amount, term_ticks
from calm_service.render.heat_map import HeatMap, Side, Tick
from calm_service.render.palette import FAINT, MUTED, shade
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import LINE, PLAIN, SMALL
from calm_service.render.plots.grid import Frame

_SHADES = LinearSegmentedColormap.from_list("calm", [shade(-1), shade(0), shade(1)], N=255)


@dataclass(frozen=True)
class HeatMapPlot:
    """A heat map in matplotlib, for the class `label`, with the row `at` marked in its cell."""

    table: HeatMap
    label: Any
    at: Explanation | None

    @property
    def heights(self) -> Floats:
        """The values that the scale must hold."""
        return self.table.values.ravel()

    def frame(self, width: float) -> Frame:
        """Choose the panel's text and its height, for a width in inches."""
        table, title = self.table, for_class(self.table.term.name, self.label)
        if self.at:
            title += (
                f": {term_amount(self.at.term_values[table.term.index], self.at.definition.link)}"
            )
        up = max(map(_length, table.up.ticks), default=0.0)
        across = max([LINE, *(_length(tick) for tick in table.across.ticks if tick.upright)])
        names = self._names(width)
        return Frame(
            width=width,
            height=self._height(width),
            left=up + canvas.height_of(names[1]) + 0.18,
            right=0.75,
            below=across + canvas.height_of(names[0]) + 0.18,
            title=title,
            notes=table.notes,
        )

    def draw(self, ax: Axes, width: float, heights: Floats) -> None:
        """Draw the table, with white for zero and full colour for the largest of `heights`."""
        table, (across, up) = self.table, self._sides
        scale = Axis.around(np.abs(heights).max() * np.array([-1, 1]))
        canvas.styled(ax).spines[:].set(visible=True, color=FAINT)
        mesh = ax.pcolormesh(
            across.edges, up.edges, table.values, cmap=_SHADES, vmin=scale.lo, vmax=scale.hi
        )
        for side, axis, name, rule in zip(
            self._sides,
            (ax.xaxis, ax.yaxis),
            self._names(width),
            (ax.axvline, ax.axhline),
            strict=True,
        ):
            labels = [printable(tick.label) for tick in side.ticks]
            axis.set_ticks([tick.place for tick in side.ticks], labels, **PLAIN)
            axis.set_label_text(name, size=SMALL, color=MUTED, **PLAIN)
            if side.span < 1:
                rule(side.span, color=MUTED, linewidth=0.6)
        for text, tick in zip(ax.get_xticklabels(), across.ticks, strict=True):
            text.set_rotation(90 if tick.upright else 0)
        # Named levels are read from the top down, as in a feature's panel.
        ax.set(xlim=(0, 1), ylim=(1, 0) if up.domain.layout == "rows" else (0, 1))
        bar = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        ticks, labels = term_ticks(scale, table.term.features[0].definition.link, 5)
        bar.set_ticks(ticks, labels=labels)
        canvas.styled(bar.ax).spines[:].set_visible(False)
        if self.at:
            coded = (self.at.contributions[side.term.index].coded for side in self._sides)
            canvas.ring(ax, *map(Side.place, self._sides, coded))

    @property
    def _sides(self) -> tuple[Side, Side]:
        return self.table.across, self.table.up

    def _height(self, width: float) -> float:
        return max(1.1 + width * 0.28, len(self.table.up.ticks) * (LINE + 0.02))

    def _names(self, width: float) -> tuple[str, str]:
        across, up = (side.term.name for side in self._sides)
        return canvas.wrapped(across, width / 2), canvas.wrapped(up, self._height(width))


def _length(tick: Tick) -> float:
    return canvas.width_of(printable(tick.label))
