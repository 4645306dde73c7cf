"""Figures with their intervals, as the cells of a table and as JSON."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from calm_service.analysis.intervals import Estimate
from calm_service.render.document import Bounded
from calm_service.render.numbers import column_format

UNDEFINED = "n/a"


def figure_words(value: float, form: str) -> str:
    """Write a figure that may be undefined. A ratio far out of its column's range is kept short."""
    if math.isnan(value):
        return UNDEFINED
    words = format(value, form)
    return words if len(words) <= 15 else f"{value:.3g}"


def estimate_cell(estimate: Estimate | None, form: str) -> str | Bounded:
    """Write a figure, with its interval if it has one."""
    if estimate is None:
        return UNDEFINED
    value, low, high = (figure_words(v, form) for v in vars(estimate).values())
    return value if UNDEFINED in (value, low, high) else Bounded(value, f"{low} to {high}")


def estimate_words(estimate: Estimate, form: str) -> str:
    """Write the same within a sentence."""
    cell = estimate_cell(estimate, form)
    return cell if isinstance(cell, str) else cell.text()


def mean_format(means: Iterable[float], are_shares: bool) -> str:
    """Choose one format for some groups' mean outcomes."""
    if not are_shares:
        return column_format(means)
    largest = max((mean for mean in means if mean > 0), default=1.0)
    return f".{min(max(-math.floor(math.log10(largest)), 1), 6)}%"


def measure_format(name: str, values: Iterable[float]) -> str:
    """Choose the format of one of the `Measures`."""
    if name in ("AUC", "Gini", "KS", "R²", "deviance explained"):
        return "z.3f"
    return ".2f" if name == "lift" else column_format(values)


def as_json(value: Any) -> Any:
    """Turn dataclasses and arrays into dicts and lists, and what is not finite into `None`."""
    if is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, Mapping):
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
