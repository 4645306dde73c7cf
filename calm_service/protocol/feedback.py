"""Feedback, and the state of a calibrator, to and from their messages."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.calibration.categories import distinct_values, is_text_list, spelled
from calm_service.calibration.events import (
    TWO_CLASSES_ONLY,
    category_column,
    check_lengths,
    flat,
    has_class_axis,
    numbers,
)
from calm_service.calibration.holds import HeldFeedback as HeldFeedback
from calm_service.calibration.plausibility import warn_of_probabilities
from calm_service.data.columns import all_columns
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError, InputWarning, quoted
from calm_service.feedback.intake import FeedbackReceipt as FeedbackReceipt
from calm_service.feedback.store import Batch, Status, has_due_events
from calm_service.generated import feedback_pb2 as pb
from calm_service.model import Model
from calm_service.protocol.fields import filled
from calm_service.protocol.times import epoch_seconds

MAX_EVENTS = 1 << 17
_NEEDED, _OPTIONAL = ("digest", "ids", "logits", "labels"), ("category", "weights", "decided_at")
_BY_ID = {"ids", "labels", "weights", "skip_unknown"}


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
    calibrate_by: str | None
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
    holds: tuple[HeldFeedback, ...] = ()
    """The feedback that is kept from what is served, the oldest first."""
    waiting: int = 0
    """How many events wait for the end of their label window."""

    @property
    def held(self) -> int:
        """How many events are in `holds`."""
        return sum(hold.events for hold in self.holds)


def feedback_request(
    model: str,
    digest: str | None,
    ids: Any,
    logits: Any,
    labels: Any,
    category: Any = None,
    weights: Any = None,
    decided_at: Any = None,
    skip_unknown: bool = False,
) -> pb.FeedbackRequest:
    """Values are checked by the worker, which names the event."""
    if logits is None:
        if any(given is not None for given in (digest, category, decided_at)):
            raise InputError(
                "give the logits too or, for a decision log, only ids, labels and weights"
            )
        return _request_by_id(model, ids, labels, weights, skip_unknown)
    if has_class_axis(logits, labels):
        raise InputError(TWO_CLASSES_ONLY, column="logit")
    names, logits = _names(model, digest), numbers(logits, "logit")
    if len(logits) > MAX_EVENTS:
        raise InputError(too_many_events(len(logits)))
    warn_of_probabilities(logits, stacklevel=4)
    lists = {"labels": numbers(labels, "label").tolist(), "ids": _texts(ids, "id")}
    if category is not None:
        lists["category"] = _texts(category_column(category, len(logits)), "category")
    if weights is not None:
        lists["weights"] = numbers(weights, "weight").tolist()
    if decided_at is not None:
        lists["decided_at"] = epoch_seconds(decided_at, len(logits), "decided_at").tolist()
    check_lengths(logits, **lists)
    try:
        return pb.FeedbackRequest(**names, logits=logits.tolist(), **lists)
    except UnicodeError:
        raise InputError("an id or a category is not valid Unicode") from None


def _request_by_id(
    model: str, ids: Any, labels: Any, weights: Any, skip_unknown: bool
) -> pb.FeedbackRequest:
    lists: dict[str, Any] = {"ids": _texts(ids, "id"), "labels": numbers(labels, "label").tolist()}
    if len(lists["ids"]) > MAX_EVENTS:
        raise InputError(too_many_events(len(lists["ids"])))
    if weights is not None:
        lists["weights"] = numbers(weights, "weight").tolist()
    try:
        return pb.FeedbackRequest(**_names(model, None), **lists, skip_unknown=bool(skip_unknown))
    except UnicodeError:
        raise InputError("an id is not valid Unicode") from None


def streamed_request(model: str, batch: object) -> pb.FeedbackRequest:
    if isinstance(batch, Mapping) and {"ids", "labels"} <= batch.keys() <= _BY_ID:
        return feedback_request(model, None, logits=None, **batch)
    keys = ", ".join(_NEEDED) + " and optionally " + ", ".join(_OPTIONAL)
    if not isinstance(batch, Mapping):
        raise InputError(f"a batch is a dict of {keys}, not a {type(batch).__name__}")
    for key in (*batch, *_NEEDED):
        if key not in _NEEDED + _OPTIONAL or key not in batch:
            fault = "has" if key in batch else "lacks"
            raise InputError(f"a batch is a dict of {keys}, but one {fault} {quoted(key)}")
    return feedback_request(model, **batch)


def calibration_request(
    model: str, digest: str | None, revision: Any = None, hold: Any = None, waiting: bool = False
) -> pb.CalibrationRequest:
    chosen = {"revision": revision, "hold": hold}
    for name, number in chosen.items():
        if number is not None and not (
            isinstance(number, int | np.integer) and 0 <= number < 2**63
        ):
            raise InputError(f"{name} must be a whole number from 0, but is {number!r}")
    given: dict[str, Any] = {name: int(n) for name, n in chosen.items() if n is not None}
    return pb.CalibrationRequest(**_names(model, digest), **given, waiting=bool(waiting))


def too_many_events(count: int) -> str:
    return f"a batch may have {MAX_EVENTS:,} events, but this has {count:,}: send it in pieces"


def read_batch(request: pb.FeedbackRequest) -> Batch:
    for name in ("logits", "labels", *_OPTIONAL):
        count = len(getattr(request, name))
        if count != len(request.ids) and (count or name not in _OPTIONAL):
            raise InputError(f"there are {len(request.ids)} ids, but {count} of {quoted(name)}")
    # A slice is a list, made in one step. Iterating a field takes twice as long.
    return Batch(
        request.ids[:],
        np.array(request.logits[:]),
        np.array(request.labels[:]),
        request.category[:] or None,
        np.array(request.weights[:]) if request.weights else None,
        np.array(request.decided_at[:]) if request.decided_at else None,
    )


def receipt_message(receipt: FeedbackReceipt, warning: str | None) -> pb.FeedbackResponse:
    return pb.FeedbackResponse(**vars(receipt), warning=warning)


def read_receipt(reply: pb.FeedbackResponse) -> FeedbackReceipt:
    if reply.warning:
        warnings.warn(reply.warning, InputWarning, stacklevel=3)
    return filled(FeedbackReceipt, reply)


def read_export(reply: pb.ExportResponse) -> Model:
    return Model.from_bytes(reply.file, reply.revision)


def state_message(status: Status) -> pb.CalibrationState:
    ledger, table = status.ledger, status.revision.calibrator.table()
    *lines, pooled = zip(table.slopes.tolist(), table.biases.tolist(), strict=True)
    line_of = dict(zip(table.categories, lines, strict=True))
    return pb.CalibrationState(
        model=ledger.model,
        digest=ledger.digest,
        calibrate_by=ledger.category_column,
        half_life=status.half_life,
        served_revision=ledger.served,
        latest_revision=ledger.latest,
        frozen=ledger.frozen is not None,
        up_to_date=ledger.fitted_entry == ledger.entry and not has_due_events(ledger),
        revision=status.revision.number,
        made_at=status.revision.made_at,
        overall=_category_message("", status.tallies.sum(axis=0), pooled),
        categories=[
            _category_message(spelled(level), tallies, line_of.get(level, pooled))
            for level, tallies in zip(status.categories, status.tallies[1:], strict=True)
        ],
        holds=[
            pb.HeldFeedback(
                number=hold.number,
                events=hold.events,
                reason=hold.reason,
                since=hold.since.timestamp(),
            )
            for hold in status.holds
        ],
        waiting=ledger.waiting,
    )


def read_state(message: pb.CalibrationState) -> CalibrationState:
    return filled(
        CalibrationState,
        message,
        made_at=datetime.fromtimestamp(message.made_at, UTC),
        overall=filled(CategoryState, message.overall),
        categories={c.category: filled(CategoryState, c) for c in message.categories},
        holds=tuple(
            filled(HeldFeedback, hold, since=datetime.fromtimestamp(hold.since, UTC))
            for hold in message.holds
        ),
    )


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


def _names(model: object, digest: object) -> dict[str, Any]:
    if not isinstance(model, str):
        raise InputError(f"the model's name comes first, not a {type(model).__name__}")
    if not isinstance(digest, str | None):
        raise InputError(f"digest must be text, as Scores.digest is, not a {type(digest).__name__}")
    return {"model": model, "digest": digest}


def _texts(column: Any, name: str) -> list[str]:
    if is_text_list(column):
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
