"""The figure of a model's terms: which panels it has, and where they go."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.analysis.explanation import Explanation, explain
from calm_service.analysis.profile import FeatureProfile, ModelProfile, PairProfile
from calm_service.errors import InputError
from calm_service.render.captions import curve_key
from calm_service.render.heat_map import heat_map
from calm_service.render.panel import panels
from calm_service.render.plots import canvas
from calm_service.render.plots.grid import arrange
from calm_service.render.plots.heat_map import HeatMapPlot
from calm_service.render.plots.lines import MOST_ROWS, CurvePlot
from calm_service.scoring.predictor import Predictor


@dataclass(frozen=True)
class CurveOptions:
    """The arguments of `Model.plot_curves` that choose and arrange its panels."""

    features: str | int | Sequence[str | int] | None
    at: Any
    output: int | None
    ncols: int
    share_y: bool
    max_features: int | None


def plot_curves(
    predictor: Predictor, options: CurveOptions, ax: Axes | Sequence[Axes] | None, show_plot: bool
) -> Any:
    """Draw a panel for each chosen feature, and a heat map for each chosen pair."""
    profile, keys = ModelProfile(predictor), options.features
    is_single = isinstance(keys, str | int | np.integer)
    if keys is None:
        terms = sorted(profile.terms, key=lambda term: -term.importance)[: options.max_features]
    else:
        terms = [profile.term(key) for key in np.ravel(np.array(keys, dtype=object))]
    if not terms or options.ncols < 1:
        raise InputError("plot_curves needs at least one feature and one column")
    outputs = _outputs(profile, options.output)
    at = None if options.at is None else explain(predictor, options.at, options.output)
    plots = [plot for term in terms for plot in _plots(term, outputs, at, keys is not None)]
    if ax is None:
        frames = [plot.frame(7.0 if len(plots) == 1 else 3.8) for plot in plots]
        caption = curve_key(profile, len(outputs))
        if 1 < len(terms) < len(profile.terms):
            caption = f"{len(terms)} of {len(profile.terms):,} terms. {caption}"
        axes = arrange(frames, min(options.ncols, len(plots)), caption)
    else:
        axes = canvas.given_axes(ax, len(plots))
        frames = [p.frame(a.bbox.width / a.figure.dpi) for p, a in zip(plots, axes, strict=True)]
    shared = np.concatenate([plot.heights for plot in plots])
    for plot, frame, each in zip(plots, frames, axes, strict=True):
        plot.draw(each, frame.width, shared if options.share_y else plot.heights)
        frame.write(each, indented=ax is None)
    drawn = axes[0] if is_single and len(axes) == 1 else np.array(axes)
    return canvas.finished(drawn, show_plot, ax is not None)


def _outputs(profile: ModelProfile, output: int | None) -> dict[int, Any]:
    labels = dict(enumerate(profile.output_labels))
    if output is None:
        return labels
    if output not in labels:
        raise InputError(f"output must be an index from 0 to {len(labels) - 1}, but is {output!r}")
    return {output: labels[output]}


def _plots(
    term: FeatureProfile | PairProfile, outputs: dict[int, Any], at: Explanation | None, named: bool
) -> Sequence[CurvePlot | HeatMapPlot]:
    row = None if at is None else np.array([each.coded for each in at.contributions])
    if isinstance(term, FeatureProfile):
        include = np.nan if row is None else row[term.index]
        return [
            CurvePlot(panel.as_drawn(), at) for panel in panels(term, outputs, MOST_ROWS, include)
        ]
    # A map for each class would crowd out the other terms, unless the pair was asked for.
    chosen = list(outputs) if named else [max(outputs, key=term.sizes.__getitem__)]
    return [
        HeatMapPlot(heat_map(term, output, row=row), outputs[output], at)
        for output in (chosen if at is None else [at.output])
    ]
