"""The torch teacher on CUDA, against the same machine's CPU. It needs a GPU."""

import sys
import time
from collections.abc import Iterable

import numpy as np
import torch

from benchmarks.measure import Figure, report
from calm_service.engine import PDP
from calm_service.engine.paper.teachers.torch_module import TorchTeacher

TITLE = "The torch teacher on CUDA"
METHOD = (
    "A perceptron with two hidden layers of 256 units, on 8 features. The effect step is `PDP` "
    "for every feature and row. Differences are the largest over 10,000 rows."
)
ROWS, FEATURES = 1_000_000, 8


def effect_seconds(X: np.ndarray, teacher: TorchTeacher) -> float:
    start = time.perf_counter()
    effect = PDP(X, teacher, nof_instances="all")
    for feature in range(X.shape[1]):
        effect.heterogeneity(feature)
    return time.perf_counter() - start


def measure(device: str = "cuda", rows: int = ROWS) -> Iterable[Figure]:
    torch.manual_seed(0)
    hidden = [torch.nn.Linear(FEATURES, 256), torch.nn.SiLU(), torch.nn.Linear(256, 256)]
    module = torch.nn.Sequential(*hidden, torch.nn.SiLU(), torch.nn.Linear(256, 1))
    X = np.random.default_rng(0).normal(size=(rows, FEATURES))
    card, cpu = TorchTeacher(module, device), TorchTeacher(module, "cpu")
    name = torch.cuda.get_device_name() if device == "cuda" else device
    for method in ("forward", "jac"):
        ours, theirs = (getattr(teacher, method)(X[:10_000]) for teacher in (card, cpu))
        gap = float(np.abs(ours - theirs).max())
        yield Figure(f"`{method}`: difference", name, "CPU", gap, 1e-4, at_most=True, unit="")
    ours, theirs = effect_seconds(X, card), effect_seconds(X, cpu)
    yield Figure(
        f"effects of {rows:,} rows", f"{name}: {ours:.3g} s", f"CPU: {theirs:.3g} s", theirs / ours
    )


if __name__ == "__main__":
    if torch.cuda.is_available():
        report(__name__)
    else:
        print(f"{TITLE}: not measured, as there is no CUDA device", file=sys.stderr)
