"""What the four effects share: the rows, the teacher, and the points at which it is read."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Rule
from calm_service.engine.checks import check_count
from calm_service.engine.data.targets import LARGEST
from calm_service.engine.data.training import TrainingData
from calm_service.engine.extremes import even_steps
from calm_service.engine.paper.effects.local import IceCurves, LocalEffects, Rows
from calm_service.engine.paper.teachers.teacher import Teacher
from calm_service.errors import InputError, quoted

_GRID_POINTS = 30
# A number with fewer distinct values, all whole, is read at those values alone.
_FEW_VALUES = 10
# A category is read at its commonest levels; the others take the average effect.
_MOST_LEVELS = 64
# By default a wide table is read on fewer rows, which keeps its curves under half a gigabyte.
_MOST_CURVES = 2_000_000


class Probe:
    """The working part of an `Effect`: a teacher, and the rows on which it is read.

    This class reads it by ICE curves, which is what `PDP` needs. The other effects override
    `compute`. The arguments are those of the effects.
    """

    default_instances = 100_000

    def __init__(
        self,
        data: Any,
        model: Any,
        nof_instances: int | str | None,
        schema: Any,
        random_state: int | None,
    ) -> None:
        training = data if isinstance(data, TrainingData) else TrainingData.read(data, schema)
        affordable = max(_MOST_CURVES // len(training.schema), 1000)
        most = min(self.default_instances, affordable) if nof_instances is None else nof_instances
        self._most_rows = check_count(
            "nof_instances", len(training.X) if most == "all" else most, 1
        )
        self._local_effects: dict[int, LocalEffects] = {}
        self.training = training
        self.teacher = model if isinstance(model, Teacher) else Teacher(model, training)
        self.random_state = random_state

    def coded_alike(self, data: TrainingData, X: Any, sample_weight: Any) -> TrainingData:
        """`data`, which was read from `X`, with the levels and pools of the effect's own rows."""
        if data.full_schema != self.training.full_schema:
            raise InputError("the effect's features or levels are not those of X")
        if data.coding == self.training.coding:
            return data
        return replace(TrainingData.read(X, self.training.coding, sample_weight), named=data.named)

    def compute(self, feature: int) -> LocalEffects:
        """The feature's effect on each row of the sample."""
        return self.ice_curves(feature)

    def local(self, feature: int) -> LocalEffects:
        """What `compute` gives, computed once."""
        if feature not in self._local_effects:
            self.check_magnitudes([feature])
            self._local_effects[feature] = self.compute(feature)
        return self._local_effects[feature]

    def check_magnitudes(self, features: Iterable[int]) -> None:
        """Effects square a feature's steps and slopes, which must neither overflow nor vanish."""
        for feature in features:
            size = np.nanmax(np.abs(self.training.X[:, feature]), initial=0)
            if size and not 1 / LARGEST < size < LARGEST:
                name = self.training.names[feature]
                reason = f"reaches {size:g}, but an effect needs {1 / LARGEST:g} to {LARGEST:g}"
                raise InputError(f"{quoted(name)} {reason}: rescale it", column=name)

    @cached_property
    def output(self) -> Floats:
        """The teacher's output on all training rows."""
        return self.teacher(self.training.X)

    @cached_property
    def sample(self) -> TrainingData:
        """The rows on which the teacher is read."""
        if len(self.training.X) <= self._most_rows:
            return self.training
        rng = np.random.default_rng(self.random_state)
        return self.training.take(
            np.sort(rng.choice(len(self.training.X), self._most_rows, replace=False))
        )

    def rows(self, rule: Rule | None) -> Rows:
        """The rows of the sample that satisfy `rule`, or all of them."""
        if rule is None:
            return np.arange(len(self.sample.X), dtype=np.uintp)
        return np.flatnonzero(rule.contains(self.sample.X)).astype(np.uintp)

    def has_missing(self, feature: int) -> bool:
        return bool(np.isnan(self.training.X[:, feature]).any())

    def distinct(self, feature: int) -> Floats:
        column = self.training.X[:, feature]
        return np.unique(column[~np.isnan(column)])

    def grid(self, feature: int, points: int = _GRID_POINTS) -> Floats:
        """The values at which a feature is read."""
        distinct = self.distinct(feature)
        if self.training.is_category(feature):
            counts = np.unique(self.training.X[:, feature], return_counts=True)[1][: len(distinct)]
            return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        if len(distinct) < _FEW_VALUES and (distinct % 1 == 0).all():
            return distinct
        return np.unique(even_steps(distinct[0], distinct[-1], points))

    def quantile_edges(self, feature: int, bins: int) -> Floats:
        """The edges of at most so many `bins`, which hold about equally many rows."""
        return np.unique(np.nanquantile(self.training.X[:, feature], np.linspace(0, 1, bins + 1)))

    def ice_curves(self, feature: int) -> IceCurves:
        """Each row's individual conditional expectation (ICE) over the grid, centred."""
        sample, grid = self.sample, self.grid(feature)
        x, weights = sample.X[:, feature], sample.row_weights
        has_missing, is_category = self.has_missing(feature), sample.is_category(feature)
        points = np.append(grid, [np.nan] * has_missing)
        values = self.teacher.sweep(sample.X, feature, points[np.newaxis])
        positions = np.full(len(x), float(len(grid)))
        if len(grid):
            known = ~np.isnan(x)
            positions[known] = np.interp(x[known], grid, np.arange(len(grid)))
            positions[known & ~np.isin(x, grid) & is_category] = np.nan
        shares: NDArray[Any] = np.ones(len(points))
        if is_category and not np.isnan(positions).all():
            placed = ~np.isnan(positions)
            shares = np.bincount(positions[placed].astype(np.intp), weights[placed], len(points))
        centred = np.ascontiguousarray(values - np.average(values, 1, shares, keepdims=True))
        return IceCurves(centred, positions, weights, len(points), has_missing, grid, is_category)
