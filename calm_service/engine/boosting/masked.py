"""The booster's curves over the masked design, for `ExecutableCALM.curve_fitter`."""

import numpy as np

from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.terms import ModelTerms
from calm_service.engine.fitters.contract import AdditiveTerms, MaskedFitter


class MaskedTerms(MaskedFitter):
    """Fitted `terms`, read as any curve fitter is. The booster itself never builds that design."""

    def __init__(self, terms: ModelTerms) -> None:
        self._terms = terms

    def predict(self, X: Floats, mask: Booleans) -> Floats:
        score, column = np.full(len(X), self._terms.intercept), 0
        for own in self._terms.features:
            amounts = np.full(len(X), own.fallback.y[0] if own.leaves else 0.0)
            for curve in own.curves:
                amounts[mask[:, column]] = own.heights(curve, X[mask[:, column], column])
                column += 1
            score += amounts
        return sigmoid(score) if self._terms.link == "logit" else score

    def curves(self) -> AdditiveTerms:
        terms, columns, inactive = self._terms, [], []
        for own in terms.features:
            # The first column carries the constant fallback, and the others take it off again.
            (first, *others), fallback = own.curves, own.fallback.y[0] if own.leaves else 0.0
            columns += [first, *(curve.shifted(-fallback) for curve in others)]
            inactive += [fallback, *[0.0] * len(others)]
        return AdditiveTerms(
            terms.intercept,
            columns,
            np.array(inactive),
            "logit" if terms.link == "logit" else "identity",
        )
