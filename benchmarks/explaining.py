"""What exact contributions and reasons cost."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import lightgbm

import calm_service as calm
from benchmarks.measure import Figure, paired, report
from benchmarks.scoring import ROWS, pinned, rates
from benchmarks.tables import load_table
from benchmarks.wide import wide_columns, wide_model

TITLE = "Contributions and reasons"
METHOD = """
Bike and Adult are default fits, on a pandas frame of rows resampled to a million. Reasons are those
of `score_batch(reasons=3)`, which also gives the score, the prediction and the flags. LightGBM's
default model of the same table explains 1,000 rows with `pred_contrib`. Times are medians of
interleaved runs on one thread.
"""
PEER_ROWS = 1000


def against_term_values(label: str, model: calm.Model, X: Any) -> Iterable[Figure]:
    terms = partial(model.term_values, X)
    for name, call in (
        ("`contributions`", partial(model.contributions, X)),
        ("three reasons", partial(model.score_batch, X, reasons=3)),
    ):
        yield rates(f"{label}: {name}", call, terms, "`term_values`", 40, 9, "%")


def real_model(name: str) -> Iterable[Figure]:
    table = load_table(name)
    is_regression = table.task == "regression"
    ours = calm.CALMRegressor() if is_regression else calm.CALMClassifier()
    model = pinned(ours.fit(table.X, table.y).to_model())
    label = f"{name.capitalize()}, K = {model.n_conditional_interactions}"
    frame = table.X.sample(ROWS, replace=True, random_state=0).reset_index(drop=True)
    yield from against_term_values(label, model, frame)

    kind = lightgbm.LGBMRegressor if is_regression else lightgbm.LGBMClassifier
    peer = kind(n_jobs=1, verbose=-1).fit(table.X, table.y)
    theirs = partial(peer.predict, frame[:PEER_ROWS], pred_contrib=True)
    a, b = paired(partial(model.contributions, frame), theirs, 3)
    a, b = ROWS / a, PEER_ROWS / b
    shown = f"{a / 1e6:.3g} M rows/s", f"LightGBM's `pred_contrib`, {b:,.0f} rows/s"
    yield Figure(f"{label}: `contributions`", *shown, a / b, 1000)


def measure() -> Iterable[Figure]:
    yield from real_model("bike")
    yield from real_model("adult")
    yield from against_term_values("Wide, K = 10", pinned(wide_model()), wide_columns(ROWS))


if __name__ == "__main__":
    report(__name__)
