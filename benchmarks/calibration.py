"""The calibrators, calibrated scoring and durable feedback, each beside its baseline."""

import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

import calm_service as calm
from benchmarks.calibration_settings import PlainAnchor, World
from benchmarks.measure import Figure, paired, report
from calm_service.feedback.backends.sqlite import SQLITE_SETTINGS
from calm_service.worker.process import worker_process

TITLE = "Calibration"
METHOD = (
    "The anchor calibrator, with the gate `fisher`, is timed against the same method written "
    "plainly in torch, with one masked pass for each category; that is run once, and the answers "
    "are compared. Scoring is `score_batch` of a classifier with 12 features. Feedback goes from "
    "our client through a gRPC stream to a worker process, in batches of 1,024 events in 100 "
    "categories. Its baseline is one `executemany` and commit a batch, in process, into a table "
    "keyed by the id, with the store's own SQLite settings (WAL, `synchronous=FULL`). The two "
    "take turns, 25 batches at a time."
)


def _seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _times(name, ours, theirs, against, target):
    return Figure(
        name, f"{ours * 1e3:,.1f} ms", f"{against}: {theirs * 1e3:,.0f} ms", theirs / ours, target
    )


def anchor(categories, each, target, transform_target=None):
    import torch

    rows = World(0, categories=categories).draw(each)[:3]
    z, y, category = map(torch.from_numpy, rows)
    ours, plain = calm.AnchorCalibrator("fisher"), PlainAnchor(torch)
    size = f"{len(z):,} rows in {categories:,} categories"
    fit = np.median([_seconds(lambda: ours.fit(z, y, category)) for _ in range(7)])
    plain_fit = _seconds(lambda: plain.fit(z, y, category))
    torch.testing.assert_close(
        ours.transform(z[:5000], category[:5000]),
        plain.transform(z[:5000], category[:5000]),
        rtol=1e-4,
        atol=1e-5,
    )
    yield _times(f"`AnchorCalibrator.fit`, {size}", fit, plain_fit, "torch", target)
    if transform_target:
        apply = np.median([_seconds(lambda: ours.transform(z, category)) for _ in range(21)])
        plain_apply = _seconds(lambda: plain.transform(z, category))
        yield _times(f"`transform`, {size}", apply, plain_apply, "torch", transform_target)


def category_fit():
    from sklearn.linear_model import LogisticRegression

    z, y, category, _ = World(0, categories=1000).draw(1000)
    seconds = paired(
        lambda: calm.CategoryCalibrator().fit(z, y, category),
        lambda: LogisticRegression().fit(z[:, None], y),
    )
    name = "`CategoryCalibrator.fit`, 1,000,000 rows in 1,000 categories"
    yield _times(name, *seconds, "one pooled `LogisticRegression`", 1)


def scoring(rows=500_000):
    rng = np.random.default_rng(0)
    countries = tuple(f"country {number}" for number in range(200))
    cuts = [np.sort(rng.normal(size=255)) for _ in range(11)]
    curves = [calm.Curve(x, rng.normal(0, 0.3, 256)) for x in cuts]
    curves.append(calm.Curve(np.arange(200), rng.normal(0, 0.3, 200), "levels"))
    features = tuple(calm.FeatureTerms(j, (curve,), (), curve) for j, curve in enumerate(curves))
    schema = [*(f"x{j}" for j in range(11)), calm.Feature("country", countries)]
    model = calm.Model(calm.ModelTerms(0.0, "logit", features), schema, classes=(0, 1))
    table = {name: rng.normal(size=rows) for name in schema[:11]}
    table["country"] = pa.array(rng.choice(countries, rows)).dictionary_encode()
    table["merchant"] = rng.integers(1000, size=rows)
    logits, labels = model.decision_function(table), rng.integers(2, size=rows)
    for by, what in [
        ("country", "a feature of 200 levels"),
        ("merchant", "an extra column of 1,000"),
    ]:
        fitted = model.with_calibrator(calm.CategoryCalibrator().fit(logits, labels, table[by]), by)
        ours, plain = paired(
            lambda fitted=fitted: fitted.score_batch(table), lambda: model.score_batch(table), 41
        )
        rates = [f"{rows / seconds / 1e6:.1f} M rows/s" for seconds in (ours, plain)]
        name = f"scoring, calibrated by {what}"
        yield Figure(name, rates[0], f"uncalibrated: {rates[1]}", 100 * plain / ours, 85, unit="%")


def feedback(what, new_id, turns=11):
    model, world = calm.Model.of_logits(calm.StreamingCalibrator()), World(0, categories=100)

    def batch():
        z, y, category, _ = (column[:1024] for column in world.draw(11))
        ids, names = [new_id() for _ in z], [f"merchant {c}" for c in category]
        return {"digest": model.digest, "ids": ids, "logits": z, "labels": y, "category": names}

    def as_rows(events):
        numbers = events["logits"].tolist(), events["labels"].tolist()
        return [
            (*row, 1.0) for row in zip(events["ids"], *numbers, events["category"], strict=True)
        ]

    batches = [[batch() for _ in range(25)] for _ in range(turns + 1)]
    rows = [list(map(as_rows, turn)) for turn in batches]
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder, "llm.calm"))
        flags = path, "--state", Path(folder, "state.sqlite")
        with (
            worker_process(*flags, stderr=subprocess.DEVNULL) as (address, _),
            calm.Client(address) as client,
            closing(sqlite3.connect(Path(folder, "bare.sqlite"))) as bare,
        ):
            bare.executescript(
                f"{SQLITE_SETTINGS} CREATE TABLE events"
                " (id TEXT PRIMARY KEY, logit, label, category, weight) WITHOUT ROWID"
            )

            def send():
                assert (
                    sum(r.learned for r in client.feedback_stream("llm", batches.pop(0))) == 25_600
                )

            def insert():
                for events in rows.pop(0):
                    with bare:
                        bare.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", events)

            ours, plain = paired(send, insert, turns)
    rates = [f"{25_600 / seconds:,.0f} events/s" for seconds in (ours, plain)]
    name = f"durable feedback, {what}"
    yield Figure(name, rates[0], f"`executemany`: {rates[1]}", 100 * plain / ours, 50, unit="%")


def measure():
    counter = iter(range(10**9))
    yield from feedback("random ids", lambda: str(uuid.uuid4()))
    yield from feedback("ascending ids", lambda: f"order-{next(counter):09}")
    yield from scoring()
    yield from category_fit()
    yield from anchor(1000, 1000, 50, transform_target=200)
    yield from anchor(20_000, 5, 500)


if __name__ == "__main__":
    report(__name__)
