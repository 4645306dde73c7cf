"""Terms that `Model` cannot compile, because a curve is a Python function."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from calm_service.calibration.metrics import sigmoid
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.schema import Feature, checked_schema
from calm_service.model.summary import Summary
from calm_service.model.terms import ModelTerms
from calm_service.scoring.scores import MISSING_FLAG, UNSEEN_FLAG, Scores
from calm_service.scoring.viewing import ModelViews
from calm_service.tables.coding import encode
from calm_service.tables.columns import TableLike
from calm_service.views.card import ModelCard


class UncompiledModel(ModelViews):
    """Scores in NumPy, so that such terms can be viewed. It cannot be saved or calibrated."""

    def __init__(
        self,
        terms: ModelTerms,
        schema: Iterable[Feature | str],
        classes: Sequence[Any] | None = None,
        summary: Summary | None = None,
        target: str | None = None,
    ) -> None:
        self._terms, self.schema = terms, checked_schema(schema)
        self.classes = None if classes is None else tuple(np.asarray(classes).tolist())
        self.summary, self.target = summary, target
        self.input_names = tuple(feature.name for feature in self.schema)

    def terms(self) -> ModelTerms:
        return self._terms

    def _card(self) -> ModelCard:
        return ModelCard(self._terms, self.schema, self.classes, self.summary, self.target)

    def contributions(self, X: TableLike) -> Floats:
        return self._amounts(encode(X, self.schema))

    def score_batch(self, X: TableLike, *, contributions: bool = False) -> Scores:
        coded = encode(X, self.schema)
        amounts = self._amounts(coded)
        score = self._terms.intercept + amounts.sum(axis=1)
        prediction, probability = score, None
        if self.classes is not None:
            is_logit = self._terms.link == "logit"
            probability = sigmoid(score) if is_logit else np.clip(score, 0, 1)
            prediction = np.where(probability > 0.5, self.classes[1], self.classes[0])
        missing = np.isnan(coded)
        unseen = np.isinf(coded) & [feature.levels is not None for feature in self.schema]
        flags = MISSING_FLAG * missing.any(axis=1) + UNSEEN_FLAG * unseen.any(axis=1)
        return Scores(
            prediction=prediction,
            score=score,
            probability=probability,
            contributions=amounts if contributions else None,
            flags=np.asarray(flags, np.uint8),
            missing=self._counts(missing),
            unseen=self._counts(unseen),
            digest="",
        )

    def _amounts(self, coded: Floats) -> Floats:
        return np.array([terms.contribution(coded) for terms in self._terms.features]).T

    def _counts(self, marked: Booleans) -> dict[str, int]:
        counts = zip(self.input_names, marked.sum(axis=0).tolist(), strict=True)
        return {name: count for name, count in counts if count}
