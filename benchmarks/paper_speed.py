"""The steps of the paper's pipeline, timed beside calm-additive's."""

import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from typing import Any
from unittest.mock import patch

from xgboost import XGBModel

from benchmarks.measure import Figure, report
from benchmarks.tables import RealTable, load_table
from calm_service.engine import estimators, fit
from calm_service.engine.paper import search, surrogate

TITLE = "The paper's pipeline: speed"
METHOD = (
    "Both packages fit the first fold with an XGBoost teacher, PDP effects and selection by R², "
    "in turn. Proposals and selection are timed inside that fit, less any call of the teacher. "
    "The teacher and its effects are the rest, up to the curves. Small tables' times are medians."
)
REPEATS = {"airfoil": 7, "phoneme": 3, "seoul": 1, "bike": 1}
PROPOSING, TEACHING = "proposals and selection", "teacher and effects"
TARGETS = {PROPOSING: 10, TEACHING: 1}

Steps = dict[str, list[tuple[Any, str]]]


@contextmanager
def timing(steps: Steps) -> Iterator[Counter[str]]:
    """The seconds spent in each step's (owner, name) functions, less those in steps they call."""
    seconds: Counter[str] = Counter()
    running = ["outside"]

    def timed(step: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*args: Any, **kwargs: Any) -> Any:
            running.append(step)
            start = time.perf_counter()
            result = function(*args, **kwargs)
            spent = time.perf_counter() - start
            seconds[running.pop()] += spent
            seconds[running[-1]] -= spent
            return result

        return run

    with ExitStack() as stack:
        for step, functions in steps.items():
            for owner, name in functions:
                stack.enter_context(patch.object(owner, name, timed(step, getattr(owner, name))))
        yield seconds


def step_seconds(package: Any, table: RealTable, steps: Steps) -> Counter[str]:
    kind = package.CALMClassifier if table.task == "classification" else package.CALMRegressor
    estimator = kind(selection="r2_gain", teacher="xgb", curve_fitter="surrogate")
    train, _ = table.folds()[0]
    teaching = [(kind, "fit"), (XGBModel, "predict")]
    with timing({TEACHING: teaching, **steps}) as seconds, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(table.X.iloc[train], table.y[train])
    return seconds


def measure() -> Iterable[Figure]:
    import calm_additive
    from effector import PDP

    our_steps = {
        PROPOSING: [(search, "propose"), (search.Selector, "chain")],
        "curves": [(surrogate.SurrogateCurves, "fit"), (fit, "ExecutableCALM")],
    }
    their_steps = {
        PROPOSING: [(PDP, "find_regions"), (PDP, "select_regions")],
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
