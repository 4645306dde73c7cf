"""The changes of regions that are worth a trial, within the search's limits."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from calm_service._kernels import boosting
from calm_service.engine.boosting.regions import Tree
from calm_service.engine.boosting.settings import SearchLimits
from calm_service.engine.boosting.splits import Splitter
from calm_service.engine.boosting.workers import Workers

# Between full scans, only so many of the best pairs are scored again.
SHORTLIST = 500

Pair = tuple[int, int]


@dataclass(frozen=True)
class Move:
    """New regions for one feature."""

    feature: int
    tree: Tree


class Moves:
    """The regions so far, and ways to change them. `limits` lists both kinds of features."""

    def __init__(self, splitter: Splitter, limits: SearchLimits, workers: Workers) -> None:
        self._splitter, self._limits, self._workers = splitter, limits, workers
        self._own = set(limits.partition_features or ())
        self._by = set(limits.conditioning_features or ())
        self._pair_count = len(self._own) * len(self._by) - len(self._own & self._by)
        # Each feature's conditioning features to score; `None` stands for all.
        self._shortlist: dict[int, list[int]] | None = None
        self.trees: dict[int, Tree] = {}

    def ranked_pairs(self, bags: boosting.Bags, least: float) -> list[Pair]:
        """(feature, conditioning feature) pairs that may save `least`, most promising first."""
        residuals = bags.residuals(None)
        others = self._shortlist or dict.fromkeys(sorted(self._own), sorted(self._by))

        def scan(j: int) -> list[tuple[float, Pair]]:
            tree = self._tree(j)
            by = [k for k in others[j] if k != j and self._admits(j, tree.conditioning | {k})]
            worths = self._splitter.worths(residuals, j, tree, by, least / 2) if by else []
            return _best(zip(worths, ((j, k) for k in by), strict=True))

        scored = _best(chain.from_iterable(self._workers.map(scan, others)))
        if self._pair_count > SHORTLIST:
            self._shortlist = {}
            for _, (j, k) in scored:
                self._shortlist.setdefault(j, []).append(k)
        return [pair for worth, pair in scored if worth > 0]

    def widen(self) -> bool:
        """Have the next ranking score every pair. Returns whether it would not have."""
        was_short, self._shortlist = self._shortlist is not None, None
        return was_short

    def of_pairs(self, bags: boosting.Bags, pairs: list[Pair], least: float) -> list[Move]:
        """The distinct, allowed moves that condition one of a pair on the other."""
        residuals = bags.residuals(None)

        def trees(pair: Pair) -> list[Move]:
            (j, k), root, depth = pair, self._splitter.root, self._limits.depth
            grow, tree = self._splitter.grown, self._tree(j)
            found = [grow(residuals, j, tree, [k], depth, least)]
            if tree is root:
                # One split alone competes too, so that needless ones do not ride in on it.
                found.append(grow(residuals, j, root, [k], 1, least))
            else:
                # Growing afresh moves thresholds, reorders splits and drops those not needed.
                merged, by = bags.residuals(j), sorted(tree.conditioning | {k})
                for start in (root, grow(merged, j, root, [k], 1, least)):
                    found.append(grow(merged, j, start, by, depth, least))
            return [Move(j, tree) for tree in found]

        moves = [move for found in self._workers.map(trees, pairs) for move in found]
        return list({(m.feature, m.tree.rules): m for m in moves if self.allows(m)}.values())

    def allows(self, move: Move) -> bool:
        """Whether the move changes something, keeps to the limits and leaves no row out."""
        tree = move.tree
        return (
            move.feature in self._own
            and tree.conditioning <= self._by
            and 0 < tree.depth <= self._limits.depth
            and self._admits(move.feature, tree.conditioning)
            and tree.rules != self._tree(move.feature).rules
            and tree.rows.max() < len(tree.regions)
        )

    def choices(self, move: Move) -> float:
        """The log of the number of moves like this one. Some of so many gain by chance."""
        old = self._tree(move.feature)
        pairs = len(move.tree.conditioning) - len(old.conditioning)
        return move.tree.choices - old.choices + pairs * math.log(self._pair_count + 1)

    def _tree(self, feature: int) -> Tree:
        return self.trees.get(feature, self._splitter.root)

    def _admits(self, feature: int, conditioning: set[int]) -> bool:
        others = [len(tree.conditioning) for j, tree in self.trees.items() if j != feature]
        return self._limits.admit([*others, len(conditioning)])


def _best(scored: Iterable[tuple[float, Pair]]) -> list[tuple[float, Pair]]:
    return heapq.nlargest(SHORTLIST, scored, key=lambda entry: entry[0])
