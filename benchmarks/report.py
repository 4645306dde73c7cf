"""What the validation report costs beside a fit, and how that grows with the rows."""

import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import calm_service as calm
from benchmarks.measure import Figure, report
from benchmarks.tables import load_table

TITLE = "The validation report"
METHOD = """
Adult, resampled to a million rows. Its two most varied numbers are jittered, so that the fit can
merge no rows. The report is the whole page, with labels, weights, a cut-off and two `by` columns.
The fit is the default one of the same rows. Times are CPU seconds over all threads: one fit, and
the least of three reports.
"""
ROWS = 1_000_000


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def measure() -> Iterable[Figure]:
    table, rng = load_table("adult"), np.random.default_rng(0)
    rows = rng.integers(len(table.y), size=ROWS)
    X, y = table.X.iloc[rows].reset_index(drop=True), table.y[rows]
    for name in X.select_dtypes("number").nunique().nlargest(2).index:
        X[name] = X[name] * rng.lognormal(0, 0.01, ROWS)
    weights, by = rng.uniform(1, 3, ROWS), {"month": np.arange(ROWS) % 12, "sex": X["sex"]}
    estimator = calm.CALMClassifier()
    fit = cpu_seconds(lambda: estimator.fit(X, y))
    model = estimator.to_model()

    def of_first(count: int) -> float:
        part = {name: column[:count] for name, column in by.items()}
        with tempfile.TemporaryDirectory() as folder:
            given = Path(folder) / "report.html", X[:count], y[:count]
            study = {"weights": weights[:count], "by": part, "cutoff": 0.3}
            return min(cpu_seconds(lambda: model.save_report(*given, **study)) for _ in range(3))

    whole, tenth = of_first(ROWS), of_first(ROWS // 10)
    ours = f"{whole:.2f} s"
    yield Figure(
        f"a report on {ROWS:,} rows", ours, f"a fit, {fit:.2f} s", whole / fit, 2, at_most=True
    )
    yield Figure(
        "ten times the rows", ours, f"{ROWS // 10:,} rows, {tenth:.2f} s", whole / tenth, 12, True
    )


if __name__ == "__main__":
    report(__name__)
