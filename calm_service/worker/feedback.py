"""The `calm.v1.Calibration` service."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import pyarrow as pa
from google.protobuf.message import Message
from grpc import StatusCode

from calm_service.errors import InputError, quoted
from calm_service.generated import feedback_pb2 as pb
from calm_service.scoring.model import Model
from calm_service.storage.feedback import Batch
from calm_service.storage.feedback_errors import NotStored, StoreUnavailable
from calm_service.storage.feedback_ledger import LedgerKey
from calm_service.tables.coding import problems
from calm_service.wire.feedback import MAX_EVENTS, read_batch, state_message, too_many_events
from calm_service.wire.status import Refusal
from calm_service.worker.admission import Call
from calm_service.worker.learning import Attached, Learning
from calm_service.worker.logs import log
from calm_service.worker.rpc import Method, Service
from calm_service.worker.security import Right

_UNSEEN_NAMED = 10
# What an event costs in memory while it is learned, beyond its share of the request.
_EVENT_BYTES = 400


def feedback_service(learning: Learning) -> Service:
    calls = _Calls(learning)
    # Threads of its own, so that a database that hangs takes none from scoring.
    threads = ThreadPoolExecutor(4, "feedback")

    def method(answer: Callable[[Any], Message], right: Right) -> Method:
        async def handle(request: Any, call: Call) -> Message:
            events = len(getattr(request, "ids", ()))
            if events > MAX_EVENTS:
                raise Refusal(StatusCode.RESOURCE_EXHAUSTED, too_many_events(events))
            call.hold(call.received + events * _EVENT_BYTES)
            try:
                return await asyncio.wrap_future(threads.submit(answer, request))
            except StoreUnavailable as error:
                # The cause names hosts and paths, so only the log has it.
                learning.report(str(error))
                raise Refusal(StatusCode.UNAVAILABLE, "the feedback store is unavailable") from None
            except NotStored as error:
                raise calls.not_stored(request, error) from None

        return Method(handle, right)

    methods = {
        "Feedback": method(calls.feedback, "feedback"),
        "FeedbackStream": method(calls.feedback, "feedback"),
        "GetState": method(calls.state, "admin"),
        "Freeze": method(calls.freeze, "admin"),
        "Release": method(calls.release, "admin"),
        "Reset": method(calls.reset, "admin"),
        "Export": method(calls.export, "admin"),
    }
    return Service(pb.DESCRIPTOR.services_by_name["Calibration"], methods)


class _Calls:
    """Each of these blocks."""

    def __init__(self, learning: Learning) -> None:
        self._learning = learning
        self._store = learning.store

    def feedback(self, request: pb.FeedbackRequest) -> pb.FeedbackResponse:
        if not request.digest:
            raise InputError("feedback needs the digest of the model that gave its logits")
        key, batch = self._key(request), read_batch(request)
        served = (a for a in self._learning.versions(key.model) if a.key == key)
        warning = _doubt(attached, batch) if (attached := next(served, None)) else None
        return pb.FeedbackResponse(**vars(self._store.add(key, batch)), warning=warning)

    def state(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        return state_message(self._store.status(self._key(request), _revision(request)))

    def freeze(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        self._store.freeze(key := self._key(request), _revision(request))
        return self._changed(key, "calibration frozen")

    def release(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        self._store.release(key := self._key(request))
        return self._changed(key, "calibration released")

    def reset(self, request: pb.CalibrationRequest) -> pb.CalibrationState:
        _refuse_revision(request)
        self._store.reset(key := self._key(request))
        return self._changed(key, "calibration reset")

    def export(self, request: pb.CalibrationRequest) -> pb.ExportResponse:
        key = self._key(request)
        revision = self._store.revision(key, _revision(request))
        served = [a.model for a in self._learning.versions(key.model) if a.key.digest == key.digest]
        if served:
            model = served[0].with_calibrator(revision.calibrator, revision.category_column)
        else:
            model = Model.of_logits(revision.calibrator, source=key.digest)
        return pb.ExportResponse(file=model._to_bytes(), revision=revision.number)

    def not_stored(self, request: Any, error: NotStored) -> Refusal:
        key = self._key(request)
        versions = self._learning.versions(key.model)
        if key.origin is None and any(a.key == key for a in versions):
            return Refusal(
                StatusCode.FAILED_PRECONDITION,
                f"{quoted(key.model)} does not learn from feedback: give it a "
                "StreamingCalibrator, as calm calibrate --method streaming does",
            )
        if versions and all(a.key.digest != key.digest for a in versions):
            newest = versions[0].key.digest
            return Refusal(StatusCode.NOT_FOUND, f"{error}; the newest version's is {newest}")
        return Refusal(StatusCode.NOT_FOUND, str(error))

    def _key(self, request: pb.FeedbackRequest | pb.CalibrationRequest) -> LedgerKey:
        versions = self._learning.versions(request.model)
        if not request.digest and not versions:
            reason = (
                f"no model named {quoted(request.model)} is served: a retired one needs its digest"
            )
            raise Refusal(StatusCode.NOT_FOUND, reason)
        wanted = LedgerKey(request.model, request.digest or versions[0].key.digest)
        learners = (a.key for a in versions if a.key.digest == wanted.digest and a.key.origin)
        return next(learners, wanted)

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


def _refuse_revision(request: pb.CalibrationRequest) -> None:
    if request.HasField("revision"):
        raise InputError("Release and Reset take no revision")
