"""Bar charts with a row for each feature: importance, and one prediction's waterfall."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.analysis.explanation import explain
from calm_service.analysis.profile import FeatureProfile, ModelProfile
from calm_service.render.axis import Axis
from calm_service.render.captions import importance_meaning, importance_name
from calm_service.render.explanation import (
    LedgerEntry,
    amount_format,
    headline,
    later_factors,
    ledger,
    total,
    unit,
)
from calm_service.render.factors import (
    exponential_ticks,
    term_amount,
    term_size,
    term_ticks,
)
from calm_service.render.numbers import column_format, counted
from calm_service.render.palette import DOWN, FAINT, INK, MUTED, UP
from calm_service.render.plots import canvas
from calm_service.render.plots.canvas import BOLD_TITLE, PLAIN, SMALL, TITLE
from calm_service.scoring.predictor import Predictor

_LABEL_WIDTH, _BARS_WIDTH = 3.6, 4.6


def plot_importance(
    predictor: Predictor, max_features: int | None, ax: Axes | None, show_plot: bool
) -> Any:
    """Draw a bar for each of the most important features."""
    profile = ModelProfile(predictor)
    shown = profile.ranked_features[:max_features]
    title = f"Features by {importance_name(profile)}"
    if len(shown) < len(profile.features):
        title += f": the first {len(shown)} of {counted(len(profile.features), 'feature')}"
    labels = [[feature.name, _conditioning(feature)] for feature in shown]
    link, foot = profile.definition.link, importance_meaning(profile)
    axes, places = _rows(labels, title, foot + ", as a factor" * (link == "log"), ax)
    lengths = [feature.importance for feature in shown]
    form = column_format(lengths)
    axes.barh(places, lengths, 0.14, color=DOWN)
    for place, length in zip(places, lengths, strict=True):
        _beside(axes, term_size(length, link, form), length, place)
    span = Axis(0, (max(lengths, default=0) or 1) * 1.16)
    _scale(axes, span, term_ticks(span, link, 7))
    return canvas.finished(axes, show_plot, ax is not None)


def plot_prediction(
    predictor: Predictor, x: Any, max_features: int | None, ax: Axes | None, show_plot: bool
) -> Any:
    """Draw the contributions to one row's score as a waterfall from the baseline."""
    explanation = explain(predictor, x)
    form, entries = amount_format(explanation), ledger(explanation, max_features)
    link = explanation.definition.link
    later = later_factors(explanation) if link == "log" else []
    entries += later
    last = ["prediction" if later else "product" if link == "log" else "score"]
    labels = [["baseline"], *([entry.label, _detail(entry)] for entry in entries), last]
    foot = unit(explanation)
    if explanation.exposure is not None:
        foot += ", until the exposure is applied"
    axes, places = _rows(labels, headline(explanation), foot, ax)
    # An exposure of 0 has no place on a logarithmic axis, so it is only written.
    amounts = [
        0.0 if entry in later and np.isinf(entry.amount) else entry.amount for entry in entries
    ]
    totals = np.cumsum([explanation.baseline, *amounts])
    colours = [UP if amount > 0 else DOWN for amount in amounts]
    axes.barh(places[1:-1], amounts, 0.14, left=totals[:-1], color=colours)
    axes.vlines(totals, places[:-1], places[1:], color=MUTED, linewidth=0.6)
    for place, entry, end in zip(
        places[1:-1], entries, np.maximum(totals[:-1], totals[1:]), strict=True
    ):
        _beside(axes, term_amount(entry.amount, link, form), end, place)
    result = explanation.score + sum(entry.amount for entry in later)
    for index, value in ((0, explanation.baseline), (-1, result)):
        axes.plot(totals[index], places[index], "D", color=INK, markersize=5)
        _beside(axes, total(value, link, form), totals[index], places[index]).set_fontweight("bold")
    span = Axis.around(totals, margin=0.04)
    span = Axis(span.lo, span.hi + (span.hi - span.lo) * 0.18)
    _scale(axes, span, exponential_ticks(span, 7) if link == "log" else span.ticks(7))
    return canvas.finished(axes, show_plot, ax is not None)


def _conditioning(feature: FeatureProfile) -> str:
    return f"by {', '.join(feature.conditioning)}" if feature.conditioning else ""


def _detail(entry: LedgerEntry) -> str:
    return f"when {entry.rule}" if entry.rule else ", ".join(m.label for m in entry.members)


def _rows(
    labels: Sequence[Sequence[str]], title: str, foot: str, ax: Axes | None
) -> tuple[Axes, list[float]]:
    """Make axes with a row as tall as each label, and return the rows' places in inches too."""
    texts = ["\n".join(canvas.wrapped(p, _LABEL_WIDTH) for p in parts if p) for parts in labels]
    heights = np.array([canvas.height_of(text) + 0.1 for text in texts])
    places = (np.cumsum(heights) - heights / 2).tolist()
    title = canvas.wrapped(title, _BARS_WIDTH, BOLD_TITLE)
    foot = canvas.wrapped(foot, _BARS_WIDTH)
    width = max(map(canvas.width_of, texts), default=0) + _BARS_WIDTH + 0.3
    height = heights.sum() + canvas.height_of(title + "\n" + foot) * TITLE / SMALL + 0.45
    axes = canvas.one_axes(ax, width, height)
    axes.set_yticks(places, texts, **PLAIN)
    axes.set_ylim(heights.sum() or 1, 0)
    axes.set_title(title, loc="left", size=TITLE, weight="bold", color=INK, **PLAIN)
    axes.set_xlabel(foot, size=SMALL, color=MUTED, **PLAIN)
    return axes, places


def _scale(ax: Axes, axis: Axis, ticks: tuple[list[float], list[str]]) -> None:
    ax.set_xticks(*ticks)
    ax.set_xlim(axis.lo, axis.hi)
    ax.grid(axis="x", color=FAINT, linewidth=0.4)


def _beside(ax: Axes, text: str, x: float, y: float) -> Any:
    return ax.annotate(
        text, (x, y), (5, 0), textcoords="offset points", va="center", size=SMALL, color=INK
    )
