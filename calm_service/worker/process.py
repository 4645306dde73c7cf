"""Starting `calm serve` as a child process, for as long as a block runs."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, NamedTuple

from calm_service.errors import CalmError

READY_LINE = "Serving on "
"""With the address, the one line that `calm serve` writes to standard output."""


class WorkerProcess(NamedTuple):
    address: str
    process: subprocess.Popen[str]


@contextmanager
def worker_process(
    *arguments: object, stderr: IO[str] | None = None, env: Mapping[str, str] | None = None
) -> Iterator[WorkerProcess]:
    """A worker that is ready, on a free loopback port unless `arguments` name another."""
    command = [sys.executable, "-m", "calm_service", "serve", "--listen", "127.0.0.1:0"]
    command += map(str, arguments)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, env=env, text=True
    ) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline()
            if not line.startswith(READY_LINE):
                raise CalmError(f"the worker did not start: its status was {process.wait()}")
            yield WorkerProcess(line.removeprefix(READY_LINE).strip(), process)
        finally:
            process.terminate()
