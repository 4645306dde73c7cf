"""Real worker processes, for tests."""

import json
import os
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from subprocess import Popen

import numpy as np
import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from calm_service.errors import CalmError
from calm_service.generated import scoring_pb2 as pb
from calm_service.worker.process import worker_process


@dataclass
class Worker:
    address: str
    process: Popen
    log_file: Path

    def logs(self):
        """Every whole line so far, each of which must be JSON."""
        return [json.loads(line) for line in self.log_file.read_text().split("\n")[:-1]]

    def http(self, path):
        (address,) = (e["address"] for e in self.logs() if e["event"] == "serving metrics")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{address}{path}", timeout=30) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        """The sum of the samples that have these labels."""
        families = text_string_to_metric_families(self.http("/metrics"))
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


@contextmanager
def start_worker(*arguments, env=None):
    """`calm serve ARGUMENTS`, ready, with gRPC and metrics on free loopback ports."""
    with tempfile.NamedTemporaryFile("a", suffix=".log") as log:
        flags = ["--metrics-listen", "127.0.0.1:0", *arguments]
        worker = None
        try:
            with worker_process(*flags, stderr=log, env=os.environ | (env or {})) as started:
                worker = Worker(*started, Path(log.name))
                yield worker
        except CalmError as error:
            if worker is None:
                error.add_note(Path(log.name).read_text())
            raise


def wait_until(condition, seconds=60):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.02)
    return value


def score_stub(channel):
    return channel.unary_unary("/calm.v1.Scoring/Score", _as_bytes, pb.ScoreResponse.FromString)


def stream_stub(channel):
    path = "/calm.v1.Scoring/ScoreStream"
    return channel.stream_stream(path, _as_bytes, pb.ScoreResponse.FromString)


def _as_bytes(request):
    return request if isinstance(request, bytes) else request.SerializeToString()


def arrow_bytes(table, **options):
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def assert_same_scores(remote, local):
    """Every field but the version is the same, bit for bit, and of the same type."""
    if local.reasons is not None:
        _assert_same_fields(remote.reasons, local.reasons)
    _assert_same_fields(remote, replace(local, version=remote.version))


def _assert_same_fields(remote, local):
    for name, expected in vars(local).items():
        got = getattr(remote, name)
        assert type(got) is type(expected), name
        if isinstance(expected, np.ndarray):
            assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
            assert got.tobytes() == expected.tobytes(), name
            assert got.flags.writeable and got.flags.aligned, name
        elif name != "reasons":
            assert got == expected, name
