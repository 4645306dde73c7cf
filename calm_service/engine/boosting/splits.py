"""Where splitting a feature's curve would explain what a model leaves over."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calm_service._kernels import boosting
from calm_service.engine.boosting.bins import Bins, Codes, Indexes, LevelBins
from calm_service.engine.boosting.regions import Tree
from calm_service.model.arrays import Floats
from calm_service.model.rules import Condition, Interval, LevelSet

# A region has at least so many rows, and half a percent of all.
MIN_ROWS = 20
# What a split must gain, in units of the noise, for each nat of choice that went into it.
CHARGE = 2.5
# The coarse bins of a number with the curve, and of one in the condition.
OWN_GROUPS = 16
SIDE_GROUPS = 32


class Splitter:
    """Scores and grows trees on two-way histograms of coarse bins. `coded` is column-major."""

    def __init__(self, coded: Floats, bins: Sequence[Bins], codes: Sequence[Codes]) -> None:
        self.root = Tree(np.zeros(len(coded), dtype=np.uint8))
        self._bins = bins
        self._sides, features = [], []
        for feature, fine in zip(bins, codes, strict=True):
            own, side = _coarse(feature, np.bincount(fine, minlength=feature.count))
            roles = [(group.astype(np.uint8)[fine], int(group.max()) + 1) for group in (own, side)]
            features.append((roles[0], roles[1], not isinstance(feature, LevelBins)))
            self._sides.append(side)
        min_rows = max(MIN_ROWS, len(coded) // 200)
        self._kernel = boosting.Splitter(coded.T, features, min_rows, CHARGE)

    def worths(
        self, residuals: boosting.Residuals, feature: int, tree: Tree, by: list[int], least: float
    ) -> list[float]:
        """For each of `by`, a guess at twice the loss saved by splitting every region once."""
        return self._kernel.worths(residuals, feature, by, tree.rows, len(tree.regions), least)

    def grown(
        self,
        residuals: boosting.Residuals,
        feature: int,
        tree: Tree,
        by: list[int],
        depth: int,
        least: float,
    ) -> Tree:
        """`tree` with every split that is worth `least`, down to `depth`."""
        room = [depth - len(region.path) for region in tree.regions]
        rows, splits = self._kernel.grow(residuals, feature, by, tree.rows, room, least)
        for index, other, threshold, sides, choices in splits:
            tree = tree.split(index, other, self._condition(other, threshold, sides), choices)
        return replace(tree, rows=rows)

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
        own, side = (
            _even_groups(ordered, OWN_GROUPS),
            _even_groups(ordered, SIDE_GROUPS),
        )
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
