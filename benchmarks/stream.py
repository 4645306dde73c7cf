"""Scoring through a real worker, beside a bare grpcio echo."""

import tempfile
from collections import deque
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

from benchmarks.echo import echo_channel
from benchmarks.measure import Figure, paired, report
from benchmarks.peers import cached_peer
from benchmarks.tables import load_table
from benchmarks.wide import wide_columns, wide_model
from calm_service import Client, Model, import_model
from calm_service.client.plan import Plan
from calm_service.tables.coding import encode
from calm_service.wire.batch import Options
from calm_service.wire.bundles import BUNDLE_BYTES, Bundler
from calm_service.wire.responses import encode_response
from calm_service.worker.process import worker_process

TITLE = "Scoring over gRPC"
METHOD = """calm-additive's default models of Bike and Adult are imported and served, with a wide
model of 100 continuous features, by one worker with its metrics and admission on. A stream is a
million resampled rows in batches of 8,192, timed from the caller's batch to its `Scores`. Arrow
batches hold categories as one-byte dictionary codes. The echo is an asyncio grpcio server in its
own process, with the worker's heap setting. It is sent our requests, already encoded, one to a
message, and answers each with as many bytes as we do. Our client bundles the requests that are
ready together, so one row also sends the echo full bundles. Client and server share the machine's
cores."""

BATCH_ROWS, BATCHES = 8192, 123


def measure() -> Iterator[Figure]:
    rng = np.random.default_rng(0)
    frames = {name: load_table(name, complete=True).X for name in ("bike", "adult")}
    peers = {name: cached_peer(name).estimator for name in frames}
    models = {name: import_model(peers[name], check_on=frames[name][:2000]) for name in frames}
    models["wide"] = wide_model()
    samples = {
        name: frame.iloc[rng.integers(len(frame), size=16 * BATCH_ROWS)]
        for name, frame in frames.items()
    }
    tables = {
        name: pa.RecordBatch.from_pandas(sample, preserve_index=False)
        for name, sample in samples.items()
    }
    matrix = np.ascontiguousarray(encode(samples["bike"], models["bike"].schema))
    cases = [
        ("bike", "float64 matrix", matrix),
        ("bike", "Arrow", tables["bike"]),
        ("adult", "Arrow", tables["adult"]),
        ("wide", "Arrow", pa.record_batch(wide_columns(4 * BATCH_ROWS))),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, model in models.items():
            model.save(Path(folder, f"{name}.calm"))
        with (
            worker_process(folder, "--log-level", "warning") as worker,
            Client(worker.address) as client,
        ):
            resident = psutil.Process(worker.process.pid).memory_info().rss / 1e6
            yield Figure("an idle worker, three models", "resident", "", resident, 200, True, "MB")
            yield _difference(client, peers["bike"], frames["bike"])
            for name, form, table in cases:
                yield _stream(client, name, models[name], form, table)
            yield _stream(client, "bike", models["bike"], "Arrow", tables["bike"], bundled=True)
            for name, form, table in cases:
                yield _one_row(client, name, models[name], form, table[:1])


def _difference(client: Client, original: Any, frame: Any) -> Figure:
    batches = (frame[start : start + BATCH_ROWS] for start in range(0, len(frame), BATCH_ROWS))
    ours = np.concatenate([scores.score for scores in client.score_stream("bike", batches)])
    theirs = original.predict_score(frame)
    largest = np.abs(ours - theirs).max()
    name = f"largest difference, bike_hour.csv's {len(frame):,} rows, {client.info().simd}"
    relative = largest / np.abs(theirs).max()
    return Figure(name, f"{largest:.2g}", "calm-additive", relative, 1e-9, True, "of the top score")


def _traffic(client: Client, name: str, model: Model, X: Any) -> tuple[list[bytes], int]:
    """The requests that the client sends for `X`, and the bytes of the reply to each."""
    plan = Plan.of(name, None, model.input_names, client.info().limits)
    requests = list(plan.job(X, Options()).requests)
    reply = encode_response(model.score_batch(X), model.classes, "", 1)
    return requests, len(reply) // len(requests)


def _stream(
    client: Client, name: str, model: Model, form: str, table: Any, bundled: bool = False
) -> Figure:
    batches = [table[start : start + BATCH_ROWS] for start in range(0, len(table), BATCH_ROWS)]
    traffic = [_traffic(client, name, model, batch) for batch in batches]
    requests = [r for sent, _ in islice(cycle(traffic), BATCHES) for r in sent]
    bundler = Bundler(BUNDLE_BYTES if bundled else 0)
    messages = [message for r in requests for message in bundler.add(r)] + bundler.flush()
    with echo_channel(traffic[0][1] * len(requests) // len(messages)) as channel:
        echo = channel.stream_stream("/echo/Stream")
        ours, bare = paired(
            lambda: deque(client.score_stream(name, islice(cycle(batches), BATCHES)), 0),
            lambda: deque(echo(iter(messages)), 0),
            repeats=15,
        )
    rates = (f"{BATCH_ROWS * BATCHES / seconds / 1e6:.1f} M rows/s" for seconds in (ours, bare))
    title = f"a stream, {name}, {form}" + bundled * ", against an echo of full bundles"
    return Figure(title, *rates, 100 * bare / ours, None if bundled else 65, unit="%")


def _one_row(client: Client, name: str, model: Model, form: str, row: Any) -> Figure:
    (request,), reply_bytes = _traffic(client, name, model, row)
    with echo_channel(reply_bytes) as channel:
        echo = channel.unary_unary("/echo/Unary")
        ours, bare = paired(lambda: client.score_batch(name, row), lambda: echo(request), 2000)
    times = (f"{seconds * 1e6:.0f} µs" for seconds in (ours, bare))
    return Figure(f"one row, {name}, {form}", *times, ours / bare, 1.4, at_most=True)


if __name__ == "__main__":
    report(__name__)
