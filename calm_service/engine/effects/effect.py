"""What the four effects share: the rows, the teacher, and the way from them to a chain."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.engine.chain import CalmSequence
from calm_service.engine.effects.local import IceCurves, LocalEffects, Rows
from calm_service.engine.handwritten import WrittenPartitions, resolve_partitions
from calm_service.engine.partitioners import Partitioner, propose
from calm_service.engine.selection import select_by_r2_gain
from calm_service.engine.targets import LARGEST, Target
from calm_service.engine.teachers.teacher import Teacher
from calm_service.engine.training import FeatureChoice, TrainingTable, check_count
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.rules import Partition, Rule

_GRID_POINTS = 30
# A number with fewer distinct values, all whole, is read at those values alone.
_FEW_VALUES = 10
# A category is read at its commonest levels; the others take the average effect.
_MOST_LEVELS = 64
# By default a wide table is read on fewer rows, which keeps its curves under half a gigabyte.
_MOST_CURVES = 2_000_000


class Effect(ABC):
    """How the output of `model` moves with each feature of `data`. Computed when first needed.

    `model` is a callable on coded rows, a fitted estimator or a torch module. It is read on at
    most `nof_instances` rows, drawn with `random_state`. `schema` is as for the estimators.
    """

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

    @property
    def dim(self) -> int:
        return len(self._table.schema)

    @property
    def feature_names(self) -> list[str]:
        return self._table.names

    def model(self, X: Floats) -> Floats:
        """The teacher's output for coded rows."""
        return self._teacher(np.asarray(X, dtype=np.float64))

    def fit(self, features: FeatureChoice = "all") -> Self:
        """Compute the effects now."""
        for feature in self._table.indexes(features):
            self._local(feature)
        return self

    def heterogeneity(self, feature: int | str, rule: Rule | None = None) -> float:
        """How much the rows, or those that satisfy `rule`, disagree with their mean curve."""
        return self._local(self._table.index(feature)).heterogeneity(self._rows(rule))

    def curve(self, feature: int | str, rule: Rule | None = None) -> Curve:
        """The mean curve of the rows, or of those that satisfy `rule`, up to a constant."""
        rows = self._rows(rule)
        if not len(rows):
            raise ValueError("none of the effect's rows satisfies the rule")
        return self._local(self._table.index(feature)).curve(rows)

    def find_regions(
        self,
        *,
        features: FeatureChoice = "heterogeneous",
        finder: str | Partitioner = "best",
        candidate_conditioning_features: FeatureChoice = "all",
    ) -> dict[int, Partition]:
        """A proposed partition for each of `features` that is worth splitting."""
        return propose(self, features, finder, candidate_conditioning_features)

    def select_regions(
        self,
        partitions: WrittenPartitions | None = None,
        *,
        min_r2_gain: float = 0.01,
        relative_gain: float | None = None,
        target: ArrayLike | None = None,
        max_conditional_interactions: int | None = 10,
        max_partitions: int | None = None,
    ) -> CalmSequence:
        """Accept `partitions` (else those of `find_regions()`) by their gain in the R² with
        which the surrogate explains `target` (else the teacher's output)."""
        proposals: Mapping[int, Partition] = (
            self.find_regions()
            if partitions is None
            else resolve_partitions(partitions, self._table)
        )
        return select_by_r2_gain(
            self,
            proposals,
            self._table,
            None if target is None else Target.read(target, "regression", len(self.data)).values,
            min_gain=min_r2_gain,
            relative_gain=relative_gain,
            max_interactions=max_conditional_interactions,
            max_partitions=max_partitions,
        )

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
                name = self.feature_names[feature]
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
