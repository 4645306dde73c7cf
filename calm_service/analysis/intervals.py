"""95% confidence intervals, in closed form.

Each row is one independent draw. A weight says how much of the population a row stands for, so
scaling all the weights changes no interval.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calm_service.definition.arrays import Floats

Z = 1.959963984540054
"""The normal quantile for 95%."""


@dataclass(frozen=True)
class Estimate:
    """A figure with the ends of its interval, which are NaN where the rows cannot give one."""

    value: float
    low: float = math.nan
    high: float = math.nan

    def scaled(self, times: float, plus: float = 0.0) -> "Estimate":
        """The same for the figure `times` a positive number, `plus` another."""
        return Estimate(*(v * times + plus for v in (self.value, self.low, self.high)))

    def within(self, least: float, most: float = math.inf) -> "Estimate":
        """With the interval cut to the values that the figure can have."""
        return Estimate(self.value, *np.clip([self.low, self.high], least, most).tolist())

    def excludes(self, value: float) -> bool:
        """Whether there is an interval, and `value` is outside it."""
        return value < self.low or value > self.high


class Statistic(NamedTuple):
    """A figure and each row's influence on it: to first order, its error is their sum."""

    value: float
    influence: Floats

    @classmethod
    def ratio(cls, above: Floats, below: Floats) -> "Statistic":
        """The sum of `above` over the sum of `below`."""
        total = float(below.sum())
        value = float(above.sum()) / total
        return cls(value, (above - value * below) / total)

    @classmethod
    def mean(cls, values: Floats, weights: Floats) -> "Statistic":
        """The weighted mean."""
        return cls.ratio(weights * values, weights)

    @property
    def error(self) -> float:
        """The standard error."""
        return math.sqrt(self.influence @ self.influence)

    def minus(self, other: "Statistic") -> "Statistic":
        """The difference from a figure on the same rows, whose errors then partly cancel."""
        return Statistic(self.value - other.value, self.influence - other.influence)

    def estimate(self) -> Estimate:
        """The interval. A few rows may have most of a loss, so it has Hall's correction for skew,
        and Satterthwaite's degrees of freedom."""
        error, rows = self.error, len(self.influence)
        if rows < 2 or not math.isfinite(error):
            return Estimate(self.value)
        standard = self.influence / (error or 1.0)
        squares = standard * standard
        skew, excess = float(squares @ standard), float(squares @ squares) - 1 / rows
        ends = np.array([1, -1]) * student(1 + 2 / max(excess, 2 / (rows - 1)))
        if abs(skew) > 1e-6:
            bent = 3 / skew * (np.cbrt(1 + skew * (ends - skew / 6)) - 1)
            # The correction is that for a mean, so for a ratio's sake it only ever widens a side.
            ends = np.where(np.abs(bent) > np.abs(ends), bent, ends)
        return Estimate(self.value, *(self.value - error * ends).tolist())

    def on_logit_scale(self) -> Estimate:
        """The interval of a figure between 0 and 1, which it then cannot pass."""
        if not (0 < self.value < 1 and self.error):
            return Estimate(self.value)
        reach = student(len(self.influence)) * self.error / (self.value * (1 - self.value))
        logits = math.log(self.value / (1 - self.value)) + np.array([-reach, reach])
        return Estimate(self.value, *((1 + np.tanh(logits / 2)) / 2).tolist())


def student(rows: float) -> float:
    """Student's quantile for a mean of so many rows, with its variance made unbiased."""
    free = rows - 1
    if free < 1:
        return math.nan
    # This is the Cornish-Fisher expansion, whose last term makes it right for two rows.
    quantile = Z + 2.3723 / free + 2.8225 / free**2 + 2.5558 / free**3 + 2.9956 / free**4.5
    return float(quantile * math.sqrt(rows / free))


def share_estimate(share: float, variance: float, effective_rows: float) -> Estimate:
    """Wilson's interval with a continuity correction, for as many equal rows as would give a
    share this `variance`. A share of 0 or 1 has none, and goes by the `effective_rows`."""
    share = min(max(share, 0.0), 1.0)
    is_inside = 1e-12 < share < 1 - 1e-12 and variance > 0
    rows = share * (1 - share) / variance if is_inside else effective_rows
    pull = Z * Z / rows

    def end(side: int) -> float:
        if not 0 < (moved := share + side / (2 * rows)) < 1:
            return max(side, 0)
        reach = math.sqrt(pull * moved * (1 - moved) + pull * pull / 4)
        return (moved + pull / 2 + side * reach) / (1 + pull)

    return Estimate(share, float(end(-1)), float(end(1)))


def total_estimate(total: float, variance: float, usual_variance: float, event: float) -> Estimate:
    """Fay and Feuer's gamma interval, for a sum of counts or of amounts.

    A sum that missed the rare large values has too small a `variance` as well. So the upper end
    takes at least the `usual_variance` of such rows, and one more `event` of the usual size.
    """

    def quantile(mean: float, variance: float, z: float) -> float:
        spread = math.sqrt(variance) / mean / 3
        return mean * max(1 - spread * spread + z * spread, 0) ** 3

    low = quantile(total, variance, -Z) if total > 0 else 0.0
    if total + event <= 0:
        return Estimate(total)
    high = quantile(total + event, max(variance, usual_variance) + event * event, Z)
    return Estimate(total, low, max(high, total + event))
