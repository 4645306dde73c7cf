"""The `calm.v1.Calibration` service."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message
from grpc import StatusCode

from calm_service.calibration.events import TWO_CLASSES_ONLY
from calm_service.data.coding import problems
from calm_service.errors import InputError, quoted
from calm_service.feedback.errors import NotStored, StoreUnavailable
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.store import Batch
from calm_service.generated import feedback_pb2 as pb
from calm_service.model import Model
from calm_service.protocol.feedback import (
    MAX_EVENTS,
    read_batch,
    receipt_message,
    state_message,
    too_many_events,
)
from calm_service.protocol.status import Refusal
from calm_service.worker.backend import Handler, Service, parse
from calm_service.worker.learning import Attached, Learning
from calm_service.worker.logged_labels import LoggedLabels, teach_too
from calm_service.worker.logs import log

_UNSEEN_NAMED = 10
_UNDATED = "no decided_at was sent, so new events wait for the whole label window from now"


def feedback_service(learning: Learning, logged: LoggedLabels | None = None) -> Service:
    """The calls that teach and operate the calibrators of `learning`."""
    calls = _Calls(learning, logged)
    # A request is decoded only in its turn, so these few threads also bound the memory for that.
    threads = ThreadPoolExecutor(4, "feedback")

    def handler(answer: Callable[[Any], Message], kind: type[Message]) -> Handler:
        def run(data: bytes) -> Message:
            request = parse(kind, data)
            try:
                return answer(request)
            except StoreUnavailable as error:
                # The cause names hosts and paths, so only the log has it.
                learning.trouble.report(str(error))
                raise Refusal(StatusCode.UNAVAILABLE, "the feedback store is unavailable") from None
            except NotStored as error:
                raise calls.not_stored(request, error) from None

        return lambda data: asyncio.wrap_future(threads.submit(run, data))

    handlers = {
        "Feedback": handler(calls.feedback, pb.FeedbackRequest),
        "FeedbackStream": handler(calls.feedback, pb.FeedbackRequest),
        "GetState": handler(calls.state, pb.CalibrationRequest),
        "Freeze": handler(calls.freeze, pb.CalibrationRequest),
        "Release": handler(calls.release, pb.CalibrationRequest),
        "Accept": handler(calls.accept, pb.CalibrationRequest),
        "Discard": handler(calls.discard, pb.CalibrationRequest),
        "Reset": handler(calls.reset, pb.CalibrationRequest),
        "Export": handler(calls.export, pb.CalibrationRequest),
    }
    return Service("calm.v1.Calibration", handlers)


class _Calls:
    """Each of these blocks."""

    def __init__(self, learning: Learning, logged: LoggedLabels | None) -> None:
        self._logged = logged
        self._learning = learning
        self._store = learning.store

    def feedback(self, request: pb.FeedbackRequest) -> pb.FeedbackResponse:
        if len(request.ids) > MAX_EVENTS:
            raise Refusal(StatusCode.RESOURCE_EXHAUSTED, too_many_events(len(request.ids)))
        named = self._learning.versions(request.model)
        links = {a.model.link for a in named if request.digest in ("", a.key.digest)}
        if links and links <= {"log", "softmax"}:
            reason = f"{quoted(request.model)} does not learn from feedback: {TWO_CLASSES_ONLY}"
            raise Refusal(StatusCode.FAILED_PRECONDITION, reason)
        if not request.digest and self._logged:
            return self._logged.feedback(request)
        if not request.digest:
            raise InputError(
                "feedback needs the digest of the model that gave its logits, since this worker "
                "has no --decision-log to look ids up in"
            )
        key, batch = self._key(request), read_batch(request)
        learners = self._learning.learners_of(key.model, key.digest)
        warnings = [_doubt(learners[0], batch)] if learners else []
        if self._store.label_window and batch.ids and batch.decided_at is None:
            warnings.append(_UNDATED)
        receipt = self._store.add(key, batch)
        for other in learners[1:]:
            if other.model.calibrate_by in (None, learners[0].model.calibrate_by):
                warnings.append(teach_too(self._store, other, batch))
        return receipt_message(receipt, "; ".join(filter(None, warnings)))

    def state(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        return state_message(self._store.status(self._key(request), _revision(request)))

    def freeze(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        self._store.freeze(key := self._key(request), _revision(request))
        return self._changed(key, "calibration frozen")

    def release(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        self._store.release(key := self._key(request))
        return self._changed(key, "calibration released")

    def accept(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        for key in self._keys(request):
            self._store.accept(key, _hold(request))
        return self._changed(self._key(request), "held feedback accepted")

    def discard(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        for key in self._keys(request):
            self._store.discard(key, _hold(request))
        return self._changed(self._key(request), "held feedback discarded")

    def reset(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        for key in self._keys(request):
            self._store.reset(key, waiting=request.waiting)
        return self._changed(self._key(request), "calibration reset")

    def export(self, request: pb.CalibrationRequest) -> pb.ExportResponse:
        key = self._key(request)
        revision = self._store.revision(key, _revision(request))
        served = [a.model for a in self._learning.versions(key.model) if a.key.digest == key.digest]
        if served:
            model = served[0].with_calibrator(revision.calibrator, revision.category_column)
        else:
            model = Model.of_logits(revision.calibrator, source=key.digest)
        return pb.ExportResponse(file=model.to_bytes(), revision=revision.number)

    def not_stored(self, request: Any, error: NotStored) -> Refusal:
        key = self._key(request)
        versions = self._learning.versions(key.model)
        none_learn = versions and all(a.key.origin is None for a in versions)
        if none_learn or (key.origin is None and any(a.key == key for a in versions)):
            return Refusal(
                StatusCode.FAILED_PRECONDITION,
                f"{quoted(key.model)} does not learn from feedback: give it a "
                "StreamingCalibrator, as calm calibrate --method streaming does",
            )
        if versions and all(a.key.digest != key.digest for a in versions):
            live = versions[0].key.digest
            return Refusal(StatusCode.NOT_FOUND, f"{error}; the live version's is {live}")
        return Refusal(StatusCode.NOT_FOUND, str(error))

    def _key(self, request: pb.FeedbackRequest | pb.CalibrationRequest) -> LedgerKey:
        versions = self._learning.versions(request.model)
        if not request.digest and not versions:
            reason = (
                f"no model named {quoted(request.model)} is served: a retired one needs its digest"
            )
            raise Refusal(StatusCode.NOT_FOUND, reason)
        wanted = LedgerKey(request.model, request.digest or versions[0].key.digest)
        learners = self._learning.learners_of(wanted.model, wanted.digest)
        return learners[0].key if learners else wanted

    def _keys(self, request: pb.CalibrationRequest) -> list[LedgerKey]:
        """Calibrators of one digest get the same feedback, but number their holds apart."""
        key = self._key(request)
        learners = self._learning.learners_of(key.model, key.digest)
        return [key] if request.HasField("hold") or not learners else [a.key for a in learners]

    def _changed(self, key: LedgerKey, event: str) -> pb.CalibrationState:
        self._learning.refresh()
        status = self._store.status(key)
        log(event, model=key.model, digest=key.digest, revision=status.ledger.served)
        return state_message(status)


def _doubt(attached: Attached, batch: Batch) -> str | None:
    """Why `category` looks mistaken. Scoring takes a new level, so its labels are not refused."""
    model, feature = attached.model, attached.category_feature
    by = model.calibrate_by
    if batch.category is None and batch.ids and by is not None and model.logit_source is None:
        return (
            f"the model is calibrated by {quoted(by)}, but no category was sent, so only the "
            "pooled fit has learned"
        )
    if batch.category is None or feature is None:
        return None
    sent = pa.array(dict.fromkeys(batch.category))
    faults = islice(problems(len(sent), [sent], [feature], unlearned=[False]), _UNSEEN_NAMED)
    unseen = ", ".join(quoted(sent[fault.row].as_py()) for fault in faults)
    return unseen and f"{quoted(by)} has no level {unseen}: is `category` the right column?"


def _revision(request: pb.CalibrationRequest) -> int | None:
    return request.revision if request.HasField("revision") else None


def _hold(request: pb.CalibrationRequest) -> int | None:
    return request.hold if request.HasField("hold") else None


def _refuse_revision(request: pb.CalibrationRequest) -> None:
    if request.HasField("revision"):
        raise InputError("Release, Accept, Discard and Reset take no revision")
