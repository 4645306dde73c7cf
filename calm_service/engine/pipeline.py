"""An estimator's fit: teacher, effect, proposals, chain and curves, each only where needed."""

import copy
import inspect
import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from calm_service.engine.boosting import Booster, SearchLimits
from calm_service.engine.chain import CalmSequence, Snapshot, count_interactions
from calm_service.engine.checks import check_choice, check_count, check_keys
from calm_service.engine.curves import CurveStep
from calm_service.engine.effects.ale import ALE, RHALE
from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.pdp import PDP
from calm_service.engine.effects.shapley import ShapEffect
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import Task
from calm_service.engine.handwritten import resolve_partitions
from calm_service.engine.partitioners import Partitioner, propose
from calm_service.engine.progress import Progress
from calm_service.engine.selection import Selector
from calm_service.engine.settings import Settings, check_settings, wants_proposals
from calm_service.engine.targets import Target, read_weights
from calm_service.engine.teachers.teacher import Teacher
from calm_service.engine.training import DeclaredSchema, TrainingTable
from calm_service.errors import InputError, ModelError
from calm_service.model.rules import Partition

_EFFECTS: dict[str, type[Effect]] = {"pdp": PDP, "ale": ALE, "rhale": RHALE, "shap": ShapEffect}


class Pipeline:
    """Holds the training rows, so that the teacher and the plain model can be fitted later."""

    def __init__(self, settings: Settings, task: Task, X: Any, y: Any, sample_weight: Any) -> None:
        check_settings(settings)
        self._settings, self._seed = settings, _seed(settings.random_state)
        self._selector = Selector(
            settings.min_r2_gain,
            settings.min_relative_r2_gain,
            settings.max_conditional_interactions,
            settings.max_partitions,
        )
        declared = DeclaredSchema.of(settings.schema)
        table = TrainingTable.read(X, declared)
        target = Target.read(y, task, len(table.X), declared.target_name)
        if sample_weight is not None:
            weights = read_weights(sample_weight, len(table.X))
            table = replace(table, weights=weights)
            if not weights.all():
                table, target = table.take(weights > 0), target.take(weights > 0)
        self.table, self.target = table, target
        self.effect = self._make_effect(task)
        self._curves = CurveStep(
            table=table,
            y=target,
            effect=self.effect,
            task=task,
            fitter=settings.curve_fitter,
            params=settings.curve_fitter_params,
            target=settings.selection_target,
            random_state=self._seed,
        )

    def run(self, progress: Progress) -> ExecutableCALM:
        settings, chain = self._settings, None
        searching = settings.partitions is None and settings.selection == "loss"
        boosting = searching or settings.curve_fitter == "boost"
        booster = self._curves.booster(progress) if boosting else None
        if settings.partitions is not None:
            partitions = resolve_partitions(settings.partitions, self.table)
        else:
            partitions = self._propose(progress) if wants_proposals(settings) else {}
            if searching and booster:
                chain = self._search(booster, partitions)
            elif settings.selection == "r2_gain":
                y = self.target.values if settings.selection_target == "y" else None
                chain = self._selector.chain(self.effect, partitions, self.table, y)
            elif count_interactions(partitions) > (settings.max_conditional_interactions or np.inf):
                warnings.warn(
                    'selection="all" went past max_conditional_interactions', stacklevel=3
                )
        progress("curves", 0)
        if chain is None:
            return self._fresh_curves().fit(partitions, booster)
        model = self._fresh_curves().fit(chain.final.partitions, booster)
        return replace(model, chain=chain, calm=chain.final)

    @cached_property
    def additive(self) -> ExecutableCALM:
        """The same curve fitter's model with no regions."""
        return self._fresh_curves().fit({})

    def _fresh_curves(self) -> CurveStep:
        # A fitter that is a parameter of the estimator must stay unfitted.
        return replace(self._curves, fitter=copy.deepcopy(self._curves.fitter))

    def _make_effect(self, task: Task) -> Effect:
        settings = self._settings
        params = dict(settings.effect_params or {})
        if isinstance(settings.effect, Effect):
            if params:
                raise ModelError("effect_params are for an effect that is given by name")
            if settings.effect._table.schema != self.table.schema:
                raise InputError("the effect's features or levels are not those of X")
            return settings.effect
        check_choice("effect", settings.effect, _EFFECTS)
        kind = _EFFECTS[settings.effect]
        known = inspect.signature(kind).parameters.keys() - {"data", "model", "schema"}
        check_keys("effect_params", params, sorted(known))
        teacher = Teacher(
            settings.teacher,
            self.table,
            self.target,
            task,
            settings.teacher_params,
            self._seed,
        )
        return kind(self.table, teacher, **{"random_state": self._seed, **params})

    def _propose(self, progress: Progress) -> dict[int, Partition]:
        settings, effect, features = self._settings, self.effect, self.table.indexes("all")
        partitioner = Partitioner.of(
            settings.partitioner,
            settings.max_partition_depth,
            settings.min_heterogeneity_drop,
            settings.partitioner_params,
        )
        allowed = set(self.table.indexes(settings.conditioning_features))
        needed = self._splittable() or features
        effect._check_magnitudes(features)
        progress("teacher", 0)
        _ = effect._teacher.fitted
        for done, feature in enumerate(needed):
            progress("effects", done / len(needed))
            effect._local(feature)
        progress("proposals", 0)
        conditioning = allowed.difference(self._curves.monotone)
        return propose(effect, settings.partition_features, partitioner, conditioning)

    def _splittable(self) -> list[int] | None:
        """The features that may be split; `None` leaves the choice to the selection."""
        choice = self._settings.partition_features
        if isinstance(choice, str) and choice == "heterogeneous":
            return None
        return self.table.indexes(choice)

    def _search(self, booster: Booster, proposals: dict[int, Partition]) -> CalmSequence:
        settings = self._settings
        limits = SearchLimits(
            max_conditional_interactions=settings.max_conditional_interactions,
            max_partitions=settings.max_partitions,
            max_partition_depth=settings.max_partition_depth,
            partition_features=self._splittable(),
            conditioning_features=self.table.indexes(settings.conditioning_features),
        )
        found = booster.search(limits, proposals=proposals)

        def r2(loss: float) -> float:
            return 1 - loss / found.null_loss if found.null_loss else 1.0

        snapshots = [Snapshot(0, {}, r2(found.additive_loss))]
        for step in found.steps:
            snapshots.append(Snapshot(len(snapshots), step.partitions, r2(step.loss), step.feature))
        metric = "held-out R²" if self.target.classes is None else "held-out R² of the log loss"
        return CalmSequence(snapshots, self.effect, metric)


def _seed(random_state: Any) -> int | None:
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    return (
        None if random_state is None else check_count("random_state", random_state, most=2**32 - 1)
    )
