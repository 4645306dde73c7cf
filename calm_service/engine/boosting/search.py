"""Choosing regions step by step, by what they save of the loss on held-out rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calm_service._kernels import boosting
from calm_service.engine.boosting.bins import Bins
from calm_service.engine.boosting.regions import Tree
from calm_service.engine.boosting.settings import P, SearchLimits
from calm_service.engine.boosting.splits import Splitter
from calm_service.engine.boosting.training import Target, column, converge, rounds_per_call
from calm_service.engine.boosting.workers import Workers
from calm_service.model.arrays import Floats
from calm_service.model.rules import Partition


@dataclass(frozen=True)
class SearchStep:
    """New regions for `feature`: all the partitions and the held-out loss after the change."""

    feature: int
    partitions: dict[int, Partition]
    loss: float
    gain: float
    proposed: bool


@dataclass(frozen=True)
class SearchResult:
    """The steps, and the held-out mean losses of a constant and of the plain additive model."""

    null_loss: float
    additive_loss: float
    steps: tuple[SearchStep, ...]

    @property
    def partitions(self) -> dict[int, Partition]:
        return self.steps[-1].partitions if self.steps else {}


@dataclass(frozen=True)
class Trial:
    feature: int
    tree: Tree
    bags: boosting.Bags
    losses: Floats
    gain: float
    proposed: bool


class Search:
    def __init__(
        self,
        coded: Floats,
        bins: Sequence[Bins],
        directions: Sequence[int],
        target: Target,
        limits: SearchLimits,
        random: np.random.Generator,
        workers: Workers,
    ) -> None:
        self.coded, self.target, self.limits, self.workers = coded, target, limits, workers
        features = range(len(bins))
        codes = workers.map(lambda j: bins[j].codes(coded[:, j]), features)
        self.bags = target.bags(list(map(column, bins, codes, directions)), random)
        self.splitter = Splitter(coded, bins, codes)
        self.root = Tree(np.zeros(len(coded), dtype=np.uint8))
        self.trees = [self.root] * len(bins)
        depth = limits.max_partition_depth
        self.depth = P.get("depth", 3) if depth is None else depth
        varied = [j for j in features if codes[j].min() < codes[j].max()]
        own, by = limits.partition_features, limits.conditioning_features
        self.own = [j for j in varied if own is None or j in own]
        self.by = [j for j in varied if (by is None or j in by) and not directions[j]]
        self.losses = self.bags.held_out_losses()

    def run(
        self, proposals: Mapping[int, Partition], report: Callable[[float], None]
    ) -> SearchResult:
        null_loss = self.target.mean_loss(self.losses)
        stride = rounds_per_call(len(self.coded), len(self.trees), 4)
        for done in converge([self.bags], self.workers, P.get("rate0", 0.3), 200, stride):
            report(done / 10)
        self.losses = self.bags.held_out_losses()
        additive_loss = loss = self.target.mean_loss(self.losses)
        offered = [
            (j, Tree.of(p, self.coded), True) for j, p in proposals.items() if len(p.leaves) > 1
        ]
        offered = [
            o
            for o in offered
            if o[1].rows.max() < len(o[1].regions)
            and o[0] in self.own
            and o[1].conditioning <= set(self.by)
        ]
        steps: list[SearchStep] = []
        partitions: dict[int, Partition] = {}
        refused: set[tuple[int, int]] = set()
        failures = 0
        while failures < P.get("failures", 2) and len(steps) < 100:
            report(1 - 0.9 * 0.9 ** len(steps))
            residuals = self.bags.residuals(None)
            least = P.get("least", 0.002) * self.losses.sum() * (2 if self.target.logistic else 1)

            def scan(
                j: int,
                refused: set[tuple[int, int]] = refused,
                residuals: boosting.Residuals = residuals,
                least: float = least,
            ) -> list[tuple[float, int, int]]:
                by = [
                    k
                    for k in self.by
                    if k != j
                    and (j, k) not in refused
                    and self.allows(j, self.trees[j].conditioning | {k})
                ]
                return [
                    (w, j, k)
                    for w, k in zip(
                        self.splitter.worths(residuals, j, self.trees[j], by, least / 2),
                        by,
                        strict=True,
                    )
                    if w > 0
                ]

            pairs = sorted(
                (p for found in self.workers.map(scan, self.own) for p in found), reverse=True
            )
            pairs = pairs[: P.get("top", 6)]

            def attempt(
                pair: tuple[float, int, int],
                residuals: boosting.Residuals = residuals,
                least: float = least,
            ) -> Trial | None:
                _, j, k = pair
                tree = self.trees[j]
                trees = [self.splitter.grown(residuals, j, tree, [k], self.depth, least)]
                if len(tree.regions) > 1 and P.get("regrow", 1):
                    trees.append(
                        self.splitter.grown(
                            self.bags.residuals(j),
                            j,
                            self.root,
                            sorted(tree.conditioning | {k}),
                            self.depth,
                            least,
                        )
                    )
                return self.best([self.tried(j, new, False) for new in trees])

            trials = self.workers.map(attempt, pairs)
            refused |= {
                (j, k) for (_, j, k), trial in zip(pairs, trials, strict=True) if trial is None
            }
            trials += self.workers.map(lambda o: self.tried(*o), offered)
            best = self.best(trials)
            if best is None:
                failures += 1
                if not pairs:
                    break
                continue
            failures = 0
            refused = {(j, k) for j, k in refused if j != best.feature}
            self.trees[best.feature], self.bags = best.tree, best.bags
            self.bags.boost(P.get("after", 6), P.get("rate", 0.5))
            self.losses = self.bags.held_out_losses()
            before, loss = loss, self.target.mean_loss(self.losses)
            partitions = {**partitions, best.feature: best.tree.partition()}
            steps.append(SearchStep(best.feature, partitions, loss, before - loss, best.proposed))
        report(1.0)
        return SearchResult(null_loss, additive_loss, tuple(steps))

    def best(self, trials: Sequence[Trial | None]) -> Trial | None:
        return max(filter(None, trials), key=lambda trial: trial.gain, default=None)

    def allows(self, feature: int, conditioning: set[int]) -> bool:
        others = [
            len(t.conditioning)
            for j, t in enumerate(self.trees)
            if j != feature and t is not self.root
        ]
        cap, most = self.limits.max_conditional_interactions, self.limits.max_partitions
        return (cap is None or sum(others) + len(conditioning) <= cap) and (
            most is None or len(others) < most
        )

    def tried(self, feature: int, tree: Tree, proposed: bool) -> Trial | None:
        old = self.trees[feature]
        if (
            len(tree.regions) < 2
            or tree.regions == old.regions
            or tree.depth > self.depth
            or not self.allows(feature, tree.conditioning)
        ):
            return None
        bags = self.bags.copy()
        bags.set_regions(feature, tree.rows, len(tree.regions))
        bags.boost(P.get("trial", 6), P.get("rate", 0.5))
        losses = bags.held_out_losses()
        saved = self.losses - losses
        gain = saved.sum()
        if gain <= P.get("least", 0.002) * self.losses.sum():
            return None
        added = len(tree.conditioning) - len(old.conditioning)
        choices = tree.choices - old.choices + added * math.log(len(self.own) * len(self.by))
        z2 = gain * gain / np.sum(saved * saved)
        if z2 < P.get("strict", 0.5) * max(choices, 2):
            return None
        return Trial(
            feature, tree, bags, losses, gain / (1 if added > 0 else P.get("free", 1)), proposed
        )
