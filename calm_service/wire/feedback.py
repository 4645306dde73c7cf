"""Feedback, and the state of a calibrator, to and from their messages."""

import warnings
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf.message import Message

from calm_service.calibration.categories import distinct_values, spelled
from calm_service.calibration.events import category_column, check_lengths, flat, numbers
from calm_service.errors import InputError, InputWarning
from calm_service.generated import feedback_pb2 as pb
from calm_service.model.arrays import Floats
from calm_service.scoring.model import Model, _from_bytes
from calm_service.storage.feedback import Batch, Status
from calm_service.storage.feedback_window import Receipt as Receipt
from calm_service.tables.columns import all_columns

# Fewer true logits might all lie from 0 to 1 by chance.
_TELLING_EVENTS = 50


@dataclass(frozen=True)
class CategoryState:
    """Counts and losses cover all feedback since the last reset, whatever the half-life."""

    events: int
    weight: float
    positives: float
    """The sum of weight times label."""
    slope: float
    bias: float
    log_loss_before: float | None
    """Of the raw logits. `None` where there are no events."""
    log_loss_after: float | None
    """Of the revision that was the latest when each event arrived."""


@dataclass(frozen=True)
class CalibrationState:
    """What a worker has learned for one model."""

    model: str
    digest: str
    by: str | None
    half_life: float | None
    served_revision: int
    latest_revision: int
    frozen: bool
    up_to_date: bool
    """The latest revision takes in all the feedback so far."""
    revision: int
    """Whose slopes and biases these are."""
    made_at: datetime
    overall: CategoryState
    """All the events, with the slope and bias for a missing or unseen category."""
    categories: dict[str, CategoryState]


def feedback_request(
    model: str,
    digest: str,
    ids: Any,
    logits: Any,
    labels: Any,
    category: Any = None,
    weights: Any = None,
) -> pb.FeedbackRequest:
    """Values are checked by the worker, which names the event."""
    lists = {"labels": numbers(labels, "label").tolist(), "ids": _texts(ids, "id")}
    raw = numbers(logits, "logit")
    if len(raw) >= _TELLING_EVENTS and 0 <= raw.min() < raw.max() <= 1:
        warnings.warn(
            "every logit is from 0 to 1, as probabilities are, and those would spoil the "
            "calibration: send Scores.score, not Scores.probability",
            InputWarning,
            stacklevel=3,
        )
    logits = raw.tolist()
    if category is not None:
        lists["categories"] = _texts(category_column(category, len(logits)), "category")
    if weights is not None:
        lists["weights"] = numbers(weights, "weight").tolist()
    check_lengths(logits, **lists)
    return pb.FeedbackRequest(model=model, digest=digest, logits=logits, **lists)


def read_batch(request: pb.FeedbackRequest) -> Batch:
    for name in ("logits", "labels", "categories", "weights"):
        count, is_optional = len(getattr(request, name)), name in ("categories", "weights")
        if count != len(request.ids) and (count or not is_optional):
            raise InputError(f"there are {len(request.ids)} ids, but {count} {name}")
    return Batch(
        request.ids[:],
        np.array(request.logits),
        np.array(request.labels),
        pa.array(request.categories[:], pa.string()) if request.categories else None,
        np.array(request.weights) if request.weights else None,
    )


def read_receipt(reply: pb.FeedbackResponse) -> Receipt:
    return Receipt(reply.learned, reply.corrected, reply.repeated)


def read_export(reply: pb.ExportResponse) -> Model:
    return _from_bytes(reply.file, reply.revision)


def state_message(status: Status) -> pb.CalibrationState:
    ledger, table = status.ledger, status.revision.calibrator._table()
    *lines, pooled = zip(table.slopes.tolist(), table.biases.tolist(), strict=True)
    line_of = dict(zip(table.categories, lines, strict=True))
    return pb.CalibrationState(
        model=ledger.model,
        digest=ledger.digest,
        by=ledger.category_column,
        half_life=status.half_life,
        served_revision=ledger.served,
        latest_revision=ledger.latest,
        frozen=ledger.frozen is not None,
        up_to_date=ledger.fitted_entry == ledger.entry,
        revision=status.revision.number,
        made_at=status.revision.made_at,
        overall=_category_message("", status.tallies.sum(axis=0), pooled),
        categories=[
            _category_message(spelled(level), tallies, line_of.get(level, pooled))
            for level, tallies in zip(status.categories, status.tallies[1:], strict=True)
        ],
    )


def read_state(message: pb.CalibrationState) -> CalibrationState:
    return _filled(  # type: ignore[no-any-return]
        CalibrationState,
        message,
        made_at=datetime.fromtimestamp(message.made_at, UTC),
        overall=_filled(CategoryState, message.overall),
        categories={c.category: _filled(CategoryState, c) for c in message.categories},
    )


def _filled(kind: Any, message: Message, **converted: object) -> Any:
    """A dataclass, from the message's fields of the same names. An absent one is `None`."""

    def value(name: str) -> object:
        may_be_absent = message.DESCRIPTOR.fields_by_name[name].has_presence
        return None if may_be_absent and not message.HasField(name) else getattr(message, name)

    return kind(**{field.name: value(field.name) for field in fields(kind)} | converted)


def _category_message(name: str, tallies: Floats, line: tuple[float, float]) -> pb.CategoryState:
    # Taking events back can leave a sum a rounding error below 0.
    events, weight, positives, before, after = np.maximum(tallies, 0).tolist()
    return pb.CategoryState(
        category=name,
        events=round(events),
        weight=weight,
        positives=positives,
        slope=line[0],
        bias=line[1],
        log_loss_before=before / weight if weight else None,
        log_loss_after=after / weight if weight else None,
    )


def _texts(column: Any, name: str) -> list[str]:
    if isinstance(column, list) and set(map(type, column)) == {str}:
        return column
    (column,) = all_columns({name: flat(column)})
    if getattr(column, "type", None) == pa.uuid():
        return list(map(spelled, column.to_pylist()))
    values, places = distinct_values(column)
    kinds = set(map(type, values))
    if float in kinds:
        values = _float_texts(values, column, name)
    elif kinds != {str}:
        values = list(map(spelled, values))
    return np.array(values, object)[places].tolist()  # type: ignore[no-any-return]


def _float_texts(values: list[float | None], column: Any, name: str) -> list[str]:
    """Fractions as scoring prints them to match a text level: float32's 0.1 is "0.1"."""
    kind = pa.from_numpy_dtype(column.dtype) if isinstance(column, np.ndarray) else column.type
    is_single = getattr(kind, "value_type", kind) != pa.float64()
    precision, exact_below = (np.float32, 2**24) if is_single else (np.float64, 2**53)

    def text(value: float | None) -> str:
        if value is None or value != value:
            return ""
        if abs(value) >= exact_below:
            raise InputError(
                f"the {name} {value} is too large for {precision.__name__} to tell from its "
                "neighbours: send it as an integer or as text",
                column=name,
            )
        if value.is_integer():
            return spelled(value)
        return np.format_float_positional(precision(value))

    return list(map(text, values))
