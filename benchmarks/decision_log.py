"""What the decision log and live drift cost, and learning from positive labels alone."""

import shutil
import statistics
import tempfile
import time
import warnings
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import calm_service as calm
from benchmarks.measure import Figure, report
from benchmarks.native_load import (
    METRICS_ON,
    MODEL,
    bike_model,
    bike_rows,
    cpu_seconds,
    infer_traffic,
)
from benchmarks.tables import load_table
from calm_service.worker.process import worker_process

TITLE = "The decision log and live drift"
METHOD = """h2load sends the same requests, of Bike's 11 features, to three workers in turn: with
`--drift-window 0`, with the defaults, and with a decision log too. A rate is the median of
five turns. The cost of drift is the CPU time of the whole process for a request, while the load
lasts. For the last row, a model of 6,000 rows of `taiwan_credit`, whose odds are then made three
times too low, decides 18,000 more in a worker with `--label-window 5s`. One copy gets every label,
and the other only the ids of its positives. Both are scored on the last 6,000. This needs
`h2load`."""

_TURNS = 5
# Rows in a request, connections, calls on each, and requests in a turn.
_LOADS = ((1, 8, 8, 128_000), (100, 8, 8, 80_000), (8192, 4, 1, 2400))


def measure():
    with tempfile.TemporaryDirectory() as folder:
        # Rare levels count as unseen, which is as it should be here.
        warnings.simplefilter("ignore", calm.InputWarning)
        yield from _costs(Path(folder))
        yield _positives_only(Path(folder))


def _costs(folder):
    model, table = bike_model(), bike_rows()
    model.save(path := folder / f"{MODEL}.calm")
    ways = {"bare": ["--drift-window", "0"], "drift": [], "log": ["--decision-log", folder / "log"]}
    with ExitStack() as stack:
        workers = {
            way: stack.enter_context(worker_process(path, *METRICS_ON, *flags))
            for way, flags in ways.items()
        }
        for rows, connections, calls, requests in _LOADS:
            batch, seconds = table[:rows], {way: [] for way in ways}
            traffic = {
                way: infer_traffic(worker.address, batch, model.decision_function(batch))
                for way, worker in workers.items()
            }
            # The first sample makes a worker import what measuring needs, which it does once.
            time.sleep(3 if rows == 1 else 0)
            cost = dict.fromkeys(ways, 0.0)
            for _ in range(_TURNS):
                for way, worker in workers.items():
                    before = cpu_seconds(worker.process.pid)
                    seconds[way].append(traffic[way].send(requests, "-c", connections, "-m", calls))
                    spent = cpu_seconds(worker.process.pid) - before
                    cost[way] += 1e6 * spent / (_TURNS * requests)
                # The log's last write would otherwise slow the next worker's turn.
                time.sleep(0.6)
                shutil.rmtree(folder / "log" / MODEL)
            rate = {way: rows * requests / statistics.median(seconds[way]) for way in ways}
            load = f"requests of {rows:,} row{'s' * (rows > 1)}"
            shown = (f"{rate[way]:,.0f} rows/s" for way in ("log", "drift"))
            kept = 100 * rate["log"] / rate["drift"]
            yield Figure(f"rate kept with the log, {load}", *shown, kept, 70, unit="%")
            shown = (f"{cost[way]:.1f} µs" for way in ("drift", "bare"))
            more = 100 * (cost["drift"] / cost["bare"] - 1)
            yield Figure(f"cost of drift, {load}", *shown, more, 3, at_most=True, unit="%")


def _positives_only(folder):
    table = load_table("taiwan_credit")
    order = np.random.default_rng(0).permutation(len(table.y))
    X, y = table.X.iloc[order].assign(ref=order), table.y[order]
    odds = np.where(y[:6000] == 1, 1 / 3, 1)
    model = calm.CALMClassifier().fit(X[:6000].drop(columns="ref"), y[:6000], odds).to_model()
    (models := folder / "models").mkdir()
    for name in ("all", "positives"):
        model.with_calibrator(calm.StreamingCalibrator(), "EDUCATION").save(models / f"{name}.calm")
    flags = ["--decision-log", folder / "log", "--label-window", "5s", "--unlabelled", "0"]
    with (
        worker_process(models, "--state", folder / "state", *METRICS_ON, *flags) as worker,
        calm.Client(worker.address) as client,
    ):
        decided, labels = X[6000:24_000], y[6000:24_000]
        for start in range(0, len(labels), 500):
            rows, truth = decided[start : start + 500], labels[start : start + 500]
            # Without ids in the log, this copy gets no default label.
            scores = client.score_batch("all", rows)
            whole = {"digest": scores.digest, "logits": scores.score, "category": rows.EDUCATION}
            client.feedback("all", ids=rows.ref, labels=truth, decided_at=time.time(), **whole)
            client.score_batch("positives", rows, id_column="ref")
        client.feedback("positives", ids=decided.ref[labels == 1], labels=labels[labels == 1])
        losses = {}
        for name in ("positives", "all"):
            deadline = time.monotonic() + 20
            while (state := client.calibration_state(name)).waiting or not state.up_to_date:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"{name} is still not learned: {state}")
                time.sleep(0.1)
            served = client.export_calibration(name)
            losses[name] = _loss(served, X[24_000:], y[24_000:])
    before = _loss(model, X[24_000:], y[24_000:])
    return Figure(
        "positives only, ever, with the log and `--unlabelled 0`: excess log loss",
        f"{losses['positives']:.4f}",
        f"full labels {losses['all']:.4f} (none: {before:.4f})",
        100 * (losses["positives"] / losses["all"] - 1),
        1,
        at_most=True,
        unit="%",
    )


def _loss(model, X, y):
    return float(-np.log(model.predict_proba(X)[np.arange(len(y)), y.astype(int)]).mean())


if __name__ == "__main__":
    report(__name__)
