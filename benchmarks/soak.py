"""Whether a worker's memory grows over ten minutes of mixed work."""

import itertools
import statistics
import time
from collections.abc import Iterator

import psutil
import pyarrow as pa

from benchmarks.measure import Figure, report
from benchmarks.trials import TABLE, is_healthy, served, variant
from calm_service import Client
from tests.workers import wait_until

TITLE = "A worker's memory over time"
METHOD = """One stream stays open throughout. Beside it, at most five times a second, a new
connection sends a unary call, a stream with a bad batch in it, a stream that it abandons and a
health check. Every tenth round swaps the model and scrapes the metrics. The first tenth of the
time is warm-up; the median size of the second tenth is compared with that of the last. The size is
resident memory less mapped files, whose pages the system may take back and so hide a leak."""


def measure() -> Iterator[Figure]:
    yield soak(seconds=600)


def soak(seconds: float) -> Figure:
    large, bad = pa.concat_batches([TABLE] * 4), TABLE.set_column(0, "minutes", TABLE["plan"])
    tenths: list[list[int]] = [[] for _ in range(10)]
    with served() as (worker, path), Client(worker.address) as steady:
        process = psutil.Process(worker.process.pid)
        lasting = steady.score_stream("churn", itertools.repeat(large))
        # The worker's first measurement of drift imports what it needs.
        wait_until(lambda: next(lasting) is not None and worker.metric("calm_drift_rows"))
        start = time.monotonic()
        for turn in itertools.count():
            with Client(worker.address) as client:
                next(lasting)
                client.score_batch("churn", TABLE[:1], reasons=2)
                list(
                    client.score_stream(
                        "churn", [bad, TABLE], contributions=True, return_errors=True
                    )
                )
                next(client.score_stream("churn", [TABLE] * 3))
            if turn % 10 == 0:
                variant(turn).save(path)
                worker.http("/metrics")
            if not is_healthy(worker.address):
                raise RuntimeError("the worker is not healthy")
            tenth = int(10 * (time.monotonic() - start) / seconds)
            memory = process.memory_info()
            tenths[min(tenth, 9)].append(memory.rss - memory.shared)
            if tenth >= 10:
                break
            time.sleep(max(start + turn / 5 - time.monotonic(), 0))
        lasting.close()
    early = statistics.median(next(sizes for sizes in tenths[1:] if sizes)) / 1e6
    late = statistics.median(tenths[-1]) / 1e6
    name = f"growth over {seconds:.0f} s, {turn + 1:,} rounds"
    return Figure(name, f"{late:.1f} MB", f"{early:.1f} MB", 100 * (late / early - 1), 5, True, "%")


if __name__ == "__main__":
    report(__name__)
