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
from calm_service.engine.curves import CurveStep
from calm_service.engine.effects.ale import ALE, RHALE
from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.pdp import PDP
from calm_service.engine.effects.shapley import ShapEffect
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import Task
from calm_service.engine.handwritten import resolve_partitions
from calm_service.engine.progress import Progress
from calm_service.engine.selection import select_by_r2_gain
from calm_service.engine.settings import Settings, check_settings, partitioner_of, wants_proposals
from calm_service.engine.targets import Target, read_weights
from calm_service.engine.teachers.teacher import Teacher
from calm_service.engine.training import DeclaredSchema, TrainingTable, check_count
from calm_service.errors import InputError, quoted
from calm_service.model.rules import Partition

_EFFECTS: dict[str, type[Effect]] = {"pdp": PDP, "ale": ALE, "rhale": RHALE, "shap": ShapEffect}


class Pipeline:
    """Holds the training rows, so that the teacher and the plain model can be fitted later."""

    def __init__(self, settings: Settings, task: Task, X: Any, y: Any, sample_weight: Any) -> None:
        check_settings(settings)
        self._settings, self._seed = settings, _seed(settings.random_state)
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
                chain = self._select(partitions)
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
                raise ValueError("effect_params are for an effect that is given by name")
            if settings.effect._table.schema != self.table.schema:
                raise InputError("the effect's features or levels are not those of X")
            return settings.effect
        if not isinstance(settings.effect, str) or settings.effect not in _EFFECTS:
            names = ", ".join(map(quoted, _EFFECTS))
            raise ValueError(f"effect is {names} or an effect object, not {settings.effect!r}")
        kind = _EFFECTS[settings.effect]
        known = {name for c in kind.__mro__ for name in inspect.signature(c).parameters}
        known -= {"data", "model", "schema", "settings"}
        for name in params.keys() - known:
            names = ", ".join(sorted(known))
            raise ValueError(f"effect_params may have {names}, not {quoted(name)}")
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
        settings, partitioner = self._settings, partitioner_of(self._settings)
        self.effect._check_magnitudes(range(self.effect.dim))
        progress("teacher", 0)
        _ = self.effect._teacher.fitted
        needed = self._splittable() or range(self.effect.dim)
        for done, feature in enumerate(needed):
            progress("effects", done / len(needed))
            self.effect.fit([feature])
        progress("proposals", 0)
        allowed = set(self.table.indexes(settings.conditioning_features))
        return self.effect.find_regions(
            features=settings.partition_features,
            finder=partitioner,
            candidate_conditioning_features=allowed.difference(self._curves.monotone),
        )

    def _splittable(self) -> list[int] | None:
        """The features that may be split; `None` leaves the choice to the selection."""
        choice = self._settings.partition_features
        if isinstance(choice, str) and choice == "heterogeneous":
            return None
        return self.table.indexes(choice)

    def _select(self, proposals: dict[int, Partition]) -> CalmSequence:
        settings = self._settings
        return select_by_r2_gain(
            self.effect,
            proposals,
            self.table,
            self.target.values if settings.selection_target == "y" else None,
            min_gain=settings.min_r2_gain,
            relative_gain=settings.min_relative_r2_gain,
            max_interactions=settings.max_conditional_interactions,
            max_partitions=settings.max_partitions,
        )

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
    return None if random_state is None else check_count("random_state", random_state)
