"""What the four effects share: the rows, the teacher, and the points at which it is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from calm_service.engine.checks import check_count
from calm_service.engine.effects.local import IceCurves, LocalEffects, Rows
from calm_service.engine.targets import LARGEST
from calm_service.engine.teachers.teacher import Teacher
from calm_service.engine.training import TrainingTable
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.rules import Rule

_GRID_POINTS = 30
# A number with fewer distinct values, all whole, is read at those values alone.
_FEW_VALUES = 10
# A category is read at its commonest levels; the others take the average effect.
_MOST_LEVELS = 64
# By default a wide table is read on fewer rows, which keeps its curves under half a gigabyte.
_MOST_CURVES = 2_000_000


class Probe(ABC):
    """An `Effect` as the engine uses it. The underscores keep these members from its users."""

    _DEFAULT_INSTANCES = 100_000

    def __init__(
        self,
        data: Any,
        model: Any,
        *,
        nof_instances: int | str | None = None,
        schema: Any = None,
        random_state: int | None = 42,
    ) -> None:
        table = data if isinstance(data, TrainingTable) else TrainingTable.read(data, schema)
        fitting = max(_MOST_CURVES // len(table.schema), 1000)
        most = min(self._DEFAULT_INSTANCES, fitting) if nof_instances is None else nof_instances
        self._most_rows = check_count("nof_instances", len(table.X) if most == "all" else most, 1)
        self._table = table
        self._teacher = model if isinstance(model, Teacher) else Teacher(model, table)
        self._random_state = random_state
        self._local_effects: dict[int, LocalEffects] = {}

    @property
    def data(self) -> Floats:
        """The coded rows."""
        return self._table.X

    def __sklearn_clone__(self) -> Self:
        # An effect is fixed by its rows and its teacher, so clones share what it has computed.
        return self

    @abstractmethod
    def _compute(self, feature: int) -> LocalEffects: ...

    def _local(self, feature: int) -> LocalEffects:
        if feature not in self._local_effects:
            self._check_magnitudes([feature])
            self._local_effects[feature] = self._compute(feature)
        return self._local_effects[feature]

    def _check_magnitudes(self, features: Iterable[int]) -> None:
        """Effects square a feature's steps and slopes, which must neither overflow nor vanish."""
        for feature in features:
            size = np.nanmax(np.abs(self.data[:, feature]), initial=0)
            if size and not 1 / LARGEST < size < LARGEST:
                name = self._table.names[feature]
                reason = f"reaches {size:g}, but an effect needs {1 / LARGEST:g} to {LARGEST:g}"
                raise InputError(f"{quoted(name)} {reason}: rescale it", column=name)

    @cached_property
    def _output(self) -> Floats:
        return self._teacher(self.data)

    @cached_property
    def _sample(self) -> TrainingTable:
        """The rows on which the teacher is read."""
        if len(self.data) <= self._most_rows:
            return self._table
        rng = np.random.default_rng(self._random_state)
        return self._table.take(np.sort(rng.choice(len(self.data), self._most_rows, replace=False)))

    def _rows(self, rule: Rule | None) -> Rows:
        if rule is None:
            return np.arange(len(self._sample.X), dtype=np.uintp)
        return np.flatnonzero(rule.contains(self._sample.X)).astype(np.uintp)

    def _has_missing(self, feature: int) -> bool:
        return bool(np.isnan(self.data[:, feature]).any())

    def _distinct(self, feature: int) -> Floats:
        column = self.data[:, feature]
        return np.unique(column[~np.isnan(column)])

    def _grid(self, feature: int, points: int = _GRID_POINTS) -> Floats:
        """The values at which a feature is read."""
        distinct = self._distinct(feature)
        if self._table.is_category(feature):
            counts = np.unique(self.data[:, feature], return_counts=True)[1][: len(distinct)]
            return np.sort(distinct[np.argsort(-counts, kind="stable")[:_MOST_LEVELS]])
        if len(distinct) < _FEW_VALUES and (distinct % 1 == 0).all():
            return distinct
        return np.unique(np.linspace(distinct[0], distinct[-1], points))

    def _ice_curves(self, feature: int) -> IceCurves:
        sample, grid = self._sample, self._grid(feature)
        x, weights = sample.X[:, feature], sample.row_weights
        has_missing, is_category = self._has_missing(feature), sample.is_category(feature)
        points = np.append(grid, [np.nan] * has_missing)
        values = self._teacher.sweep(sample.X, feature, points[np.newaxis])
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
