"""A `MaskedFitter` at work on the masked design, and what its curves say of it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calm_service.calibration.metrics import sigmoid
from calm_service.engine.fitters import MaskedFitter, Task
from calm_service.engine.registry import accepts
from calm_service.engine.targets import Target
from calm_service.engine.training import TrainingTable
from calm_service.errors import ModelError
from calm_service.model.arrays import Floats
from calm_service.model.masked import MaskedTransform
from calm_service.model.terms import FeatureTerms, ModelTerms

_CHECKED_ROWS = 1000


@dataclass(frozen=True, eq=False)
class Refit:
    fitter: MaskedFitter
    transform: MaskedTransform
    task: Task

    @property
    def _name(self) -> str:
        return type(self.fitter).__name__

    def fit(self, table: TrainingTable, y: Target) -> None:
        weights: dict[str, Any] = {}
        if table.weights is not None:
            if not accepts(self.fitter.fit, "sample_weight"):
                raise ModelError(f"{self._name}.fit takes no sample_weight")
            weights["sample_weight"] = table.weights.copy()
        design, mask = self.transform.transform(table.X)
        self.fitter.fit(design, y.for_fitting(), mask, **weights)

    def scores(self, coded: Floats) -> Floats:
        scores = np.asarray(self.fitter.predict(*self.transform.transform(coded)), dtype=np.float64)
        if scores.shape not in ((len(coded),), (len(coded), 1)):
            wanted = f"an array of shape ({len(coded)},)"
            raise ModelError(f"{self._name}.predict must give {wanted}, not {scores.shape}")
        return scores.reshape(-1)

    def terms(self, table: TrainingTable) -> ModelTerms | None:
        """The fitter's curves, centred over `table`, or `None` if it has none."""
        if not hasattr(self.fitter, "curves"):
            return None
        try:
            terms = self.fitter.curves()._folded(self.transform)
        except NotImplementedError:
            return None
        if terms.link == "logit" and self.task == "regression":
            raise ModelError(f'{self._name}.curves() has the link "logit", but this is regression')
        features = [_with_average(feature, table) for feature in terms.features]
        return replace(terms, features=features).centred(table.X, table.weights)

    def disagreement(self, terms: ModelTerms, table: TrainingTable) -> str:
        """What is wrong, if `terms` do not give the fitter's own predictions."""
        X = table.X[:: max(len(table.X) // _CHECKED_ROWS, 1)]
        X = X[~(np.isnan(X) & [_lacks_missing(f) for f in terms.features]).any(axis=1)]
        if not len(X):
            return ""
        ours = terms.intercept + np.sum([f.contribution(X) for f in terms.features], axis=0)
        theirs = self.scores(X)
        if terms.link == "logit":
            ours = sigmoid(ours)
        if self.task == "classification":
            ours, theirs = ours.clip(0, 1), theirs.clip(0, 1)
        gap = np.abs(ours - theirs).max()
        # Loose enough for a fitter that works in float32.
        if gap <= 1e-4 * np.ptp(theirs) + 1e-6 * np.abs(theirs).max() + 1e-12:
            return ""
        return (
            f"{self._name}.curves() and its predict() differ by up to {gap:.3g}, "
            "so the model can be drawn but not saved"
        )


def _lacks_missing(feature: FeatureTerms) -> bool:
    return any(curve.missing is None for curve in feature.curves)


def _with_average(feature: FeatureTerms, table: TrainingTable) -> FeatureTerms:
    """`feature`, with the mean of the rows that have a value as what a missing one takes."""
    known = ~np.isnan(table.X[:, feature.feature])
    if known.all() or not known.any() or not _lacks_missing(feature):
        return feature
    mean = np.average(feature.contribution(table.X)[known], weights=table.row_weights[known])
    return replace(feature, average=float(mean))
