"""A feature's panel: its curves over the density of the training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.analysis.explanation import Explanation
from calm_service.definition.arrays import Floats
from calm_service.errors import printable
from calm_service.render.axis import Axis
from calm_service.render.factors import term_amount, term_ticks
from calm_service.render.palette import FAINT, MUTED, colour
from calm_service.render.panel import Panel, Trace
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import PLAIN
from calm_service.render.plots.grid import Frame

MOST_ROWS = 60
"""The most levels that are given a row each."""

# The density takes this share of a panel's height.
_DENSITY = 0.11


@dataclass(frozen=True)
class CurvePlot:
    """A panel in matplotlib, with the row `at` marked on the curve that it reads."""

    panel: Panel
    at: Explanation | None

    @property
    def heights(self) -> Floats:
        """The values that the scale must hold."""
        return np.append(self.panel.heights, self._reading if self._is_marked else 0.0)

    def frame(self, width: float) -> Frame:
        """Choose the panel's text and its height, for a width in inches."""
        panel, levels = self.panel, self._level_labels(width)
        title, reading, height = panel.term.name, "", 1.1 + width * 0.28
        if self.at and self._is_marked:
            title += f" = {self.at.contributions[panel.term.index].value}"
            reading = f": {term_amount(self._reading, panel.term.definition.link)}"
        if panel.domain.layout == "rows":
            marks = 0.055 * min(len(panel.traces), 8)
            row = max(marks, *map(canvas.height_of, [*levels, ""])) + 0.02
            height = max(row * len(levels), 0.55)
        return Frame(
            width=width,
            height=height,
            left=max(map(canvas.width_of, levels), default=0.55) + 0.14,
            title=(f"{title}, {panel.scope}" if panel.scope else title) + reading,
            legend=[trace.label for trace in panel.traces if trace.label],
            notes=panel.notes(),
        )

    def draw(self, ax: Axes, width: float, heights: Floats) -> None:
        """Draw the curves on a scale that holds `heights`."""
        scale, link = Axis.around(heights, margin=0.06), self.panel.term.definition.link
        density = self.panel.densities()[0] * _DENSITY
        # The scale starts lower, so that the density lies clear of the curves.
        floor = scale.lo - (scale.hi - scale.lo) * _DENSITY / (1 - _DENSITY) * density.any()
        if self.panel.domain.layout == "rows":
            self._draw_rows(canvas.styled(ax), self._level_labels(width), density)
            ax.set_xticks(*term_ticks(scale, link, 4))
            ax.set_xlim(floor, scale.hi)
        else:
            self._draw_lines(canvas.styled(ax), density)
            # A scale that other panels share stays even.
            if np.isin(heights, self.heights).all() and (own := self.panel.scale()).scale:
                ax.set_yscale("function", functions=(own.position, own.value))
                scale, floor = own, float(own.value(-_DENSITY / (1 - _DENSITY)))
            ax.set_yticks(*term_ticks(scale, link, 7))
            ax.set_ylim(floor, scale.hi)

    def _draw_lines(self, ax: Axes, density: Floats) -> None:
        domain = self.panel.domain
        if domain.axis.scale is not None:
            ax.set_xscale("function", functions=(domain.axis.position, domain.axis.value))
        for index, trace in enumerate(self.panel.traces):
            style = self._style(index)
            if domain.layout == "line" or len(trace.x) > MOST_ROWS:
                style["marker"] = ""
            ax.plot(trace.x, trace.y, linewidth=1.5, markersize=3.2, **style)
            if trace.spread is not None:
                band = (trace.y - trace.spread, trace.y + trace.spread)
                alpha = 0.18 * style["alpha"]
                ax.fill_between(trace.x, *band, color=colour(index), alpha=alpha, linewidth=0)
            if len(domain.spots):
                y, low, high = trace.apart
                ax.vlines(domain.spots, low, high, colour(index), linewidth=4, alpha=0.25)
                ax.plot(
                    domain.spots,
                    y,
                    "D",
                    color=colour(index),
                    markersize=4,
                    alpha=style["alpha"],
                )
        if len(domain.spots):
            ax.axvline(domain.divide, color=MUTED, linewidth=0.6, linestyle=":")
        if density.any():
            along = ax.get_xaxis_transform()
            ax.stairs(density, domain.edges, fill=True, color=FAINT, transform=along)
        ax.axhline(0, color=MUTED, linewidth=0.6, zorder=1)
        places, labels = domain.ticks()
        ax.set_xticks(places, [printable(label) for label in labels], **PLAIN)
        ax.grid(axis="y", color=FAINT, linewidth=0.4)
        ax.set(xlim=domain.axis.value([-0.01, 1.01]))
        if self._is_marked:
            canvas.ring(ax, self._place, self._reading)

    def _draw_rows(self, ax: Axes, labels: list[str], density: Floats) -> None:
        traces, axis = self.panel.traces, self.panel.domain.axis
        offsets = (np.arange(len(traces)) - (len(traces) - 1) / 2) * 0.75 / len(traces)
        for index, (trace, offset) in enumerate(zip(traces, offsets, strict=True)):
            style, places = self._style(index), trace.x + offset
            style["linestyle"] = ""
            ax.hlines(places, 0, trace.y, color=colour(index), linewidth=0.7, alpha=0.45)
            ax.plot(trace.y, places, markersize=4.5 if len(traces) == 1 else 3.5, **style)
            if trace.spread is not None:
                band = (trace.y - trace.spread, trace.y + trace.spread)
                ax.hlines(places, *band, color=colour(index), linewidth=4, alpha=0.25)
            if trace is self._taken:
                canvas.ring(ax, self._reading, self._place + offset)
        if density.any():
            ax.barh(traces[0].x, density, 0.7, color=FAINT, transform=ax.get_yaxis_transform())
        ax.axvline(0, color=MUTED, linewidth=0.6, zorder=1)
        ax.set_yticks(traces[0].x, labels, **PLAIN)
        ax.grid(axis="x", color=FAINT, linewidth=0.4)
        ax.set_ylim(axis.hi, axis.lo)

    def _level_labels(self, width: float) -> list[str]:
        domain = self.panel.domain
        levels = domain.levels if domain.layout == "rows" else []
        return [canvas.wrapped(level, width * 0.52) for level in levels]

    def _style(self, index: int) -> dict[str, Any]:
        """With a row marked, the curves that it does not read fade."""
        trace = self.panel.traces[index]
        alpha = 1.0 if self.at is None or trace is self._taken else 0.3
        return canvas.series_style(index) | {"alpha": alpha, "label": trace.label}

    @property
    def _taken(self) -> Trace | None:
        """The curve that the marked row reads, if it is in this panel."""
        if self.at is None:
            return None
        wanted = self.at.output, self.at.contributions[self.panel.term.index].region
        return next((t for t in self.panel.traces if (t.output, t.region.index) == wanted), None)

    @property
    def _is_marked(self) -> bool:
        """A row may read a fallback curve that is not drawn, since no training row took it."""
        if self.at is None:
            return False
        term = self.panel.term
        drawn = [region.index for region in term.regions()]
        return self._taken is not None or self.at.contributions[term.index].region not in drawn

    @property
    def _reading(self) -> float:
        assert self.at is not None
        return self.at.term_values[self.panel.term.index]

    @property
    def _place(self) -> float:
        assert self.at is not None
        return self.panel.domain.place(self.at.contributions[self.panel.term.index].coded)
