"""How long single rows wait beside huge batches and a flood of feedback, and at Triton."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.echo import build_echo, echo_process
from benchmarks.idle_triton import idle_triton
from benchmarks.measure import Figure, report
from benchmarks.native_load import (
    INFER,
    METRICS_ON,
    MODEL,
    Traffic,
    bike_model,
    bike_rows,
    infer_traffic,
    received,
)
from calm_service import Client, Model, StreamingCalibrator
from calm_service.worker.process import worker_process

TITLE = "Single rows beside heavy work"
METHOD = """h2load sends one row of Bike with `ModelInfer` 500 times a second, on five connections,
whether or not earlier rows have been answered. A figure is the 99th percentile of 4,500 calls, made
in three turns. The heavy work is one caller that sends batches of a million rows (88 MB) back to
back, and for the worker also a stream of feedback in batches of 1,024 events, as fast as it is
taken. The worker's size limits are raised to take such a batch whole, as Triton does. Triton
computes nothing, and the echo is a bare tonic server. The callers stand for other machines, so they
have one core and the servers have the rest; there the callers of heavy work run at the lowest
priority. The bystander is a second worker that gets only the single rows, while the first has the
heavy work: its wait is what sharing the machine costs, and what is beyond that is the worker's."""

_TURNS, _SECONDS = 3, 3
# h2load's timer ticks at most 100 times a second, so the rate comes from staggered connections.
_CONNECTIONS, _RATE_OF_EACH = 5, 100
_BATCH_ROWS, _EVENTS = 1_000_000, 1024
_LIMITS = {"message-bytes": 128 << 20, "decoded-bytes": 128 << 20, "bytes-in-flight": 1 << 30}
_LOWEST_PRIORITY = "chrt", "--idle", "0"
_LOGITS = Model.of_logits(StreamingCalibrator())


def measure() -> Iterator[Figure]:
    model, table = bike_model(), bike_rows()
    rows = np.resize(table, (_BATCH_ROWS, table.shape[1]))
    scores, waits, work = model.score_batch(rows).score, defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model.save(bike := folder / f"{MODEL}.calm")
        _LOGITS.save(logits := folder / "logits.calm")
        flags = [f"--max-{name}={size}" for name, size in _LIMITS.items()]
        flags += "--state", folder / "state.sqlite", *METRICS_ON
        cores = sorted(os.sched_getaffinity(0))
        stack.callback(os.sched_setaffinity, 0, cores)
        build_echo()
        # A process inherits the cores of the one that starts it.
        os.sched_setaffinity(0, cores[:-1])
        worker = stack.enter_context(worker_process(bike, logits, *flags))
        bystander = stack.enter_context(worker_process(bike, *METRICS_ON))
        triton = stack.enter_context(idle_triton(MODEL))
        sides = {
            name: [infer_traffic(server.address, rows[:n], given[:n]) for n in (1, len(rows))]
            for name, server, given in (
                ("worker", worker, scores),
                ("Triton", triton, np.zeros(len(rows))),
            )
        }
        one, batch = sides["worker"]
        echo = stack.enter_context(echo_process(one.reply_bytes - 5))
        url = f"http://{echo.address}{INFER}"
        sides["echo"] = [replace(t, url=url, reply_bytes=one.reply_bytes) for t in (one, batch)]
        aside = infer_traffic(bystander.address, rows[:1], scores[:1])
        sides["bystander"] = [aside, batch]
        os.sched_setaffinity(0, cores[-1:])
        for turn, (name, (one, batch)) in enumerate(_TURNS * [*sides.items()]):
            waits[name, "quiet"] += _latencies(one)
            with ExitStack() as heavy:
                if name in ("worker", "bystander"):
                    heavy.enter_context(_feedback(worker.address, turn, work[name, "events"]))
                heavy.enter_context(_batches(batch, work[name]))
                waits[name, "busy"] += _latencies(one)
    p99 = {key: np.percentile(microseconds, 99) for key, microseconds in waits.items()}
    busy = p99["worker", "busy"]
    for name, ours, peer, theirs, target in (
        ("beside batches and feedback", busy, "quiet", p99["worker", "quiet"], 3),
        ("beside batches and feedback", busy, "the bystander", p99["bystander", "busy"], None),
        ("beside batches and feedback", busy, "Triton beside batches", p99["Triton", "busy"], 1),
        ("beside batches and feedback", busy, "the echo beside batches", p99["echo", "busy"], None),
        ("quiet", p99["worker", "quiet"], "Triton", p99["Triton", "quiet"], None),
        ("quiet", p99["worker", "quiet"], "the echo", p99["echo", "quiet"], None),
    ):
        times = f"{ours:,.0f} µs", f"{peer}: {theirs:,.0f} µs"
        yield Figure(f"99th percentile, {name}", *times, ours / theirs, target, at_most=True)
    ours, theirs = np.mean(work["worker"]), np.mean(work["Triton"])
    rates = (
        f"{ours:.1f}, and {np.mean(work['worker', 'events']):,.0f} events",
        f"Triton: {theirs:.1f}",
    )
    yield Figure("batches a second meanwhile", *rates, ours / theirs)


def _latencies(traffic: Traffic) -> list[float]:
    pace = "--clients", _CONNECTIONS, "--rps", _RATE_OF_EACH, "--rate", 1, "--rate-period", "2ms"
    with tempfile.NamedTemporaryFile() as log:
        requests = _SECONDS * _CONNECTIONS * _RATE_OF_EACH
        traffic.send(requests, *pace, "-m", 100, "--log-file", log.name)
        return np.loadtxt(log.name, usecols=2).tolist()


@contextmanager
def _batches(traffic: Traffic, rates: list[float]) -> Iterator[None]:
    """Sends them for a little longer than a turn, and adds their rate to `rates`."""
    seconds = _SECONDS + 0.5
    with (
        traffic.command() as command,
        subprocess.Popen(
            [*_LOWEST_PRIORITY, *command, f"--duration={seconds * 1000:.0f}ms"],
            stdout=subprocess.PIPE,
            text=True,
        ) as caller,
    ):
        while "duration is started" not in (line := caller.stdout.readline()):
            assert line, "h2load has stopped"
        yield
        answered = received(caller.stdout.read()) // traffic.reply_bytes
    if not answered:
        raise RuntimeError(f"{traffic.url} answered no batch")
    rates.append(answered / seconds)


@contextmanager
def _feedback(address: str, turn: int, rates: list[float]) -> Iterator[None]:
    """Floods the worker from another process, and adds the events learned a second to `rates`."""
    command = [*_LOWEST_PRIORITY, sys.executable, "-m", __spec__.name, address, str(turn)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as caller:
        try:
            first = float(caller.stdout.readline())
            yield
        finally:
            caller.terminate()
        times = [float(line) for line in caller.stdout]
    if not times:
        raise RuntimeError("the worker took no feedback")
    rates.append(_EVENTS * len(times) / (times[-1] - first))


def _flood(address: str, turn: int) -> None:
    """Prints the time of each receipt."""
    rng = np.random.default_rng(turn)
    events = {"logits": rng.normal(size=_EVENTS), "labels": rng.integers(2, size=_EVENTS)}
    starts = range(turn << 32, (turn + 1) << 32, _EVENTS)
    batches = (events | {"digest": _LOGITS.digest, "ids": np.arange(_EVENTS) + n} for n in starts)
    with Client(address) as client:
        for _ in client.feedback_stream("logits", batches):
            print(time.monotonic(), flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        _flood(sys.argv[1], int(sys.argv[2]))
    else:
        report(__name__)
