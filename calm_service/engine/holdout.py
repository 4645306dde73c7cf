"""An estimator's score on rows that it has not seen, beside the plain additive model's."""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.errors import InputWarning
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats

with needs_extra("fit"):
    from sklearn import metrics
    from sklearn.base import clone, is_classifier

# Fewer held-out rows than this say nothing.
_LEAST_ROWS = 4


@dataclass(frozen=True)
class HeldOut:
    """Each model's measures, by name."""

    rows: int
    calm: dict[str, float]
    additive: dict[str, float]


def score_held_out(
    estimator: Any, X: Any, y: Any, weights: Floats | None, share: float
) -> HeldOut | None:
    """Fit a clone of the fitted `estimator` on all but `share` of the Arrow table `X`."""
    classifying = is_classifier(estimator)
    truth = np.asarray(y == estimator.classes_[1] if classifying else y, dtype=np.float64)
    counted = np.ones(len(truth), dtype=bool) if weights is None else weights > 0
    order = np.random.default_rng(estimator.random_state).permutation(np.flatnonzero(counted))
    held = np.zeros(len(truth), dtype=bool)
    for group in [order[truth[order] == label] for label in (0, 1)] if classifying else [order]:
        # Rounded down, so that each class keeps a row to fit on.
        held[group[: int(share * len(group))]] = True
    if min(held.sum(), (counted & ~held).sum()) < _LEAST_ROWS:
        return None

    if estimator.verbose:
        print(f"Fitting again without {held.sum():,} rows, to score on them", file=sys.stderr)
    kept, own = (None, None) if weights is None else (weights[~held], weights[held])
    second = clone(estimator).fit(X.filter(~held), y[~held], kept)
    additive = second._with_rows().additive
    measure = _classifier_measures if classifying else _regressor_measures
    with warnings.catch_warnings():
        # A rare level may lie in the held-out rows alone.
        warnings.simplefilter("ignore", InputWarning)
        scores = [model.predict_score(X.filter(held)) for model in (second, additive)]
    return HeldOut(int(held.sum()), *(measure(truth[held], score, own) for score in scores))


def _regressor_measures(y: Floats, value: Floats, weights: Floats | None) -> dict[str, float]:
    return {
        "RMSE": metrics.root_mean_squared_error(y, value, sample_weight=weights),
        "R²": metrics.r2_score(y, value, sample_weight=weights),
    }


def _classifier_measures(y: Floats, chance: Floats, weights: Floats | None) -> dict[str, float]:
    return {
        "accuracy": metrics.accuracy_score(y, chance > 0.5, sample_weight=weights),
        "log loss": metrics.log_loss(y, chance.clip(0, 1), sample_weight=weights, labels=[0, 1]),
    }
