"""Accumulated local effects, which ask the teacher only about values near each row's own."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.definition.arrays import Booleans, Floats
from calm_service.engine.checks import check_count
from calm_service.engine.paper.effects.effect import Effect
from calm_service.engine.paper.effects.local import MOST_BINS, LocalEffects, Slopes, bin_positions
from calm_service.engine.paper.effects.probe import Probe
from calm_service.errors import ModelError


class ALE(Effect):
    """Each row's slope across its own bin of the feature.

    A category's levels have no neighbours, so it is read at every level, as `PDP` reads it.

    Parameters
    ----------
    data : table
        The rows on which the model is read.
    model : callable, fitted estimator or torch module
        The teacher. A callable takes coded rows, and gives a value or a probability for each.
    nof_bins : int, default=20
        The number of equally wide bins.
    nof_instances : int or "all", optional
        The most rows to read. The default is 100,000, and fewer beyond 20 features.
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
        nof_bins: int = 20,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        super().__init__(_SlopeProbe(nof_bins, data, model, nof_instances, schema, random_state))


class RHALE(Effect):
    """Each row's derivative, averaged in bins of the feature.

    Parameters
    ----------
    data : table
        The rows on which the model is read.
    model : callable, fitted estimator or torch module
        The teacher. A callable takes coded rows, and gives a value or a probability for each.
    model_jac : callable, optional
        Gives the derivatives of coded rows, (rows, features). By default it is the model's `jac`.
    nof_bins : int, default=20
        The number of bins, which hold equally many rows.
    nof_instances : int or "all", optional
        The most rows to read. The default is 100,000, and fewer beyond 20 features.
    schema : dict, optional
        The columns' `feature_names` and `feature_types`, as for the estimators.
    random_state : int or None, default=42
        The seed with which those rows are drawn.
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
        arguments = data, model, nof_instances, schema, random_state
        super().__init__(_DerivativeProbe(model_jac, nof_bins, *arguments))


class _SlopeProbe(Probe):
    """Takes a row's slope as a finite difference between its bin's edges."""

    def __init__(self, bins: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._bins = check_count("nof_bins", bins, 1, MOST_BINS)

    def compute(self, feature: int) -> LocalEffects:
        if self.training.is_category(feature) or len(self.distinct(feature)) < 2:
            return self.ice_curves(feature)
        sample, edges = self.sample, self._edges(feature)
        positions = bin_positions(sample.X[:, feature], edges)
        known = ~np.isnan(sample.X[:, feature])
        column = self.training.X[:, feature]
        scale, anchor = float(np.nanstd(column)), float(np.nanmedian(column))
        values = np.empty(len(known))
        if known.any():
            values[known] = scale * self._slopes(feature, known, edges, positions[known])
        if not known.all():
            ends = self.teacher.sweep(sample.X[~known], feature, np.array([[anchor, np.nan]]))
            values[~known] = ends[:, 1] - ends[:, 0]
        has_missing = self.has_missing(feature)
        cells = len(edges) - 1 + has_missing
        weights = sample.row_weights
        return Slopes(values, positions, weights, cells, has_missing, edges, scale, anchor)

    def _edges(self, feature: int) -> Floats:
        return self.grid(feature, self._bins + 1)

    def _slopes(self, feature: int, rows: Booleans, edges: Floats, bins: Floats) -> Floats:
        ends = np.column_stack([edges[:-1], edges[1:]])[bins.astype(np.intp)]
        outputs = self.teacher.sweep(self.sample.X[rows], feature, ends)
        return (np.diff(outputs) / np.diff(ends)).reshape(-1)


class _DerivativeProbe(_SlopeProbe):
    """Takes a row's slope from the Jacobian."""

    def __init__(self, jac: Callable[[Floats], ArrayLike] | None, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._jac = jac

    def _edges(self, feature: int) -> Floats:
        return self.quantile_edges(feature, self._bins)

    def _slopes(self, feature: int, rows: Booleans, edges: Floats, bins: Floats) -> Floats:
        slopes = self._derivatives[rows, feature]
        if not np.isfinite(slopes).all():
            raise ModelError(f"jac gave {slopes[~np.isfinite(slopes)][0]} for feature {feature}")
        return slopes

    @cached_property
    def _derivatives(self) -> Floats:
        jac = self._jac or getattr(self.teacher.fitted, "jac", None)
        if jac is None:
            raise ModelError(
                'the effect "rhale" needs derivatives: use a teacher that has jac(X), '
                'such as "mlp", or give model_jac'
            )
        X = self.sample.X
        derivatives = np.asarray(jac(self.teacher.recoded(X)), dtype=np.float64)
        if derivatives.shape != X.shape:
            raise ModelError(f"jac must give an array of shape {X.shape}, not {derivatives.shape}")
        return derivatives
