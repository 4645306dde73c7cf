"""The CPU that a worker spends on a request, beside an idle Triton's and a bare echo's."""

import json
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.echo import echo_process
from benchmarks.idle_triton import Triton, idle_triton
from benchmarks.measure import Figure, report
from benchmarks.native_load import (
    INFER,
    METRICS_ON,
    MODEL,
    Traffic,
    bike_model,
    bike_rows,
    cpu_seconds,
    infer_traffic,
)
from calm_service import Model
from calm_service.worker.process import WorkerProcess, worker_process

TITLE = "The cost of a request"
METHOD = """h2load sends the same requests, of Bike's 11 features as one FP64 tensor, to three
servers in turn. A figure is the CPU time of the server's whole process for one request, and the
median of five turns. The worker scores with our default model, with its metrics on. Triton (from
`nvidia-pytriton` 0.7.0) has its metrics off, and a back end that computes nothing. The echo is a
bare tonic server that only answers with as many bytes as the worker does. JSON goes over HTTP/1.1,
on a connection for each caller; Triton has no call for records, so it gets the tensor there too.
This needs `h2load` and a C compiler."""

_TURNS = 5


class _Load(NamedTuple):
    name: str
    rows: int
    connections: int
    calls_on_each: int
    requests: int
    target: float | None


_GRPC_LOADS = (
    _Load("1 row, 1 caller", 1, 1, 1, 4000, 0.5),
    _Load("1 row, 64 callers", 1, 8, 8, 12_800, 0.4),
    _Load("100 rows, 64 callers", 100, 8, 8, 12_800, 0.6),
    _Load("8,192 rows, 4 callers", 8192, 4, 1, 800, 1),
)
_TENSOR_LOAD = _Load("1 row of JSON over HTTP, 64 callers", 1, 64, 1, 12_800, 0.5)
_RECORD_LOAD = _TENSOR_LOAD._replace(name="the same as a record, with names", target=None)


def measure() -> Iterator[Figure]:
    model, table = bike_model(), bike_rows()
    with ExitStack() as stack:
        model.save(
            path := Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{MODEL}.calm")
        )
        worker = stack.enter_context(worker_process(path, *METRICS_ON))
        triton = stack.enter_context(idle_triton(MODEL))
        for load in _GRPC_LOADS:
            yield from _over_grpc(load, worker, triton, model, table[: load.rows])
        yield from _over_http(worker, triton, model, table[:1])


def _over_grpc(
    load: _Load, worker: WorkerProcess, triton: Triton, model: Model, rows: np.ndarray
) -> Iterator[Figure]:
    ours = infer_traffic(worker.address, rows, model.score_batch(rows).score)
    theirs = infer_traffic(triton.address, rows, np.zeros(len(rows)))
    with echo_process(ours.reply_bytes - 5) as echo:
        bare = replace(ours, url=f"http://{echo.address}{INFER}")
        mine, other, least = _costs(load, (worker, ours), (triton, theirs), (echo, bare))
    yield _figure(load, mine, "Triton", other)
    yield _figure(load._replace(target=None), mine, "the echo", least)


def _over_http(
    worker: WorkerProcess, triton: Triton, model: Model, row: np.ndarray
) -> Iterator[Figure]:
    values, (score,) = row[0].tolist(), model.score_batch(row).score
    tensor = {"name": "input", "datatype": "FP64", "shape": row.shape, "data": values}
    request, path = {"inputs": [tensor], "outputs": [{"name": "score"}]}, f"v2/models/{MODEL}/infer"
    ours, reply = _posted(f"http://{worker.address}/{path}", request)
    theirs, _ = _posted(f"http://{triton.http_address}/{path}", request)
    request = {"rows": [dict(zip(model.input_names, values, strict=True))]}
    named, answer = _posted(f"http://{worker.address}/v1/models/{MODEL}/score", request)
    if not reply["outputs"][0]["data"][0] == answer["rows"][0]["score"] == score:
        raise RuntimeError("the worker gave another score")
    mine, by_name, other = _costs(_TENSOR_LOAD, (worker, ours), (worker, named), (triton, theirs))
    yield _figure(_TENSOR_LOAD, mine, "Triton", other)
    yield _figure(_RECORD_LOAD, by_name, "Triton", other)


def _posted(url: str, request: object) -> tuple[Traffic, Any]:
    body, opener = json.dumps(request).encode(), urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.HTTPHandler())
    with opener.open(url, body) as response:
        reply = response.read()
    if response.status != 200:
        raise RuntimeError(f"{url} answered {reply!r}")
    return Traffic(url, body, len(reply), is_grpc=False), json.loads(reply)


def _costs(load: _Load, *servers: tuple[WorkerProcess | Triton, Traffic]) -> np.ndarray:
    """Each server's microseconds for a request. The first turn warms up."""
    seconds = np.empty((1 + _TURNS, len(servers)))
    for turn, index in np.ndindex(seconds.shape):
        server, traffic = servers[index]
        before = cpu_seconds(server.process.pid)
        traffic.send(load.requests, "--clients", load.connections, "-m", load.calls_on_each)
        seconds[turn, index] = cpu_seconds(server.process.pid) - before
    return 1e6 * np.median(seconds[1:], axis=0) / load.requests


def _figure(load: _Load, ours: float, peer: str, theirs: float) -> Figure:
    times = f"{ours:.1f} µs", f"{peer}: {theirs:.1f} µs"
    return Figure(load.name, *times, ours / theirs, load.target, at_most=True)


if __name__ == "__main__":
    report(__name__)
