"""Running a snippet or a `calm` command under a cap on memory and on CPU time.

The caps are on resident memory and CPU time, summed over the child and its descendants. Address
space grows with the cores and wall time with the load, so a cap on either would fail by chance.
"""

import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
# Pools that take a thread for each core would spend more of both on a bigger machine.
_POOLS = ("CALM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
_SAMPLE_SECONDS = 0.02


def capped_python(snippet, *arguments, **options):
    """`python -c SNIPPET ARGUMENTS`. It may be indented, and may import from `tests`."""
    return _capped(["-c", textwrap.dedent(snippet), *arguments], **options)


def capped_calm(*arguments, **options):
    """`calm ARGUMENTS`."""
    return _capped(["-m", "calm_service", *arguments], **options)


def _capped(arguments, *, megabytes=500, cpu_seconds=20, env=None, cwd=None):
    """The finished process, whatever its status. Past a cap it is killed, and the test fails."""
    command = [sys.executable, *map(str, arguments)]
    env = os.environ | dict.fromkeys(_POOLS, "2") | {"PYTHONPATH": str(ROOT)} | (env or {})
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen(command, env=env, cwd=cwd, text=True, **pipes) as child:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    output = child.communicate(timeout=_SAMPLE_SECONDS)
                    return subprocess.CompletedProcess(command, child.returncode, *output)
                resident, seconds = _usage(child)
                assert resident <= megabytes * 1e6, f"took over {megabytes} MB of memory"
                assert seconds <= cpu_seconds, f"took over {cpu_seconds} s of CPU time"
        finally:
            for process in _family(child):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def _usage(child):
    resident = seconds = 0
    for process in _family(child):
        with suppress(psutil.NoSuchProcess):
            resident += process.memory_info().rss
            times = process.cpu_times()
            seconds += times.user + times.system + times.children_user + times.children_system
    return resident, seconds


def _family(child):
    try:
        return [child, *child.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []
