"""What a model of at most eight bands a curve gives up, and how it compares with optbinning."""

import json
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import calm_service as calm
from benchmarks.measure import Figure, report
from benchmarks.tables import RealTable, load_table, recipes

TITLE = "Scorecards"
METHOD = """
Mean AUC on the test rows of five stratified folds. The full model is a default fit, told of HELOC's
special values, and `simplified(X, y, max_steps=8)` sees the same training rows. optbinning's
`Scorecard` has `max_n_bins=8`, a bin for each special value, and a logistic regression. It runs in
an environment of its own, which is made in `benchmarks/.peers` unless `CALM_OPTBINNING` names its
Python. The full model and the simplified one have regions, which a scorecard lacks, so the last row
of each table is of a fit with none.
"""
STEPS = 8
OPTBINNING = "optbinning==1.0.0"


def peer_python() -> str:
    if given := os.environ.get("CALM_OPTBINNING"):
        return given
    folder = Path(__file__).parent / ".peers" / "optbinning"
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", OPTBINNING], check=True)
    return str(folder / "bin/python")


def peer_scores(table: RealTable, folds: list[Any], special: list[float]) -> dict[str, Any]:
    job = {
        "columns": {name: column.tolist() for name, column in table.X.items()},
        "categories": list(table.X.select_dtypes("category")),
        "y": table.y.tolist(),
        "folds": [[rows.tolist() for rows in fold] for fold in folds],
        "special": special,
        "bins": STEPS,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job").write_bytes(pickle.dumps(job))
        script = Path(__file__).with_name("scorecards_peer.py")
        subprocess.run([peer_python(), "-I", script, folder], check=True)
        return json.loads(Path(folder, "scores").read_text())


def compared(name: str) -> Iterable[Figure]:
    table, special = load_table(name), recipes()[name].get("special_values", [])
    X, y = table.X, table.y
    folds = list(StratifiedKFold(5, shuffle=True, random_state=42).split(X, y))
    peer = peer_scores(table, folds, special)
    aucs = []
    for (train, test), theirs in zip(folds, peer["scores"], strict=True):
        models = []
        for settings in ({}, {"max_conditional_interactions": 0}):
            estimator = calm.CALMClassifier(
                curve_fitter_params={"special_values": special}, **settings
            )
            full = estimator.fit(X.iloc[train], y[train]).to_model()
            models += [full, full.simplified(X.iloc[train], y[train], STEPS)]
        scores = [model.score_batch(X.iloc[test]).score for model in models]
        aucs.append([roc_auc_score(y[test], each) for each in (*scores, theirs)])
    full, simple, _, plain, theirs = np.mean(aucs, axis=0)
    against = f"{peer['versions']}, {theirs:.4f}"
    yield Figure(
        f"`{name}`: AUC lost to 8 bands", f"{simple:.4f}", f"the full model, {full:.4f}",
        full - simple, 0.003, at_most=True, unit=" ",
    )  # fmt: skip
    yield Figure(f"`{name}`: AUC gained", f"{simple:.4f}", against, simple - theirs, 0, unit=" ")
    yield Figure(f"`{name}`: with no regions", f"{plain:.4f}", against, plain - theirs, unit=" ")


def measure() -> Iterable[Figure]:
    yield from compared("heloc")
    yield from compared("taiwan_credit")


if __name__ == "__main__":
    report(__name__)
