"""The peers' losses on counts, amounts and many classes, kept in `results/target_peers.json`.

`python -m benchmarks.target_peers PEER [TABLE...]` adds the folds that the file lacks, on one
thread. Install `glum` or `t-boost` to run those.
"""

import json
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_tweedie_deviance

from benchmarks import panel_peers
from benchmarks.measure import RESULTS
from benchmarks.tables import RealTable, load_table

KEPT = RESULTS / "target_peers.json"
AMOUNTS = ("autoclaim", "ohlsson", "diamonds", "bemtpl97", "fremtpl2_freq")
CLASSES = ("students_dropout", "satimage", "dry_bean", "pendigits")
POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}

Predict = Callable[[pd.DataFrame], np.ndarray]
"""Gives each row's rate for one unit of exposure, or each class's probability."""


def exposures(table: RealTable) -> np.ndarray:
    return np.ones(len(table.y)) if table.exposure is None else table.exposure


def loss(table: RealTable, rows: np.ndarray, predicted: np.ndarray) -> float:
    """The log loss, or the mean deviance of the rates weighted by exposure."""
    if table.task == "classification":
        return float(log_loss(table.y[rows], predicted, labels=np.unique(table.y)))
    sizes, power = exposures(table)[rows], POWERS[table.task]
    rates = table.y[rows] / sizes
    return float(mean_tweedie_deviance(rates, predicted, sample_weight=sizes, power=power))


def fit_ebm(table: RealTable, X: pd.DataFrame, y: np.ndarray, sizes: np.ndarray) -> Predict:
    from interpret.glassbox import ExplainableBoostingRegressor

    if table.task == "classification":
        return panel_peers.fit_ebm(table, X, y).predict_proba
    objective = f"{table.task}_deviance" + ":variance_power=1.5" * (table.task == "tweedie")
    ebm = ExplainableBoostingRegressor(objective=objective, outer_bags=2, max_rounds=2000, n_jobs=1)
    return ebm.fit(X, y, init_score=None if table.exposure is None else np.log(sizes)).predict


def fit_glum(table: RealTable, X: pd.DataFrame, y: np.ndarray, sizes: np.ndarray) -> Predict:
    from glum import GeneralizedLinearRegressor, TweedieDistribution

    medians = X.median(numeric_only=True)
    family = TweedieDistribution(POWERS[table.task])
    glm = GeneralizedLinearRegressor(family=family, link="log", alpha=1e-6, drop_first=True)
    glm.fit(X.fillna(medians), y / sizes, sample_weight=sizes)
    return lambda rows: glm.predict(rows.fillna(medians))


def fit_lightgbm(table: RealTable, X: pd.DataFrame, y: np.ndarray, sizes: np.ndarray) -> Predict:
    import lightgbm

    if table.task == "classification":
        return panel_peers.fit_lightgbm(table, X, y).predict_proba
    held, rates = np.random.RandomState(0).permutation(len(y)) < 0.15 * len(y), y / sizes
    trees = lightgbm.LGBMRegressor(
        objective=table.task, n_estimators=3000, learning_rate=0.05, n_jobs=1, verbose=-1
    )
    return trees.fit(
        X[~held],
        rates[~held],
        sample_weight=sizes[~held],
        eval_set=[(X[held], rates[held])],
        eval_sample_weight=[sizes[held]],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    ).predict


def fit_t_boost(table: RealTable, X: pd.DataFrame, y: np.ndarray, sizes: np.ndarray) -> Predict:
    from t_boost import TBoostRegressor

    if table.task == "classification":
        return panel_peers.fit_t_boost(table, X, y).predict_proba
    levels = list(X.select_dtypes("category")) or None
    trees = TBoostRegressor(objective=table.task, categorical_features=levels, n_jobs=1)
    return trees.fit(X, y, exposure=None if table.exposure is None else sizes).predict


PEERS: dict[str, tuple[str, str, Callable[..., Predict]]] = {
    "EBM": (*panel_peers.PEERS["EBM"][:2], fit_ebm),
    "GLM": ("glum", "a log link, numbers as they are, a ridge of 1e-6", fit_glum),
    "LightGBM": (*panel_peers.PEERS["LightGBM"][:2], fit_lightgbm),
    "t-boost": ("t-boost", "defaults", fit_t_boost),
}


def kept_peers() -> dict[str, Any]:
    """By peer: its version, its settings, and each table's losses and CPU seconds by fold."""
    return json.loads(KEPT.read_text()) if KEPT.exists() else {}


def run_peer(peer: str, name: str) -> None:
    """Fit the folds that are not kept yet, and keep each as soon as it is done."""
    package, settings, fit = PEERS[peer]
    table = load_table(name)
    # Some peers take only plain names.
    X = table.X.set_axis([f"x{j}" for j in range(table.X.shape[1])], axis=1)
    own = kept_peers().get(peer, {}).get("tables", {}).get(name, {"losses": [], "seconds": []})
    for train, test in table.honest_folds()[len(own["losses"]) :]:
        start = time.process_time()
        predict = fit(table, X.iloc[train], table.y[train], exposures(table)[train])
        own["seconds"].append(round(time.process_time() - start, 2))
        own["losses"].append(loss(table, test, predict(X.iloc[test])))
        kept, about = kept_peers(), {"version": version(package), "settings": settings}
        kept.setdefault(peer, about | {"tables": {}})["tables"][name] = own
        KEPT.write_text(json.dumps(kept, indent=1) + "\n")
        print(f"{peer}, {name}: {own['losses'][-1]:.5g} in {own['seconds'][-1]:.0f} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    peer, *names = sys.argv[1:]
    for name in names or (AMOUNTS if peer == "GLM" else AMOUNTS + CLASSES):
        run_peer(peer, name)
