"""The last step of a fit: a curve for each feature and region."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.engine.boosting import Booster, BoostFitter, BoostSettings
from calm_service.engine.checks import check_choice
from calm_service.engine.effects.probe import Probe
from calm_service.engine.executable import ExecutableCALM
from calm_service.engine.fitters import FitterContext, MaskedFitter, Task
from calm_service.engine.progress import Progress
from calm_service.engine.refit import Refit
from calm_service.engine.registry import CURVE_FITTERS, Params
from calm_service.engine.surrogate import Surrogates
from calm_service.engine.targets import Target
from calm_service.engine.teachers.teacher import check_probabilities
from calm_service.engine.training import TrainingTable
from calm_service.errors import ModelError, quoted
from calm_service.model.definition import checked_classes
from calm_service.model.masked import MaskedTransform
from calm_service.model.rules import Partition
from calm_service.model.summary import summarize
from calm_service.model.terms import ModelTerms
from calm_service.scoring.model import Model
from calm_service.scoring.uncompiled import UncompiledModel

# Enough to tell a teacher that is wrong from one that is weak.
_CHECKED_ROWS = 2000
_WORSE = 1.1


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveStep:
    """How curves are fitted on `table`. `target` is what a surrogate explains."""

    table: TrainingTable
    y: Target | None
    effect: Probe | None
    task: Task
    fitter: str | MaskedFitter
    params: Params
    target: str
    random_state: int | None

    def __post_init__(self) -> None:
        check_choice("the target of a surrogate", self.target, ("teacher", "y"))
        if self.fitter == "surrogate":
            if self.params:
                raise ModelError('the curve fitter "surrogate" takes no curve_fitter_params')
        elif isinstance(self.fitter, str):
            CURVE_FITTERS.check(self.fitter)
        elif isinstance(self.fitter, type) or not _is_masked(self.fitter):
            raise ModelError(f"curve_fitter is a name or a MaskedFitter, not {self.fitter!r}")
        elif self.params:
            raise ModelError("curve_fitter_params are for a curve fitter that is given by name")
        if self.y is None and (self.fitter != "surrogate" or self.target == "y"):
            raise ModelError('y is needed, unless a "surrogate" is fitted to the teacher')

    @property
    def monotone(self) -> list[int]:
        """The features in which the score is to be monotone."""
        return [
            j for j, way in enumerate(self._boost_settings.directions(self.table.schema)) if way
        ]

    @property
    def _boost_settings(self) -> BoostSettings:
        return BoostSettings.of(self.params if self.fitter == "boost" else None)

    def booster(self, progress: Progress | None = None) -> Booster:
        """The native fitter on these rows, which also searches for regions by their loss."""
        assert self.y is not None
        return Booster(
            self.table.X,
            self.table.schema,
            self.y.values,
            self.table.weights,
            task=self.task,
            random_state=self.random_state,
            settings=self._boost_settings,
            progress=progress,
        )

    def fit(
        self, partitions: Mapping[int, Partition], booster: Booster | None = None
    ) -> ExecutableCALM:
        schema, partitions = self.table.schema, dict(partitions)
        transform = MaskedTransform(partitions, len(schema), schema)
        fitter: MaskedFitter | None = None
        terms: ModelTerms | None
        flaw = ""
        if self.fitter == "surrogate":
            terms = self._surrogate(partitions)
        elif self.fitter == "boost":
            self._warn_of_jumps(partitions)
            terms = (booster or self.booster()).fit(partitions)
            fitter = BoostFitter.of(terms, self._context(transform))
        else:
            assert self.y is not None
            fitter = self._built(transform)
            refit = Refit(fitter, transform, self.task)
            refit.fit(self.table, self.y)
            terms = refit.terms(self.table)
            if terms and (flaw := refit.disagreement(terms, self.table)):
                warnings.warn(flaw, stacklevel=2)
        classes, unstorable = self._classes()
        return ExecutableCALM(
            task=self.task,
            partitions=partitions,
            transform=None if fitter is None else transform,
            curve_fitter=fitter,
            _schema=schema,
            _saw_missing=np.array([np.isnan(column).any() for column in self.table.X.T]),
            _model=None if terms is None else self._model(terms, classes, exact=not flaw),
            _flaw=flaw or unstorable,
        )

    def _surrogate(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        if self.effect is None:
            raise ModelError("a surrogate needs the effect, which a pickled chain does not keep")
        target = self.y.values if self.y and self.target == "y" else None
        surrogates = Surrogates(self.effect, self.table, target)
        if self.task == "classification":
            check_probabilities(surrogates.target)
        self._warn_of_wrong_teacher(self.effect)
        return surrogates.terms(partitions)

    def _warn_of_wrong_teacher(self, effect: Probe) -> None:
        """A surrogate copies its teacher, so one of the other class or another unit spoils it."""
        if self.y is None:
            return
        rows = np.random.default_rng(0).permutation(len(self.table.X))[:_CHECKED_ROWS]
        y, weights = self.y.values[rows], self.table.row_weights[rows]
        error = y - effect._teacher(self.table.X[rows])
        if self.target == "y":
            # Offsets that are fitted to y make up for a constant gap.
            error -= np.average(error, weights=weights)
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        if y.min() < y.max() and np.average(error**2, weights=weights) > _WORSE * variance:
            wanted = "y in its own unit"
            if self.y.classes is not None:
                wanted = f"the probability of {quoted(self.y.classes[1])}"
            message = "the surrogate copies a teacher that predicts y worse than y's mean does"
            warnings.warn(f"{message}; it should give {wanted}", stacklevel=2)

    def _warn_of_jumps(self, partitions: Mapping[int, Partition]) -> None:
        used = {j for partition in partitions.values() for j in partition.conditioning_features}
        for j in sorted(used.intersection(self.monotone)):
            name = quoted(self.table.names[j])
            message = f"regions are conditioned on {name}, so the score need not be monotone in it"
            warnings.warn(message, stacklevel=2)

    def _context(self, transform: MaskedTransform) -> FitterContext:
        sources = [j for j, _, _ in transform.columns]
        return FitterContext(
            self.task,
            len(sources),
            tuple(transform.new_names),
            tuple("nominal" if self.table.is_category(j) else "continuous" for j in sources),
            tuple((j, self.table.schema[j].name) for j in sources),
        )

    def _built(self, transform: MaskedTransform) -> MaskedFitter:
        if not isinstance(self.fitter, str):
            return self.fitter
        context = self._context(transform)
        fitter: MaskedFitter = CURVE_FITTERS.build(
            self.fitter, context, self.params, self.random_state
        )
        return fitter

    def _classes(self) -> tuple[tuple[Any, Any] | None, str]:
        """The labels, or else their text and the reason why a file cannot hold them."""
        if self.y is None or self.y.classes is None:
            return (0, 1) if self.task == "classification" else None, ""
        try:
            return checked_classes(self.y.classes), ""
        except ModelError as error:
            return checked_classes(map(str, self.y.classes)), str(error)

    def _model(
        self, terms: ModelTerms, classes: tuple[Any, Any] | None, exact: bool
    ) -> Model | UncompiledModel:
        table, y = self.table, self.y
        has_function = any(
            curve.fn is not None and not table.is_category(f.feature)
            for f in terms.features
            for curve in f.curves
        )
        summary = summarize(terms, table.schema, table.X, table.weights)
        kind = Model if exact and not has_function else UncompiledModel
        name = y.name if y else None
        return kind(terms, table.schema, classes=classes, summary=summary, target=name)


def _is_masked(fitter: Any) -> bool:
    """A scikit-learn estimator has `predict` too, but takes no mask in it."""
    try:
        inspect.signature(fitter.predict).bind("X", "mask")
    except (AttributeError, TypeError):
        return False
    return True
