"""One feature's effect on each row, and the mean curve of any set of rows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import partition
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve

Rows: TypeAlias = NDArray[np.uintp]

MOST_BINS = 1000


@dataclass(frozen=True, eq=False)
class LocalEffects(ABC):
    """The feature's axis is cut into cells; where it has missing values, they are the last.

    `values` has, for each row, a number in every cell or only in the row's own. `positions` has
    each row's own cell: a fraction lies between two, and NaN in none.
    """

    values: Floats
    positions: Floats
    weights: Floats
    cells: int
    has_missing: bool

    def heterogeneity(self, rows: Rows) -> float:
        """How much `rows` disagree with their mean curve, in the teacher's units."""
        return partition.heterogeneity(self, rows)

    @abstractmethod
    def curve(self, rows: Rows) -> Curve:
        """The mean curve of `rows`, up to a constant."""

    def _cell_means(self, values: Floats, rows: Rows) -> Floats:
        """The mean of `values` over the `rows` in each cell; NaN where there are none."""
        cells, weights = self.positions[rows].astype(np.intp), self.weights[rows]
        mass = np.bincount(cells, weights, self.cells)
        sums = np.bincount(cells, weights * values[rows], self.cells)
        return np.divide(sums, mass, out=np.full(self.cells, np.nan), where=mass > 0)  # type: ignore[no-any-return]

    def _known(self, by_cell: Floats) -> Floats:
        return by_cell[: self.cells - self.has_missing]


@dataclass(frozen=True, eq=False)
class IceCurves(LocalEffects):
    """Each row's whole curve over `grid`, centred."""

    grid: Floats
    is_category: bool

    def curve(self, rows: Rows) -> Curve:
        weights = self.weights[rows]
        mean = np.einsum("r,rc->c", weights / weights.sum(), self.values[rows])
        if not len(self.grid):
            return Curve.constant(0.0)
        missing = mean[-1] if self.has_missing else None
        kind = "levels" if self.is_category else "linear"
        return Curve(self.grid, self._known(mean), kind, missing=missing)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Slopes(LocalEffects):
    """Each row's slope in its own bin, times `scale`, which makes features comparable.

    A row whose value is missing has instead its output's rise from the value `anchor`.
    """

    edges: Floats
    scale: float
    anchor: float

    def curve(self, rows: Rows) -> Curve:
        means = self._cell_means(self.values, rows)
        slopes, centres = self._known(means) / self.scale, (self.edges[:-1] + self.edges[1:]) / 2
        seen = ~np.isnan(slopes)
        slopes = np.interp(centres, centres[seen], slopes[seen]) if seen.any() else 0 * centres
        curve = Curve(self.edges, np.cumsum([0.0, *slopes * np.diff(self.edges)]), "linear")
        if not self.has_missing:
            return curve
        return replace(curve, missing=float(curve(self.anchor) + np.nan_to_num(means[-1])))


@dataclass(frozen=True, eq=False)
class Attributions(LocalEffects):
    """Each row's share of the output. `x` is the row's value of the feature."""

    x: Floats
    levels: Floats | None

    def curve(self, rows: Rows) -> Curve:
        means = self._cell_means(self.values, rows)
        average = float(np.average(self.values[rows], weights=self.weights[rows]))
        missing = float(np.nan_to_num(means[-1], nan=average)) if self.has_missing else None
        y = self._known(means)
        seen = ~np.isnan(y)
        if not seen.any():
            return replace(Curve.constant(average), missing=missing)
        if self.levels is not None:
            return Curve(self.levels[seen], y[seen], "levels", missing=missing)
        x, first = np.unique(self._known(self._cell_means(self.x, rows))[seen], return_index=True)
        y = y[seen][first]
        slopes = np.diff(y) / np.diff(x) if len(x) > 1 else np.zeros(1)
        return Curve(x, y, "linear", slopes=(slopes[0], slopes[-1]), missing=missing)


def bin_positions(x: Floats, edges: Floats) -> Floats:
    """Each value's bin between `edges`, and the one after the last for a missing value."""
    bins = np.searchsorted(edges[1:-1], x, side="right")
    return np.where(np.isnan(x), max(len(edges) - 1, 1), bins).astype(np.float64)
