"""A worker's services in this process and without gRPC, and the models that they serve."""

import asyncio
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from calm_service import CalmError, InputError, Model, StreamingCalibrator
from calm_service.wire.limits import WorkerLimits
from calm_service.wire.status import error_message
from calm_service.worker.core import Core
from calm_service.worker.feedback import feedback_service
from calm_service.worker.inference import inference_service
from calm_service.worker.learning import Learning, LearningSettings
from calm_service.worker.metrics import Metrics
from calm_service.worker.repository import Repository
from calm_service.worker.scoring import scoring_service
from fuzz.driver import cause
from tests.models import churn_model, churn_table, random_model, rides_model

Ask = Callable[[str, bytes], bytes]
"""Given a method's name and a request, gives the reply or raises the refusal."""

# Clients refuse trailers of 8 KiB, which hold an error as text and again as a message.
_LARGEST_ERROR = 2500


def _segmented() -> Model:
    model, table = churn_model(), churn_table()
    labels = np.random.default_rng(0).random(len(table)) < 0.4
    calibrator = StreamingCalibrator().fit(model.decision_function(table), labels, table.segment)
    return model.with_calibrator(calibrator, by="segment")


MODELS = {
    "churn": churn_model(),
    "rides": rides_model(),
    "numbers": random_model(3),
    "segmented": _segmented(),
}


@contextmanager
def local_worker() -> Iterator[Ask]:
    with tempfile.TemporaryDirectory() as folder, asyncio.Runner() as runner:
        for name, model in MODELS.items():
            model.save(Path(folder, f"{name}.calm"))
        with closing(Learning(LearningSettings(f"{folder}/state", refit_seconds=0))) as learning:
            repository = Repository((Path(folder),), 1, None, learning)
            core = Core(repository, WorkerLimits(), Metrics(None))
            runner.run(repository.start(strict=True))
            services = scoring_service(core, 1), inference_service(core), feedback_service(learning)
            named = {name: service for service in services for name in service.methods}
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                yield lambda name, data: runner.run(_answer(core, named[name], name, data))


async def _answer(core: Core, service, name: str, data: bytes) -> bytes:
    method, kind = service.methods[name], service.descriptor.methods_by_name[name].input_type
    context = SimpleNamespace(peer=str, time_remaining=lambda: None)
    request = (method.parse or GetMessageClass(kind).FromString)(data)
    reply = await method.handle(request, core.admission.open(context, streaming=False))
    core.metrics.publish()
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


def outcome(ask: Callable[[bytes], bytes], compare: Callable[..., str], data: bytes) -> str:
    """What became of a request. `compare(data, reply)` holds a reply against the plain twin."""
    try:
        reply = ask(data)
    except DecodeError:
        return "refused: not a message"
    except CalmError as error:
        assert error_message(error).ByteSize() < _LARGEST_ERROR, "the error is too large to send"
        if isinstance(error, InputError) and error.row is not None:
            _assert_refused(partial(compare, data, b""))
        return cause(getattr(error, "reason", error))
    return compare(data, reply)


def _assert_refused(twin: Callable[[], object]) -> None:
    try:
        twin()
    except InputError:
        return
    raise AssertionError("a cell was refused that the twin accepts")
