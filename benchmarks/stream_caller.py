"""The timed side of `benchmarks.stream`. Either release runs it, so it uses only public names.

    python stream_caller.py ADDRESS

Each line of its input is a JSON list of a measure's name, a model's name and a table's file. It
answers with a line that holds the seconds taken, and a hash of the scores.
"""

import asyncio
import hashlib
import json
import statistics
import sys
import time
from functools import cache
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service import AsyncClient, Client

BATCH_ROWS, BATCHES = 8192, 123
_CALLS = 200


@cache
def _batches(file: str) -> list[Any]:
    if file.endswith(".npy"):
        table = np.load(file)
    else:
        with pa.OSFile(file) as source:
            table = pa.ipc.open_file(source).get_batch(0)
    return [table[start : start + BATCH_ROWS] for start in range(0, len(table), BATCH_ROWS)]


def _stream(client: Client, model: str, batches: list[Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    for scores in client.score_stream(model, islice(cycle(batches), BATCHES)):
        last = scores
    return time.perf_counter() - started, last


async def _asyncio_stream(client: AsyncClient, model: str, batches: list[Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    async for scores in client.score_stream(model, islice(cycle(batches), BATCHES)):
        last = scores
    return time.perf_counter() - started, last


def _one_row(client: Client, model: str, batches: list[Any]) -> tuple[float, Any]:
    row, seconds = batches[0][:1], []
    for _ in range(_CALLS):
        started = time.perf_counter()
        scores = client.score_batch(model, row)
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds), scores


def main(address: str) -> None:
    with Client(address) as client, asyncio.Runner() as runner:
        suspending = AsyncClient(address)
        measures = {
            "stream": lambda *table: _stream(client, *table),
            "asyncio": lambda *table: runner.run(_asyncio_stream(suspending, *table)),
            "row": lambda *table: _one_row(client, *table),
        }
        for measure, model, file in map(json.loads, sys.stdin):
            seconds, scores = measures[measure](model, _batches(file))
            print(seconds, hashlib.sha256(scores.score).hexdigest(), flush=True)
        runner.run(suspending.close())


if __name__ == "__main__":
    main(sys.argv[1])
