"""The last step of a fit: a curve for each feature and region."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from calm_service.engine.boosting import Booster, BoostFitter, BoostSettings
from calm_service.engine.effects.effect import Effect
from calm_service.engine.executable import ExecutableCALM, fitter_scores
from calm_service.engine.fitters import FitterContext, MaskedFitter, Task
from calm_service.engine.progress import Progress
from calm_service.engine.registry import CURVE_FITTERS, Params, accepts
from calm_service.engine.surrogate import Surrogates
from calm_service.engine.targets import Target
from calm_service.engine.teachers.teacher import check_probabilities
from calm_service.engine.training import TrainingTable
from calm_service.errors import ModelError, quoted
from calm_service.model.masked import MaskedTransform
from calm_service.model.rules import Partition
from calm_service.model.summary import summarize
from calm_service.model.terms import ModelTerms
from calm_service.scoring.model import Model

if TYPE_CHECKING:
    from calm_service.scoring.uncompiled import UncompiledModel

_CHECKED_ROWS = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class CurveStep:
    """How curves are fitted on `table`. `target` is what a surrogate explains."""

    table: TrainingTable
    y: Target | None
    effect: Effect | None
    task: Task
    fitter: str | MaskedFitter
    params: Params
    target: str
    random_state: int | None

    def __post_init__(self) -> None:
        if self.target not in ("teacher", "y"):
            raise ValueError(f'the target is "teacher" or "y", not {quoted(self.target)}')
        if self.fitter == "surrogate":
            if self.params:
                raise ValueError('the curve fitter "surrogate" takes no curve_fitter_params')
        elif isinstance(self.fitter, str):
            CURVE_FITTERS.check(self.fitter)
        elif isinstance(self.fitter, type) or not hasattr(self.fitter, "predict"):
            raise ValueError(f"curve_fitter is a name or a MaskedFitter, not {self.fitter!r}")
        elif self.params:
            raise ValueError("curve_fitter_params are for a curve fitter that is given by name")
        if self.y is None and (self.fitter != "surrogate" or self.target == "y"):
            raise ValueError('y is needed, unless a "surrogate" is fitted to the teacher')

    def booster(self, progress: Progress | None = None) -> Booster:
        """The native fitter on these rows, which also searches for regions by their loss."""
        assert self.y is not None
        params = self.params if self.fitter == "boost" else None
        return Booster(
            self.table.X,
            self.table.schema,
            self.y.values,
            self.table.weights,
            task=self.task,
            random_state=self.random_state,
            settings=BoostSettings(**(params or {})),
            progress=progress,
        )

    def fit(
        self, partitions: Mapping[int, Partition], booster: Booster | None = None
    ) -> ExecutableCALM:
        schema, partitions = self.table.schema, dict(partitions)
        transform = MaskedTransform(partitions, len(schema), schema)
        fitter: MaskedFitter | None = None
        terms: ModelTerms | None
        if self.fitter == "surrogate":
            terms = self._surrogate(partitions)
        elif self.fitter == "boost":
            terms = (booster or self.booster()).fit(partitions)
            fitter = BoostFitter.of(terms, self._context(transform))
        else:
            fitter = self._fit_masked(transform)
            terms = self._terms_of(fitter, transform)
        return ExecutableCALM(
            task=self.task,
            partitions=partitions,
            transform=None if fitter is None else transform,
            curve_fitter=fitter,
            _schema=schema,
            _saw_missing=np.array([np.isnan(column).any() for column in self.table.X.T]),
            _model=terms and self._model(terms),
        )

    def _surrogate(self, partitions: Mapping[int, Partition]) -> ModelTerms:
        if self.effect is None:
            raise ValueError("a surrogate needs the effect, which a pickled chain does not keep")
        target = self.y.values if self.y and self.target == "y" else None
        surrogates = Surrogates(self.effect, self.table, target)
        if self.task == "classification":
            check_probabilities(surrogates.target)
        return surrogates.terms(partitions)

    def _context(self, transform: MaskedTransform) -> FitterContext:
        sources = [j for j, _, _ in transform.columns]
        return FitterContext(
            self.task,
            len(sources),
            tuple(transform.new_names),
            tuple("nominal" if self.table.is_category(j) else "continuous" for j in sources),
            tuple((j, self.table.schema[j].name) for j in sources),
        )

    def _fit_masked(self, transform: MaskedTransform) -> MaskedFitter:
        assert self.y is not None
        fitter: MaskedFitter
        if isinstance(self.fitter, str):
            context = self._context(transform)
            fitter = CURVE_FITTERS.build(self.fitter, context, self.params, self.random_state)
        else:
            fitter = self.fitter
        weights: dict[str, Any] = {}
        if self.table.weights is not None:
            if not accepts(fitter.fit, "sample_weight"):
                raise ValueError(f"{type(fitter).__name__}.fit takes no sample_weight")
            weights["sample_weight"] = self.table.weights
        design, mask = transform.transform(self.table.X)
        fitter.fit(design, self.y.for_fitting(), mask, **weights)
        return fitter

    def _terms_of(self, fitter: MaskedFitter, transform: MaskedTransform) -> ModelTerms | None:
        """The fitter's curves, centred, once they are seen to give its own predictions."""
        try:
            curves = getattr(fitter, "curves", lambda: MaskedFitter.curves(fitter))()
        except NotImplementedError:
            return None
        terms: ModelTerms = curves.folded(transform)
        name = type(fitter).__name__
        if terms.link == "logit" and self.task == "regression":
            raise ModelError(f'{name}.curves() has the link "logit", but the task is regression')
        X = self.table.X[:: max(len(self.table.X) // _CHECKED_ROWS, 1)]
        unlearned = [any(curve.missing is None for curve in f.curves) for f in terms.features]
        X = X[~(np.isnan(X) & unlearned).any(axis=1)]
        if len(X):
            ours = terms.intercept + np.sum([f.contribution(X) for f in terms.features], axis=0)
            theirs = fitter_scores(fitter, transform, X)
            if terms.link == "logit":
                ours = np.exp(-np.logaddexp(0, -ours))
            if self.task == "classification":
                ours, theirs = ours.clip(0, 1), theirs.clip(0, 1)
            gap = np.abs(ours - theirs).max()
            if not gap <= 1e-3 * np.ptp(theirs) + 1e-6 * np.abs(theirs).max() + 1e-12:
                raise ModelError(f"{name}.curves() and its predict() differ by up to {gap:.3g}")
        return terms.centred(self.table.X, self.table.weights)

    def _model(self, terms: ModelTerms) -> Model | UncompiledModel:
        table, y = self.table, self.y
        classes = None
        if self.task == "classification":
            classes = (0, 1) if y is None or y.classes is None else tuple(y.classes.tolist())
        has_function = any(
            curve.fn is not None and not table.is_category(f.feature)
            for f in terms.features
            for curve in f.curves
        )
        summary = summarize(terms, table.schema, table.X, table.weights)
        kind: type[Model | UncompiledModel] = Model
        if has_function:
            from calm_service.scoring import uncompiled

            kind = uncompiled.UncompiledModel
        name = y.name if y else None
        return kind(terms, table.schema, classes=classes, summary=summary, target=name)
