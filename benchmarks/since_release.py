"""Plain scoring in process, against release 1.0.0."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

import calm_service as calm
from benchmarks.measure import Figure, paired, report
from benchmarks.release import released_package
from benchmarks.tables import load_table

TITLE = "Scoring in process, against release 1.0.0"
METHOD = """
Both releases are loaded in one process, and score the same file on one thread, in turn. Bike and
Adult are 1.0.0's default fits, and the wide model is that of the page's first section. A batch is a
million rows, or 200,000 of the wide table. The result is our time over the release's.
"""


def against(
    name: str, ours: Callable[[], Any], theirs: Callable[[], Any], calls: int = 1
) -> Figure:
    a, b = paired(*(partial(_repeat, call, calls) for call in (ours, theirs)), 41)
    scale, unit = (1e3, "ms") if calls == 1 else (1e6 / calls, "µs")
    times = f"{a * scale:.3g} {unit}", f"1.0.0: {b * scale:.3g} {unit}"
    return Figure(name, *times, a / b, 1, at_most=True)


def _repeat(call: Callable[[], Any], times: int) -> None:
    for _ in range(times):
        call()


def compared(name: str, old: Any, cases: Iterable[tuple[str, str, Any]]) -> Iterable[Figure]:
    new = calm.Model.from_bytes(old._to_bytes())
    for form, method, X in cases:
        np.testing.assert_array_equal(new.decision_function(X), old.decision_function(X))
        calls = 500 if form.startswith("one row") else 1
        ours, theirs = (partial(getattr(model, method), X) for model in (new, old))
        yield against(f"{name}: `{method}`, {form}", ours, theirs, calls)


def measure() -> Iterable[Figure]:
    os.environ["CALM_THREADS"] = "1"
    bike, adult = load_table("bike"), load_table("adult")
    with released_package() as released:
        from benchmarks.wide import wide_columns, wide_model

        fits = {
            "Bike": (released.CALMRegressor().fit(bike.X, bike.y).to_model(), bike.X),
            "Adult": (released.CALMClassifier().fit(adult.X, adult.y).to_model(), adult.X),
        }
        wide = wide_model()
    for name, (old, table) in fits.items():
        frame = table.sample(1_000_000, replace=True, random_state=0).reset_index(drop=True)
        row = pa.RecordBatch.from_pandas(frame[:1], preserve_index=False)
        cases = [
            ("a frame", "decision_function", frame),
            ("a frame", "score_batch", frame),
            ("one row of a frame", "predict", frame[:1]),
            ("one row of Arrow", "score_batch", row),
            ("one row of an Arrow table", "predict", pa.table(row)),
        ]
        if name == "Bike":
            array = frame[:1].to_numpy(np.float64)
            cases += [
                ("one row of an array", m, array)
                for m in ("decision_function", "predict", "score_batch")
            ]
        yield from compared(name, old, cases)
    yield from compared("Wide", wide, [("a dict", "decision_function", wide_columns(200_000))])


if __name__ == "__main__":
    report(__name__)
