"""A bare tonic server in its own process: the limit that a worker is measured against."""

import json
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from calm_service.worker.process import WorkerProcess


@cache
def build_echo() -> str:
    """Its path. Naming the binding gives the dependencies its features, so builds are kept."""
    build = "cargo build --quiet --release -p calm-server -p calm-python --example echo"
    command = [*build.split(), "--message-format=json-render-diagnostics"]
    lines = subprocess.check_output(command, cwd=Path(__file__).parents[1]).splitlines()
    return next(filter(None, (json.loads(line).get("executable") for line in reversed(lines))))


@contextmanager
def echo_process(reply_bytes: int) -> Iterator[WorkerProcess]:
    """It answers each message with `reply_bytes` bytes. A method named "…Stream…" is a stream."""
    command = [build_echo(), str(reply_bytes)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield WorkerProcess(f"127.0.0.1:{int(process.stdout.readline())}", process)
        finally:
            process.terminate()
