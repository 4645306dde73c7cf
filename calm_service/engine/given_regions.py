"""Fitting below the estimators: from a chain, or from partitions."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

from calm_service.engine.chain import CalmSequence, Snapshot
from calm_service.engine.checks import check_choice
from calm_service.engine.data.targets import Task
from calm_service.engine.data.training import TrainingData
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fit import curve_fitter_of
from calm_service.engine.fitters.contract import MaskedFitter
from calm_service.engine.handwritten import WrittenPartitions, resolve_partitions
from calm_service.engine.progress import no_progress
from calm_service.engine.provenance import setting_in_words
from calm_service.engine.registry import Params
from calm_service.engine.steps import FoundRegions
from calm_service.errors import ModelError

if TYPE_CHECKING:
    from calm_service.engine.paper.effects.effect import Effect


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
    """Fit curves in the regions of one of a chain's snapshots.

    Parameters
    ----------
    chain : CalmSequence
        An estimator's `chain_`, or what `Effect.select_regions` gave.
    X : table, optional
        The rows to fit on. By default they are the chain's, which a pickled one does not keep.
    y : array-like, optional
        The target. Only a surrogate of the teacher needs none.
    curve_fitter : str or MaskedFitter, default="surrogate"
        Also `"boost"`, `"ebm"`, a registered name or a fitter.
    curve_fitter_params : dict, optional
        Settings for a curve fitter that is given by name.
    snapshot : "final" or int, default="final"
        The step whose regions are used. Step 0 is the plain additive model.
    task : {"regression", "classification"}, default="regression"
        What `y`, or the teacher's output, is.
    target : {"teacher", "y"}, default="teacher"
        What a surrogate's offsets are fitted to.
    random_state : int, optional
        The curve fitter's seed.

    Returns
    -------
    ExecutableCALM
    """
    index = -1 if snapshot == "final" else snapshot
    if index not in range(-len(chain), len(chain)):
        raise ModelError(f'snapshot is "final" or 0 to {len(chain) - 1}, not {snapshot!r}')
    if chain.speciality:
        raise ModelError(
            f"fit_chain cannot fit {chain.speciality}: "
            "give the snapshot's `partitions` to an estimator with the same settings"
        )
    calm = chain[int(index)]
    return fit_partitions(
        chain.effect,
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
    effect: "Effect | None",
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
    """Fit curves in the given regions.

    Parameters
    ----------
    effect : Effect or None
        Gives the features, their levels and the default rows. Only a surrogate must have one.
    partitions : dict
        Maps a feature's index or name to a `Partition`, or to a list of regions such as
        `{"season": ["spring", "fall"], "temp": Interval(hi=0.35)}`.
    task : {"regression", "classification"}, default="regression"
        What `y`, or the teacher's output, is.
    curve_fitter : str or MaskedFitter, default="surrogate"
        Also `"boost"`, `"ebm"`, a registered name or a fitter.
    curve_fitter_params : dict, optional
        Settings for a curve fitter that is given by name.
    X : table, optional
        The rows to fit on. By default they are the effect's.
    y : array-like, optional
        The target. Only a surrogate of the teacher needs none.
    target : {"teacher", "y"}, default="teacher"
        What a surrogate's offsets are fitted to.
    random_state : int, optional
        The curve fitter's seed.
    chain : CalmSequence, optional
        The chain that the partitions came from, for the result to keep.
    calm : Snapshot, optional
        The step of that chain that they came from.

    Returns
    -------
    ExecutableCALM
    """
    check_choice("task", task, get_args(Task))
    if effect is not None and (X is None or X is effect.data):
        data = effect.probe.training
    elif X is None:
        raise ModelError("X is needed where there is no effect, as in a chain that was pickled")
    else:
        coding = effect.probe.training.coding if effect else chain.coding if chain else None
        data = TrainingData.read(X, coding)
    data = replace(data, task=task, target=None, kept=None)
    data = data if y is None else data.with_target(y, task)
    if curve_fitter != "boost":
        data.check_plain(f"the curve fitter {setting_in_words(curve_fitter)}")
    fitter = curve_fitter_of(
        curve_fitter, curve_fitter_params, random_state, lambda: effect, target
    )
    regions = FoundRegions(resolve_partitions(partitions, data), chain)
    curves = fitter.fit(data, regions.partitions, no_progress)
    settings = {
        "curve_fitter": setting_in_words(curve_fitter),
        "curve_fitter_params": setting_in_words(curve_fitter_params),
        "target": target,
        "random_state": str(random_state),
    }
    return ExecutableCALM(data, regions, curves, settings, calm)
