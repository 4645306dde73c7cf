"""optbinning's side of `benchmarks.scorecards`. It runs in an environment without this project."""

import json
import pickle
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
from optbinning import BinningProcess, Scorecard
from sklearn.linear_model import LogisticRegression

folder = Path(sys.argv[1])
job = pickle.loads((folder / "job").read_bytes())
X, y, scores = pd.DataFrame(job["columns"]), np.array(job["y"]), []
for train, test in job["folds"]:
    binning = BinningProcess(
        list(X),
        max_n_bins=job["bins"],
        categorical_variables=job["categories"],
        special_codes={str(code): [code] for code in job["special"]} or None,
    )
    card = Scorecard(binning, LogisticRegression(max_iter=1000))
    card.fit(X.iloc[train], y[train], metric_special="empirical", metric_missing="empirical")
    scores.append(card.predict_proba(X.iloc[test])[:, 1].tolist())
versions = f"optbinning {version('optbinning')} on scikit-learn {version('scikit-learn')}"
(folder / "scores").write_text(json.dumps({"scores": scores, "versions": versions}))
