"""Whether probabilities mean what they say, overall and by category."""

from dataclasses import dataclass

import numpy as np

from calm_service.analysis.categories import row_categories
from calm_service.analysis.evaluation import Evaluation
from calm_service.analysis.profile import ModelProfile
from calm_service.calibration.metrics import calibration_error, quantile_bins
from calm_service.definition.arrays import Floats
from calm_service.errors import ModelError

_MOST_BINS, _LEAST_ROWS_A_BIN = 10, 30


@dataclass(frozen=True)
class ReliabilityLine:
    """For each bin of rows, the mean probability of an event and how often the event came.

    `name` says whose probabilities they are, and `error` is their calibration error.
    """

    name: str
    predicted: Floats
    observed: Floats
    error: float


@dataclass(frozen=True)
class Reliability:
    """A line for each set of predictions, over the `rows` of the category `name`.

    With `many_classes`, the event is that the predicted class is the right one. Otherwise it
    is the positive class.
    """

    name: str
    rows: int
    many_classes: bool
    lines: list[ReliabilityLine]


def measure_reliability(
    evaluation: Evaluation, by: str | None, max_categories: int | None
) -> list[Reliability]:
    """Measure all the rows, and then each of the largest categories.

    The categories are the levels of the feature `by`, or else the calibrator's.
    """
    profile, labels = ModelProfile(evaluation.predictor), evaluation.labels
    if profile.definition.classes is None:
        raise ModelError("a regressor has no probabilities, so it has no reliability diagram")
    subsets = [("All", np.arange(len(labels)))]
    if categories := row_categories(profile, evaluation.columns, by):
        places = categories.places[evaluation.labelled]
        counts = np.bincount(places)
        largest = np.argsort(-counts, kind="stable")[:max_categories]
        subsets += [
            (categories.names[c], np.flatnonzero(places == c)) for c in largest if counts[c]
        ]
    return [
        Reliability(
            name,
            len(rows),
            len(profile.definition.terms) > 1,
            [
                _line(
                    stage, *forecasts(probabilities[rows], labels[rows]), evaluation.weights[rows]
                )
                for stage, probabilities in evaluation.predictions.items()
            ],
        )
        for name, rows in subsets
    ]


def forecasts(probabilities: Floats, labels: Floats) -> tuple[Floats, Floats]:
    """Return each row's probability of one event, and 1 or 0 for whether it came."""
    if probabilities.ndim == 1:
        return probabilities, labels
    return probabilities.max(axis=1), (probabilities.argmax(axis=1) == labels).astype(np.float64)


def _line(name: str, probability: Floats, came: Floats, weights: Floats) -> ReliabilityLine:
    count = int(np.clip(len(came) // _LEAST_ROWS_A_BIN, 1, _MOST_BINS))
    _, bins = np.unique(quantile_bins(probability, weights, count), return_inverse=True)
    totals = np.bincount(bins, weights)
    predicted, observed = (np.bincount(bins, weights * v) / totals for v in (probability, came))
    return ReliabilityLine(name, predicted, observed, calibration_error(probability, came, weights))
