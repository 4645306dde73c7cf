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
    """Fit calm-additive's default (`calm`) or a plain EBM (`ebm`) on the table's first fold."""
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
    return FittedPeer(estimator, time.perf_counter() - start)


def cached_peer(table: str, kind: str = "calm") -> FittedPeer:
    """`fit_peer`, from the cache when it is there."""
    path = CACHE / f"{table}-{kind}.pickle"
    if not path.exists():
        peer = fit_peer(table, kind)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps((peer.estimator, peer.seconds)))
    return FittedPeer(*pickle.loads(path.read_bytes()))


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(f"{name}: {cached_peer(name).seconds:.1f} s", flush=True)
