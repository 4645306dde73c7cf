"""`calm demo`."""

import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from calm_service.errors import CalmError
from calm_service.extras import needs_extra

if TYPE_CHECKING:
    from calm_service.model import Model

app = typer.Typer()

_BATCH_ROWS = 8192
_SHOWN_ROWS = 5


@app.command("demo")
def demo(
    rows: Annotated[int, Option(min=1, help="How many rows to stream.")] = 1_000_000,
) -> None:
    """Fit a model, serve it on a free loopback port, and stream rows through it."""
    import numpy as np

    from calm_service.client import Client
    from calm_service.worker.process import worker_process

    print("Fitting a model of scikit-learn's diabetes table...", file=sys.stderr)
    model, patients = _fitted()
    # The table repeats for as long as it takes, so a batch is a window on a few copies of it.
    starts = range(0, rows, _BATCH_ROWS)
    repeated = np.resize(patients, (_BATCH_ROWS + len(patients), patients.shape[1]))
    batches = (repeated[s % len(patients) :][: min(_BATCH_ROWS, rows - s)] for s in starts)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "diabetes.calm"
        model.save(path)
        with (
            worker_process(path, "--log-level", "warning") as worker,
            Client(worker.address) as client,
        ):
            print(f"A worker is serving it on {worker.address}.", file=sys.stderr)
            shown = client.score_batch("diabetes", patients[:_SHOWN_ROWS], reasons=1)
            started = time.perf_counter()
            streamed = [scores.score for scores in client.score_stream("diabetes", batches)]
            seconds = time.perf_counter() - started

    if not np.array_equal(np.concatenate(streamed), np.resize(model.predict(patients), rows)):
        raise CalmError("the worker's scores differ from those computed in this process")
    assert shown.reasons is not None
    print("patient  progression in a year  raised most by")
    reasons = zip(shown.reasons.feature[:, 0], shown.reasons.amount[:, 0], strict=True)
    for row, (feature, amount) in enumerate(reasons):
        name = model.feature_names[feature]
        print(f"{row + 1:7}  {shown.score[row]:21.1f}  {name} ({amount:+.1f})")
    print(f"Streamed {rows:,} rows over gRPC in {seconds:.2f} s: {rows / seconds:,.0f} rows/s.")
    print("Every score equals the one computed in this process.")


def _fitted() -> tuple["Model", Any]:
    with needs_extra("fit"):
        from sklearn.datasets import load_diabetes

        from calm_service.engine import CALMRegressor

    X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return CALMRegressor().fit(X, y).to_model(), X.to_numpy()
