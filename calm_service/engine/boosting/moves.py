"""The changes of regions that are worth a trial, within the search's limits."""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from calm_service._kernels import boosting
from calm_service.definition.arrays import Floats
from calm_service.engine.boosting.regions import RegionTree
from calm_service.engine.boosting.settings import SearchLimits
from calm_service.engine.boosting.splits import TreeGrower
from calm_service.engine.boosting.workers import Workers

# Between full scans of all pairs, only a shortlist of this many is scored again.
SHORTLIST = 500
# A pair whose trials failed is passed over until its feature's regions change, or it is estimated
# to be worth this many times as much as it was then.
REVIVAL = 1.5

Pair = tuple[int, int]


@dataclass(frozen=True)
class CandidateMove:
    """New regions for one feature."""

    feature: int
    tree: RegionTree


class MoveGenerator:
    """The regions so far, and ways to change them. `limits` lists both kinds of features."""

    def __init__(self, splitter: TreeGrower, limits: SearchLimits, workers: Workers) -> None:
        self._splitter, self._limits, self._workers = splitter, limits, workers
        self._own = set(limits.partition_features or ())
        self._by = set(limits.conditioning_features or ())
        self._pair_count = len(self._own) * len(self._by) - len(self._own & self._by)
        # The shortlist maps a feature to the conditioning features to score. `None` means all.
        self._shortlist: dict[int, list[int]] | None = None
        # Each pair's estimated worth in the latest ranking, and when its trials last failed.
        self._worths: dict[Pair, float] = {}
        self._failed: dict[Pair, float] = {}
        self.trees: dict[int, RegionTree] = {}

    def order_levels(self, bags: boosting.Bags, outputs: int) -> None:
        """Have categories of many levels also split in the order of the additive model's `bags`.

        Of several outputs, the one that a category moves most gives the order.
        """

        def effects(j: int) -> tuple[Floats, Floats]:
            each = np.array([bags.curves(j, output)[0] for output in range(outputs)], np.float64)
            output = int(each.mean(axis=2).var(axis=1).argmax())
            return each[output].mean(axis=1), bags.variances(j, output)

        self._splitter.order_levels(effects)

    def ranked_pairs(self, bags: boosting.Bags, least: float) -> list[Pair]:
        """The (feature, conditioning feature) pairs that may gain `least`, the best first."""
        residuals = bags.residuals(None)
        others = self._shortlist or dict.fromkeys(sorted(self._own), sorted(self._by))

        def scan(j: int) -> list[tuple[float, Pair]]:
            tree = self.tree(j)
            by = [k for k in others[j] if k != j and self._admits(j, tree.conditioning | {k})]
            worths = self._splitter.worths(residuals, j, tree, by, least / 2) if by else []
            return _best(zip(worths, ((j, k) for k in by), strict=True))

        scored = _best(chain.from_iterable(self._workers.map(scan, others)))
        if self._pair_count > SHORTLIST:
            self._shortlist = {}
            for _, (j, k) in scored:
                self._shortlist.setdefault(j, []).append(k)
        self._worths = {pair: worth for worth, pair in scored}
        return [pair for worth, pair in scored if worth > REVIVAL * self._failed.get(pair, 0)]

    def pass_over(self, pairs: Iterable[Pair]) -> None:
        """Leave these pairs, whose trials failed, out of the next rankings."""
        self._failed |= {pair: self._worths[pair] for pair in pairs}

    def widen(self) -> bool:
        """Have the next ranking score every pair. Returns whether it would not have."""
        was_short, self._shortlist = self._shortlist is not None, None
        return was_short

    def of_pairs(self, bags: boosting.Bags, pairs: list[Pair], least: float) -> list[CandidateMove]:
        """The distinct, allowed moves that condition one of a pair on the other."""
        residuals = bags.residuals(None)
        split = sorted({j for j, _ in pairs} & self.trees.keys())
        unsplit = dict(zip(split, self._workers.map(bags.residuals, split), strict=True))

        def trees(pair: Pair) -> list[CandidateMove]:
            (j, k), root, depth = pair, self._splitter.root, self._limits.depth
            grow, tree = self._splitter.grown, self.tree(j)
            found = [grow(residuals, j, tree, [k], depth, least)]
            if tree is root:
                # A single split competes too, so that its gain cannot pay for needless ones.
                found.append(grow(residuals, j, root, [k], 1, least))
            else:
                # Growing afresh moves thresholds, reorders splits and drops those not needed.
                merged, by = unsplit[j], sorted(tree.conditioning | {k})
                for start in (root, grow(merged, j, root, [k], 1, least)):
                    found.append(grow(merged, j, start, by, depth, least))
            return [CandidateMove(j, tree) for tree in found]

        moves = [move for found in self._workers.map(trees, pairs) for move in found]
        return list({(m.feature, m.tree.rules): m for m in moves if self.allows(m)}.values())

    def undoings(self, bags: boosting.Bags) -> list[CandidateMove]:
        """For each pair in use, its feature's tree grown afresh without it."""

        def without(pair: Pair) -> CandidateMove:
            (j, k), tree = pair, self._splitter.root
            if by := sorted(self.tree(j).conditioning - {k}):
                tree = self._splitter.grown(bags.residuals(j), j, tree, by, self._limits.depth, 0.0)
            return CandidateMove(j, tree)

        return self._workers.map(without, sorted(self.pairs))

    def apply(self, move: CandidateMove) -> None:
        """Give the move's feature its regions."""
        self._failed = {p: worth for p, worth in self._failed.items() if p[0] != move.feature}
        self.trees[move.feature] = move.tree
        if not move.tree.depth:
            del self.trees[move.feature]

    @property
    def pairs(self) -> set[Pair]:
        """The (feature, conditioning feature) pairs in use."""
        return {(j, k) for j, tree in self.trees.items() for k in tree.conditioning}

    @property
    def is_full(self) -> bool:
        """Whether there are pairs, and the cap on K allows no more."""
        return 0 < len(self.pairs) == self._limits.max_conditional_interactions

    def allows(self, move: CandidateMove) -> bool:
        """Whether the move changes something, keeps to the limits and leaves no row out."""
        tree = move.tree
        return (
            move.feature in self._own
            and tree.conditioning <= self._by
            and 0 < tree.depth <= self._limits.depth
            and self._admits(move.feature, tree.conditioning)
            and tree.rules != self.tree(move.feature).rules
            and tree.rows.max() < len(tree.regions)
        )

    def choices(self, move: CandidateMove) -> float:
        """The log of the number of candidates like this one, to correct for multiple testing."""
        old = self.tree(move.feature)
        pairs = len(move.tree.conditioning) - len(old.conditioning)
        return move.tree.choices - old.choices + pairs * math.log(self._pair_count + 1)

    def tree(self, feature: int) -> RegionTree:
        """The regions that a feature has so far."""
        return self.trees.get(feature, self._splitter.root)

    def _admits(self, feature: int, conditioning: set[int]) -> bool:
        others = [len(tree.conditioning) for j, tree in self.trees.items() if j != feature]
        return self._limits.admit([*others, len(conditioning)])


def _best(scored: Iterable[tuple[float, Pair]]) -> list[tuple[float, Pair]]:
    return heapq.nlargest(SHORTLIST, scored, key=lambda entry: entry[0])
