"""The native fitter as a `MaskedFitter`."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from calm_service.engine.boosting.booster import Booster
from calm_service.engine.boosting.settings import BoostSettings
from calm_service.engine.fitters import AdditiveTerms, FitterContext, MaskedFitter
from calm_service.errors import ModelError
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.curve import Curve
from calm_service.model.schema import Feature
from calm_service.model.terms import ModelTerms


class BoostFitter(MaskedFitter):
    """`curve_fitter="boost"`. A feature's columns are folded back into one, with regions."""

    def __init__(self, ctx: FitterContext, random_state: int | None = None, **params: Any) -> None:
        self._context = ctx
        self._random_state = random_state
        self._settings = BoostSettings.of(params)
        # The intercept, and each feature's curves followed by its fallback.
        self._fitted: tuple[float, list[list[Curve]]] | None = None

    @classmethod
    def of(cls, terms: ModelTerms, ctx: FitterContext) -> "BoostFitter":
        """The fitter of terms that `Booster.fit` made."""
        fitter = cls(ctx)
        curves = [
            [*f.curves, f.fallback if f.leaves else Curve.constant(0.0)] for f in terms.features
        ]
        fitter._fitted = terms.intercept, curves
        return fitter

    def fit(
        self, X: Floats, y: Floats, mask: Booleans, sample_weight: Floats | None = None
    ) -> "BoostFitter":
        features = list(self._features())
        coded = np.empty((len(X), len(features)), order="F")
        schema, regions = [], {}
        for j, (name, columns) in enumerate(features):
            active, region = mask[:, columns].any(axis=1), mask[:, columns].argmax(axis=1)
            values = X[np.arange(len(X)), columns[0] + region]
            # Inactive rows repeat the active ones' values, and so leave the bins as they are.
            values[~active] = np.resize(values[active], np.count_nonzero(~active))
            coded[:, j] = values
            regions[j] = np.where(active, region, len(columns)).astype(np.uint8), len(columns)
            nominal = self._context.feature_types[columns[0]] == "nominal"
            schema.append(Feature(name, () if nominal else None))
        booster = Booster(
            coded,
            tuple(schema),
            np.asarray(y, dtype=np.float64),
            sample_weight,
            task=self._context.task,
            random_state=self._random_state,
            settings=self._settings,
        )
        self._fitted = booster.fit_regions(regions)
        return self

    def predict(self, X: Floats, mask: Booleans) -> Floats:
        intercept, curves = self._model()
        score = np.full(len(X), intercept)
        for (_, columns), (*own, fallback) in zip(self._features(), curves, strict=True):
            amounts = np.full(len(X), fallback.y[0])
            for column, curve in zip(columns, own, strict=True):
                amounts[mask[:, column]] = curve(X[mask[:, column], column])
            # A missing value that was not learned takes the feature's average, which is zero.
            score += np.nan_to_num(amounts)
        return score if self._context.task == "regression" else np.exp(-np.logaddexp(0, -score))

    def curves(self) -> AdditiveTerms:
        intercept, curves = self._model()
        columns, inactive = [], []
        for first, *others, fallback in curves:
            # The first column carries the fallback, and the others take it off again.
            columns += [first, *(curve.shifted(-fallback.y[0]) for curve in others)]
            inactive += [fallback.y[0], *[0.0] * len(others)]
        regression = self._context.task == "regression"
        return AdditiveTerms(
            intercept, columns, np.array(inactive), "identity" if regression else "logit"
        )

    def _model(self) -> tuple[float, list[list[Curve]]]:
        if self._fitted is None:
            raise ModelError("the curve fitter has not been fitted")
        return self._fitted

    def _features(self) -> Iterator[tuple[str, list[int]]]:
        """Each source feature's name and columns."""
        sources = self._context._sources or tuple(enumerate(self._context.feature_names))
        for (_, name), columns in groupby(range(self._context.dim), sources.__getitem__):
            yield name, list(columns)
