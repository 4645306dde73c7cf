"""A stream of single rows from a native client: this worker, release 1.0.0's and a bare echo."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir
from pathlib import Path

import grpc
import numpy as np

from benchmarks.echo import echo_process
from benchmarks.measure import Figure, report
from benchmarks.native_load import METRICS_ON, MODEL, Traffic, bike_rows
from benchmarks.release import release_checkout
from benchmarks.tables import SHARED
from calm_service import load
from calm_service.generated import scoring_pb2 as pb
from calm_service.worker.process import worker_process

TITLE = "A stream of single rows"
METHOD = """h2load opens one `ScoreStream`, writes one row of Bike to a message as fast as flow
control lets it, with no bundles, and reads every reply. Like a gRPC library with a backlog, it
packs many messages into each HTTP/2 frame. Both workers have their metrics on, and serve the file
that release 1.0.0 fits by default. The echo is a bare tonic server that answers each message with
as many bytes as the worker does. A figure is the median of five turns."""

_STREAM = "/calm.v1.Scoring/ScoreStream"
_TURNS = 5
_FIT = """
import sys, calm_service, benchmarks.tables
table = benchmarks.tables.load_table("bike")
calm_service.CALMRegressor().fit(table.X, table.y).save(sys.argv[1])
"""


def measure() -> Iterator[Figure]:
    checkout, row = release_checkout(), bike_rows()[:1]
    message = pb.ScoreRequest(model=MODEL, width=row.size, float64_rows=row.tobytes())
    message = message.SerializeToString()
    env = os.environ | {"PYTHONPATH": str(checkout), "CALM_SHARED": str(SHARED.resolve())}
    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{MODEL}.calm")
        with chdir(checkout):
            subprocess.run([sys.executable, "-c", _FIT, path], env=env, check=True)
            old = stack.enter_context(worker_process(path, *METRICS_ON, env=env))
        new = stack.enter_context(worker_process(path, *METRICS_ON))
        score = load(path).decision_function(row)
        new_bytes, old_bytes = (_reply_bytes(each.address, message, score) for each in (new, old))
        echo = stack.enter_context(echo_process(new_bytes))
        # The counts give each server a few tenths of a second at least.
        sides = (new, new_bytes, 400_000), (old, old_bytes, 8000), (echo, new_bytes, 800_000)
        rates = np.empty((1 + _TURNS, len(sides)))
        for turn, index in np.ndindex(rates.shape):
            server, reply_bytes, count = sides[index]
            traffic = Traffic.of_messages(server.address, _STREAM, message, reply_bytes, count)
            rates[turn, index] = count / traffic.send(1)
    ours, before, bare = np.median(rates[1:], axis=0)
    for peer, theirs, target in (("release 1.0.0", before, 20), ("the echo", bare, None)):
        speeds = f"{ours:,.0f}", f"{peer}: {theirs:,.0f}"
        yield Figure("messages a second", *speeds, ours / theirs, target)


def _reply_bytes(address: str, message: bytes, score: np.ndarray) -> int:
    with grpc.insecure_channel(address) as channel:
        (reply,) = channel.stream_stream(_STREAM)(iter([message]))
    if pb.ScoreResponse.FromString(reply).score != score.tolist():
        raise RuntimeError(f"{address} gave another score")
    return len(reply)


if __name__ == "__main__":
    report(__name__)
