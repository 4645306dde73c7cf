"""The rows that a model is examined on, as columns that can be read one at a time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from calm_service.data.columns import TableLike, column_names, select_columns
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature
from calm_service.definition.summary import FeatureSummary
from calm_service.scoring.predictor import Predictor


def named_columns(predictor: Predictor, X: TableLike, spare: int = 0) -> dict[str, Any]:
    """Return the model's inputs by name. An array may have `spare` more columns at its end."""
    _, columns = select_columns(X, predictor.input_names, spare)
    each = columns.T if isinstance(columns, np.ndarray) else columns
    return dict(zip(predictor.input_names, each, strict=False))


def row_as_table(x: Any) -> TableLike:
    """Turn a dict, Series or sequence of one row's values into a table. A table is kept."""
    if isinstance(x, Mapping) or (hasattr(x, "items") and column_names(x) is None):
        return {name: [value] if np.ndim(value) == 0 else value for name, value in x.items()}
    if column_names(x) is None and np.ndim(x) == 1:
        return x[None] if isinstance(x, np.ndarray) else [list(x)]
    return x


def effective_rows(weights: Floats) -> float:
    """Return how many rows of equal weight would give as precise a mean, by Kish's formula."""
    scaled = weights / weights.max()
    return float(scaled.sum() ** 2 / (scaled @ scaled))


def pooled_share(feature: Feature, summary: FeatureSummary | None) -> float:
    """Return the share of training rows whose levels were too rare for the model to name."""
    if feature.levels is None or summary is None:
        return 0.0
    rest = 1 - float(summary.histogram.sum()) - summary.missing_share
    return rest if rest > 1e-9 else 0.0
