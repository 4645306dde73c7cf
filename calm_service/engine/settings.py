"""The estimators' parameters, which are only stored until a fit checks them."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from calm_service.engine.checks import check_cap, check_choice, check_count
from calm_service.engine.fitters import MaskedFitter
from calm_service.engine.handwritten import WrittenPartitions
from calm_service.engine.registry import Params
from calm_service.engine.training import FeatureChoice
from calm_service.errors import ModelError

_TEACHING = ("teacher", "teacher_params", "effect", "effect_params")
_PROPOSING = ("partitioner", "partitioner_params", "min_heterogeneity_drop")
_R2_GAIN = ("min_r2_gain", "min_relative_r2_gain")
_CAPS = ("max_conditional_interactions", "max_partitions")
_SEARCHING = ("selection", "max_partition_depth", "partition_features", "conditioning_features")


@dataclass(eq=False, repr=False, kw_only=True)
class Settings:
    max_conditional_interactions: int | None = 10
    max_partitions: int | None = None
    max_partition_depth: int | None = None
    min_heterogeneity_drop: float = 0.05
    min_r2_gain: float = 0.01
    min_relative_r2_gain: float | None = None
    teacher: Any = "hgb"
    effect: Any = "pdp"
    partitioner: str = "best"
    partition_features: FeatureChoice = "heterogeneous"
    conditioning_features: FeatureChoice = "all"
    partitions: WrittenPartitions | None = None
    selection: str = "loss"
    selection_target: str = "teacher"
    curve_fitter: str | MaskedFitter = "boost"
    teacher_params: Params = None
    effect_params: Params = None
    partitioner_params: Params = None
    curve_fitter_params: Params = None
    schema: Any = None
    random_state: Any = 42
    verbose: int = 0


class LeftOut:
    """Stands in a pickled estimator for a parameter that could hold training rows."""

    def __repr__(self) -> str:
        return "<left out of the pickle>"


def check_settings(settings: Settings) -> None:
    """Refuse what is invalid, and warn of what is set but plays no part."""
    for name in ("teacher", "effect"):
        if isinstance(getattr(settings, name), LeftOut):
            raise ModelError(f"a fitted estimator is pickled without its {name}: set it again")
    check_choice("selection", settings.selection, ("loss", "r2_gain", "all"))
    for name in _CAPS:
        if (
            settings.selection == "all"
            and getattr(settings, name) is not None
            and _changed(settings, name)
        ):
            raise ModelError(f'selection="all" takes every proposal, so set {name}=None')
    check_cap("max_partition_depth", settings.max_partition_depth)
    for name in ("teacher_params", "effect_params", "partitioner_params", "curve_fitter_params"):
        if not isinstance(getattr(settings, name), Mapping | None):
            raise ModelError(f"{name} is a dict, not {getattr(settings, name)!r}")
    if not isinstance(settings.verbose, bool):
        check_count("verbose", settings.verbose)
    for name, reason in _idle(settings).items():
        if _changed(settings, name):
            warnings.warn(f"{name} is not used {reason}", stacklevel=4)


def wants_proposals(settings: Settings) -> bool:
    """Whether the teacher is asked for regions. The search by loss can do without."""
    return settings.selection != "loss" or any(
        _changed(settings, name) for name in (*_TEACHING, *_PROPOSING)
    )


def _idle(settings: Settings) -> dict[str, str]:
    """The parameters that the other settings leave with nothing to do, and why."""
    idle = {}
    for_surrogate = ("selection_target",) if settings.curve_fitter != "surrogate" else ()
    if settings.partitions is not None:
        unused = (*_SEARCHING, *_PROPOSING, *_R2_GAIN, *_CAPS, *for_surrogate)
        unused += _TEACHING if for_surrogate else ()
        idle = dict.fromkeys(unused, "when partitions are given")
    elif settings.selection != "r2_gain":
        idle = dict.fromkeys((*_R2_GAIN, *for_surrogate), 'unless selection is "r2_gain"')
    if not isinstance(settings.effect, str):
        idle |= dict.fromkeys(
            ("teacher", "teacher_params"), "with an effect that has its own model"
        )
    return idle


def _changed(settings: Settings, name: str) -> bool:
    value, default = getattr(settings, name), getattr(Settings, name)
    if default is None:
        return value is not None and value != {}
    return not (isinstance(value, str | Real) and value == default)
