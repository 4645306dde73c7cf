"""How far a table's raw scores are from those of the training rows."""

from dataclasses import dataclass

import numpy as np

from calm_service.analysis.drift import stability_index, verdict
from calm_service.analysis.rows import effective_rows, named_columns
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.scoring.predictor import Predictor


@dataclass(frozen=True)
class ScoreDrift:
    """`index` and `chance` are as for a feature. Of many classes, they are the furthest one's."""

    index: float
    chance: float
    is_estimate: bool
    """The file lacks the training scores, so they are those of features that are independent."""

    @property
    def verdict(self) -> str:
        """What the index amounts to. It is empty for a stable score."""
        return verdict(self.index, self.chance)


def score_drift(
    predictor: Predictor, X: TableLike, weights: Floats | None = None
) -> ScoreDrift | None:
    """`None` for a model with no summary. Any offset is left out of the scores."""
    if not predictor.training_scores[0]:
        return None
    coded = encode(named_columns(predictor, X), predictor.definition.schema)
    weights = np.ones(len(coded)) if weights is None else weights
    return drift_of_scores(predictor, predictor.summed_terms(coded), weights)


def drift_of_scores(predictor: Predictor, scores: Floats, weights: Floats) -> ScoreDrift:
    """The same from rows' `summed_terms`, for a model that has a summary."""
    (trained, is_estimate), found = predictor.training_scores, []
    rows, trained_rows = effective_rows(weights), predictor.summary.rows if predictor.summary else 0
    for kept, values in zip(trained, scores.T, strict=True):
        after = np.bincount(kept.groups(values), weights, len(kept.shares)) / weights.sum()
        found.append(stability_index(kept.shares, after, rows, trained_rows))
    return ScoreDrift(*max(found), is_estimate)
