"""A real worker, whose replies the fuzzers compare with a twin, and the models that it serves."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import grpc
import numpy as np
import pyarrow as pa

from calm_service import CalmError, InputError, Model, StreamingCalibrator
from calm_service.client.failures import failure
from fuzz.driver import cause
from tests.models import churn_model, churn_table, random_model, rides_model
from tests.workers import start_worker

Ask = Callable[[str, bytes], bytes]
"""Given a method's path and a request, gives the reply or raises the refusal."""

_REFUSALS = ("INVALID_ARGUMENT", "NOT_FOUND", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION")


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
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{name}.calm") for name in MODELS]
        for model, file in zip(MODELS.values(), files, strict=True):
            model.save(file)
        with (
            start_worker(*files, "--state", f"{folder}/state", "--refit-seconds", 0) as worker,
            grpc.insecure_channel(worker.address) as channel,
        ):

            def ask(method: str, data: bytes) -> bytes:
                try:
                    return channel.unary_unary(method)(data, timeout=30)
                except grpc.RpcError as error:
                    assert error.code().name in _REFUSALS, error
                    raise failure(error, worker.address) from None

            yield ask


def outcome(ask: Callable[[bytes], bytes], compare: Callable[..., str], data: bytes) -> str:
    """What became of a request. `compare(data, reply)` holds a reply against the plain twin."""
    try:
        reply = ask(data)
    except CalmError as error:
        if isinstance(error, InputError) and error.row is not None:
            _assert_refused(partial(compare, data, b""))
        return cause(getattr(error, "reason", error))
    return compare(data, reply)


def _assert_refused(twin: Callable[[], object]) -> None:
    try:
        twin()
    except (InputError, pa.ArrowInvalid, OSError):  # pyarrow raises the last for a bad stream.
        return
    raise AssertionError("a cell was refused that the twin accepts")
