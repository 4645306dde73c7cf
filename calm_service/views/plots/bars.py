"""Bar charts with a row for each feature: importance, and one prediction's waterfall."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from calm_service.model.rules import conditioning_features
from calm_service.views.axis import Axis
from calm_service.views.card import FeatureCard, ModelCard
from calm_service.views.explanation import Explanation
from calm_service.views.numbers import column_format, counted
from calm_service.views.palette import DOWN, FAINT, INK, MUTED, UP
from calm_service.views.plots import canvas
from calm_service.views.plots.canvas import PLAIN, SMALL, TITLE

_LABEL_WIDTH, _BARS_WIDTH = 3.6, 4.6


def plot_importance(
    card: ModelCard, max_features: int | None, ax: Axes | None, show_plot: bool
) -> Any:
    shown = card.ranked[:max_features]
    title = "Features by " + card.importance_name
    if len(shown) < len(card.ranked):
        title += f": the first {len(shown)} of {counted(len(card.ranked), 'feature')}"
    labels = [[feature.name, _conditioning(feature)] for feature in shown]
    axes, places = _rows(labels, title, card.importance_meaning, ax)
    lengths = [feature.importance for feature in shown]
    form = column_format(lengths)
    axes.barh(places, lengths, 0.14, color=DOWN)
    for place, length in zip(places, lengths, strict=True):
        _beside(axes, format(length, form), length, place)
    _scale(axes, Axis(0, (max(lengths, default=0) or 1) * 1.16))
    return canvas.finished(axes, show_plot, ax is not None)


def plot_prediction(
    explanation: Explanation, max_features: int | None, ax: Axes | None, show_plot: bool
) -> Any:
    card, form = explanation.card, explanation.amount_format
    lines = explanation.largest(max_features)
    labels = [
        ["intercept"],
        *([label, rule and f"when {rule}"] for label, rule, _ in lines),
        ["score"],
    ]
    axes, places = _rows(labels, explanation.headline, card.unit, ax)
    amounts = [amount for *_, amount in lines]
    totals = np.cumsum([card.terms.intercept, *amounts])
    colours = [UP if amount > 0 else DOWN for amount in amounts]
    axes.barh(places[1:-1], amounts, 0.14, left=totals[:-1], color=colours)
    axes.vlines(totals, places[:-1], places[1:], color=MUTED, linewidth=0.6)
    for place, amount, total in zip(places[1:-1], amounts, totals[1:], strict=True):
        _beside(axes, format(amount, "+" + form), max(total, total - amount), place)
    for place, total in ((places[0], totals[0]), (places[-1], explanation.score)):
        axes.plot(total, place, "D", color=INK, markersize=5)
        _beside(axes, format(total, form), total, place).set_fontweight("bold")
    span = Axis.around(totals, margin=0.04)
    _scale(axes, Axis(span.lo, span.hi + (span.hi - span.lo) * 0.18))
    return canvas.finished(axes, show_plot, ax is not None)


def _conditioning(feature: FeatureCard) -> str:
    names = [feature.schema[j].name for j in conditioning_features(feature.terms.leaves)]
    return f"by {', '.join(names)}" if names else ""


def _rows(
    labels: Sequence[Sequence[str]], title: str, unit: str, ax: Axes | None
) -> tuple[Axes, list[float]]:
    """Axes with a row for each label, as tall as its lines need, and each row's place in inches."""
    texts = ["\n".join(canvas.wrapped(p, _LABEL_WIDTH) for p in parts if p) for parts in labels]
    heights = np.array([canvas.height_of(text) + 0.1 for text in texts])
    places = (np.cumsum(heights) - heights / 2).tolist()
    title, unit = (
        canvas.wrapped(title, _BARS_WIDTH, TITLE * 1.15),
        canvas.wrapped(unit, _BARS_WIDTH),
    )
    width = max(map(canvas.width_of, texts), default=0) + _BARS_WIDTH + 0.3
    height = heights.sum() + canvas.height_of(title + "\n" + unit) * TITLE / SMALL + 0.45
    axes = canvas.one_axes(ax, width, height)
    axes.set_yticks(places, texts, **PLAIN)
    axes.set_ylim(heights.sum() or 1, 0)
    axes.set_title(title, loc="left", size=TITLE, weight="bold", color=INK, **PLAIN)
    axes.set_xlabel(unit, size=SMALL, color=MUTED, **PLAIN)
    return axes, places


def _scale(ax: Axes, axis: Axis) -> None:
    ax.set_xticks(*axis.ticks(7))
    ax.set_xlim(axis.lo, axis.hi)
    ax.grid(axis="x", color=FAINT, linewidth=0.4)


def _beside(ax: Axes, text: str, x: float, y: float) -> Any:
    return ax.annotate(
        text, (x, y), (5, 0), textcoords="offset points", va="center", size=SMALL, color=INK
    )
