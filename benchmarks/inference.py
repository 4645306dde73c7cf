"""The Open Inference Protocol: a worker beside MLServer, and under malformed requests."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton

from benchmarks.echo import echo_channel
from benchmarks.malformed import INFERENCE, refusals
from benchmarks.measure import Figure, report
from benchmarks.peers import cached_peer
from benchmarks.tables import load_table
from benchmarks.trials import served
from calm_service import import_model
from calm_service.tables.coding import encode
from calm_service.worker.process import worker_process
from tests.workers import wait_until

TITLE = "The Open Inference Protocol"
METHOD = """tritonclient sends `ModelInfer` one FP64 tensor of Bike's 12 features, and reads
`prediction` into NumPy. It calls a worker and MLServer 1.7.1 in turn, and both serve the same
imported `Model` with their metrics on. MLServer has an environment of its own, and runs without
its pool of processes and its access log, which would slow it. The echo, which only moves the
same bytes, is the most that a grpcio server could reach."""

_ROOT = Path(__file__).parents[1]
_ENVIRONMENT = Path(__file__).with_name(".mlserver")
_ROWS = 8192


def measure() -> Iterator[Figure]:
    model = import_model(cached_peer("bike").estimator)
    # None of Bike's levels is text, so its coded values are the values themselves.
    X = np.ascontiguousarray(encode(load_table("bike").X[:_ROWS], model.schema))
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "bike.calm"))
        with (
            worker_process(path, "--log-level", "warning") as worker,
            _mlserver(path) as address,
            triton.InferenceServerClient(worker.address) as ours,
            triton.InferenceServerClient(address) as theirs,
            echo_channel(8 * _ROWS) as channel,
        ):
            for client in (ours, theirs):
                assert np.array_equal(_predict(client, X).ravel(), model.predict(X))
            echo = partial(channel.unary_unary("/echo/Unary"), X.tobytes())
            batches = _seconds(
                [partial(_predict, ours, X), partial(_predict, theirs, X), echo], 200
            )
            rows = _seconds([partial(_predict, client, X[:1]) for client in (ours, theirs)], 3000)
    worker_rate, peer_rate, echo_rate = _ROWS / np.median(batches, axis=0) / 1e6
    for name, rate, target in (("a worker", worker_rate, 4), ("a bare echo", echo_rate, None)):
        rates = (f"{each:.2f} M rows/s" for each in (rate, peer_rate))
        yield Figure(f"{_ROWS:,} rows, {name} against MLServer", *rates, rate / peer_rate, target)
    for name, percent in (("median", 50), ("99th percentile", 99)):
        mine, other = np.percentile(rows, percent, axis=0)
        times = (f"{seconds * 1e6:.0f} µs" for seconds in (mine, other))
        yield Figure(f"one row, {name}, against MLServer", *times, mine / other, 0.8, at_most=True)
    yield malformed(100_000)


def malformed(count: int) -> Figure:
    with served() as (worker, _):
        return refusals(worker, INFERENCE, count)


def _predict(client: triton.InferenceServerClient, X: np.ndarray) -> np.ndarray:
    tensor = triton.InferInput("input", X.shape, "FP64").set_data_from_numpy(X)
    outputs = [triton.InferRequestedOutput("prediction")]
    return client.infer("bike", [tensor], outputs=outputs).as_numpy("prediction")


def _seconds(calls: list[Callable[[], object]], rounds: int) -> np.ndarray:
    """The time of each call in each round, after a tenth as many rounds to warm up."""
    seconds = np.empty((rounds + rounds // 10, len(calls)))
    for at in np.ndindex(seconds.shape):
        start = time.perf_counter()
        calls[at[1]]()
        seconds[at] = time.perf_counter() - start
    return seconds[-rounds:]


@contextmanager
def _mlserver(model: Path) -> Iterator[str]:
    program = _ENVIRONMENT / "bin" / "mlserver"
    if not program.exists():
        subprocess.run([sys.executable, "-m", "venv", _ENVIRONMENT], check=True)
        install = [program.with_name("pip"), "install", "--quiet", "mlserver==1.7.1", "pyarrow"]
        subprocess.run(install, check=True)
    with ExitStack() as stack:
        free = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = {
            f"{k}_port": s.getsockname()[1]
            for k, s in zip(("grpc", "http", "metrics"), free, strict=True)
        }
    settings = {"host": "127.0.0.1", "parallel_workers": 0, "debug": False, **ports}
    runtime = {
        "name": model.stem,
        "implementation": "benchmarks.mlserver_runtime.CalmRuntime",
        "parameters": {"uri": str(model)},
    }
    model.with_name("settings.json").write_text(json.dumps(settings))
    model.with_name("model-settings.json").write_text(json.dumps(runtime))
    address = f"127.0.0.1:{ports['grpc_port']}"

    def is_ready() -> bool:
        assert process.poll() is None, "MLServer has stopped"
        with suppress(triton.InferenceServerException), triton.InferenceServerClient(address) as c:
            return c.is_model_ready(model.stem)
        return False

    env = os.environ | {"PYTHONPATH": str(_ROOT)}
    command = [program, "start", "."]
    with subprocess.Popen(command, cwd=model.parent, env=env, stdout=sys.stderr) as process:
        try:
            wait_until(is_ready)
            yield address
        finally:
            process.terminate()


if __name__ == "__main__":
    report(__name__)
