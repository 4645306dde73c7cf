"""Whether a worker's memory grows over ten minutes of mixed work."""

import itertools
from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from benchmarks.growth import GROWTH_METHOD, growth
from benchmarks.measure import Figure, report
from benchmarks.trials import TABLE, is_healthy, served, variant
from calm_service import Client
from tests.workers import wait_until

TITLE = "A worker's memory over time"
METHOD = f"""One stream stays open throughout. Beside it, at most five times a second, a new
connection sends a unary call, a stream with a bad batch in it, a stream that it abandons and a
health check. Every tenth round swaps the model and scrapes the metrics.
{GROWTH_METHOD}"""


def measure() -> Iterator[Figure]:
    yield soak(seconds=600)


def soak(seconds: float) -> Figure:
    large, bad = pa.concat_batches([TABLE] * 4), TABLE.set_column(0, "minutes", TABLE["plan"])
    with served() as (worker, path), Client(worker.address) as steady:
        lasting = steady.score_stream("churn", itertools.repeat(large))
        # The worker's first measurement of drift imports what it needs.
        wait_until(lambda: next(lasting) is not None and worker.metric("calm_drift_rows"))

        def one_round(turn: int) -> None:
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

        with closing(lasting):
            return growth(worker, one_round, seconds, interval=0.2)


if __name__ == "__main__":
    report(__name__)
