"""The curve fitter `"ebm"`: interpret's Explainable Boosting Machine, with no pair terms."""

import warnings
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.curve import Curve
from calm_service.engine.checks import check_keys
from calm_service.engine.data.folds import Folds
from calm_service.engine.fitters.contract import AdditiveTerms, FitterContext, MaskedFitter
from calm_service.errors import ModelError
from calm_service.extras import needs_extra

with needs_extra("fit"):
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor


class MaskedEBM(MaskedFitter):
    """Inactive entries are passed as missing, and levels as their codes, as in the paper."""

    def __init__(self, context: FitterContext, **params: Any) -> None:
        self._context = context
        self._classifying = context.task == "classification"
        kind = ExplainableBoostingClassifier if self._classifying else ExplainableBoostingRegressor
        own = {"interactions", "feature_types", "exclude"}
        for name in params.keys() & own:
            raise ModelError(f'the curve fitter "ebm" sets {name} itself')
        check_keys("curve_fitter_params", params, sorted(kind().get_params().keys() - own))
        self.model = kind(interactions=0, feature_types=["continuous"] * context.dim, **params)

    def fit(
        self,
        X: Floats,
        y: Floats,
        mask: Booleans,
        sample_weight: Floats | None = None,
        folds: Folds | None = None,
    ) -> "MaskedEBM":
        bags = None if folds is None or folds.groups is None else self._bags(folds)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Missing values detected|All-NaN slice")
            self.model.fit(np.where(mask, X, np.nan), y, sample_weight=sample_weight, bags=bags)
        if self.model.link_ != ("logit" if self._classifying else "identity"):
            raise ModelError(
                f"the objective has the link {self.model.link_}, which a CALM cannot have"
            )
        sources = self._context.sources or range(self._context.dim)
        gaps = {source for c, source in enumerate(sources) if np.isnan(X[:, c]).any()}
        weights = np.ones(len(X)) if sample_weight is None else sample_weight
        self._curves = [
            self._curve(c, X[mask[:, c], c], weights[mask[:, c]], source in gaps)
            for c, source in enumerate(sources)
        ]
        return self

    def predict(self, X: Floats, mask: Booleans) -> Floats:
        X = np.where(mask, X, np.nan)
        if self._classifying:
            return np.asarray(self.model.predict_proba(X)[:, 1])
        return np.asarray(self.model.predict(X))

    def curves(self) -> AdditiveTerms:
        inactive = np.array([scores[0] for scores in self.model.term_scores_])
        intercept = float(np.ravel(self.model.intercept_)[0])
        return AdditiveTerms(intercept, self._curves, inactive, self.model.link_)

    def _bags(self, folds: Folds) -> NDArray[np.int8]:
        """For each row and bag, 1 to train on it, and −1 to stop early by it."""
        size, seed = self.model.validation_size, self.model.random_state
        share = size if size < 1 else size / len(folds.y)
        random = np.random.default_rng(None if seed is None else abs(seed))
        held = [folds.hold_out(share, random) for _ in range(self.model.outer_bags)]
        bags = np.where(held, -1, 1).astype(np.int8)
        # Until 0.7, interpret took a row for each bag.
        return bags if version("interpret-core").startswith("0.6.") else bags.T

    def _curve(self, column: int, x: Floats, weights: Floats, saw_missing: bool) -> Curve:
        # A term's first bin is for missing values, and its last for what is no number.
        scores, spread = self.model.term_scores_[column], self.model.standard_deviations_[column]
        spread = None if spread is None else spread[1:-1]
        missing = float(scores[0]) if saw_missing else None
        steps = Curve(self.model.bins_[column][0], scores[1:-1], spread=spread, missing=missing)
        known = ~np.isnan(x)
        if self._context.feature_types[column] == "continuous" or not known.any():
            return steps
        levels = np.unique(x[known])
        bins = np.searchsorted(steps.x, levels, side="right")
        average = float(np.average(steps(x[known]), weights=weights[known]))
        spread = None if spread is None else spread[bins]
        return Curve(levels, steps.y[bins], "levels", average, spread=spread, missing=missing)
