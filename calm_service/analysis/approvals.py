"""Who is approved at a cut-off, and with what outcome."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Literal, TypeAlias

import numpy as np

from calm_service.analysis.groups import MISSING, OTHERS, Groups
from calm_service.analysis.intervals import Estimate, share_estimate
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.definition import Definition
from calm_service.errors import InputError, quoted

ApprovedSide: TypeAlias = Literal["below", "above"]

# A smaller group's rate is too noisy for the others to be measured against.
_LEAST_REFERENCE_SHARE = 0.02


@dataclass(frozen=True)
class Cutoff:
    """Rows are approved whose prediction is below `value` or, for "above", is at least that.

    The prediction is the positive class's probability, or the value for one unit of exposure.
    """

    value: float
    approve: ApprovedSide = "below"

    @classmethod
    def given(
        cls, value: float | None, approve: ApprovedSide, model: Definition
    ) -> "Cutoff | None":
        """Check what a user asked for, against the `model`."""
        if approve not in ("below", "above"):
            raise InputError(f'approve is "below" or "above", not {quoted(approve)}')
        if value is None:
            return None
        if len(model.terms) > 1:
            raise InputError(
                "a cut-off needs one prediction, and this model has one for each class"
            )
        if not isinstance(value, Real) or not math.isfinite(value):
            raise InputError(f"the cut-off must be a finite number, but is {value!r}")
        if model.classes is not None and not 0 <= value <= 1:
            raise InputError(f"the cut-off is a probability, from 0 to 1, but is {value:g}")
        return cls(float(value), approve)

    def approves(self, predicted: Floats) -> Booleans:
        """Which rows are approved."""
        return predicted < self.value if self.approve == "below" else predicted >= self.value


def weighted_shares(groups: Groups, chosen: Booleans, weights: Floats) -> list[Estimate]:
    """The share of each group's weight that is `chosen`. It is NaN for a group with none."""
    count, found = len(groups.names), []
    cells = groups.places * 2 + chosen
    totals, squares = (
        np.bincount(cells, w, 2 * count).reshape(-1, 2) for w in (weights, weights**2)
    )
    for (out, inside), (out_squares, in_squares) in zip(
        totals.tolist(), squares.tolist(), strict=True
    ):
        if not (total := out + inside):
            found.append(Estimate(math.nan))
            continue
        share = inside / total
        variance = (in_squares * (1 - share) ** 2 + out_squares * share**2) / total**2
        found.append(share_estimate(share, variance, total**2 / (out_squares + in_squares)))
    return found


def relative_rates(groups: Groups, rates: list[Estimate], shares: Floats) -> list[Estimate]:
    """Each group's approval rate over the highest: the ratio that the four-fifths rule tests."""
    sizeable = [
        rate
        for name, rate, share in zip(groups.names, rates, shares, strict=True)
        if share >= _LEAST_REFERENCE_SHARE and name not in (MISSING, OTHERS)
    ]
    best = max(sizeable, key=lambda rate: rate.value, default=None)
    if best is None or not best.low > 0:
        return [Estimate(math.nan)] * len(rates)
    return [Estimate(1.0) if rate is best else _ratio(rate, best) for rate in rates]


def _ratio(rate: Estimate, best: Estimate) -> Estimate:
    """The two intervals are combined on the log scale, by Zou and Donner's method."""
    if not rate.low > 0:
        return Estimate(rate.value / best.value, 0.0, rate.high / best.low)
    down = math.hypot(math.log(rate.value / rate.low), math.log(best.high / best.value))
    up = math.hypot(math.log(rate.high / rate.value), math.log(best.value / best.low))
    ratio = rate.value / best.value
    return Estimate(ratio, ratio * math.exp(-down), ratio * math.exp(up))
