"""Fitting counts, amounts and many classes.

    python -m benchmarks.targets                  everything
    python -m benchmarks.targets PART [TABLE...]  amounts, classes, bike or speed

The peers' losses come from `benchmarks.target_peers`.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import root_mean_squared_error

import calm_service as calm
from benchmarks.measure import HEADER, Figure, report
from benchmarks.tables import RealTable, load_table
from benchmarks.target_peers import AMOUNTS, CLASSES, exposures, kept_peers, loss

TITLE = "Counts, amounts and many classes"
METHOD = (
    "Default estimators with each table's loss and K ≤ 10, on fixed folds that keep identical rows "
    "together. Rows with no exposure are left out for all. The deviance removed is the share of a "
    "constant rate's. The rivals' losses and CPU seconds are kept in "
    "`benchmarks/results/target_peers.json`, with their versions and settings; a rival that was "
    "run on fewer folds is compared on those. The EBM has pairs for many classes too. The "
    "defaults for many classes were tuned on these four tables. The last "
    "two rows' CPU times are measured side by side, on all rows."
)


def fitted(table: RealTable, rows: Any) -> Callable[[pd.DataFrame], np.ndarray]:
    """Our fit on some `rows`, as what gives rates or probabilities."""
    X, y = table.X.iloc[rows], table.y[rows]
    if table.task == "classification":
        return calm.CALMClassifier().fit(X, y).predict_proba
    if table.exposure is None:
        return calm.CALMRegressor(loss=table.task).fit(X, y).predict
    estimator = calm.CALMRegressor(loss=table.task, exposure="exposure")
    estimator.fit(X.assign(exposure=table.exposure[rows]), y)
    return lambda others: estimator.predict(others.assign(exposure=1.0))


def results_on(table: RealTable) -> dict[str, dict[str, list[float]]]:
    """By model, ours included: the losses and CPU seconds of each fold."""
    ours: dict[str, list[float]] = {"losses": [], "seconds": []}
    for train, test in table.honest_folds():
        start = time.process_time()
        predict = fitted(table, train)
        ours["seconds"].append(time.process_time() - start)
        ours["losses"].append(loss(table, test, predict(table.X.iloc[test])))
    kept = {peer: own["tables"].get(table.name) for peer, own in kept_peers().items()}
    return {"ours": ours} | {peer: own for peer, own in kept.items() if own}


def amount_figures(names: Sequence[str] = AMOUNTS) -> Iterable[Figure]:
    over: dict[str, dict[str, float]] = {"EBM": {}, "GLM": {}}
    for table in map(load_table, names):
        constant = []
        for train, test in table.honest_folds():
            rate = table.y[train].sum() / exposures(table)[train].sum()
            constant.append(loss(table, test, np.full(len(test), rate)))

        def removed(losses: list[float], constant: list[float] = constant) -> float:
            return 1 - sum(losses) / sum(constant[: len(losses)])

        results = results_on(table)
        shown = _in_words(results, lambda losses: f"{removed(losses):.2%}")
        for peer in over.keys() & results:
            theirs = results[peer]["losses"]
            ours = results["ours"]["losses"][: len(theirs)]
            over[peer][table.name] = removed(ours) / removed(theirs)
        name, ratio = f"{table.name}: deviance removed, over the EBM's", over["EBM"].get(table.name)
        yield Figure(name, shown.pop("ours"), _listed(shown), ratio or np.nan)
    if each := over["EBM"]:
        yield Figure(
            "deviance removed, mean", f"{len(each)} tables", "EBM", fmean(each.values()), 1
        )
    if each := over["GLM"]:
        worst = min(each, key=each.__getitem__)
        yield Figure("deviance removed, worst table", worst, "GLM", each[worst], 1)


def class_figures(names: Sequence[str] = CLASSES) -> Iterable[Figure]:
    over = {}
    for table in map(load_table, names):
        results = results_on(table)
        shown = _in_words(results, lambda losses: f"{fmean(losses):.4f}")
        if theirs := results.get("EBM", {}).get("losses"):
            over[table.name] = sum(results["ours"]["losses"][: len(theirs)]) / sum(theirs)
        name, ratio = f"{table.name}: log loss over the EBM's", over.get(table.name, np.nan)
        yield Figure(name, shown.pop("ours"), _listed(shown), ratio, 1.08, at_most=True)
    if over:
        mean = fmean(over.values())
        yield Figure("log loss, mean", f"{len(over)} tables", "EBM", mean, 0.97, at_most=True)


def bike_figures() -> Iterable[Figure]:
    table, errors = load_table("bike"), {"poisson": [], "squared_error": []}
    for train, test in table.folds():
        for name, own in errors.items():
            estimator = calm.CALMRegressor(loss=name).fit(table.X.iloc[train], table.y[train])
            predicted = estimator.predict(table.X.iloc[test])
            own.append(root_mean_squared_error(table.y[test], predicted))
    counts, squared = map(fmean, errors.values())
    against = f"squared error: {squared:.1f}"
    yield Figure(
        "bike as counts: RMSE", f"{counts:.1f}", against, counts / squared, 1, at_most=True
    )


def speed_figures(names: Sequence[str] = ("fremtpl2_freq", "pendigits")) -> Iterable[Figure]:
    import lightgbm

    def trees(table: RealTable, rows: slice) -> None:
        if table.task == "classification":
            lightgbm.LGBMClassifier(n_jobs=1, verbose=-1).fit(table.X, table.y)
        else:
            regressor = lightgbm.LGBMRegressor(objective=table.task, n_jobs=1, verbose=-1)
            regressor.fit(table.X, table.y / exposures(table), sample_weight=exposures(table))

    for table in map(load_table, names):
        seconds: dict[Callable[..., Any], list[float]] = {fitted: [], trees: []}
        for _ in range(3):
            for fit, own in seconds.items():
                start = time.process_time()
                fit(table, slice(None))
                own.append(time.process_time() - start)
        ours, theirs = map(median, seconds.values())
        name, against = f"{table.name}: CPU time", f"LightGBM's 100 trees: {theirs:.1f} s"
        target = 6 if table.task == "classification" else 2
        yield Figure(name, f"{ours:.1f} s", against, ours / theirs, target, at_most=True)


def _in_words(
    results: dict[str, dict[str, list[float]]], form: Callable[[list[float]], str]
) -> dict[str, str]:
    """Each model's loss and time. Beside one that has fewer folds stands ours on those."""
    ours, shown = results["ours"]["losses"], {}
    for name, own in results.items():
        shown[name] = f"{form(own['losses'])} in {fmean(own['seconds']):.1f} s"
        if (folds := len(own["losses"])) < len(ours):
            shown[name] += f" (on {folds} of the folds, where ours is {form(ours[:folds])})"
    return shown


def _listed(shown: dict[str, str]) -> str:
    return ", ".join(f"{peer} {words}" for peer, words in shown.items())


PARTS: dict[str, Callable[..., Iterable[Figure]]] = {
    "amounts": amount_figures,
    "classes": class_figures,
    "bike": bike_figures,
    "speed": speed_figures,
}


def measure() -> Iterable[Figure]:
    for part in PARTS.values():
        yield from part()


if __name__ == "__main__":
    warnings.simplefilter("ignore", calm.InputWarning)
    command, *names = sys.argv[1:] or [""]
    if command:
        print(HEADER)
        for figure in PARTS[command](names) if names else PARTS[command]():
            print(figure.row(), flush=True)
    else:
        report(__name__)
