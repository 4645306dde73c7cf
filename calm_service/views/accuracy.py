"""How near predictions came to their labels."""

from collections.abc import Mapping

import numpy as np

from calm_service.calibration.metrics import brier_score, calibration_error, log_loss
from calm_service.model.arrays import Floats
from calm_service.views.document import Section
from calm_service.views.numbers import column_format, counted


def accuracy_section(predictions: Mapping[str, Floats], y: Floats, classifying: bool) -> Section:
    """A column for each of `predictions`: values, or the positive class's probabilities."""
    measure = _of_probabilities if classifying else _of_values
    columns = [measure(predicted, y) for predicted in predictions.values()]
    rows = []
    for name in columns[0]:
        values = [column[name] for column in columns]
        rows.append([name, *(format(value, column_format(values)) for value in values)])
    title = f"Accuracy on {counted(len(y), 'row')}"
    return Section(title, "<" + ">" * len(columns), rows, ["", *predictions])


def _of_values(predicted: Floats, y: Floats) -> dict[str, float]:
    squared = np.mean((predicted - y) ** 2)
    measures = {"RMSE": np.sqrt(squared), "mean absolute error": np.abs(predicted - y).mean()}
    return measures | ({"R²": 1 - squared / y.var()} if y.var() else {})


def _of_probabilities(probability: Floats, y: Floats) -> dict[str, float]:
    positive = y > 0.5
    measures = {"accuracy": float(np.mean((probability > 0.5) == positive))}
    if 0 < positive.sum() < len(y):
        negatives = np.sort(probability[~positive])
        # A tie counts a half, as the mean of the two sides.
        below = np.searchsorted(negatives, probability[positive], "left")
        at_most = np.searchsorted(negatives, probability[positive], "right")
        measures["AUC"] = float(np.mean(below + at_most)) / 2 / len(negatives)
    return measures | {
        "log loss": log_loss(probability, y),
        "Brier score": brier_score(probability, y),
        "calibration error": calibration_error(probability, y),
    }
