"""The training rows as the kernels take them, and boosting with early stopping."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from calm_service._kernels import boosting
from calm_service.calibration.metrics import sigmoid
from calm_service.definition.arrays import Floats
from calm_service.definition.terms import Link
from calm_service.engine.boosting.bins import Bins, Codes, Indexes
from calm_service.engine.boosting.workers import Workers
from calm_service.engine.data.folds import Folds
from calm_service.engine.data.weights import relative

# One kernel call visits at most this many rows, so that Ctrl-C is noticed between calls.
_VISITS_PER_CALL = 30_000_000
# Boosting stops when four rounds lower the held-out loss by less than this share.
_STALLED = 2e-4
# A rate is fitted as at most this many times the mean, or that much less, to stay within float32.
_WIDEST_RATE = 1e15
# Claims are rare if at most this share of the rows are in a group that has one.
_RARE = 0.25
# Newton's method takes this many steps to find the intercept that suits a classifier's offsets.
_START_STEPS = 20


@dataclass(frozen=True)
class ScaledTarget:
    """`y` as float32 can hold it: a number is shifted and scaled, and weights are near 1.

    An output's score is `offset + scale * (its start + the kernels' curves)`, plus the row's own
    entry of `offsets` if there are any. `power` is that of a log link's Tweedie loss.
    """

    y: NDArray[np.float32]
    weights: NDArray[np.float32]
    link: Link
    starts: tuple[float, ...]
    offset: float
    scale: float
    folds: Folds
    power: float = 0.0
    offsets: NDArray[np.float32] | None = None

    @classmethod
    def of_values(cls, y: Floats, weights: Floats | None, folds: Folds) -> "ScaledTarget":
        """For the squared error."""
        weights = _relative(weights, len(y))
        offset = float(np.sum(weights / len(y) * y))
        scale = float(np.abs(y - offset).max()) or 1.0
        y = (y - offset) / scale
        return cls(_single(y), _single(weights), "identity", (0.0,), offset, scale, folds)

    @classmethod
    def of_rates(
        cls, y: Floats, weights: Floats | None, folds: Folds, power: float
    ) -> "ScaledTarget":
        """For a log link. The mean becomes 1, and the weights count events."""
        weights = _relative(weights, len(y))
        mean = float(np.sum(weights / len(y) * y))
        y = np.where(y > 0, np.clip(y / mean, 1 / _WIDEST_RATE, _WIDEST_RATE), 0)
        weights = weights / max(float(np.mean(np.square(weights * (y - 1)))), 1.0)
        return cls(_single(y), _single(weights), "log", (0.0,), math.log(mean), 1.0, folds, power)

    @classmethod
    def of_classes(
        cls, y: Floats, weights: Floats | None, folds: Folds, count: int, offsets: Floats | None
    ) -> "ScaledTarget":
        """For the log loss, where `y` numbers `count` classes from 0."""
        weights = _relative(weights, len(y))
        # The kernels take the noise of the log loss to be 1, which it is on this scale.
        scaled = _single(weights / np.mean(weights**2))
        if count > 2:
            starts = np.log(np.bincount(y.astype(np.intp), weights, count) + 0.5)
            return cls(_single(y), scaled, "softmax", (*starts - starts.mean(),), 0.0, 1.0, folds)
        positive = float(np.sum(weights * y))
        start = math.log((positive + 0.5) / (len(y) - positive + 0.5))
        if offsets is None:
            return cls(_single(y), scaled, "logit", (start,), 0.0, 1.0, folds)
        middle = float(np.median(offsets))
        offsets = offsets - middle
        for _ in range(_START_STEPS):
            chances = sigmoid(start + offsets)
            slope = weights @ (y - chances) / (weights @ (chances * (1 - chances)) + 0.5)
            start += float(np.clip(slope, -2, 2))
        return cls(
            _single(y), scaled, "logit", (start,), -middle, 1.0, folds, offsets=_single(offsets)
        )

    def subset(self, rows: Indexes | slice) -> "ScaledTarget":
        offsets = None if self.offsets is None else self.offsets[rows]
        y, weights, folds = self.y[rows], self.weights[rows], self.folds.take(rows)
        return replace(self, y=y, weights=weights, folds=folds, offsets=offsets)

    def sample(self, most: int, random: np.random.Generator) -> tuple[Indexes, "ScaledTarget"]:
        """At most `most` of the rows, and their target.

        Where claims are rare they hold nearly all the evidence. Half of the sample is then kept
        for them, and each half is weighted up to what it stands for.
        """
        claims, groups = self.y > 0, self.folds.groups
        if self.link == "log" and groups is not None:
            claims = (np.bincount(groups, claims) > 0)[groups]
        if self.link != "log" or claims.mean() > _RARE:
            rows = self.folds.sample(most, random)
            return rows, self.subset(rows)
        factors, room = np.zeros(len(claims), np.float32), most // 2
        for members in (np.flatnonzero(claims), np.flatnonzero(~claims)):
            chosen = members[self.folds.take(members).sample(room, random)]
            factors[chosen], room = len(members) / len(chosen), most - len(chosen)
        rows = np.flatnonzero(factors)
        weights = self.weights * factors / factors[claims].max()
        return rows, replace(self, weights=weights).subset(rows)

    def deviance(self, losses: Floats) -> float:
        """The rows' losses summed so that, under any loss, a gain by chance is chi-squared."""
        return float(losses.sum()) * (1 if self.link == "identity" else 2)

    def mean_loss(self, deviance: float) -> float:
        """The mean log loss of these rows, or their squared error or deviance in `y`'s units."""
        unit = 0.5
        if self.link == "identity":
            unit = self.scale * self.scale
        elif self.link == "log":
            unit = math.exp(self.offset * (2 - self.power))
        return deviance * unit / float(self.weights.sum(dtype=np.float64))

    @property
    def least_noise(self) -> float:
        """Classes are noisy even in a region whose rows happen to be all of one."""
        return 1.0 if self.link in ("logit", "softmax") else 0.0

    def variance_of(self, losses: Floats) -> float:
        """How much the `deviance` of these rows' changes in loss would vary between samples."""
        alone = float(np.square(losses).sum()) * (1 if self.link == "identity" else 4)
        return alone * self.folds.inflation(losses)

    def inflation(self, bags: boosting.Bags, before: boosting.Bags) -> float:
        """The groups' design effect on what `bags` gain over `before`, averaged over outputs."""
        if self.folds.groups is None:
            return 1.0
        both = zip(bags.held_out_gradients(), before.held_out_gradients(), strict=True)
        return fmean(self.folds.inflation(now * (now - then)) for now, then in both)

    def bags(
        self, columns: Sequence[boosting.Column], random: np.random.Generator
    ) -> boosting.Bags:
        """Eight constant models. Each row is held out of one of them, stratified by `y`."""
        held_out_of = self.folds.deal(boosting.BAGS, random)
        offsets = np.empty(0, np.float32) if self.offsets is None else self.offsets
        loss = self.link, self.power
        return boosting.Bags(columns, self.y, self.weights, held_out_of, self.starts, offsets, loss)


def _relative(weights: Floats | None, rows: int) -> Floats:
    return np.ones(rows) if weights is None else relative(weights)


def _single(values: Floats) -> NDArray[np.float32]:
    return values.astype(np.float32)


def column(bins: Bins, codes: Codes, direction: int, extra_bins: int = 0) -> boosting.Column:
    return boosting.Column(codes, bins.count + extra_bins, bins.positions.tolist(), direction)


@dataclass(frozen=True)
class Trainer:
    """Boosts bags on a table of this shape, in short kernel calls."""

    rows: int
    features: int
    workers: Workers
    outputs: int = 1

    def boost(self, bags: boosting.Bags, turns: Sequence[int], rate: float, tune: bool) -> None:
        """Give these features a turn each. With `tune`, they choose their smoothness again."""
        most = max(_VISITS_PER_CALL // (self.rows + 100_000) // self.outputs, 1)
        for done in range(0, len(turns), most):
            self.workers.check()
            bags.boost(turns[done : done + most], rate, tune)

    def converge(
        self, groups: Sequence[boosting.Bags], rate: float, max_rounds: int
    ) -> Iterator[float]:
        """Boost until the held-out loss stalls. Yields estimates of the share done.

        The first round takes the share `rate` of each step, and each later one that much more.
        So features that explain the same thing all get a part of it, whichever comes first.
        """

        def advance(bags: boosting.Bags) -> float:
            if (done - 1) * rate >= 1 and done:
                bags.leap()
            for later in range(min(2, max_rounds - done)):
                bags.mark()
                share = min((done + later + 1) * rate, 1.0)
                self.boost(bags, range(self.features), share, tune=not later)
            return float(bags.held_out_losses().sum())

        losses: list[float] = []
        for done in range(0, max_rounds, 2):
            loss = sum(self.workers.map(advance, groups))
            if (done + 2) * rate >= 1:
                losses.append(loss)
            if len(losses) > 2 and min(losses[-2:]) >= min(losses[:-2]) * (1 - _STALLED):
                return
            yield 1 - math.exp(-done / 10)
