"""The peers' losses on the panel's folds, computed once and kept in `results/panel_peers.json`.

`python -m benchmarks.panel_peers PEER [TABLE...]` adds those that the file lacks, on one thread.
Install `lightgbm` or `t-boost` to run those.
"""

import json
import multiprocessing
import sys
import time
import warnings
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

from benchmarks.measure import RESULTS
from benchmarks.tables import RealTable, load_table

KEPT = RESULTS / "panel_peers.json"
# The regression and two-class tables, from the least work to the most.
TABLES = (
    *("concrete", "airfoil", "phoneme", "hmeq", "churn", "seoul", "telco_churn", "bike", "housing"),
    *("heloc", "king_county", "taiwan_credit", "bank", "adult", "ames", "lending_club_2018"),
)
# A fit of t-boost that uses more CPU seconds than this is stopped, and its table left out.
PATIENCE = 120


def loss(table: RealTable, estimator: Any, X: Any, y: np.ndarray) -> float:
    """The RMSE or the log loss."""
    if table.task == "regression":
        return float(root_mean_squared_error(y, estimator.predict(X)))
    return float(log_loss(y, estimator.predict_proba(X)[:, 1], labels=[0, 1]))


def role(table: RealTable) -> str:
    return "Classifier" if table.task == "classification" else "Regressor"


def fit_ebm(table: RealTable, X: pd.DataFrame, y: np.ndarray) -> Any:
    from interpret import glassbox

    kind = getattr(glassbox, f"ExplainableBoosting{role(table)}")
    return kind(outer_bags=2, max_rounds=2000, n_jobs=1).fit(X, y)


def fit_lightgbm(table: RealTable, X: pd.DataFrame, y: np.ndarray) -> Any:
    import lightgbm

    kind = getattr(lightgbm, f"LGBM{role(table)}")
    held = np.random.RandomState(0).permutation(len(y)) < 0.15 * len(y)
    return kind(n_estimators=3000, learning_rate=0.05, n_jobs=1, verbose=-1).fit(
        X[~held],
        y[~held],
        eval_set=[(X[held], y[held])],
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )


def fit_t_boost(table: RealTable, X: pd.DataFrame, y: np.ndarray) -> Any:
    import t_boost

    levels = list(X.select_dtypes("category"))
    kind = getattr(t_boost, f"TBoost{role(table)}")
    return kind(categorical_features=levels or None, n_jobs=1).fit(X, y)


PEERS: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "EBM": ("interpret-core", "defaults, with pairs; outer_bags=2, max_rounds=2000", fit_ebm),
    "LightGBM": (
        "lightgbm",
        "up to 3,000 trees at 0.05, stopped after 50 with no gain on 15% of the rows",
        fit_lightgbm,
    ),
    "t-boost": ("t-boost", f"defaults; a fit is stopped after {PATIENCE} CPU seconds", fit_t_boost),
}


def kept_peers() -> dict[str, Any]:
    """By peer: its version, its settings, and each table's losses and CPU seconds by fold."""
    return json.loads(KEPT.read_text()) if KEPT.exists() else {}


def keep(peer: str, about: dict[str, str], name: str, result: dict[str, Any] | None) -> None:
    kept = kept_peers()
    kept.setdefault(peer, about | {"tables": {}})["tables"][name] = result
    KEPT.write_text(json.dumps(kept, indent=1) + "\n")


def run_peer(peer: str, name: str) -> None:
    import resource

    package, settings, fit = PEERS[peer]
    about, table = {"version": version(package), "settings": settings}, load_table(name)
    # This stays in the file if the process is stopped.
    if peer == "t-boost":
        keep(peer, about, name, None)
    losses, seconds = [], []
    warnings.simplefilter("ignore")
    for train, test in table.honest_folds():
        start = time.process_time()
        if peer == "t-boost":
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            resource.setrlimit(resource.RLIMIT_CPU, (int(start) + PATIENCE, resource.RLIM_INFINITY))
        # Some peers take only plain names.
        X = table.X.set_axis([f"x{j}" for j in range(table.X.shape[1])], axis=1)
        estimator = fit(table, X.iloc[train], table.y[train])
        seconds.append(round(time.process_time() - start, 2))
        losses.append(loss(table, estimator, X.iloc[test], table.y[test]))
    keep(peer, about, name, {"losses": losses, "seconds": seconds})
    print(f"{peer}, {name}: {np.mean(losses):.5g} in {sum(seconds):.0f} s", flush=True)


if __name__ == "__main__":
    peer, *names = sys.argv[1:]
    for name in names or TABLES:
        if name not in kept_peers().get(peer, {}).get("tables", {}):
            child = multiprocessing.get_context("fork").Process(target=run_peer, args=(peer, name))
            child.start()
            child.join()
