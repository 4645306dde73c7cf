"""Choosing regions step by step, by what they save of the loss on held-out rows."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from calm_service._kernels import boosting
from calm_service.engine.boosting.moves import Move, Moves
from calm_service.engine.boosting.training import Target, Trainer
from calm_service.model.rules import Partition

# Pairs are tried so many at a time. The search ends when so many batches in a row all fail.
BATCH = 6
BATCHES = 2
MAX_STEPS = 100
# The search boosts fast and roughly: the final curves are fitted afresh.
RATE = 0.5
TRIAL_ROUNDS = 6
MAX_ROUNDS = 200
# A step must save this share of the loss.
LEAST_SHARE = 0.001
# It must also beat chance. In units of the noise, that takes so much, and more for each nat of
# choice. Both were set on generated tables that have no regions.
BASE_PRICE = 8.0
PRICE_PER_NAT = 5.0
# Where steps keep being real, the next one more likely is: so many nats off for each e-fold.
RELIEF = 2.0
# Between trials that pass, a nat of choice counts for so much noise, and the simpler tree wins.
PARSIMONY = 3.0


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
    """A move that the held-out rows agree to, and the bags boosted a little after it."""

    move: Move
    bags: boosting.Bags
    merit: float


class Search:
    """One run. Inside, a loss is summed over the rows, in the kernels' units."""

    def __init__(self, bags: boosting.Bags, target: Target, moves: Moves, trainer: Trainer) -> None:
        self._bags, self._target, self._moves, self._trainer = bags, target, moves, trainer
        self._loss = self._target.deviance(bags.held_out_losses())
        self._steps: list[SearchStep] = []

    def run(self, offers: Sequence[Move], report: Callable[[float], None]) -> SearchResult:
        """Take the best move, of its own and the `offers`, until none is good enough."""
        null_loss = self._target.mean_loss(self._loss)
        additive_loss = self._refit(0.6 * RATE, lambda: report(0.0))
        steps = self._steps

        def tick() -> None:
            report(1 - 0.9 ** (len(steps) + 1))

        while len(steps) < MAX_STEPS:
            offered = self._trials([offer for offer in offers if self._moves.allows(offer)])
            offers = [trial.move for trial in offered]
            trials = offered + self._own_trials(tick)
            if not trials and steps and self._moves.widen():
                trials = self._own_trials(tick)
            if not trials:
                break
            best = max(trials, key=lambda trial: trial.merit)
            self._moves.trees[best.move.feature], self._bags = best.move.tree, best.bags
            partitions = {j: tree.partition for j, tree in sorted(self._moves.trees.items())}
            steps.append(SearchStep(best.move.feature, partitions, self._refit(RATE, tick)))
        report(1.0)
        return SearchResult(null_loss, additive_loss, tuple(steps))

    def _refit(self, rate: float, tick: Callable[[], None]) -> float:
        """Boost until nothing is left to gain that a move could take the credit for."""
        for _ in self._trainer.converge([self._bags], rate, MAX_ROUNDS):
            tick()
        self._loss = self._target.deviance(self._bags.held_out_losses())
        return self._target.mean_loss(self._loss)

    def _own_trials(self, tick: Callable[[], None]) -> list[_Trial]:
        least = LEAST_SHARE * self._loss
        pairs = self._moves.ranked_pairs(self._bags, least)[: BATCH * BATCHES]
        for first in range(0, len(pairs), BATCH):
            tick()
            moves = self._moves.of_pairs(self._bags, pairs[first : first + BATCH], least)
            if trials := self._trials(moves):
                return trials
        return []

    def _trials(self, moves: Sequence[Move]) -> list[_Trial]:
        return [trial for trial in self._trainer.workers.map(self._trial, moves) if trial]

    def _trial(self, move: Move) -> _Trial | None:
        bags = self._bags.copy()
        bags.set_regions(move.feature, move.tree.rows, len(move.tree.regions))
        gain = self._loss - self._target.deviance(self._trainer.boost(bags, TRIAL_ROUNDS, RATE))
        if not gain > LEAST_SHARE * self._loss:
            return None
        noise, choices = bags.noise_where_changed(self._bags), self._moves.choices(move)
        nats = choices - RELIEF * math.log(max(len(self._steps), 1))
        price = noise * (BASE_PRICE + PRICE_PER_NAT * max(nats, 0))
        return _Trial(move, bags, gain - PARSIMONY * noise * choices) if gain > price else None
