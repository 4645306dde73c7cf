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
# A table of this size has one fold in `honest_folds`, with 4,000 test rows or more.
LARGE = 16_000


@dataclass(frozen=True)
class RealTable:
    name: str
    task: str
    X: pd.DataFrame
    y: np.ndarray
    paper: dict[str, float]
    exposure: np.ndarray | None = None

    def folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """The paper's five (train, test) splits."""
        splitter = StratifiedKFold if self.task == "classification" else KFold
        return list(splitter(5, shuffle=True, random_state=42).split(self.X, self.y))

    def honest_folds(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Fixed (train, test) splits into quarters, with rows of identical features together.

        A large table has the first alone, one of over 2,000 rows two, and a smaller one all four.
        """
        groups = self.X.groupby(list(self.X), dropna=False, observed=True, sort=False).ngroup()
        quarter = (np.random.RandomState(0).permutation(groups.max() + 1) % 4)[groups]
        count = 1 if len(self.y) >= LARGE else 2 if len(self.y) > 2000 else 4
        return [(np.flatnonzero(quarter != k), np.flatnonzero(quarter == k)) for k in range(count)]


def recipes() -> dict[str, dict[str, Any]]:
    """How each table is read, by its name."""
    lists = [json.loads((DATA / file).read_text()) for file in ("benchmarks.json", "panel.json")]
    return lists[0] | lists[1]


def load_table(name: str, *, complete: bool = False) -> RealTable:
    """One table. `complete` drops rows with a missing value, which calm-additive refuses."""
    spec = recipes()[name]
    parts = [pd.read_csv(DATA / f, low_memory=False, **spec.get("read", {})) for f in spec["files"]]
    frame = pd.concat(parts).drop(columns=spec.get("drop", []))
    if complete or spec.get("drop_incomplete_rows"):
        frame = frame.dropna()
    if "exposure" in spec:
        frame = frame[frame[spec["exposure"]] > 0]
    frame = frame.reset_index(drop=True)
    target = frame.pop(spec["target"])
    exposure = frame.pop(spec["exposure"]).to_numpy(dtype=float) if "exposure" in spec else None
    for column in frame:
        is_text = not pd.api.types.is_numeric_dtype(frame[column])
        if is_text or column in spec.get("categorical", []):
            frame[column] = frame[column].astype("category")
    if spec["task"] == "classification" and "positive" not in spec:
        y = pd.factorize(target, sort=True)[0]
    elif spec["task"] == "classification":
        y = target.isin(spec["positive"]).to_numpy(dtype=np.int64)
    else:
        y = target.to_numpy(dtype=np.float64)
    return RealTable(name, spec["task"], frame, y, spec.get("paper", {}), exposure)
