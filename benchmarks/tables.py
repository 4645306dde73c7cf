"""The real tables in `../shared/data`, prepared as the CALM paper prepares them."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

SHARED = Path(os.environ.get("CALM_SHARED", Path(__file__).resolve().parents[2] / "shared"))
DATA = SHARED / "data"
NAMES = ("airfoil", "phoneme", "churn", "seoul", "housing", "bike", "bank", "adult")


@dataclass(frozen=True)
class RealTable:
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray
    paper: dict[str, float]

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The paper's five (train, test) splits."""
        splitter = StratifiedKFold if self.task == "classification" else KFold
        return list(splitter(5, shuffle=True, random_state=42).split(self.X, self.y))


def load_table(name: str, *, complete: bool = False) -> RealTable:
    """One table. `complete` drops rows with a missing value, which calm-additive refuses."""
    spec: dict[str, Any] = json.loads((DATA / "benchmarks.json").read_text())[name]
    parts = [pd.read_csv(DATA / file, **spec.get("read", {})) for file in spec["files"]]
    frame = pd.concat(parts).drop(columns=spec.get("drop", []))
    if complete or spec.get("drop_incomplete_rows"):
        frame = frame.dropna()
    frame = frame.reset_index(drop=True)
    target = frame.pop(spec["target"])
    for column in frame:
        is_text = not pd.api.types.is_numeric_dtype(frame[column])
        if is_text or column in spec.get("categorical", []):
            frame[column] = frame[column].astype("category")
    if spec["task"] == "classification":
        y = target.isin(spec["positive"]).to_numpy(dtype=np.int64)
    else:
        y = target.to_numpy(dtype=np.float64)
    return RealTable(name, spec["task"], frame, y, spec.get("paper", {}))
