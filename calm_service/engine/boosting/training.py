"""The training rows as the kernels take them, and boosting until held-out rows stop gaining."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting
from calm_service.engine.boosting.bins import Bins, Codes, Indexes
from calm_service.engine.boosting.settings import P
from calm_service.engine.boosting.workers import Workers
from calm_service.model.arrays import Floats

# A kernel call makes about so many visits to a row at most, so that Ctrl-C is soon seen.
_VISITS_PER_CALL = 20_000_000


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

    def mean_loss(self, losses: Floats) -> float:
        """The kernels' losses of these rows, as one mean in the user's units."""
        return float(losses.sum() / self.weights.sum(dtype=np.float64)) * self.scale * self.scale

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


def rounds_per_call(rows: int, features: int, wanted: int) -> int:
    return max(1, min(wanted, _VISITS_PER_CALL // (rows * features)))


def converge(
    groups: Sequence[boosting.Bags], workers: Workers, rate: float, max_rounds: int, stride: int
) -> Iterator[float]:
    """Boost until the held-out loss stalls. Yields a guess at the fraction done as it goes."""

    def advance(bags: boosting.Bags) -> float:
        bags.boost(min(stride, max_rounds - done), rate)
        return float(bags.held_out_losses().sum())

    tolerance = P.get("tol", 3e-4) * rate
    window = math.ceil(P.get("patience", 2) / (rate * stride))
    losses: list[float] = []
    for done in range(0, max_rounds, stride):
        losses.append(sum(workers.map(advance, groups)))
        if len(losses) > window and losses[-1] >= losses[-1 - window] * (
            1 - tolerance * window * stride
        ):
            return
        yield 1 - math.exp(-done * rate / 10)
