"""How much a worker's memory grows over many rounds of the same work."""

import itertools
import statistics
import time
from collections.abc import Callable

import psutil

from benchmarks.measure import Figure
from tests.workers import Worker

GROWTH_METHOD = """The first tenth of a soak is warm-up; the median size of the second tenth is
compared with that of the last. The size is resident memory less mapped files, whose pages the
system may take back and so hide a leak."""


def growth(
    worker: Worker, one_round: Callable[[int], None], seconds: float, interval: float = 0.0
) -> Figure:
    """Each round is given its number. They start at most once in `interval` seconds."""
    process = psutil.Process(worker.process.pid)
    tenths: list[list[int]] = [[] for _ in range(10)]
    start = time.monotonic()
    for turn in itertools.count():
        one_round(turn)
        tenth = int(10 * (time.monotonic() - start) / seconds)
        memory = process.memory_info()
        tenths[min(tenth, 9)].append(memory.rss - memory.shared)
        if tenth >= 10:
            break
        time.sleep(max(start + turn * interval - time.monotonic(), 0))
    early = statistics.median(next(sizes for sizes in tenths[1:] if sizes)) / 1e6
    late = statistics.median(tenths[-1]) / 1e6
    name = f"growth over {seconds:.0f} s, {turn + 1:,} rounds"
    return Figure(name, f"{late:.1f} MB", f"{early:.1f} MB", 100 * (late / early - 1), 5, True, "%")
