"""A model's predictions beside the labels, from which accuracy and reliability are measured."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.outcomes import Outcomes
from calm_service.analysis.rows import named_columns
from calm_service.calibration.categories import distinct_values
from calm_service.calibration.events import flat, numbers
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.levels import level_places
from calm_service.definition.schema import Feature
from calm_service.errors import InputError, quoted
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import Options

# A variance needs the squares of the weights, which must not underflow.
_LEAST_WEIGHT = 1e-60


@dataclass(frozen=True)
class ScoredRows:
    """A table, with what a model predicts for it.

    Attributes
    ----------
    predictor : Predictor
        The model.
    columns : dict
        Its inputs by name.
    predicted : ndarray
        The probabilities, or the predictions for one unit of exposure.
    exposure : ndarray
        Each row's exposure, which is 1 where the model has none.
    weights : ndarray
        Each row's weight, over the largest.
    unseen : dict of str to int
        The count of unseen levels in each column that has any.
    """

    predictor: Predictor
    columns: dict[str, Any]
    predicted: Floats
    exposure: Floats
    weights: Floats
    unseen: dict[str, int]

    @classmethod
    def of(cls, predictor: Predictor, X: TableLike, weights: Floats | None = None) -> "ScoredRows":
        """Score `X`. Each of the `weights` is already checked."""
        columns = named_columns(predictor, X)
        scores = predictor.score(columns, Options())
        exposure = np.ones(len(scores))
        if weights is not None and len(weights) != len(scores):
            raise InputError(f"there are {len(weights):,} weights for {len(scores):,} rows")
        if weights is None or not len(weights):
            weights = exposure
        else:
            weights = np.where(weights > 0, np.maximum(weights / weights.max(), _LEAST_WEIGHT), 0)
        if name := predictor.definition.inputs.exposure:
            # Dividing by the exposure would part equal rates by a rounding error.
            scores = predictor.score(columns | {name: exposure}, Options())
            exposure = numbers(columns[name], name)
        predicted = scores.prediction if scores.probability is None else scores.probability
        return cls(predictor, columns, predicted, exposure, weights, scores.unseen)


@dataclass(frozen=True)
class Evaluation:
    """Predictions and labels, for the rows of a table that have a label.

    Attributes
    ----------
    predictor : Predictor
        The model.
    columns : dict
        Its inputs by name, with all the rows.
    labelled : ndarray of bool
        Which of those rows have a label, a weight and an exposure.
    labels : ndarray
        The labelled rows' values or, for a classifier, their indexes in `classes`.
    predictions : dict of str to ndarray
        Their probabilities, or values for one unit of exposure: the model's, before and after
        calibration where it has a calibrator, and then each rival's.
    unseen : dict of str to int
        The count of unseen levels in each column that has any.
    weights, exposure : ndarray
        Each labelled row's weight, over the largest, and its exposure.
    left_out : dict of str to int
        How many other rows there are, by the cause.
    """

    predictor: Predictor
    columns: dict[str, Any]
    labelled: Booleans
    labels: Floats
    predictions: dict[str, Floats]
    unseen: dict[str, int]
    weights: Floats
    exposure: Floats
    left_out: dict[str, int]

    def outcomes(self, stage: str | None = None) -> Outcomes:
        """The labels beside one set of `predictions`, by default the model's final ones."""
        stage = stage or ("model" if self.predictor.calibrator is None else "after")
        deviance = Deviance.of(self.predictor.definition)
        return Outcomes(self.labels, self.predictions[stage], self.weights, self.exposure, deviance)


def evaluate(
    predictor: Predictor,
    X: TableLike,
    y: Any,
    *,
    label: str = "y",
    rivals: Mapping[str, Floats] | None = None,
    weights: Floats | None = None,
) -> Evaluation:
    """Score `X`, and set the predictions beside the labels `y`.

    Errors call the labels `label`. `rivals` are other models' predictions for the same rows,
    shaped as `Scores.probability` for a classifier and as `Scores.prediction` otherwise.
    `weights` are already checked.
    """
    return evaluate_scored(ScoredRows.of(predictor, X, weights), y, label, rivals)


def evaluate_scored(
    scored: ScoredRows, y: Any, label: str, rivals: Mapping[str, Floats] | None = None
) -> Evaluation:
    """The same for rows that are scored already."""
    predictor, rows, exposure = scored.predictor, len(scored.predicted), scored.exposure
    labels = _coded_labels(y, Feature(label, predictor.definition.classes))
    if len(labels) != rows or not rows:
        raise InputError(
            f"rows with a label each are needed, but X has {rows:,} "
            f"and {quoted(label)} has {len(labels):,}"
        )
    labelled, left_out = _usable_rows(scored, labels, label)
    stages = {"model": scored.predicted}
    if predictor.calibrator is not None:
        raw = ScoredRows.of(predictor.with_calibrator(None, None), scored.columns)
        stages = {"before calibration": raw.predicted, "after": scored.predicted}
    predictions = {name: each[labelled] for name, each in stages.items()}
    for name, each in (rivals or {}).items():
        predictions[name] = (each[labelled].T / exposure[labelled]).T
    return Evaluation(
        predictor,
        scored.columns,
        labelled,
        labels[labelled],
        predictions,
        scored.unseen,
        scored.weights[labelled],
        exposure[labelled],
        left_out,
    )


def _usable_rows(scored: ScoredRows, labels: Floats, label: str) -> tuple[Booleans, dict[str, int]]:
    """Which rows count, and how many do not for each cause. A label that cannot be is refused."""
    definition, usable, left_out = scored.predictor.definition, ~np.isnan(labels), {}
    if not usable.any():
        raise InputError(f"{quoted(label)} is missing in every row", column=label)
    left_out["without a label"] = int((~usable).sum())
    left_out["with the weight 0"] = int((usable & (scored.weights == 0)).sum())
    usable &= scored.weights > 0
    is_idle = usable & (scored.exposure == 0)
    if (is_wrong := is_idle & (labels != 0)).any():
        row, exposure = int(is_wrong.argmax()), quoted(definition.inputs.exposure)
        raise InputError(f"{quoted(label)} is {labels[row]:g}, but {exposure} is 0", row, label)
    left_out["with no exposure"] = int(is_idle.sum())
    usable &= ~is_idle
    deviance = Deviance.of(definition)
    is_wrong, allowed = deviance.refused(labels)
    if (is_wrong := is_wrong & usable).any():
        row = int(is_wrong.argmax())
        reason = (
            f"must be {allowed} for this model's loss ({deviance.name}), but is {labels[row]:g}"
        )
        raise InputError(f"{quoted(label)} {reason}", row, label)
    if not usable.any():
        cause = "no exposure" if is_idle.any() else "the weight 0"
        raise InputError(f"every labelled row has {cause}")
    return usable, {cause: count for cause, count in left_out.items() if count}


def _coded_labels(y: Any, target: Feature) -> Floats:
    """A class becomes its index, a number stays as it is, and a missing label is NaN."""
    name, column = target.name, flat(y)
    coded = encode({name: column}, [target])[:, 0]
    if len(bad := np.flatnonzero(np.isinf(coded))):
        row, reason = int(bad[0]), "needs a finite number"
        if target.levels is not None:
            values, indices = distinct_values(column)
            *others, last = map(quoted, target.levels)
            reason = f"must be {', '.join(others)} or {last}, but is {quoted(values[indices[row]])}"
        raise InputError(f"{quoted(name)} {reason}", row, name)
    if target.levels is None:
        return coded
    return np.where(np.isnan(coded), np.nan, level_places(target, coded))
