"""The default fit's held-out error, against the paper's CALM and its EBM with pair terms."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, geometric_mean, stdev
from typing import Any

from benchmarks.measure import Figure, report
from benchmarks.paper_accuracy import error
from benchmarks.tables import NAMES, RealTable, load_table
from calm_service import CALMClassifier, CALMRegressor

TITLE = "The default fit: accuracy"
METHOD = (
    "Default estimators on the paper's five folds. Error is RMSE or 1 − accuracy, ± the folds' "
    "standard error. First K is capped at the paper's mean K, rounded down, and a table's target "
    "is the paper's CALM plus that standard error. Then K is at most 10, against the paper's EBM "
    "with pair terms."
)


@dataclass(frozen=True)
class Result:
    error: float
    standard_error: float
    k: float

    def __str__(self) -> str:
        return f"{self.error:.4g} ± {self.standard_error:.2g}, K {self.k:.1f}"


def default_estimator(table: RealTable, **settings: Any) -> Any:
    return (CALMClassifier if table.task == "classification" else CALMRegressor)(**settings)


def cross_validated(table: RealTable, cap: int) -> Result:
    errors, ks = [], []
    for train, test in table.folds():
        estimator = default_estimator(table, max_conditional_interactions=cap)
        estimator.fit(table.X.iloc[train], table.y[train])
        errors.append(error(estimator, table, test))
        ks.append(estimator.n_conditional_interactions_)
    return Result(fmean(errors), stdev(errors) / len(errors) ** 0.5, fmean(ks))


def papers_error(table: RealTable, model: str) -> float:
    return table.paper[model] if table.task == "regression" else 1 - table.paper[model]


def measure() -> Iterable[Figure]:
    tables = [table for table in map(load_table, NAMES) if table.paper]
    ratios = []
    for table in tables:
        cap, paper = int(table.paper["calm_k"]), papers_error(table, "calm")
        ours = cross_validated(table, cap)
        ratios.append(ours.error / paper)
        name, allowed = f"{table.name}, K ≤ {cap}", 1 + ours.standard_error / paper
        yield Figure(name, str(ours), f"CALM: {paper:.4g}", ratios[-1], allowed, at_most=True)
    name = "at the paper's K, geometric mean"
    yield Figure(name, "", "CALM", geometric_mean(ratios), 0.93, at_most=True)

    results, ratios = {}, []
    for table in tables:
        ours = results[table.name] = cross_validated(table, 10)
        paper = papers_error(table, "ebm_pairs")
        ratios.append(ours.error / paper)
        yield Figure(f"{table.name}, K ≤ 10", str(ours), f"EBM: {paper:.4g}", ratios[-1])
    yield Figure("K ≤ 10, geometric mean", "", "EBM", geometric_mean(ratios), 1, at_most=True)
    yield Figure("bike, K ≤ 10", "", "", results["bike"].error, 50, at_most=True, unit="RMSE")


if __name__ == "__main__":
    report(__name__)
