"""Accumulated local effects, which ask the teacher only about values near each row's own."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.engine.checks import check_count
from calm_service.engine.effects.effect import Effect
from calm_service.engine.effects.local import MOST_BINS, LocalEffects, Slopes, bin_positions
from calm_service.errors import ModelError
from calm_service.model.arrays import Booleans, Floats


class ALE(Effect):
    """Each row's slope across its own bin, of `nof_bins` equally wide ones.

    A category's levels have no neighbours, so it is read at every level, as `PDP` reads it.
    """

    def __init__(
        self,
        data: Any,
        model: Any,
        *,
        nof_bins: int = 20,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        super().__init__(
            data, model, nof_instances=nof_instances, schema=schema, random_state=random_state
        )
        self._bins = check_count("nof_bins", nof_bins, 1, MOST_BINS)

    def _compute(self, feature: int) -> LocalEffects:
        if self._table.is_category(feature) or len(self._distinct(feature)) < 2:
            return self._ice_curves(feature)
        sample, edges = self._sample, self._edges(feature)
        positions = bin_positions(sample.X[:, feature], edges)
        known = ~np.isnan(sample.X[:, feature])
        column = self.data[:, feature]
        scale, anchor = float(np.nanstd(column)), float(np.nanmedian(column))
        values = np.empty(len(known))
        if known.any():
            values[known] = scale * self._slopes(feature, known, edges, positions[known])
        if not known.all():
            ends = self._teacher.sweep(sample.X[~known], feature, np.array([[anchor, np.nan]]))
            values[~known] = ends[:, 1] - ends[:, 0]
        has_missing = self._has_missing(feature)
        cells = len(edges) - 1 + has_missing
        weights = sample.row_weights
        return Slopes(values, positions, weights, cells, has_missing, edges, scale, anchor)

    def _edges(self, feature: int) -> Floats:
        return self._grid(feature, self._bins + 1)

    def _slopes(self, feature: int, rows: Booleans, edges: Floats, bins: Floats) -> Floats:
        ends = np.column_stack([edges[:-1], edges[1:]])[bins.astype(np.intp)]
        outputs = self._teacher.sweep(self._sample.X[rows], feature, ends)
        return (np.diff(outputs) / np.diff(ends)).reshape(-1)


class RHALE(ALE):
    """Each row's derivative, averaged in `nof_bins` bins that hold equally many rows.

    `model_jac` gives the derivatives, (rows, features); by default it is the model's `jac`.
    """

    def __init__(
        self,
        data: Any,
        model: Any,
        model_jac: Callable[[Floats], ArrayLike] | None = None,
        *,
        nof_bins: int = 20,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        super().__init__(
            data,
            model,
            nof_instances=nof_instances,
            schema=schema,
            random_state=random_state,
            nof_bins=nof_bins,
        )
        self._jac = model_jac

    def _edges(self, feature: int) -> Floats:
        shares = np.linspace(0, 1, self._bins + 1)
        return np.unique(np.nanquantile(self.data[:, feature], shares))

    def _slopes(self, feature: int, rows: Booleans, edges: Floats, bins: Floats) -> Floats:
        slopes = self._derivatives[rows, feature]
        if not np.isfinite(slopes).all():
            raise ModelError(f"jac gave {slopes[~np.isfinite(slopes)][0]} for feature {feature}")
        return slopes

    @cached_property
    def _derivatives(self) -> Floats:
        jac = self._jac or getattr(self._teacher.fitted, "jac", None)
        if jac is None:
            raise ModelError(
                'the effect "rhale" needs derivatives: use a teacher that has jac(X), '
                'such as "mlp", or give model_jac'
            )
        X = self._sample.X
        derivatives = np.asarray(jac(X.copy()), dtype=np.float64)
        if derivatives.shape != X.shape:
            raise ModelError(f"jac must give an array of shape {X.shape}, not {derivatives.shape}")
        return derivatives
