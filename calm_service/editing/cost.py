"""What simplifying a model costs."""

from dataclasses import dataclass

import numpy as np

from calm_service.analysis.accuracy import measure_accuracy
from calm_service.analysis.evaluation import evaluate
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Schema
from calm_service.definition.special import ordinary_steps
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Options

_FEWEST_ROWS = 20


@dataclass(frozen=True)
class SimplifyingCost:
    """Each model's measures of accuracy by name, and how far the raw scores move."""

    full: dict[str, float]
    simplified: dict[str, float]
    mean_move: float
    largest_move: float


def measure_cost(
    full: Predictor, simplified: Predictor, X: TableLike, label: str | None, weights: Floats | None
) -> SimplifyingCost:
    """On the rows `X`, with labels in its column `label`. Neither model is calibrated here."""
    models = [model.with_calibrator(None, None) for model in (full, simplified)]
    before, after = (model.score(X, Options()).score for model in models)
    moves = np.abs(after - before).reshape(len(before), -1)
    measures = [
        measure_accuracy(evaluate(model, X, X[label], label=label, weights=weights))["model"]
        if label
        else {}
        for model in models
    ]
    mean = float(np.average(moves.mean(axis=1), weights=weights))
    return SimplifyingCost(measures[0], measures[1], mean, float(moves.max()))


def held_out_rows(
    X: TableLike, schema: Schema, weights: Floats | None, share: float
) -> Booleans | None:
    """A fixed `share` of the rows, with equal ones kept together. `None` if they are too few."""
    coded = np.ascontiguousarray(encode(X, schema))
    distinct, copies = np.unique(coded.view(f"V{coded[0].nbytes}").ravel(), return_inverse=True)
    held = (np.random.default_rng(0).permutation(len(distinct)) < share * len(distinct))[copies]
    counted = held if weights is None else held[weights > 0]
    return held if min(counted.sum(), (~counted).sum()) >= _FEWEST_ROWS else None


def count_bands(definition: Definition) -> int:
    """The steps, knots and distinct levels' values of all curves, and the cells of all pairs."""
    count = 0
    for terms in definition.terms:
        for curve in (curve for term in terms.features for curve in term.curves):
            y = ordinary_steps(curve)[1] if curve.kind == "step" else curve.y
            count += len(np.unique(y) if curve.kind == "levels" else y)
        count += sum(pair.values.size for pair in terms.pairs)
    return count
