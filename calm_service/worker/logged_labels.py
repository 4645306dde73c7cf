"""Feedback that is only ids and labels, which the decision log completes."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.calibration.categories import spelled
from calm_service.calibration.events import require
from calm_service.decisions import layout
from calm_service.decisions.search import DecisionIndex, Found
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError, quoted
from calm_service.feedback.errors import NotStored
from calm_service.feedback.intake import FeedbackReceipt
from calm_service.feedback.store import Batch, FeedbackStore
from calm_service.generated import feedback_pb2 as pb
from calm_service.model import Model
from calm_service.protocol.feedback import receipt_message
from calm_service.worker.decision_log import WRITE_SECONDS, DecisionLog
from calm_service.worker.learning import Attached, Learning, ledger_key
from calm_service.worker.route_losses import RouteLosses

_LOOKS = 4
_COUNTS = ("learned", "corrected", "repeated", "held", "waiting")
_MOST_WEIGHT = 1e9


def logged_batch(model: Model, rows: pa.Table, labels: Floats, weights: Floats | None) -> Batch:
    """The events of logged decisions that `model`, or one of the same digest, made."""
    category = None
    if (by := model.calibrate_by) is not None:
        is_boolean = any(f.name == by and f.kind == "boolean" for f in model.schema)
        values = rows[layout.column_of(by)].to_pylist()
        category = [spelled(bool(v) if is_boolean and v in (0, 1) else v) for v in values]
    times = rows[layout.TIME].cast(pa.int64()).to_numpy() / 1e6
    ids, logits = rows[layout.ID].to_pylist(), rows[layout.SCORE].to_numpy()
    return Batch(ids, logits, labels, category, weights, times)


def has_category(learner: Model, decider: Model) -> bool:
    """Whether the decisions of `decider` hold the column that `learner` is calibrated by."""
    return learner.calibrate_by in (None, *decider.input_names)


def teach_too(store: FeedbackStore, other: Attached, batch: Batch) -> str:
    """Give a stored batch to another calibrator of the same logits. Returns why it was refused."""
    try:
        store.add(other.key, batch)
    except InputError as error:
        return f"version {other.version} has not learned these: {error.reason}"
    return ""


class LoggedLabels:
    """Teaches `learning`, and adds to `losses`, from the decisions in the folder of `log`.

    `are_all_labelled` is false where most labels never come, so that those which do are no
    ground for comparing versions.
    """

    def __init__(
        self, log: DecisionLog, learning: Learning, losses: RouteLosses, are_all_labelled: bool
    ) -> None:
        self._log = log
        self._index = DecisionIndex(log.folder)
        self._learning = learning
        self._losses = losses if are_all_labelled else None

    def feedback(self, request: pb.FeedbackRequest) -> pb.FeedbackResponse:
        """Blocks. An id that comes twice counts once, with its last label."""
        name, ids = request.model, request.ids[:]
        labels, weights = _checked(request)
        places = {id: place for place, id in enumerate(ids)}
        found, unknown = self._find(name, list(places))
        warnings = []
        if unknown:
            reason = _not_logged(name, unknown)
            if not request.skip_unknown:
                raise InputError(reason, places[unknown[0]], "id")
            warnings.append(f"{reason}: left out")
        overruled = [
            id for id, label in zip(ids, labels, strict=True) if label != labels[places[id]]
        ]
        if overruled:
            warnings.append(f"{quoted(overruled[0])} has two labels, of which the last stands")

        groups = defaultdict(list)
        for each in found:
            if each.file.model().link != "logit":
                raise InputError(
                    f"{quoted(name)} takes no labels: it is no classifier of two classes"
                )
            if not (reason := self._ambiguity(name, each)):
                groups[each.file.checksum, each.is_last].append(each)
            elif not request.skip_unknown:
                raise InputError(reason, places[each.rows[layout.ID][0].as_py()], "id")
            elif (warning := f"{reason}: left out") not in warnings:
                warnings.append(warning)
        receipts, untaught, is_compared = [], [], False
        for (_, is_last), parts in groups.items():
            rows = pa.concat_tables(part.rows for part in parts).sort_by(layout.TIME)
            sent = [places[id] for id in rows[layout.ID].to_pylist()]
            model = parts[0].file.model()
            events = partial(logged_batch, rows=rows, labels=labels[sent], weights=weights[sent])
            try:
                receipt = self._teach(name, model, events, warnings)
                # An id is counted once, by its last decision.
                receipts += [receipt] if is_last else []
            except NotStored as error:
                untaught += [(error, len(sent))] if is_last else []
            except InputError as error:
                row = None if error.row is None else sent[error.row]
                raise InputError(error.reason, row, error.column) from None
            if self._losses and is_last:
                inputs = layout.inputs_of(rows, model.input_names)
                is_compared |= self._losses.add(name, events(model), inputs)
        if untaught and not (receipts or is_compared):
            raise untaught[0][0]
        if count := sum(count for _, count in untaught):
            warnings.append(
                f"{count:,} labels teach no calibrator: their version has no streaming one"
            )
        repeated = len(ids) - len(places) - len(overruled)
        receipt = _total([*receipts, FeedbackReceipt(0, len(overruled), repeated)])
        return receipt_message(receipt, "; ".join(filter(None, warnings)))

    def _ambiguity(self, name: str, found: Found) -> str:
        """Why it is not known which class a label of 1 means for these decisions, or nothing."""
        versions, classes = self._learning.versions(name), found.file.model().classes
        live = versions[0].model.classes if versions else None
        if not (live and classes) or live == classes:
            return ""
        return (
            f"version {found.file.version} decided with the classes {list(classes)}, but the live "
            f"one has {list(live)}, so its labels need their logits and digest"
        )

    def _teach(
        self, name: str, model: Model, events: Callable[[Model], Batch], warnings: list[str]
    ) -> FeedbackReceipt:
        """Teach the calibrator of the `model` that decided, and the others of its digest."""
        store, key = self._learning.store, ledger_key(name, model)
        learners = self._learning.learners_of(name, model.digest)
        others = [a for a in learners if a.key != key and has_category(a.model, model)]
        if key.origin is None and others:
            key, model, others = others[0].key, others[0].model, others[1:]
        receipt = store.add(key, events(model))
        warnings += [teach_too(store, other, events(other.model)) for other in others]
        return receipt

    def _find(self, name: str, ids: list[str]) -> tuple[list[Found], list[str]]:
        """A decision that has just been made, here or by a replica, is waited for."""
        found: list[Found] = []
        for look in range(_LOOKS):
            if ids:
                time.sleep(WRITE_SECONDS if look else 0)
                if look == _LOOKS - 1:
                    self._log.catch_up()
                found += (more := self._index.find(name, ids, self._learning.store.label_window))
                known = {id for each in more for id in each.rows[layout.ID].to_pylist()}
                ids = [id for id in ids if id not in known]
        return found, ids


def _not_logged(name: str, ids: list[str]) -> str:
    others = f", nor for {len(ids) - 1:,} more" if len(ids) > 1 else ""
    hint = " (a spreadsheet drops an id's leading zeros and rounds a long one)"
    hint *= bool(re.fullmatch(r"[\d.,]+(E\+\d+)?", ids[0]))
    return f"the log has no decision of {quoted(name)} for {quoted(ids[0])}{others}{hint}"


def _checked(request: pb.FeedbackRequest) -> tuple[Floats, Floats]:
    """The labels and weights, all checked before any digest's events are stored."""
    if request.logits or request.category or request.decided_at:
        raise InputError("feedback with logits, a category or times needs the model's digest")
    count = len(request.ids)
    labels, weights = np.array(request.labels[:]), np.array(request.weights[:] or [1.0] * count)
    for what, values, most in (("label", labels, 1), ("weight", weights, _MOST_WEIGHT)):
        if len(values) != count:
            raise InputError(f"there are {count} ids, but {len(values)} {what}s")
        require((values >= 0) & (values <= most), values, what, f"from 0 to {most:,.0f}")
    return labels, weights


def _total(receipts: Sequence[FeedbackReceipt]) -> FeedbackReceipt:
    counts: dict[str, Any] = {n: sum(getattr(each, n) for each in receipts) for n in _COUNTS}
    reason = next((each.hold_reason for each in receipts if each.hold_reason), "")
    return FeedbackReceipt(**counts, hold_reason=reason)
