"""Scoring in process, against the peers and against merely reading the input."""

import ctypes
import re
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import calm_service as calm
from benchmarks.measure import Figure, paired, report
from benchmarks.peers import cached_peer
from benchmarks.tables import load_table
from benchmarks.wide import wide_columns, wide_model
from calm_service import _kernels
from calm_service.data.coding import encode

TITLE = "Scoring in process"
METHOD = """
Bike and Adult are calm-additive's default fits and interpret's plain EBMs, imported, on a pandas
frame of rows resampled to a million, with category columns. The wide model has 100 continuous
features of 1,023 cuts each and K = 10, on float64 columns that are normal or else skewed
(log-normal, Cauchy and Pareto). Times are medians of interleaved runs, on one thread unless the
row says otherwise. Memory is the rise in the process's peak, less the output.
"""
ROWS = 1_000_000


def pinned(model: calm.Model, threads: int = 1, backend: str | None = None) -> calm.Model:
    """A copy that ignores `CALM_THREADS` and `CALM_SIMD`, so that one run can compare them."""
    copy = calm.Model.from_bytes(model.to_bytes())
    copy.predictor.kernel = copy.predictor.kernel.on(backend, threads)
    return copy


def rates(
    name: str,
    ours: Callable[[], Any],
    other: Callable[[], Any],
    whose: str,
    target: float | None,
    repeats: int = 3,
    unit: str = "×",
) -> Figure:
    a, b = paired(ours, other, repeats)
    ratio = b / a * (100 if unit == "%" else 1)
    return Figure(name, _rate(a), f"{whose}, {_rate(b)}", ratio, target, unit=unit)


def _rate(seconds: float) -> str:
    return f"{ROWS / seconds / 1e6:.3g} M rows/s"


def latencies(name: str, ours: Callable[[], Any], peer: Callable[[], Any], target: float) -> Figure:
    a, b = paired(lambda: [ours() for _ in range(500)], lambda: [peer() for _ in range(20)])
    a, b = a / 500, b / 20
    return Figure(name, f"{a * 1e6:.1f} µs", f"calm-additive, {b * 1e6:,.0f} µs", b / a, target)


def real_model(name: str) -> Iterable[Figure]:
    table, label = load_table(name).X, name.capitalize()
    frame = table.sample(ROWS, replace=True, random_state=0).reset_index(drop=True)
    peer, ebm = cached_peer(name).estimator, cached_peer(name, "ebm").estimator
    model = pinned(calm.import_model(peer, check_on=table))
    plain = pinned(calm.import_model(ebm, check_on=table))
    score, explain = partial(model.decision_function, frame), partial(model.term_values, frame)
    yield rates(
        f"{label}: `decision_function`",
        score,
        partial(peer.predict_score, frame),
        "calm-additive",
        25,
    )
    theirs = partial(getattr(ebm, "decision_function", ebm.predict), frame)
    yield rates(
        f"{label}: a plain EBM", partial(plain.decision_function, frame), theirs, "interpret", 5
    )
    yield rates(
        f"{label}: `term_values`",
        explain,
        partial(peer.contributions, frame),
        "calm-additive",
        15,
    )
    row = frame[:1]
    yield latencies(
        f"{label}: one row of a frame",
        partial(model.decision_function, row),
        partial(peer.predict_score, row),
        20,
    )
    # calm-additive reads an array as codes, and we read it as values, which may be text.
    codes = np.column_stack([_codes(row[column]) for column in row]).astype(np.float64)
    numeric = [
        calm.Feature(f.name, None if f.levels is None else tuple(f.codes)) for f in model.schema
    ]
    from_array = partial(
        calm.Model(model.terms(), numeric).decision_function, encode(row, model.schema)
    )
    yield latencies(
        f"{label}: one row of an array", from_array, partial(peer.predict_score, codes), 100
    )
    yield extra_memory(f"{label}: memory, 10M rows", model.predict, pd.concat([frame] * 10))


def _codes(column: pd.Series) -> pd.Series:
    return column.cat.codes if column.dtype == "category" else column


def add_up(columns: Iterable[np.ndarray], rows: slice = slice(None)) -> np.ndarray:
    first, *rest = columns
    total = first[rows].copy()
    for column in rest:
        total += column[rows]
    return total


def wide(*, skewed: bool) -> Iterable[Figure]:
    label = "Wide, skewed" if skewed else "Wide"
    model, X = wide_model(skewed=skewed), wide_columns(ROWS, skewed=skewed)
    one, add = partial(pinned(model).decision_function, X), partial(add_up, X.values())
    a, b = paired(one, add, 11)
    ours, limit = f"{a * 1e3:.0f} ms", f"adding the columns, {b * 1e3:.0f} ms"
    yield Figure(f"{label}: time", ours, limit, a / b, 6 if skewed else 3, at_most=True)
    if skewed:
        return
    for backend in _kernels.available_backends()[:-1]:
        slower = partial(pinned(model, backend=backend).decision_function, X)
        yield rates(
            f"Wide: the `{_kernels.backend_name()}` back end", one, slower, f"`{backend}`", None, 5
        )
    halves = slice(ROWS // 2), slice(ROWS // 2, None)
    with ThreadPoolExecutor(2) as pool:
        shared, alone = paired(lambda: list(pool.map(add, halves)), add, 11)
    two, whose = (
        partial(pinned(model, 2).decision_function, X),
        f"one thread (a second makes adding {alone / shared:.2f}× as fast)",
    )
    yield rates("Wide: two threads", two, one, whose, min(1.7, alone / shared), 11)
    yield extra_memory("Wide: memory, `contributions`", pinned(model, 2).contributions, X)


def extra_memory(name: str, score: Callable[[Any], np.ndarray], X: Any) -> Figure:
    def resident(field: str) -> int:
        status = Path("/proc/self/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024

    # Free memory goes back to the system first, or reusing it would hide what the call takes.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    out = score(X)
    extra = (resident("VmHWM") - before - out.nbytes) / 1e6
    return Figure(name, f"{out.nbytes / 1e6:.0f} MB of output", "", extra, 16, True, "MB")


def measure() -> Iterable[Figure]:
    yield from real_model("bike")
    yield from real_model("adult")
    yield from wide(skewed=False)
    yield from wide(skewed=True)


if __name__ == "__main__":
    report(__name__)
