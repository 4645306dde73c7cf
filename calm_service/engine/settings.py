"""An estimator's parameters as one value, checked when a fit begins."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from calm_service.engine.checks import check_cap, check_choice, check_count, check_share
from calm_service.engine.data.roles import Roles
from calm_service.engine.data.training import FeatureChoice, TrainingData
from calm_service.engine.fitters.contract import MaskedFitter
from calm_service.engine.handwritten import WrittenPartitions
from calm_service.engine.provenance import setting_in_words
from calm_service.engine.registry import Params
from calm_service.errors import ModelError
from calm_service.model import Model

if TYPE_CHECKING:
    from calm_service.engine.paper.effects.effect import Effect

_TEACHING = ("teacher", "teacher_params", "effect", "effect_params")
_PROPOSING = ("partitioner", "partitioner_params", "min_heterogeneity_drop")
_R2_GAIN = ("min_r2_gain", "min_relative_r2_gain")
_CAPS = ("max_conditional_interactions", "max_partitions")
_SEARCHING = ("selection", "max_partition_depth", "partition_features", "conditioning_features")
LOSSES = {"squared_error": None, "poisson": 1.0, "gamma": 2.0, "tweedie": 1.5}
"""Each loss of a regressor, with its Tweedie power where it has a log link."""
_DICTS = ("teacher_params", "effect_params", "partitioner_params", "curve_fitter_params")


class LeftOut:
    """Stands in a pickled estimator for a parameter that could hold training rows."""

    def __repr__(self) -> str:
        return "<left out of the pickle>"


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSettings:
    """The parameters of `CALMRegressor`, with `random_state` drawn as a `seed`.

    `changed` names those that are not at their defaults.
    """

    max_conditional_interactions: int | None
    max_partitions: int | None
    max_partition_depth: int | None
    min_heterogeneity_drop: float
    min_r2_gain: float
    min_relative_r2_gain: float | None
    teacher: Any
    effect: Any
    partitioner: str
    partition_features: FeatureChoice
    conditioning_features: FeatureChoice
    partitions: WrittenPartitions | None
    selection: str
    selection_target: str
    curve_fitter: str | MaskedFitter
    teacher_params: Params
    effect_params: Params
    partitioner_params: Params
    curve_fitter_params: Params
    schema: Any
    seed: int | None
    changed: frozenset[str]
    offset: str | None
    # A classifier has none of these.
    loss: str = "squared_error"
    power: float = 1.5
    exposure: str | None = None

    @classmethod
    def of(cls, parameters: Mapping[str, Any], defaults: Mapping[str, Any]) -> "FitSettings":
        """Check an estimator's `parameters`, and warn of those that are set but play no part."""
        given = dict(parameters)
        if not isinstance(verbose := given.pop("verbose"), bool):
            check_count("verbose", verbose)
        seed = _seed(given.pop("random_state"))
        changed = frozenset(name for name in given if not _is_default(given[name], defaults[name]))
        settings = cls(**given, seed=seed, changed=changed)
        for name, reason in settings._unused().items():
            if name in changed:
                warnings.warn(f"{name} is not used {reason}", stacklevel=3)
        return settings

    def __post_init__(self) -> None:
        for name in ("teacher", "effect"):
            if isinstance(getattr(self, name), LeftOut):
                raise ModelError(f"a fitted estimator is pickled without its {name}: set it again")
        check_choice("selection", self.selection, ("loss", "r2_gain", "all"))
        check_choice("loss", self.loss, (*LOSSES, "auto"))
        if self.loss == "auto":
            self._check_link_is_free()
        if not (isinstance(self.power, Real) and 1 <= self.power <= 2):
            raise ModelError(f"power must be from 1 to 2, but is {self.power!r}")
        if self.roles.exposure is not None and self.log_power is None:
            raise ModelError('an exposure needs the loss "poisson", "gamma" or "tweedie"')
        for name in (*_CAPS, "max_partition_depth"):
            check_cap(name, getattr(self, name))
        for name in self.changed.intersection(_CAPS):
            if self.selection == "all" and getattr(self, name) is not None:
                raise ModelError(f'selection="all" takes every proposal, so set {name}=None')
        check_share("min_r2_gain", self.min_r2_gain)
        check_share("min_relative_r2_gain", self.min_relative_r2_gain or 0)
        for name in _DICTS:
            if not isinstance(getattr(self, name), Mapping | None):
                raise ModelError(f"{name} is a dict, not {getattr(self, name)!r}")
        if self.own_effect and self.effect_params:
            raise ModelError("effect_params are for an effect that is given by name")

    @property
    def roles(self) -> Roles:
        return Roles(self.offset, self.exposure)

    @property
    def log_power(self) -> float | None:
        """The power of the Tweedie loss, if the link is the logarithm."""
        return float(self.power) if self.loss == "tweedie" else LOSSES.get(self.loss)

    @property
    def own_effect(self) -> "Effect | None":
        """The effect, if it was given as an object and not by name."""
        return self.effect if hasattr(self.effect, "probe") else None

    @property
    def wants_proposals(self) -> bool:
        """Whether the search by loss is to weigh a teacher's proposals too."""
        return not self.changed.isdisjoint(_TEACHING + _PROPOSING)

    def splittable(self, data: TrainingData) -> list[int] | None:
        """The features that may be split. `None` leaves the choice to the search."""
        choice = self.partition_features
        return None if _is_default(choice, "heterogeneous") else data.indexes(choice)

    def in_words(self) -> dict[str, str]:
        """The settings as a model's provenance keeps them."""
        names = [field.name for field in fields(self) if field.name not in ("seed", "changed")]
        words = {name: setting_in_words(getattr(self, name)) for name in names}
        for name in {"loss", "power", "exposure", "offset"} - self.changed:
            del words[name]
        if self.log_power is not None:
            words["power"] = str(self.log_power)
        if isinstance(self.partitions, Model):
            words["partitions"] = f"those of {self.partitions.digest}"
        elif self.partitions is not None:
            # They are in the model already, without the rare levels that they may name.
            words["partitions"] = "written by hand"
        return words | {"random_state": str(self.seed)}

    def _check_link_is_free(self) -> None:
        if self.offset is not None:
            raise ModelError('an offset is on the scale of one link, so loss cannot be "auto"')
        is_native = self.partitions is not None or self.selection == "loss"
        if self.curve_fitter != "boost" or not is_native or self.wants_proposals:
            raise ModelError(
                'loss="auto" needs selection="loss", curve_fitter="boost" and no teacher'
            )

    def _unused(self) -> dict[str, str]:
        """The parameters that the other settings leave with nothing to do, and why."""
        unused = {}
        for_surrogate = ("selection_target",) if self.curve_fitter != "surrogate" else ()
        if self.partitions is not None:
            names = (*_SEARCHING, *_PROPOSING, *_R2_GAIN, *_CAPS, *for_surrogate)
            names += _TEACHING if for_surrogate else ()
            unused = dict.fromkeys(names, "when partitions are given")
        elif self.selection != "r2_gain":
            unused = dict.fromkeys((*_R2_GAIN, *for_surrogate), 'unless selection is "r2_gain"')
        if self.loss != "tweedie":
            unused["power"] = 'unless loss is "tweedie"'
        if self.own_effect:
            reason = "with an effect that has its own model"
            unused |= dict.fromkeys(("teacher", "teacher_params"), reason)
        return unused


def _is_default(value: Any, default: Any) -> bool:
    if default is None:
        return value is None or (isinstance(value, Mapping) and not value)
    return isinstance(value, str | Real) and bool(value == default)


def _seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None:
        return None
    return check_count("random_state", random_state, most=2**32 - 1)
