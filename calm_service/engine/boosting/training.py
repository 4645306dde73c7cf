"""The training rows as the kernels take them, and boosting until held-out rows stop gaining."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting
from calm_service.engine.boosting.bins import Bins, Codes, Indexes
from calm_service.engine.boosting.workers import Workers
from calm_service.model.arrays import Floats

_VISITS_PER_CALL = 30_000_000
# The rounds between two looks at the held-out loss.
_STRIDE = 6
# The share of that loss that a window of rounds must save.
_STALLED = 1e-3
# The joint step of correlated features comes only once a stride, so it is a long one.
_JOINT_RATE = 0.7


@dataclass(frozen=True)
class Target:
    """`y` as float32 can hold it: a number is shifted and scaled, and weights average 1.

    The model's score is `offset + scale * (start + the kernels' curves)`.
    """

    y: NDArray[np.float32]
    weights: NDArray[np.float32]
    logistic: bool
    start: float
    offset: float
    scale: float

    @classmethod
    def of(cls, y: Floats, weights: Floats | None, logistic: bool) -> "Target":
        weights = np.ones(len(y)) if weights is None else weights / weights.max()
        weights = weights / weights.mean()
        start, offset, scale = 0.0, 0.0, 1.0
        if logistic:
            positive = float(np.sum(weights * y))
            start = math.log((positive + 0.5) / (len(y) - positive + 0.5))
        else:
            offset = float(np.sum(weights / len(y) * y))
            scale = float(np.abs(y - offset).max()) or 1.0
        y = (y - offset) / scale
        return cls(y.astype(np.float32), weights.astype(np.float32), logistic, start, offset, scale)

    def subset(self, rows: Indexes | slice) -> "Target":
        return replace(self, y=self.y[rows], weights=self.weights[rows])

    def deviance(self, losses: Floats) -> float:
        """The rows' losses summed so that, under either loss, a gain by chance is chi-squared."""
        return float(losses.sum()) * (2 if self.logistic else 1)

    def mean_loss(self, deviance: float) -> float:
        """The mean log loss, or squared error in the user's units, of these rows."""
        unit = 0.5 if self.logistic else self.scale * self.scale
        return deviance * unit / float(self.weights.sum(dtype=np.float64))

    def bags(
        self, columns: Sequence[boosting.Column], random: np.random.Generator
    ) -> boosting.Bags:
        """Flat models. Rows of like `y` are dealt evenly to the bags that hold them out."""
        order = random.permutation(len(self.y))
        order = order[np.argsort(self.y[order], kind="stable")]
        hands = np.tile(
            np.arange(boosting.BAGS, dtype=np.uint8), (len(order) // boosting.BAGS + 1, 1)
        )
        held_out_of = np.empty(len(order), dtype=np.uint8)
        held_out_of[order] = random.permuted(hands, axis=1).ravel()[: len(order)]
        return boosting.Bags(columns, self.y, self.weights, held_out_of, self.start, self.logistic)


def column(bins: Bins, codes: Codes, direction: int, extra_bins: int = 0) -> boosting.Column:
    return boosting.Column(codes, bins.count + extra_bins, bins.positions.tolist(), direction)


@dataclass(frozen=True)
class Trainer:
    """Boosts bags on a table of this shape, in kernel calls so short that Ctrl-C is soon seen."""

    rows: int
    features: int
    workers: Workers

    def boost(self, bags: boosting.Bags, rounds: int, rate: float) -> Floats:
        """Give every feature so many steps. Returns each row's held-out loss."""
        turns, most = rounds * self.features, max(_VISITS_PER_CALL // (self.rows + 10_000), 1)
        for done in range(0, turns, most):
            self.workers.check()
            bags.boost(min(most, turns - done), rate)
        return bags.held_out_losses()

    def converge(
        self, groups: Sequence[boosting.Bags], rate: float, max_rounds: int
    ) -> Iterator[float]:
        """Boost until the held-out loss stalls. Yields guesses at the fraction done."""

        def advance(bags: boosting.Bags) -> float:
            if done:
                bags.untangle(_JOINT_RATE)
            return float(self.boost(bags, min(_STRIDE, max_rounds - done), rate).sum())

        # A lower rate needs more rounds to show the same progress.
        window = math.ceil(2 / (rate * _STRIDE))
        losses: list[float] = []
        for done in range(0, max_rounds, _STRIDE):
            losses.append(sum(self.workers.map(advance, groups)))
            if len(losses) > window and losses[-1] >= losses[-1 - window] * (1 - _STALLED):
                return
            yield 1 - math.exp(-done * rate / 10)
