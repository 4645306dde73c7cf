"""The one place where rows are split: into bags, into a sample, or into a part to score on."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Booleans, Floats

Numbering: TypeAlias = NDArray[np.intp]
"""For each row, the number of its group. The numbers run from 0, with no gap."""


@dataclass(frozen=True, eq=False)
class Folds:
    """Splits rows so that a group is never on both sides, and each side has its share of `y`.

    Attributes
    ----------
    y : ndarray of shape (rows,)
        The target, by which the splits are stratified.
    groups : ndarray of shape (rows,) or None
        Each row's group, numbered from 0. With `None`, every row stands alone.
    """

    y: Floats
    groups: Numbering | None = None

    def deal(self, count: int, random: np.random.Generator) -> NDArray[np.uint8]:
        """For each row, the one of `count` folds that holds it out."""
        order = self._by_target(random)
        hands = np.tile(np.arange(count, dtype=np.uint8), (len(order) // count + 1, 1))
        folds = np.empty(len(order), dtype=np.uint8)
        folds[order] = random.permuted(hands, axis=1).ravel()[: len(order)]
        return folds if self.groups is None else folds[self.groups]

    def hold_out(self, share: float, random: np.random.Generator) -> Booleans:
        """Which rows to score on: `share` of the groups, spread evenly over the target's range.

        The groups with the least and the greatest target stay, so each class has one to fit on.
        """
        order = self._by_target(random)
        inner, held = order[1:-1], np.zeros(len(order), dtype=bool)
        if count := min(int(share * len(order)), len(inner)):
            held[inner[((np.arange(count) + random.random()) * len(inner) / count).astype(int)]] = 1
        return held if self.groups is None else held[self.groups]

    def sample(self, most: int, random: np.random.Generator) -> NDArray[np.intp]:
        """The ascending indexes of at most `most` rows.

        They are whole groups, unless those are so large that few would be left.
        """
        rows = len(self.y)
        if rows <= most:
            return np.arange(rows)
        if self.groups is None or (sizes := np.bincount(self.groups)).max() * 1000 > most:
            return np.sort(random.choice(rows, most, replace=False))
        order = random.permutation(len(sizes))
        return np.flatnonzero(np.isin(self.groups, order[np.cumsum(sizes[order]) <= most]))

    def take(self, rows: NDArray[np.intp] | slice) -> "Folds":
        """The folds of some of the rows."""
        if self.groups is None:
            return Folds(self.y[rows])
        return Folds(self.y[rows], np.unique(self.groups[rows], return_inverse=True)[1])

    def inflation(
        self, gradients: NDArray[np.floating], bins: NDArray[np.integer] | None = None
    ) -> float:
        """The design effect: how many times more a sum of `gradients` varies than if each row
        stood alone. With `bins`, it is that of the sums within each of a feature's bins.
        """
        if self.groups is None:
            return 1.0
        cells = self.groups
        if bins is not None:
            cells = np.unique(cells * (int(bins.max()) + 1) + bins, return_inverse=True)[1]
        alone = float(np.square(gradients, dtype=np.float64).sum())
        together = float(np.square(np.bincount(cells, gradients)).sum())
        return max(together / alone, 1.0) if alone else 1.0

    def _by_target(self, random: np.random.Generator) -> NDArray[np.intp]:
        """The groups in the order of their mean target, with ties in random order."""
        means = self.y
        if self.groups is not None:
            means = np.bincount(self.groups, self.y) / np.bincount(self.groups)
        order = random.permutation(len(means))
        return order[np.argsort(means[order], kind="stable")]


def latest(time: Floats, share: float) -> Booleans:
    """The latest rows, as near to `share` of all as can be without parting those of one time."""
    times, sizes = np.unique(time, return_counts=True)
    later = np.cumsum(sizes[::-1])[::-1]
    return np.asarray(time >= times[1 + np.abs(later[1:] - share * len(time)).argmin()])


def periods(time: Floats, count: int) -> Numbering:
    """Each row's period, of at most `count` with about equally many rows."""
    earlier = np.searchsorted(np.sort(time), time)
    return np.unique(earlier * count // len(time), return_inverse=True)[1]
