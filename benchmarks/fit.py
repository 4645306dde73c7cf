"""The default fit's speed: against calm-additive, with ten times the rows, and on a wide table.

calm-additive needs about eight minutes for the real tables. `--stored` takes its times from the
kept peers instead.
"""

import multiprocessing
import re
import sys
import time
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Event
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import psutil

from benchmarks.accuracy import default_estimator
from benchmarks.measure import Figure, report
from benchmarks.peers import cached_peer, fit_peer
from benchmarks.tables import NAMES, load_table
from calm_service import CALMRegressor

STORED = "--stored" in sys.argv
# The EBM is stopped once it has taken so many times as long as we did.
PATIENCE = 3
SPAWN = multiprocessing.get_context("spawn")

TITLE = "The default fit: speed"
METHOD = (
    "Default estimators on the first fold of each table: the median of three fits of ours, and "
    f"one of calm-additive's{', from an earlier run' if STORED else ''}. The generated tables have "
    "ten additive effects and three with regions. Each is fitted in a fresh process, and peak "
    "memory is what that process adds after its imports, the input included. The EBM has "
    f"interpret's defaults and no pairs, and is stopped after {PATIENCE} times our time."
)


def generated(rows: int, features: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features))
    y = random.standard_normal(rows)
    for j in range(10):
        y += np.sin((1 + j / 4) * X[:, j])
    for j in range(3):
        y += np.where(X[:, 10 + j] < j / 3, 1, -1) * X[:, j]
    return X, y


def seconds_to_fit(estimator: Any, X: Any, y: np.ndarray) -> float:
    start = time.perf_counter()
    estimator.fit(X, y)
    return time.perf_counter() - start


def peak_bytes() -> int:
    """Linux's high-water mark. `getrusage` would include the parent process's."""
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def fit_generated(rows: int, features: int) -> tuple[float, float]:
    """The seconds, and the peak memory as a multiple of the input."""
    before = peak_bytes()
    X, y = generated(rows, features)
    return seconds_to_fit(CALMRegressor(), X, y), (peak_bytes() - before) / X.nbytes


def in_fresh_process(rows: int, features: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(fit_generated, rows, features).result()


def fit_ebm(rows: int, features: int, started: Event, finished: Event) -> None:
    from interpret.glassbox import ExplainableBoostingRegressor

    X, y = generated(rows, features)
    started.set()
    ExplainableBoostingRegressor(interactions=0).fit(X, y)
    finished.set()


def ebm_seconds(rows: int, features: int, limit: float) -> float:
    """How long the EBM took, or `limit` if it was still running then."""
    started, finished = SPAWN.Event(), SPAWN.Event()
    child = SPAWN.Process(target=fit_ebm, args=(rows, features, started, finished))
    child.start()
    started.wait(120)
    start = time.perf_counter()
    done = finished.wait(limit)
    seconds = time.perf_counter() - start
    if not done and not child.is_alive():
        raise RuntimeError("the EBM's process failed")
    for process in psutil.Process(child.pid).children(recursive=True):
        process.terminate()
    child.terminate()
    child.join()
    return seconds if done else limit


def measure() -> Iterable[Figure]:
    ratios = []
    for name in NAMES:
        table = load_table(name, complete=True)
        train, _ = table.folds()[0]
        X, y = table.X.iloc[train], table.y[train]
        ours = median(seconds_to_fit(default_estimator(table), X, y) for _ in range(3))
        theirs = (cached_peer if STORED else fit_peer)(name).seconds
        ratios.append(theirs / ours)
        yield Figure(name, f"{ours:.2f} s", f"calm-additive: {theirs:.1f} s", ratios[-1], 10)
    yield Figure("geometric mean", "", "calm-additive", geometric_mean(ratios), 30)

    small, _ = in_fresh_process(100_000, 20)
    large, memory = in_fresh_process(1_000_000, 20)
    name = "1M rows, 20 features"
    against = f"100k rows: {small:.1f} s"
    yield Figure(f"{name}: time", f"{large:.1f} s", against, large / small, 12, at_most=True)
    yield Figure(f"{name}: peak memory", "", "the input", memory, 4, at_most=True)

    ours, _ = in_fresh_process(50_000, 200)
    theirs = ebm_seconds(50_000, 200, PATIENCE * ours)
    against = f"EBM: {'unfinished after ' if theirs == PATIENCE * ours else ''}{theirs:.1f} s"
    yield Figure("50k rows, 200 features", f"{ours:.1f} s", against, theirs / ours, 1)


if __name__ == "__main__":
    report(__name__)
