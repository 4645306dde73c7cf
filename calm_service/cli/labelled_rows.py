"""The rows that `calm calibrate` fits on: a file's scores, labels, categories and weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.drift import measure_drift
from calm_service.calibration.amounts import read_amounts, read_exposure
from calm_service.calibration.categories import Categories
from calm_service.calibration.events import Events, read_events, read_weights, require
from calm_service.calibration.labels import class_indexes
from calm_service.calibration.many_classes import read_classes
from calm_service.calibration.validation import AmountLoss
from calm_service.data.coding import bad_rows, encode
from calm_service.data.columns import folded, match_names
from calm_service.definition.schema import Feature, Schema
from calm_service.errors import CalmError, InputError, quoted
from calm_service.files.options import TableOptions
from calm_service.files.reading import read_table
from calm_service.model import Model


class ColumnNames(NamedTuple):
    """The names that the flags give. `logits` and their `classes` count only with no model."""

    label: str
    by: str | None
    weight: str | None
    logits: Sequence[str]
    classes: Sequence[Any]


class LabelledRows(NamedTuple):
    """The events that have any weight, and how many were left out for having no exposure.

    Counts and amounts have the `loss` that their model was fitted with.
    """

    names: ColumnNames
    events: Events
    categories: Categories
    classes: Sequence[Any] | None
    unexposed: int
    loss: AmountLoss | None
    are_training_rows: bool


def read_labelled(
    model: Model | None, data: str, options: TableOptions, names: ColumnNames
) -> LabelledRows:
    """Read the file `data`, and score it with `model` or else take its logits."""
    label, by, weight = names.label, names.by, names.weight
    schema = tuple(map(Feature, names.logits)) if model is None else model.definition.inputs.columns
    inputs = [feature.name for feature in schema]
    if folded(label) in map(folded, [*inputs, by or ""]):
        raise CalmError(f"{quoted(label)} cannot be both the label and an input")
    if len(set(map(folded, names.logits))) < len(names.logits):
        raise CalmError("--logit names a column twice")
    extra = [] if by is None or folded(by) in map(folded, inputs) else [by]
    if weight is not None and folded(weight) in map(folded, [label, by or ""]):
        raise CalmError(f"{quoted(weight)} cannot be the weight too")
    # An input, such as an amount, may serve as the weight.
    weight = next((name for name in inputs if folded(name) == folded(weight or "")), weight)
    numeric = [] if weight is None or weight in inputs else [Feature(weight)]
    is_amount = model is not None and model.link == "log"
    numeric, others = ([*numeric, Feature(label)], []) if is_amount else (numeric, [label])
    table = read_table(data, options, (*schema, *numeric), extra=others, categorical=extra)
    weights = None if weight is None else read_weights(table[weight], weight)
    category = None if by is None else table[by] if extra else _levels(table, schema, by)

    classes, unexposed, loss = None if model is None else model.classes, 0, None
    if model is None and len(schema) == 1:
        read = read_events(Categories(), table[inputs[0]], table[label], category, weights)
    elif model is None:
        if faults := bad_rows(table, schema, roles=["logit"] * len(schema)):
            raise faults[0]
        classes = tuple(names.classes) or _classes(table, label, inputs)
        labels = class_indexes(table[label], classes, label)
        read = read_classes(encode(table, schema), labels, category, weights)
    elif classes is None:
        scores, exposure = model.with_calibrator(None).score_batch(table).score, None
        if (name := model.definition.inputs.exposure) is not None:
            exposure = encode(table, [Feature(name)])[:, 0]
            unexposed = int((exposure == 0).sum())
        with _naming_label(label):
            read = read_amounts(scores, encode(table, numeric[-1:]), category, weights, exposure)
            deviance, amounts = Deviance.of(model.definition), read[0].labels
            is_counted, (is_refused, expected) = read[0].weights > 0, deviance.refused(amounts)
            require(~(is_refused & is_counted), amounts, "label", expected)
        loss = AmountLoss(deviance.of_rows, read_exposure(exposure, scores)[is_counted])
    else:
        rest = class_indexes(table[label], classes, label), category, weights
        logits = model.decision_function(table)
        is_many = model.link == "softmax"
        read = read_classes(logits, *rest) if is_many else read_events(Categories(), logits, *rest)
    events, categories = read
    is_seen = model is not None and _are_training_rows(model, table)
    events = events[events.weights > 0]
    return LabelledRows(names, events, categories, classes, unexposed, loss, is_seen)


def _are_training_rows(model: Model, table: pa.Table) -> bool:
    if model.summary is None or model.summary.rows != len(table):
        return False
    return measure_drift(model.with_calibrator(None).predictor, table).is_in_sample


def _levels(table: pa.Table, schema: Schema, by: str) -> list[Any]:
    """An input as the category. Spellings that the model takes for one level are one category."""
    feature = schema[match_names([each.name for each in schema], [by])[0]]
    codes, categories = Categories(feature.levels or ()).extended(table[feature.name])
    by_code = (None, *categories.levels)
    return [by_code[code] for code in codes.tolist()]


def _classes(table: pa.Table, label: str, columns: Sequence[str]) -> tuple[Any, ...]:
    """The labels of the logits in `columns`: their names or their places, as most rows have it."""
    found = {}
    for classes in (tuple(columns), tuple(range(len(columns)))):
        with suppress(InputError):
            found[classes] = np.isfinite(encode(table, [Feature(label, classes)])).sum()
    classes = max(found, key=found.__getitem__)
    if not found[classes] and len(table):
        raise InputError(
            f"{quoted(label)} holds neither the names of the logits' columns nor their places "
            "from 0: give each logit's label with --classes",
            column=label,
        )
    return classes


@contextmanager
def _naming_label(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if error.column != "label":
            raise
        raise InputError(error.reason.replace("a label", quoted(label)), error.row, label) from None
