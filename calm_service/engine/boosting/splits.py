"""Finding the splits of a feature's curve that best explain a model's residuals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from calm_service._kernels import boosting
from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Condition, Interval, LevelSet, Rule
from calm_service.engine.boosting.bins import Bins, Codes, Indexes, LevelBins
from calm_service.engine.boosting.levels import MANY_LEVELS, MOST_DOUBT, OrderedLevels
from calm_service.engine.boosting.regions import RegionTree, TreeLeaf
from calm_service.engine.extremes import round_below

# A region holds at least this many rows, and at least half a percent of all rows.
MIN_ROWS = 20
# A split's gain is penalised by this many residual variances times the log of its candidates.
CHARGE = 1.0
# The best of a few thresholds is seldom lucky, but the best of all partings of many levels always
# is. So each nat of a parting's choices beyond a threshold's counts this many times extra.
SURCHARGE = 2.0
FEW_CHOICES = 4.0
# The two-way histogram has this many bins for the curve's feature, and for the condition's.
OWN_GROUPS = 16
SIDE_GROUPS = 32


class TreeGrower:
    """Scores and grows trees on two-way histograms of coarse bins. `coded` is column-major."""

    def __init__(self, coded: Floats, bins: Sequence[Bins], codes: Sequence[Codes]) -> None:
        self.root = RegionTree(np.zeros(len(coded), dtype=np.uint8))
        self._coded, self._bins, self._codes = coded, bins, codes
        self._sides, self._features = [], []
        for feature, fine in zip(bins, codes, strict=True):
            own, side = _coarse(feature, np.bincount(fine, minlength=feature.count))
            ordered = int(own[: len(feature.positions)].max(initial=-1)) + 1
            self._features.append((fine, own.tolist(), side.tolist(), ordered))
            self._sides.append(side)
        # The kernel knows each of these as one more number, after the features.
        self._orders: dict[int, OrderedLevels] = {}
        self._min_rows = max(MIN_ROWS, len(coded) // 200)
        self._kernel = boosting.Splitter(coded.T, self._features, self._min_rows, CHARGE)

    def order_levels(self, effects: Callable[[int], tuple[Floats, Floats]]) -> None:
        """From now on, also split a category of many levels in the order of their effects.

        `effects` gives a feature's value in each bin, and that value's variance.
        """
        features, columns = list(self._features), [self._coded.T]
        for j, (bins, codes) in enumerate(zip(self._bins, self._codes, strict=True)):
            if not isinstance(bins, LevelBins) or len(bins.levels) <= MANY_LEVELS:
                continue
            counts = np.bincount(codes, minlength=bins.count)
            order = OrderedLevels.of(j, bins, counts, *effects(j))
            if order.doubt > MOST_DOUBT:
                continue
            self._orders[len(features)] = order
            in_order = counts[np.argsort(order.ranks)]
            groups = _even_groups(in_order, SIDE_GROUPS)[order.ranks].tolist()
            count = max(groups) + 1
            features.append((codes, [*groups, count], [*groups, count], count))
            columns.append(order.column(codes))
            if bins.count > boosting.MAX_SIDES:
                # Too many levels for a group each: those of like effect share one.
                features[j] = (codes, [*groups, count], *features[j][2:])
        if self._orders:
            self._kernel = boosting.Splitter(np.vstack(columns), features, self._min_rows, CHARGE)

    def worths(
        self,
        residuals: boosting.Residuals,
        feature: int,
        tree: RegionTree,
        by: list[int],
        least: float,
    ) -> list[float]:
        """For each of `by`, an estimate of the deviance saved by splitting every region once."""
        columns, count = self._columns(by), len(tree.regions)
        worths = self._kernel.worths(residuals, feature, columns, tree.rows, count, least)
        best = dict(zip(by, worths, strict=False))
        for column, worth in zip(columns[len(by) :], worths[len(by) :], strict=True):
            other = self._orders[column].feature
            best[other] = max(best[other], worth)
        return list(best.values())

    def grown(
        self,
        residuals: boosting.Residuals,
        feature: int,
        tree: RegionTree,
        by: list[int],
        depth: int,
        least: float,
    ) -> RegionTree:
        """`tree` with every split that gains at least `least`, down to `depth`."""
        room = [depth - len(region.path) for region in tree.regions]
        rows, splits = self._kernel.grow(
            residuals, feature, self._columns(by), tree.rows, room, least
        )
        for index, other, threshold, sides, choices in splits:
            if order := self._orders.get(other):
                assert threshold is not None
                inside = Rule(tree.regions[index].conditions).contains(self._coded)
                low = order.below(threshold, sides > 0, self._codes[order.feature][inside])
                tree = tree.split(index, order.feature, low, choices + order.choices)
                continue
            left = self._condition(other, threshold, sides)
            if isinstance(left, Interval) and left.missing:
                left = self._off_the_rows(left, other, tree.regions[index])
            if isinstance(left, LevelSet):
                choices += SURCHARGE * max(choices - FEW_CHOICES, 0)
            tree = tree.split(index, other, left, choices)
        return replace(tree, rows=rows)

    def _columns(self, by: list[int]) -> list[int]:
        """The features `by`, and then the kernel's columns that have their levels in order."""
        return by + [column for column, order in self._orders.items() if order.feature in by]

    def _off_the_rows(self, left: Interval, by: int, region: TreeLeaf) -> Interval:
        """The kernel parts missing values from all others at the region's least value, which
        is a row's own. Any lower threshold parts the rows alike."""
        column, outer = self._coded[:, by], region.conditions.get(by)
        if not (column == left.hi).any():
            return left
        if (column[Rule(region.conditions).contains(self._coded)] < left.hi).any():
            return left
        floor = outer.lo if isinstance(outer, Interval) else -np.inf
        return replace(left, hi=max(round_below(left.hi, column), floor))

    def _condition(self, by: int, threshold: float | None, sides: int) -> Condition:
        left = (np.uint64(sides) >> self._sides[by].astype(np.uint64)) % 2 == 1
        bins = self._bins[by]
        if isinstance(bins, LevelBins):
            return LevelSet(bins.levels[left[bins.bin_of_level]], left[-1])
        assert threshold is not None
        return Interval(hi=threshold, missing=bool(left[-1]))


def _coarse(bins: Bins, counts: Indexes) -> tuple[Indexes, Indexes]:
    """Each bin's group where the feature has the curve, and where it is the condition.

    In both, the last group is for missing values.
    """
    if isinstance(bins, LevelBins):
        own = side = np.minimum(np.arange(bins.count - 1), boosting.MAX_SIDES - 2)
    else:
        ordered = counts[: len(bins.positions)]
        own, side = _even_groups(ordered, OWN_GROUPS), _even_groups(ordered, SIDE_GROUPS)
        own = np.r_[own, own[-1] + 1 + np.minimum(np.arange(len(bins.specials)), 8)]
        side = np.r_[side, side[np.searchsorted(bins.cuts, bins.specials, side="right")]]
    return np.r_[own, own.max(initial=-1) + 1], np.r_[side, side.max(initial=-1) + 1]


def _even_groups(counts: Indexes, most: int) -> Indexes:
    """Neighbouring bins in groups of about equal rows. A crowded bin uses up only one group."""
    if len(counts) <= SIDE_GROUPS:
        return np.arange(len(counts))
    mass = np.minimum(counts, counts.sum() / most) + 1e-9
    places = (np.cumsum(mass) - mass / 2) / mass.sum()
    return np.unique((places * most).astype(np.intp), return_inverse=True)[1]
