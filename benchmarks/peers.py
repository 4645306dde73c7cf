"""The peers' fitted models, kept in an ignored folder because a fit takes minutes.

`python -m benchmarks.peers [TABLE...]` fits them ahead of the benchmarks that need them.
"""

import os
import pickle
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.tables import NAMES, load_table

CACHE = Path(os.environ.get("CALM_PEERS", Path(__file__).parent / ".peers"))


@dataclass(frozen=True)
class FittedPeer:
    estimator: Any
    seconds: float


def fit_peer(table: str, kind: str = "calm") -> FittedPeer:
    """Fit calm-additive's default (`calm`) or a plain EBM (`ebm`) on the first fold; keep it."""
    import calm_additive
    from interpret import glassbox

    data = load_table(table, complete=True)
    train, _ = data.folds()[0]
    role = "Classifier" if data.task == "classification" else "Regressor"
    if kind == "calm":
        estimator = getattr(calm_additive, f"CALM{role}")()
    else:
        estimator = getattr(glassbox, f"ExplainableBoosting{role}")(interactions=0, outer_bags=2)
    start = time.perf_counter()
    estimator.fit(data.X.iloc[train], data.y[train])
    seconds = time.perf_counter() - start
    CACHE.mkdir(parents=True, exist_ok=True)
    _kept(table, kind).write_bytes(pickle.dumps((estimator, seconds)))
    return FittedPeer(estimator, seconds)


def cached_peer(table: str, kind: str = "calm") -> FittedPeer:
    """`fit_peer`, from the cache when it is there."""
    path = _kept(table, kind)
    return FittedPeer(*pickle.loads(path.read_bytes())) if path.exists() else fit_peer(table, kind)


def _kept(table: str, kind: str) -> Path:
    return CACHE / f"{table}-{kind}.pickle"


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(f"{name}: {cached_peer(name).seconds:.1f} s", flush=True)
