"""An estimator's fit: `TrainingData -> RegionSearch -> CurveFitter -> Model`.

With the default settings both steps come from `boosting/`. The paper's teachers and effects are
imported only where a setting asks for them.
"""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Partition
from calm_service.engine.boosting import BoostedCurves, BoostSettings, LossSearch, SearchLimits
from calm_service.engine.boosting.link_choice import choose_link
from calm_service.engine.checks import check_choice
from calm_service.engine.data.targets import TargetColumn, Task
from calm_service.engine.data.training import DeclaredSchema, TrainingData
from calm_service.engine.earlier import has_constraints, inherited
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters.contract import MaskedFitter
from calm_service.engine.fitters.refit import MaskedCurves
from calm_service.engine.handwritten import WrittenRegions
from calm_service.engine.progress import Progress, no_progress
from calm_service.engine.provenance import setting_in_words
from calm_service.engine.registry import Params
from calm_service.engine.settings import FitSettings
from calm_service.engine.steps import CurveFitter, FoundRegions, RegionSearch
from calm_service.errors import ModelError
from calm_service.model import Model

if TYPE_CHECKING:
    from calm_service.engine.paper.effects.effect import Effect
    from calm_service.engine.paper.search import ProposalSearch


class Fit:
    """One fit. It keeps the training data, so that a teacher can still be fitted afterwards."""

    def __init__(
        self,
        settings: FitSettings,
        task: Task,
        X: TableLike,
        y: Any,
        sample_weight: Any = None,
        groups: Any = None,
        time: Any = None,
    ) -> None:
        declared = DeclaredSchema.of(settings.schema)
        target = partial(
            TargetColumn.read, y, task, name=declared.target_name, power=settings.log_power
        )
        data = TrainingData.read(X, declared, sample_weight, target, settings.roles)
        if settings.curve_fitter != "boost":
            data.check_plain(f"the curve fitter {setting_in_words(settings.curve_fitter)}")
        if settings.partitions is None and settings.selection != "loss":
            data.check_plain(f'selection="{settings.selection}"')
        if own_effect := settings.own_effect:
            data.check_plain("an effect")
            alike = own_effect.probe.coded_alike(data, X, sample_weight)
            data = replace(alike, task=task, target=data.target, counts=data.counts)
            data = replace(data, columns=tuple(data.names))
        self.data = data.with_keys(groups, time)
        if isinstance(earlier := settings.partitions, Model):
            if settings.curve_fitter == "boost":
                params = inherited(earlier, self.data, settings.curve_fitter_params or {})
                settings = replace(
                    settings, curve_fitter_params=params or settings.curve_fitter_params
                )
            elif has_constraints(earlier):
                message = 'only "boost" keeps the earlier model\'s constraints and special values'
                warnings.warn(message, stacklevel=3)
        self._settings = settings
        self._weight_name = (
            name if isinstance(name := getattr(sample_weight, "name", ""), str) else ""
        )

    def run(self, progress: Progress) -> ExecutableCALM:
        """Find the regions, fit their curves and build the model."""
        link = self._choose_link(progress) if self._settings.loss == "auto" else {}
        search, fitter = self._region_search(), self._curve_fitter()
        regions = search.find(self.data, progress)
        progress("curves", 0)
        curves = fitter.fit(self.data, regions.partitions, progress)
        words = self._settings.in_words() | link
        if (weights := self.data.weights) is not None and weights.min() < weights.max():
            words["sample_weight"] = self._weight_name
        if notes := self.data.cases.notes:
            words["rows"] = "; ".join(notes)
        return ExecutableCALM(self.data, regions, curves, words)

    @cached_property
    def effect(self) -> "Effect":
        """The teacher's effect on the training rows. Nothing is computed until it is read."""
        from calm_service.engine.paper.search import effect_of

        self.data.check_plain("a teacher")
        return self._settings.own_effect or effect_of(self._settings, self.data)

    def rivals(self, X: TableLike) -> dict[str, Floats]:
        """What the model with no regions, and the teacher, predict for `X`."""
        rivals = {"no regions": self._additive.predict_score(X)}
        if self.data.target and self.data.target.speciality:
            return rivals
        coded = self.data.coding.encode(X)
        # A teacher need not accept values of a kind that it was not fitted on.
        if not (np.isinf(coded) | np.isnan(coded) & ~self.data.has_missing).any():
            rivals["teacher"] = self.effect.probe.teacher(coded)
        return rivals

    @cached_property
    def _additive(self) -> ExecutableCALM:
        curves = self._curve_fitter().fit(self.data, {}, no_progress)
        return ExecutableCALM(self.data, FoundRegions({}), curves, {})

    def _region_search(self) -> RegionSearch:
        settings = self._settings
        if settings.partitions is not None:
            return WrittenRegions(settings.partitions)
        if settings.selection != "loss":
            return self._proposal_search()
        return LossSearch(
            self._limits, self._boosting, settings.seed, self._proposals, lambda: self.effect
        )

    def _choose_link(self, progress: Progress) -> dict[str, str]:
        """Put the loss that held-out rows prefer in place of `"auto"`, and say which and why."""
        data, settings = self.data, self._settings
        # Regions that are given cannot be searched for, so the additive models are compared.
        limits = self._limits if settings.partitions is None else SearchLimits(0)
        choice = choose_link(
            data.cases, data.schema, limits, self._boosting, settings.seed, progress
        )
        self._settings = settings = replace(settings, loss=choice.loss)
        if data.target and settings.log_power:
            self.data = replace(data, target=replace(data.target, power=settings.log_power))
        return {"link": choice.words}

    @property
    def _limits(self) -> SearchLimits:
        settings = self._settings
        return SearchLimits(
            settings.max_conditional_interactions,
            settings.max_partitions,
            settings.max_partition_depth,
            settings.splittable(self.data),
            self.data.indexes(settings.conditioning_features),
        )

    def _curve_fitter(self) -> CurveFitter:
        settings = self._settings
        return curve_fitter_of(
            # A fitter that is a parameter of the estimator must stay unfitted.
            copy.deepcopy(settings.curve_fitter),
            settings.curve_fitter_params,
            settings.seed,
            lambda: self.effect,
            settings.selection_target,
        )

    def _proposals(self, progress: Progress) -> dict[int, Partition]:
        is_wanted = self._settings.wants_proposals
        return self._proposal_search().proposals(self.data, progress) if is_wanted else {}

    def _proposal_search(self) -> "ProposalSearch":
        from calm_service.engine.paper.search import ProposalSearch

        monotone = self._boosting.monotone_features(self.data.schema)
        return ProposalSearch(self._settings, self.effect, monotone)

    @property
    def _boosting(self) -> BoostSettings:
        is_boosted = self._settings.curve_fitter == "boost"
        return BoostSettings.of(self._settings.curve_fitter_params if is_boosted else None)


def curve_fitter_of(
    given: str | MaskedFitter,
    params: Params,
    seed: int | None,
    effect: Callable[[], "Effect | None"],
    surrogate_target: str,
) -> CurveFitter:
    """The `CurveFitter` that a user's `curve_fitter` and `curve_fitter_params` stand for.

    Only a surrogate calls `effect`, and reads `surrogate_target`.
    """
    check_choice("the target of a surrogate", surrogate_target, ("teacher", "y"))
    if given == "boost":
        return BoostedCurves(BoostSettings.of(params), seed)
    if given != "surrogate":
        return MaskedCurves(given, params, seed)
    if params:
        raise ModelError('the curve fitter "surrogate" takes no curve_fitter_params')
    from calm_service.engine.paper.surrogate import SurrogateCurves

    if (read := effect()) is None:
        raise ModelError("a surrogate needs the effect, which a pickled chain does not keep")
    return SurrogateCurves(read.probe, to_y=surrogate_target == "y")
