"""`loss="auto"`: whether terms that multiply predict held-out rows better than terms that add."""

import math
from dataclasses import dataclass, replace

import numpy as np

from calm_service._kernels import boosting
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.schema import Schema
from calm_service.engine.boosting.booster import Booster
from calm_service.engine.boosting.settings import BoostSettings, SearchLimits
from calm_service.engine.data.cases import Cases
from calm_service.engine.progress import Progress

# Both links are cross-validated on a sample, in so many folds. No further fold is started once
# enough rows have been held out.
_SAMPLE = 40_000
_FOLDS = 4
_ENOUGH = 3_000
# Fewer rows or groups than this cannot tell the links apart.
_LEAST_GROUPS = 40
# The log link must lower the squared error by this share, and by one standard error.
_LEAST_SAVING = 0.01


@dataclass(frozen=True)
class LinkChoice:
    """The loss to fit with, and in words, which link that is and why."""

    loss: str
    words: str


def choose_link(
    cases: Cases,
    schema: Schema,
    limits: SearchLimits,
    settings: BoostSettings,
    seed: int | None,
    progress: Progress,
) -> LinkChoice:
    """Compare squared error with Poisson's loss, by the squared error of whole fits."""
    if cases.y.min() < 0:
        return LinkChoice("squared_error", "identity, since the target has negative values")
    random = np.random.default_rng(seed)
    rows = cases.folds.sample(_SAMPLE, random)
    X, folds = cases.X[rows], cases.folds.take(rows)
    y = folds.y / (folds.y.max() or 1.0)
    weights = np.ones(len(y)) if cases.weights is None else cases.weights[rows]
    groups = len(y) if folds.groups is None else folds.groups.max() + 1
    dealt = folds.deal(_FOLDS, random)
    if groups < _LEAST_GROUPS or len(np.unique(dealt[y > y.min()])) < 2:
        return LinkChoice("squared_error", "identity, since too few rows differ to choose by")
    count = min(math.ceil(_FOLDS * _ENOUGH / len(y)), _FOLDS)

    def errors(held: Booleans, power: float | None, done: float) -> Floats:
        kept = np.flatnonzero(~held)
        booster = Booster(
            np.asfortranarray(X[kept]),
            schema,
            y[kept],
            weights[kept],
            folds=folds.take(kept),
            power=power,
            random_state=seed,
            settings=replace(settings, outer_bags=boosting.BAGS),
            progress=lambda *_: progress("link", done),
        )
        terms = booster.fit(booster.search(limits).partitions)
        scores = terms.intercept + sum(own.value(X[held]) for own in terms.features)
        return np.asarray(weights[held] * (y[held] - (np.exp(scores) if power else scores)) ** 2)

    added, multiplied = np.zeros((2, len(y)))
    for fold in range(count):
        held = dealt == fold
        added[held] = errors(held, None, fold / count)
        multiplied[held] = errors(held, 1.0, (fold + 0.5) / count)
    progress("link", 1.0)
    saved = added - multiplied
    doubt = math.sqrt(float(saved @ saved) * folds.inflation(saved))
    if saved.sum() > max(_LEAST_SAVING * added.sum(), doubt):
        fall = 1 - math.sqrt(multiplied.sum() / added.sum())
        return LinkChoice("poisson", f"log, which lowered the held-out RMSE by {fall:.1%}")
    return LinkChoice("squared_error", "identity, since the log did no better on held-out rows")
