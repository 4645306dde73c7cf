"""SHAP dependence."""

from functools import cached_property
from typing import Any

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.engine.checks import check_count
from calm_service.engine.paper.effects.effect import Effect
from calm_service.engine.paper.effects.local import (
    MOST_BINS,
    Attributions,
    LocalEffects,
    bin_positions,
)
from calm_service.engine.paper.effects.probe import Probe
from calm_service.extras import needs_extra

_BACKGROUND_ROWS = 32


class ShapEffect(Effect):
    """Each row's Shapley value, averaged in bins of the feature. It needs the extra `shap`.

    Parameters
    ----------
    data : table
        The rows on which the model is read.
    model : callable, fitted estimator or torch module
        The teacher. A callable takes coded rows, and gives a value or a probability for each.
    budget : int, default=128
        The number of feature coalitions that are tried for a row.
    nof_bins : int, default=20
        The number of bins, which hold equally many rows.
    nof_instances : int or "all", optional
        The most rows to read. The default is 1,000.
    schema : dict, optional
        The columns' `feature_names` and `feature_types`, as for the estimators.
    random_state : int or None, default=42
        The seed with which those rows are drawn.
    """

    def __init__(
        self,
        data: Any,
        model: Any,
        *,
        budget: int = 128,
        nof_bins: int = 20,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        arguments = data, model, nof_instances, schema, random_state
        super().__init__(_ShapleyProbe(budget, nof_bins, *arguments))


class _ShapleyProbe(Probe):
    """Estimates Shapley values by sampling permutations of the features."""

    default_instances = 1000

    def __init__(self, budget: int, bins: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._budget = check_count("budget", budget, least=1)
        self._bins = check_count("nof_bins", bins, 1, MOST_BINS)

    def compute(self, feature: int) -> LocalEffects:
        x, distinct = self.sample.X[:, feature], self.distinct(feature)
        is_category = self.training.is_category(feature)
        if is_category or len(distinct) <= self._bins:
            cells = len(distinct)
            positions = np.searchsorted(distinct, x).astype(np.float64)
        else:
            edges = self.quantile_edges(feature, self._bins)
            cells, positions = len(edges) - 1, bin_positions(x, edges)
        has_missing, weights = self.has_missing(feature), self.sample.row_weights
        values, levels = self._values[:, feature].copy(), distinct if is_category else None
        return Attributions(values, positions, weights, cells + has_missing, has_missing, x, levels)

    @cached_property
    def _values(self) -> Floats:
        with needs_extra("shap"):
            import shap

        X, rng = self.sample.X, np.random.default_rng(self.random_state)
        shares = self.sample.row_weights / self.sample.row_weights.sum()
        background = rng.choice(len(X), min(len(X), _BACKGROUND_ROWS), replace=False, p=shares)
        # shap takes values that are close, such as two timestamps, for equal. So it is given ranks.
        distinct, ranks = zip(*(np.unique(x, return_inverse=True) for x in X.T), strict=True)
        ranked = np.column_stack(ranks).astype(np.float64)

        def model(rows: Floats) -> Floats:
            columns = zip(distinct, rows.T.astype(np.intp), strict=True)
            return self.teacher(np.column_stack([values[rank] for values, rank in columns]))

        # shap seeds NumPy's global generator, which is the user's.
        state = np.random.get_state()
        try:
            explainer = shap.PermutationExplainer(model, ranked[background], seed=self.random_state)
            budget = max(self._budget, 2 * X.shape[1] + 1)
            return np.asarray(explainer(ranked, max_evals=budget, silent=True).values)
        finally:
            np.random.set_state(state)
