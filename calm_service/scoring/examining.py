"""Running a model for its views, which score nothing themselves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.calibration.categories import distinct_values
from calm_service.calibration.events import flat
from calm_service.calibration.metrics import sigmoid
from calm_service.errors import InputError, ModelError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.schema import Feature
from calm_service.model.wording import describe_level
from calm_service.scoring.scores import Scores
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike, column_names, select_columns
from calm_service.views.accuracy import accuracy_section
from calm_service.views.card import ModelCard, level_places
from calm_service.views.document import Section
from calm_service.views.explanation import Explanation, Term
from calm_service.views.numbers import by_column, counted, exact
from calm_service.views.reliability import Reliability, reliability


class Viewable(Protocol):
    """What the views need of a model, whether it is compiled or not."""

    input_names: tuple[str, ...]

    def _card(self) -> ModelCard: ...
    def score_batch(self, X: TableLike, *, contributions: bool = False) -> Scores: ...


def explain(model: Viewable, X: TableLike) -> Explanation:
    card, row = model._card(), named_columns(model, X)
    scores = model.score_batch(row, contributions=True)
    if len(scores) != 1:
        raise InputError(f"one row is needed, but there are {len(scores)}")
    assert scores.contributions is not None
    coded, terms = encode(row, card.schema), []
    present = set(np.flatnonzero(~np.isnan(coded[0])).tolist())
    for feature, value, amount in zip(
        card.features, coded[0], scores.contributions[0], strict=True
    ):
        region = int(feature.terms.regions(coded)[0])
        typed = _value_words(feature.feature, value, row[feature.name][0])
        terms.append(
            Term(feature.name, typed, value, region, feature.rule_words(region, present), amount)
        )
    probability = None if scores.probability is None else float(scores.probability[0])
    before = category = None
    if card.calibrator is not None:
        before = float(sigmoid(scores.score)[0])
        if card.calibrator.by is not None:
            groups, names = _groups(card, row, None)
            category = names[groups[0]]
    score, prediction = float(scores.score[0]), scores.prediction.tolist()[0]
    return Explanation(card, terms, score, prediction, probability, before, category)


def named_columns(model: Viewable, X: TableLike) -> dict[str, Any]:
    """The model's inputs by name, so that some of them can be read without the others."""
    _, columns = select_columns(X, model.input_names)
    each = columns.T if isinstance(columns, np.ndarray) else columns
    return dict(zip(model.input_names, each, strict=True))


class Evaluation:
    """A model's predictions for `X`, beside the labels `y`. Rows without a label are left out."""

    def __init__(self, model: Viewable, X: TableLike, y: Any, label: str = "y") -> None:
        self._card, self._columns = model._card(), named_columns(model, X)
        scores = model.score_batch(self._columns)
        labels = _labels(y, Feature(label, self._card.classes))
        if len(labels) != len(scores) or not len(scores):
            rows, given = counted(len(scores), "row"), counted(len(labels), "label")
            raise InputError(f"rows with a label each are needed, but there are {rows} and {given}")
        self._labelled = ~np.isnan(labels)
        if not self._labelled.any():
            raise InputError(f"{quoted(label)} is missing in every row", column=label)
        self._y, self._unseen = labels[self._labelled], scores.unseen
        final = scores.score if scores.probability is None else scores.probability
        self._stages = {"model": final}
        if self._card.calibrator is not None:
            self._stages = {"before calibration": sigmoid(scores.score), "after": final}

    def _of_labelled(self, predictions: Mapping[str, Floats]) -> dict[str, Floats]:
        return {name: values[self._labelled] for name, values in predictions.items()}

    def accuracy(self, rivals: Mapping[str, Floats]) -> Section:
        predictions, notes = self._of_labelled({**self._stages, **rivals}), []
        if unlabelled := len(self._labelled) - len(self._y):
            notes.append(f"Left out: {counted(unlabelled, 'row')} without a label.")
        if self._unseen:
            notes.append(f"Unseen levels: {by_column(self._unseen)}.")
        section = accuracy_section(predictions, self._y, self._card.classes is not None)
        return replace(section, note=" ".join(notes))

    def reliability(self, by: str | None, max_categories: int | None) -> list[Reliability]:
        if self._card.classes is None:
            raise ModelError("a regressor has no probabilities, so it has no reliability diagram")
        groups, names = _groups(self._card, self._columns, by)
        groups = groups[self._labelled] if names else groups
        return reliability(self._of_labelled(self._stages), self._y, groups, names, max_categories)


def _groups(card: ModelCard, X: TableLike, by: str | None) -> tuple[NDArray[np.intp], list[str]]:
    """Each row's index among the named levels of the feature `by`, else of the calibrator."""
    feature = card.calibrator.category if card.calibrator else None
    if by is not None and (feature is None or by != feature.name):
        feature = card.feature(by).feature
    if feature is None:
        return np.empty(0, np.intp), []
    if feature.levels is None:
        raise InputError(f"{quoted(by)} is a number, and only a category can group rows")
    names = [f"{feature.name} = {describe_level(level)}" for level in feature.levels]
    return level_places(feature, encode(X, [feature])[:, 0]), [*names, f"any other {feature.name}"]


def row_as_table(x: Any) -> TableLike:
    """A dict, Series or sequence of one row's values as a table. A table stays as it is."""
    if isinstance(x, Mapping) or (hasattr(x, "items") and column_names(x) is None):
        return {name: [value] if np.ndim(value) == 0 else value for name, value in x.items()}
    if column_names(x) is None and np.ndim(x) == 1:
        return x[None] if isinstance(x, np.ndarray) else [list(x)]
    return x


def _value_words(feature: Feature, coded: float, cell: Any) -> str:
    if np.isnan(coded):
        return "(missing)"
    if feature.levels is None:
        return exact(coded)
    if np.isinf(coded):
        return f"{cell.as_py() if isinstance(cell, pa.Scalar) else cell} (unseen)"
    return describe_level(feature.levels[feature.codes.tolist().index(coded)])


def _labels(y: Any, target: Feature) -> Floats:
    """Numbers or, for classes, 0 and 1. A missing label is NaN."""
    name, column = target.name, flat(y)
    coded = encode({name: column}, [target])[:, 0]
    if len(bad := np.flatnonzero(np.isinf(coded))):
        row, reason = int(bad[0]), "needs a finite number"
        if target.levels is not None:
            values, indices = distinct_values(column)
            expected = " or ".join(map(quoted, target.levels))
            reason = f"must be {expected}, but is {quoted(values[indices[row]])}"
        raise InputError(f"{quoted(name)} {reason}", row, name)
    if target.levels is None:
        return coded
    return np.where(np.isnan(coded), np.nan, coded == target.codes[1])
