"""The steps of the paper's pipeline, timed beside calm-additive's."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any
from unittest.mock import patch

from benchmarks.measure import Figure, report
from benchmarks.tables import RealTable, load_table
from calm_service.engine import estimators, pipeline

TITLE = "The paper's pipeline: speed"
METHOD = (
    "Both packages fit the first fold with an XGBoost teacher, PDP effects and selection by R², "
    "one after the other. Proposals and selection are timed inside that fit. The teacher and its "
    "effects are the rest of it, up to the curves. The small tables' times are medians."
)
REPEATS = {"airfoil": 7, "phoneme": 3, "seoul": 1, "bike": 1}
TARGETS = {"proposals and selection": 10, "teacher and effects": 1}

Steps = dict[str, list[tuple[Any, str]]]


@contextmanager
def timing(steps: Steps) -> Iterator[Counter[str]]:
    """The seconds that the block spends in each step's functions, given as (owner, name)."""
    seconds: Counter[str] = Counter()

    def timed(step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **kwargs)
            seconds[step] += time.perf_counter() - start
            return result

        return run

    with ExitStack() as stack:
        for step, functions in steps.items():
            for owner, name in functions:
                stack.enter_context(patch.object(owner, name, timed(step, getattr(owner, name))))
        yield seconds


def step_seconds(package: Any, table: RealTable, steps: Steps) -> dict[str, float]:
    kind = package.CALMClassifier if table.task == "classification" else package.CALMRegressor
    estimator = kind(selection="r2_gain", teacher="xgb", curve_fitter="surrogate")
    train, _ = table.folds()[0]
    with timing({"fit": [(kind, "fit")], **steps}) as seconds, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(table.X.iloc[train], table.y[train])
    rest = seconds["fit"] - seconds["regions"] - seconds["curves"]
    return {"proposals and selection": seconds["regions"], "teacher and effects": rest}


def measure() -> Iterable[Figure]:
    import calm_additive
    from effector import PDP

    our_steps = {
        "regions": [(pipeline.PDP, "find_regions"), (pipeline, "select_by_r2_gain")],
        "curves": [(pipeline.CurveStep, "fit")],
    }
    their_steps = {
        # Its `find_regions` calls itself for each feature, so that would count twice.
        "regions": [(PDP, "_find_regions_plural"), (PDP, "select_regions")],
        "curves": [(calm_additive.engine, "fit_partitions")],
    }
    for name, repeats in REPEATS.items():
        table = load_table(name)
        runs = [
            (
                step_seconds(estimators, table, our_steps),
                step_seconds(calm_additive, table, their_steps),
            )
            for _ in range(repeats)
        ]
        for step, target in TARGETS.items():
            ours, theirs = (median(run[side][step] for run in runs) for side in (0, 1))
            against = f"calm-additive: {theirs:.3g} s"
            yield Figure(f"{name}: {step}", f"{ours:.3g} s", against, theirs / ours, target)


if __name__ == "__main__":
    report(__name__)
