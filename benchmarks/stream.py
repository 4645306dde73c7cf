"""Scoring through the Python clients and a real worker, beside release 1.0.0's."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.measure import Figure, report
from benchmarks.release import release_checkout
from benchmarks.stream_caller import BATCH_ROWS, BATCHES
from benchmarks.tables import SHARED, load_table
from benchmarks.wide import wide_columns
from calm_service.worker.process import worker_process

TITLE = "Scoring over gRPC, from Python"
METHOD = """Each release has its own client and its own worker, with metrics and admission on, and
they take turns on the machine's cores. Both serve the files that release 1.0.0 fits by default for
Bike and Adult, and a wide model of 100 continuous features, and must give the same scores. A stream
is a million resampled rows in batches of 8,192, timed from the caller's first batch to its last
`Scores`. Arrow batches hold categories as one-byte dictionary codes. A figure is the median of five
turns."""

_TURNS = 5
_ROOT = Path(__file__).parents[1]
_CASES = [
    ("bike", "float64 matrix", "bike.npy"),
    ("bike", "Arrow", "bike.arrow"),
    ("adult", "Arrow", "adult.arrow"),
    ("wide", "Arrow", "wide.arrow"),
]
_SAVE_MODELS = """
import sys, calm_service as calm, benchmarks.tables, benchmarks.wide
for name, estimator in (("bike", calm.CALMRegressor), ("adult", calm.CALMClassifier)):
    table = benchmarks.tables.load_table(name, complete=True)
    estimator().fit(table.X, table.y).save(f"{sys.argv[1]}/{name}.calm")
benchmarks.wide.wide_model().save(f"{sys.argv[1]}/wide.calm")
"""

Caller = Callable[[str, str, Path], tuple[float, str]]
"""Given a measure, a model and a table's file, gives the seconds and a hash of the scores."""


def measure() -> Iterator[Figure]:
    checkout = release_checkout()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder), checkout)
        yield from compare(Path(folder), checkout)


def prepare(folder: Path, release: Path) -> None:
    """Save the models and the tables."""
    command = [sys.executable, "-c", _SAVE_MODELS, folder]
    subprocess.run(command, env=_environment(release), check=True)
    rng = np.random.default_rng(0)
    tables = {"wide": pa.record_batch(wide_columns(4 * BATCH_ROWS))}
    for name in ("bike", "adult"):
        frame = load_table(name, complete=True).X
        sample = frame.iloc[rng.integers(len(frame), size=16 * BATCH_ROWS)]
        tables[name] = pa.RecordBatch.from_pandas(sample, preserve_index=False)
        if name == "bike":
            np.save(folder / "bike.npy", np.ascontiguousarray(sample, np.float64))
    for name, table in tables.items():
        with pa.ipc.new_file(folder / f"{name}.arrow", table.schema) as writer:
            writer.write_batch(table)


def compare(folder: Path, release: Path) -> Iterator[Figure]:
    with _serving(folder, _ROOT) as (ours, resident), _serving(folder, release) as (theirs, _):
        yield Figure("an idle worker, three models", "resident", "", resident, 200, True, "MB")

        def seconds(measure: str, model: str, file: str) -> tuple[float, float]:
            turns = [
                [caller(measure, model, folder / file) for caller in (ours, theirs)]
                for _ in range(1 + _TURNS)
            ]
            assert len({scores for turn in turns for _, scores in turn}) == 1, "the scores differ"
            return tuple(np.median([[taken for taken, _ in turn] for turn in turns[1:]], axis=0))

        streams = [("stream", "a stream", case) for case in _CASES]
        streams += [("asyncio", "an asyncio stream", case) for case in _CASES[:2]]
        for measure, title, (model, form, file) in streams:
            now, before = (BATCH_ROWS * BATCHES / 1e6 / s for s in seconds(measure, model, file))
            rates = f"{now:.1f} M rows/s", f"1.0.0: {before:.1f} M rows/s"
            yield Figure(f"{title}, {model}, {form}", *rates, now / before, 1.5)
        for model, form, file in _CASES:
            now, before = (1e6 * s for s in seconds("row", model, file))
            times = f"{now:.0f} µs", f"1.0.0: {before:.0f} µs"
            yield Figure(f"one row, {model}, {form}", *times, now / before, 1, at_most=True)


def _environment(checkout: Path) -> dict[str, str]:
    """One in which Python imports from `checkout`, whatever the working folder."""
    paths = {"PYTHONPATH": str(checkout.resolve()), "CALM_SHARED": str(SHARED.resolve())}
    return os.environ | paths | {"PYTHONSAFEPATH": "1"}


@contextmanager
def _serving(folder: Path, checkout: Path) -> Iterator[tuple[Caller, float]]:
    """A checkout's client of its own worker, and the megabytes of that worker while it is idle."""
    env, flags = _environment(checkout), ["--log-level", "warning"]
    with worker_process(*sorted(folder.glob("*.calm")), *flags, env=env) as worker:
        command = [sys.executable, Path(__file__).with_name("stream_caller.py"), worker.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=env, text=True, **pipes) as process:

            def call(measure: str, model: str, file: Path) -> tuple[float, str]:
                print(json.dumps([measure, model, str(file)]), file=process.stdin, flush=True)
                seconds, scores = process.stdout.readline().split()
                return float(seconds), scores

            yield call, psutil.Process(worker.process.pid).memory_info().rss / 1e6


if __name__ == "__main__":
    report(__name__)
