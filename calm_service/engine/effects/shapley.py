"""SHAP dependence."""

from functools import cached_property
from typing import Any

import numpy as np

from calm_service.engine.checks import check_count
from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.local import MOST_BINS, Attributions, LocalEffects, bin_positions
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats

_BACKGROUND_ROWS = 32


class ShapEffect(Effect):
    """Each row's Shapley value, averaged in `nof_bins` bins that hold equally many rows.

    `budget` is the number of feature coalitions tried for a row.
    """

    _DEFAULT_INSTANCES = 1000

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
        super().__init__(
            data, model, nof_instances=nof_instances, schema=schema, random_state=random_state
        )
        self._budget = check_count("budget", budget, least=1)
        self._bins = check_count("nof_bins", nof_bins, 1, MOST_BINS)

    def _compute(self, feature: int) -> LocalEffects:
        x, distinct = self._sample.X[:, feature], self._distinct(feature)
        is_category = self._table.is_category(feature)
        if is_category or len(distinct) <= self._bins:
            cells = len(distinct)
            positions = np.searchsorted(distinct, x).astype(np.float64)
        else:
            shares = np.linspace(0, 1, self._bins + 1)
            edges = np.unique(np.nanquantile(self.data[:, feature], shares))
            cells, positions = len(edges) - 1, bin_positions(x, edges)
        has_missing, weights = self._has_missing(feature), self._sample.row_weights
        values, levels = self._values[:, feature].copy(), distinct if is_category else None
        return Attributions(values, positions, weights, cells + has_missing, has_missing, x, levels)

    @cached_property
    def _values(self) -> Floats:
        with needs_extra("shap"):
            import shap

        X, rng = self._sample.X, np.random.default_rng(self._random_state)
        shares = self._sample.row_weights / self._sample.row_weights.sum()
        background = rng.choice(len(X), min(len(X), _BACKGROUND_ROWS), replace=False, p=shares)
        # shap takes values that are close, such as two timestamps, for equal. So it is given ranks.
        distinct, ranks = zip(*(np.unique(x, return_inverse=True) for x in X.T), strict=True)
        ranked = np.column_stack(ranks).astype(np.float64)

        def model(rows: Floats) -> Floats:
            columns = zip(distinct, rows.T.astype(np.intp), strict=True)
            return self._teacher(np.column_stack([values[rank] for values, rank in columns]))

        # shap seeds NumPy's global generator, which is the user's.
        state = np.random.get_state()
        try:
            explainer = shap.PermutationExplainer(
                model, ranked[background], seed=self._random_state
            )
            budget = max(self._budget, 2 * X.shape[1] + 1)
            return np.asarray(explainer(ranked, max_evals=budget, silent=True).values)
        finally:
            np.random.set_state(state)
