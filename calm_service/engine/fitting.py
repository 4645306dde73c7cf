"""Fitting below the estimators: from a chain, or from partitions."""

from dataclasses import replace
from typing import Any, cast, get_args

from calm_service.engine.chain import CalmSequence, Snapshot
from calm_service.engine.checks import check_choice
from calm_service.engine.curves import CurveStep
from calm_service.engine.effects.effect import Effect
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import MaskedFitter, Task
from calm_service.engine.handwritten import WrittenPartitions, resolve_partitions
from calm_service.engine.registry import Params
from calm_service.engine.targets import Target
from calm_service.engine.training import TrainingTable
from calm_service.errors import ModelError


def fit_chain(
    chain: CalmSequence,
    X: Any = None,
    y: Any = None,
    *,
    curve_fitter: str | MaskedFitter = "surrogate",
    curve_fitter_params: Params = None,
    snapshot: str | int = "final",
    task: Task = "regression",
    target: str = "teacher",
    random_state: int | None = None,
) -> ExecutableCALM:
    """Fit curves in the regions of one of the chain's snapshots: `"final"`, or a step's index."""
    index = -1 if snapshot == "final" else snapshot
    if index not in range(-len(chain), len(chain)):
        raise ModelError(f'snapshot is "final" or 0 to {len(chain) - 1}, not {snapshot!r}')
    calm = chain[int(index)]
    return fit_partitions(
        cast(Effect | None, chain._effect),
        calm.partitions,
        task=task,
        curve_fitter=curve_fitter,
        curve_fitter_params=curve_fitter_params,
        X=X,
        y=y,
        target=target,
        random_state=random_state,
        chain=chain,
        calm=calm,
    )


def fit_partitions(
    effect: Effect | None,
    partitions: WrittenPartitions,
    *,
    task: Task = "regression",
    curve_fitter: str | MaskedFitter = "surrogate",
    curve_fitter_params: Params = None,
    X: Any = None,
    y: Any = None,
    target: str = "teacher",
    random_state: int | None = None,
    chain: CalmSequence | None = None,
    calm: Snapshot | None = None,
) -> ExecutableCALM:
    """Fit curves in the given regions, on `X` or else the effect's rows.

    `partitions` maps a feature's index or name to a `Partition`, or to a list of regions such
    as `{"season": ["spring", "fall"], "temp": Interval(hi=0.35)}`. Only a surrogate needs the
    effect itself; without one, give `X`.
    """
    check_choice("task", task, get_args(Task))
    if effect is not None and (X is None or X is effect.data):
        table = effect._table
    elif X is None:
        raise ModelError("X is needed where there is no effect, as in a chain that was pickled")
    else:
        schema = effect._table.schema if effect else chain._schema if chain else None
        table = TrainingTable.read(X, schema)
    step = CurveStep(
        table=table,
        y=None if y is None else Target.read(y, task, len(table.X)),
        effect=effect,
        task=task,
        fitter=curve_fitter,
        params=curve_fitter_params,
        target=target,
        random_state=random_state,
    )
    return replace(step.fit(resolve_partitions(partitions, table)), chain=chain, calm=calm)
