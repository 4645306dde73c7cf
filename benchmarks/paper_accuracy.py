"""The paper's pipeline, against the paper's figures and against calm-additive itself."""

from collections.abc import Iterable
from statistics import fmean, geometric_mean
from typing import Any

import numpy as np

from benchmarks.measure import Figure, report
from benchmarks.peers import cached_peer
from benchmarks.tables import NAMES, RealTable, load_table
from calm_service import CALMClassifier, CALMRegressor

TITLE = "The paper's pipeline: accuracy"
METHOD = (
    'Estimators with `selection="r2_gain", teacher="xgb"`. Error is RMSE or 1 − accuracy: the mean '
    "of five folds against the paper's CALM, and the first fold against calm-additive's default, "
    'both with `"ebm"` curves.'
)


def error(estimator: Any, table: RealTable, test: np.ndarray) -> float:
    predicted, y = estimator.predict(table.X.iloc[test]), table.y[test]
    if table.task == "classification":
        return float(np.mean(predicted != y))
    return float(np.sqrt(np.mean((predicted - y) ** 2)))


def fitted(table: RealTable, train: np.ndarray, **settings: Any) -> Any:
    kind = CALMClassifier if table.task == "classification" else CALMRegressor
    estimator = kind(selection="r2_gain", teacher="xgb", **settings)
    return estimator.fit(table.X.iloc[train], table.y[train])


def measure() -> Iterable[Figure]:
    ratios = []
    for table in map(load_table, NAMES):
        if not table.paper:
            continue
        fits = [(fitted(table, train), test) for train, test in table.folds()]
        ours = fmean(error(estimator, table, test) for estimator, test in fits)
        k = fmean(estimator.n_conditional_interactions_ for estimator, _ in fits)
        paper = table.paper["calm"] if table.task == "regression" else 1 - table.paper["calm"]
        ratios.append(ours / paper)
        against = f"paper: {paper:.4g}, K {table.paper['calm_k']:.1f}"
        yield Figure(f"{table.name}: error", f"{ours:.4g}, K {k:.1f}", against, ratios[-1])
    yield Figure("error, geometric mean", "", "paper", geometric_mean(ratios), 1.05, at_most=True)

    for table in map(load_table, ("airfoil", "bike")):
        train, test = table.folds()[0]
        ours = error(fitted(table, train, curve_fitter="ebm"), table, test)
        theirs = error(cached_peer(table.name).estimator, table, test)
        name, against = f'{table.name}: error with "ebm"', f"calm-additive: {theirs:.4g}"
        yield Figure(name, f"{ours:.4g}", against, ours / theirs, 1.03, at_most=True)


if __name__ == "__main__":
    report(__name__)
