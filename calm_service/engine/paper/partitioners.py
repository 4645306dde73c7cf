"""Proposals: for each feature, a small tree over the others that lowers its heterogeneity."""

from dataclasses import MISSING, dataclass, fields

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import partition as kernels
from calm_service.definition.arrays import Floats
from calm_service.definition.rules import MAX_LEAVES, Condition, Interval, LevelSet, Partition, Rule
from calm_service.engine.checks import check_choice, check_count, check_keys, check_share
from calm_service.engine.conditions import narrowed, opposite
from calm_service.engine.data.training import FeatureChoice, TrainingData
from calm_service.engine.extremes import even_steps
from calm_service.engine.paper.effects.local import LocalEffects, Rows
from calm_service.engine.paper.effects.probe import Probe
from calm_service.engine.registry import Params

# A region is nearly homogeneous below this share of the standard deviation of the output.
_HOMOGENEOUS = 0.03
# The grid is capped, since each of its steps costs a histogram of whole curves.
_MOST_STEPS = 10_000
# calm-additive's scripts may name these proposers, which are the only ones here.
_PROPOSERS = {"continuous_proposer": "threshold", "categorical_proposer": "one_vs_rest"}


@dataclass(frozen=True)
class Partitioner:
    """`"best"` gives each region its own split, `"best_level_wise"` one split to each level.

    A split must lower the heterogeneity by the share `min_heterogeneity_drop`. A region whose
    heterogeneity is under `heter_small_enough`, in the teacher's units, is left whole.
    """

    name: str
    max_depth: int
    min_heterogeneity_drop: float
    min_samples_leaf: int = 10
    numerical_features_grid_size: int = 20
    heter_small_enough: float | None = None
    search_partitions_when_categorical: bool = True

    @classmethod
    def of(cls, name: str, depth: int | None, drop: float, params: Params) -> "Partitioner":
        """From the estimators' parameters. `params` may set the fields that have a default."""
        given = dict(item for item in (params or {}).items() if item not in _PROPOSERS.items())
        check_keys(
            "partitioner_params", given, [f.name for f in fields(cls) if f.default is not MISSING]
        )
        return cls(name, 2 if depth is None else depth, drop, **given)

    def __post_init__(self) -> None:
        check_choice("partitioner", self.name, ("best", "best_level_wise"))
        check_count("max_partition_depth", self.max_depth, most=MAX_LEAVES.bit_length() - 1)
        check_share("min_heterogeneity_drop", self.min_heterogeneity_drop)
        check_count("min_samples_leaf", self.min_samples_leaf, least=2)
        check_count(
            "numerical_features_grid_size", self.numerical_features_grid_size, 2, _MOST_STEPS
        )


@dataclass(frozen=True, eq=False)
class _Conditioner:
    """A feature's candidate splits: below each threshold, or at each level, in `cuts`."""

    feature: int
    cuts: Floats
    buckets: NDArray[np.uint32]
    ordered: bool

    @classmethod
    def of(cls, table: TrainingData, feature: int, grid_size: int) -> "_Conditioner":
        x = table.X[:, feature]
        known, ordered = x[~np.isnan(x)], not table.is_category(feature)
        if ordered and len(known):
            cuts = even_steps(known.min(), known.max(), grid_size + 1)[1:-1]
        else:
            cuts = np.unique(known)
        buckets = np.searchsorted(cuts, x, side="right" if ordered else "left")
        buckets[np.isnan(x)] = len(cuts) + ordered
        return cls(feature, cuts, buckets.astype(np.uint32), ordered)

    @property
    def count(self) -> int:
        return len(self.cuts) + self.ordered

    def left_side(self, bucket: int, missing: bool, unseen: bool) -> Condition:
        cut = float(self.cuts[bucket])
        if self.ordered:
            return Interval(hi=cut, missing=missing)
        # The negated side is the one that takes unseen levels.
        return LevelSet(
            set(self.cuts.tolist()) - {cut} if unseen else {cut}, missing, negated=unseen
        )


@dataclass(frozen=True, eq=False)
class _Region:
    rule: Rule
    rows: Rows


def propose(
    probe: Probe,
    features: FeatureChoice,
    settings: Partitioner,
    conditioning: FeatureChoice,
) -> dict[int, Partition]:
    """The partitions that grow for `features`; one that stays whole is left out."""
    table, rows = probe.sample, probe.rows(None)
    if isinstance(features, str) and features == "heterogeneous":
        scores = [probe.local(j).heterogeneity(rows) for j in table.indexes("all")]
        features = np.flatnonzero(scores >= np.median(scores)).tolist()
    grid_size = settings.numerical_features_grid_size
    conditioners = [_Conditioner.of(table, j, grid_size) for j in table.indexes(conditioning)]
    floor = settings.heter_small_enough
    if floor is None:
        floor = _HOMOGENEOUS * float(probe.output.std())
    proposals = {}
    for j in table.indexes(features):
        if table.is_category(j) and not settings.search_partitions_when_categorical:
            continue
        others = [c for c in conditioners if c.feature != j]
        grower = _Grower(probe.local(j), others, settings, floor)
        regions = grower.grow([_Region(Rule({}), rows)], settings.max_depth)
        if len(regions) > 1:
            proposals[j] = table.coding.partition(Partition(region.rule for region in regions))
    return proposals


@dataclass(frozen=True, eq=False)
class _Grower:
    local: LocalEffects
    conditioners: list[_Conditioner]
    settings: Partitioner
    floor: float

    def grow(self, regions: list[_Region], depth: int) -> list[_Region]:
        """The leaves below `regions`, which share their next split."""
        children = self._split(regions) if depth else []
        if not children:
            return regions
        if self.settings.name == "best_level_wise":
            return self.grow(children, depth - 1)
        return [leaf for child in children for leaf in self.grow([child], depth - 1)]

    def _split(self, regions: list[_Region]) -> list[_Region]:
        rows = [region.rows for region in regions]
        weights = {r: self.local.weights[r.rows].sum() for r in regions}
        total = sum(weight * self.local.heterogeneity(r.rows) for r, weight in weights.items())
        before = total / sum(weights.values())
        if not self.floor < before < np.inf:
            return []
        candidates = [(c.buckets, c.count, c.ordered) for c in self.conditioners]
        best = kernels.best_split(self.local, candidates, rows, self.settings.min_samples_leaf)
        if best is None or best[3] > before * (1 - self.settings.min_heterogeneity_drop):
            return []
        index, bucket, missing_left, _ = best
        by = self.conditioners[index]
        return [half for r in regions for half in self._halves(r, by, bucket, missing_left)]

    def _halves(
        self, region: _Region, by: _Conditioner, bucket: int, missing_left: bool | None
    ) -> list[_Region]:
        buckets, weights = by.buckets[region.rows], self.local.weights[region.rows]
        missing = buckets == by.count
        left = buckets <= bucket if by.ordered else buckets == bucket
        left_is_larger = bool(weights[left].sum() > weights[~left & ~missing].sum())
        missing_left = bool(missing_left) if missing.any() else left_is_larger
        left |= missing & missing_left
        side = by.left_side(bucket, missing_left, left_is_larger)
        return [
            _Region(Rule(narrowed(region.rule.conditions, by.feature, half)), region.rows[inside])
            for half, inside in ((side, left), (opposite(side), ~left))
        ]
