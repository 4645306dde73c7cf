"""Choosing regions step by step, by what they save of the loss on held-out rows."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from calm_service._kernels import boosting
from calm_service.definition.rules import Partition
from calm_service.engine.boosting.moves import CandidateMove, MoveGenerator, Pair
from calm_service.engine.boosting.training import ScaledTarget, Trainer

# Pairs are tried in batches, and the search ends when `BATCHES` in a row give no good move.
BATCH = 6
BATCHES = 2
MAX_STEPS = 100
# The additive model's first round takes this share of each step.
RATE = 0.25
MAX_ROUNDS = 30
# A fall in the loss by this share changes the noise that smoothness is judged by, so the features
# are refitted again.
UNSETTLED = 0.05
MAX_REFITS = 4
# A step must lower the held-out loss by this share.
LEAST_SHARE = 0.001
# Its gain must also be significant. In units of the residual variance, the threshold is a base
# plus a multiple-testing penalty for each nat (natural log unit) of the number of candidates.
# Both were tuned on generated tables that have no regions.
BASE_PRICE = 8.0
PRICE_PER_NAT = 2.5
# Each accepted step makes another true interaction likelier, so the penalty falls by this many
# nats times the log of the number of steps.
RELIEF = 1.5
# Many interactions may each be too weak for that. A lucky candidate usually gains this base plus
# this much a nat. Steps that gain more are taken on trial, and kept once their surpluses total
# `POOLED_SURPLUS`, which chance seldom reaches: it gives one or two such steps, and not a run.
USUAL_LUCK = 3.0
LUCK_PER_NAT = 1.7
POOLED_SURPLUS = 25.0
# Where the caps allow no further pair, the weakest is swapped for a better at most this often.
MAX_SWAPS = 3
# Trials are ranked by gain less this complexity penalty a nat, so simple trees win.
PARSIMONY = 2.0


@dataclass(frozen=True)
class SearchStep:
    """New regions for `feature`: all the partitions and the held-out loss after the change."""

    feature: int
    partitions: dict[int, Partition]
    loss: float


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
class _Trial:
    """A move, with the bags after its few rounds of boosting and the held-out loss that they save.

    `noise` is the residual variance in the rows that changed, or more where a few rows or groups
    make most of the gain. `choices` is the log of the number of candidates that it was picked from.
    """

    move: CandidateMove
    bags: boosting.Bags
    gain: float
    noise: float
    choices: float

    @property
    def merit(self) -> float:
        return self.gain - PARSIMONY * self.noise * self.choices

    def surplus(self, steps: int) -> float:
        """What it gains beyond the usual gain of a lucky candidate, in units of the noise."""
        return self.gain / self.noise - USUAL_LUCK - LUCK_PER_NAT * self._nats(steps)

    def is_significant(self, steps: int) -> bool:
        """Whether chance alone would seldom gain as much, after so many accepted `steps`."""
        return self.gain > self.noise * (BASE_PRICE + PRICE_PER_NAT * self._nats(steps))

    def _nats(self, steps: int) -> float:
        return max(self.choices - RELIEF * math.log(max(steps, 1)), 0)


class GreedySearch:
    """One run of stepwise selection. Its losses are deviances, in the scaled target's units."""

    def __init__(
        self, bags: boosting.Bags, target: ScaledTarget, moves: MoveGenerator, trainer: Trainer
    ) -> None:
        self._bags, self._target, self._moves, self._trainer = bags, target, moves, trainer
        self._measure()
        self._steps: list[SearchStep] = []
        # Only the first `_confirmed` steps are kept. The others wait for more evidence.
        self._confirmed = 0
        # The total surplus of the steps that were not significant alone.
        self._surplus = 0.0

    def run(self, offers: Sequence[CandidateMove], report: Callable[[float], None]) -> SearchResult:
        """Take the best move, of its own and the `offers`, until none is good enough."""
        null_loss = self._target.mean_loss(self._loss)
        for _ in self._trainer.converge([self._bags], RATE, MAX_ROUNDS):
            report(0.0)
        additive_loss = self._refit()
        self._moves.order_levels(self._bags, self._trainer.outputs)
        steps = self._steps

        def tick() -> None:
            report(1 - 0.9 ** (len(steps) + 1))

        swaps = 0
        while len(steps) < MAX_STEPS:
            offered = self._trials([offer for offer in offers if self._moves.allows(offer)])
            offers = [trial.move for trial in offered]
            trials = offered + self._own_trials(tick)
            if not trials and steps and self._moves.widen():
                trials = self._own_trials(tick)
            if not trials and swaps < MAX_SWAPS and self._moves.is_full:
                trials, swaps = self._swap(tick), swaps + 1
            if not trials:
                break
            self._take(max(trials, key=lambda trial: trial.merit))
        report(1.0)
        return SearchResult(null_loss, additive_loss, tuple(steps[: self._confirmed]))

    def _take(self, trial: _Trial) -> None:
        is_significant = trial.is_significant(self._confirmed)
        if not is_significant:
            self._surplus += trial.surplus(self._confirmed)
        self._apply(trial)
        partitions = {j: tree.partition for j, tree in sorted(self._moves.trees.items())}
        self._steps.append(SearchStep(trial.move.feature, partitions, self._refit()))
        if is_significant or self._surplus > POOLED_SURPLUS:
            self._confirmed = len(self._steps)

    def _apply(self, trial: _Trial) -> None:
        self._moves.apply(trial.move)
        self._bags = trial.bags
        self._measure()

    def _measure(self) -> None:
        self._losses = self._bags.held_out_losses()
        self._loss = self._target.deviance(self._losses)

    def _swap(self, tick: Callable[[], None]) -> list[_Trial]:
        """Undo the pair that is missed least, and return the trials that more than make up for it.

        If there is none, the search is over and the last step stands.
        """
        undoings = self._trainer.workers.map(self._trial, self._moves.undoings(self._bags))
        cheapest = max(undoings, key=lambda trial: trial.gain)
        before, pairs = self._loss, self._moves.pairs
        self._apply(cheapest)
        wanted = self._loss - (1 - LEAST_SHARE) * before
        undone = pairs - self._moves.pairs
        return [t for t in self._own_trials(tick, undone, wanted) if t.gain > wanted]

    def _refit(self) -> float:
        """Let all features adapt, so that the next move is credited only with its own gain."""
        features = range(self._trainer.features)
        for _ in range(MAX_REFITS):
            self._trainer.boost(self._bags, features, 1.0, tune=True)
            self._bags.mark()
            self._trainer.boost(self._bags, features, 1.0, tune=False)
            self._bags.leap()
            self._trainer.boost(self._bags, features, 1.0, tune=False)
            before = self._loss
            self._measure()
            if self._loss >= (1 - UNSETTLED) * before:
                break
        return self._target.mean_loss(self._loss)

    def _own_trials(
        self, tick: Callable[[], None], barred: Collection[Pair] = (), wanted: float = 0.0
    ) -> list[_Trial]:
        """The good trials of the first batch of pairs that has any, each gaining over `wanted`."""
        least = LEAST_SHARE * self._loss
        ranked = self._moves.ranked_pairs(self._bags, least)
        pairs = [pair for pair in ranked if pair not in barred][: BATCH * BATCHES]
        for first in range(0, len(pairs), BATCH):
            tick()
            batch = pairs[first : first + BATCH]
            trials = self._trials(self._moves.of_pairs(self._bags, batch, least))
            good = {(t.move.feature, k) for t in trials for k in t.move.tree.conditioning}
            self._moves.pass_over(set(batch) - good)
            if trials := [trial for trial in trials if trial.gain > wanted]:
                return trials
        return []

    def _trials(self, moves: Sequence[CandidateMove]) -> list[_Trial]:
        """The trials of these moves that gain enough to be taken."""

        def if_good(move: CandidateMove) -> _Trial | None:
            trial = self._trial(move)
            return trial if trial.surplus(self._confirmed) > 0 else None

        return [trial for trial in self._trainer.workers.map(if_good, moves) if trial]

    def _trial(self, move: CandidateMove) -> _Trial:
        bags, feature, tree = self._bags.copy(), move.feature, move.tree
        old = self._moves.tree(feature)
        bags.set_regions(feature, tree.rows, tree.forks, tree.shared_splits(old))
        others = sorted(tree.conditioning | old.conditioning)
        self._trainer.boost(bags, [feature, *others, feature, *others, feature], 1.0, tune=False)
        saved = self._losses - bags.held_out_losses()
        gain, noise = self._target.deviance(saved), math.inf
        if gain > LEAST_SHARE * self._loss:
            # The gain over the first of these is four times its squared t-statistic.
            noise = max(
                self._target.variance_of(saved) / (4 * gain),
                bags.noise_where_changed(self._bags),
                self._target.least_noise,
            )
        return _Trial(move, bags, gain, noise, self._moves.choices(move))
