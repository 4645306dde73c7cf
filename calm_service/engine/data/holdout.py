"""An estimator's score on rows that it has not seen, beside the plain additive model's."""

import sys
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.engine.data.training import TrainingData
from calm_service.errors import InputWarning
from calm_service.extras import needs_extra

with needs_extra("fit"):
    from sklearn import metrics
    from sklearn.base import clone

# Fewer held-out rows than this say nothing.
_LEAST_ROWS = 4


@dataclass(frozen=True)
class HeldOut:
    """Each model's measures by name, on so many `rows`. A counted row is as many as it counts."""

    rows: int
    calm: dict[str, float]
    additive: dict[str, float]


def score_held_out(estimator: Any, X: Any, data: TrainingData, share: float) -> HeldOut | None:
    """Fit clones of `estimator` on all but `share` of the Arrow table `X`, which `data` holds."""
    X = X if data.kept is None else X.filter(data.kept)
    held = data.cases.held_out_shares(share, np.random.default_rng(estimator.random_state))
    cases = np.ones(len(held)) if data.counts is None else data.counts
    held_cases, fitted = (held * cases).round(), held < 1
    if data.target and data.target.outputs > 1:
        # A class with no row left to fit on could not be predicted at all.
        absent = ~np.isin(data.y, data.y[fitted])
        held[absent], held_cases[absent], fitted[absent] = 0, 0, True
    too_few = min(held_cases.sum(), (cases - held_cases).sum()) < _LEAST_ROWS
    if too_few or (data.task == "classification" and not np.ptp(data.y[fitted])):
        return None
    power = data.target.power if data.target else None
    if power is not None and not data.y[fitted].any():
        return None

    rows = int(held_cases.sum())
    if estimator.verbose:
        print(f"Fitting again without {rows:,} rows, to score on them", file=sys.stderr)
    weights = data.weights if data.counts is None else cases - held_cases
    keys = {"sample_weight": weights, "groups": data.groups, "time": data.time}
    # Where one group or one time is left, it tells no rows apart.
    given = {k: v[fitted] for k, v in keys.items() if v is not None and np.ptp(v[fitted])}
    measure = _classifier_measures if data.task == "classification" else _regressor_measures
    if power is not None:
        unit = "exposure" if data.target and data.target.exposure else "row"
        measure = partial(_log_link_measures, power=power, unit=unit)
    # The fit numbers only the classes that it is given.
    y = np.unique(data.y, return_inverse=True)[1] if data.task == "classification" else data.y
    scored, measures = held > 0, []
    for changes in ({}, {"partitions": {}, "verbose": 0}):
        with warnings.catch_warnings():
            # The parameters of the search have no part in a fit with no regions.
            warnings.filterwarnings("ignore", r"\w+ is not used when partitions are given")
            # A rare level may lie in the held-out rows alone.
            warnings.simplefilter("ignore", InputWarning)
            model = clone(estimator).set_params(**changes)
            model.fit(X.filter(fitted), y[fitted], **given)
            scores = model.predict_score(X.filter(scored))
        sizes = data.target.exposure.values[scored] if data.target and data.target.exposure else 1
        counted = (held * data.row_weights)[scored] * sizes
        measures.append(measure(y[scored] / sizes, scores / sizes, counted))
    return HeldOut(rows, *measures)


def _regressor_measures(y: Floats, value: Floats, weights: Floats) -> dict[str, float]:
    return {
        "RMSE": metrics.root_mean_squared_error(y, value, sample_weight=weights),
        "R²": metrics.r2_score(y, value, sample_weight=weights),
    }


def _log_link_measures(
    y: Floats, rate: Floats, weights: Floats, power: float, unit: str
) -> dict[str, float]:
    """Of rates, with their exposures among the `weights`."""
    given = {"sample_weight": weights, "power": power}
    measures = {f"deviance per {unit}": metrics.mean_tweedie_deviance(y, rate, **given)}
    if np.ptp(y):
        measures["deviance explained"] = metrics.d2_tweedie_score(y, rate, **given)
    return measures | {"actual / predicted": float(weights @ y / (weights @ rate))}


def _classifier_measures(y: Floats, chance: Floats, weights: Floats) -> dict[str, float]:
    likeliest = chance > 0.5 if chance.ndim == 1 else chance.argmax(axis=1)
    labels = np.arange(2 if chance.ndim == 1 else chance.shape[1])
    return {
        "accuracy": metrics.accuracy_score(y, likeliest, sample_weight=weights),
        "log loss": metrics.log_loss(y, chance.clip(0, 1), sample_weight=weights, labels=labels),
    }
