"""The paper's `RegionSearch`: a teacher's effects propose regions, and a surrogate selects them."""

import inspect
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass

from calm_service.definition.rules import Partition
from calm_service.engine.chain import count_interactions
from calm_service.engine.checks import check_choice, check_keys
from calm_service.engine.data.training import TrainingData
from calm_service.engine.paper.effects.ale import ALE, RHALE
from calm_service.engine.paper.effects.effect import Effect
from calm_service.engine.paper.effects.pdp import PDP
from calm_service.engine.paper.effects.shapley import ShapEffect
from calm_service.engine.paper.partitioners import Partitioner, propose
from calm_service.engine.paper.selection import Selector
from calm_service.engine.paper.teachers.teacher import Teacher
from calm_service.engine.progress import Progress
from calm_service.engine.settings import FitSettings
from calm_service.engine.steps import FoundRegions

_EFFECTS: dict[str, Callable[..., Effect]] = {
    "pdp": PDP,
    "ale": ALE,
    "rhale": RHALE,
    "shap": ShapEffect,
}


def effect_of(settings: FitSettings, data: TrainingData) -> Effect:
    """The effect that `settings` name, of their teacher on `data`."""
    check_choice("effect", settings.effect, _EFFECTS)
    kind, params = _EFFECTS[settings.effect], dict(settings.effect_params or {})
    known = inspect.signature(kind).parameters.keys() - {"data", "model", "schema"}
    check_keys("effect_params", params, sorted(known))
    teacher = Teacher(settings.teacher, data, data.task, settings.teacher_params, settings.seed)
    return kind(data, teacher, **{"random_state": settings.seed, **params})


@dataclass(frozen=True)
class ProposalSearch:
    """`selection="r2_gain"` or `"all"`. No proposal conditions on a `monotone` feature."""

    settings: FitSettings
    effect: Effect
    monotone: Collection[int]

    def find(self, data: TrainingData, progress: Progress) -> FoundRegions:
        settings, proposals = self.settings, self.proposals(data, progress)
        most = settings.max_conditional_interactions
        if settings.selection == "all":
            if most is not None and count_interactions(proposals) > most:
                message = 'selection="all" went past max_conditional_interactions'
                warnings.warn(message, stacklevel=4)
            return FoundRegions(proposals)
        selector = Selector(
            settings.min_r2_gain, settings.min_relative_r2_gain, most, settings.max_partitions
        )
        target = data.y if settings.selection_target == "y" else None
        chain = selector.chain(lambda: self.effect, proposals, data, target)
        return FoundRegions(chain.final.partitions, chain)

    def proposals(self, data: TrainingData, progress: Progress) -> dict[int, Partition]:
        """Fit the teacher, compute its effects, and grow a tree for each feature that needs one."""
        settings, probe, features = self.settings, self.effect.probe, data.indexes("all")
        partitioner = Partitioner.of(
            settings.partitioner,
            settings.max_partition_depth,
            settings.min_heterogeneity_drop,
            settings.partitioner_params,
        )
        conditioning = set(data.indexes(settings.conditioning_features)).difference(self.monotone)
        needed = settings.splittable(data) or features
        probe.check_magnitudes(features)
        progress("teacher", 0)
        _ = probe.teacher.fitted
        for done, feature in enumerate(needed):
            progress("effects", done / len(needed))
            probe.local(feature)
        progress("proposals", 0)
        return propose(probe, settings.partition_features, partitioner, conditioning)
