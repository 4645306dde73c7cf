"""What happened against what was expected, in groups of rows."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.analysis.deviance import Deviance
from calm_service.analysis.groups import Groups
from calm_service.analysis.intervals import Estimate, share_estimate, student, total_estimate
from calm_service.definition.arrays import Floats

_PRIOR_ROWS = 4


@dataclass(frozen=True)
class GroupOutcome:
    """One group's outcome. Means are per unit of exposure, and rows count by their weights.

    Attributes
    ----------
    name : str
    rows : int
    share : float
        Its share of the weight or, where there is one, of the weighted exposure.
    actual : Estimate
        The mean label, or the share of the rows that are of the class.
    expected : float
        The mean prediction.
    ratio : Estimate
        Actual over expected. It is NaN unless the expected mean is positive.
    """

    name: str
    rows: int
    share: float
    actual: Estimate
    expected: float
    ratio: Estimate

    @property
    def is_off(self) -> bool:
        """Whether the expected mean is outside the actual one's interval."""
        return self.actual.excludes(self.expected)


@dataclass(frozen=True)
class Outcomes:
    """Labels beside predictions.

    Attributes
    ----------
    labels : ndarray
        Each row's value, or its class's index.
    predicted : ndarray
        Its prediction for one unit of exposure, the positive class's probability, or a column of
        probabilities for each of many classes.
    weights, exposure : ndarray
        Both are positive. A model with no exposure has ones.
    deviance : Deviance
    """

    labels: Floats
    predicted: Floats
    weights: Floats
    exposure: Floats
    deviance: Deviance

    def of_rows(self, rows: NDArray[Any]) -> "Outcomes":
        """Those of some rows, by their indexes or by a mask."""
        arrays = self.labels, self.predicted, self.weights, self.exposure
        labels, predicted, weights, exposure = (each[rows] for each in arrays)
        return Outcomes(labels, predicted, weights, exposure, self.deviance)

    @cached_property
    def by_class(self) -> list["Outcomes"]:
        """Each of many classes against the rest. Any other model has just itself."""
        if self.predicted.ndim == 1:
            return [self]
        return [
            replace(self, labels=(self.labels == index) * 1.0, predicted=np.ascontiguousarray(each))
            for index, each in enumerate(self.predicted.T)
        ]

    @cached_property
    def volume(self) -> Floats:
        """How much each row counts in a mean per unit of exposure."""
        return self.weights * self.exposure

    def overall(self, name: str = "all") -> GroupOutcome:
        """All the rows as one group."""
        return self._outcome(name, len(self.labels), self._totals)

    def in_groups(self, groups: Groups) -> list[GroupOutcome | None]:
        """The outcome of each group, or `None` for one with no rows."""
        count = len(groups.names)
        sums = np.array([np.bincount(groups.places, each, count) for each in self._addends])
        rows = np.bincount(groups.places, minlength=count).tolist()
        return [
            self._outcome(name, size, totals) if size else None
            for name, size, totals in zip(groups.names, rows, sums.T.tolist(), strict=True)
        ]

    @cached_property
    def _addends(self) -> list[Floats]:
        """What each row adds to the sums that a group's figures are made from."""
        volume, power = self.volume, self.deviance.power
        actual, expected = self.weights * self.labels, volume * self.predicted
        gap = actual - expected
        # A group may be off by a constant under squared error, and by a factor under the others.
        unit = volume if power == 0 else expected
        usual = volume * self.weights * (self.predicted**power if power else self.exposure)
        return [volume, actual, expected, gap * gap, gap * unit, unit * unit, usual]

    @cached_property
    def _totals(self) -> list[float]:
        return [float(each.sum()) for each in self._addends]

    def _variance(self, sums: list[float]) -> float:
        """Of a group's actual total: the squared gaps that are left once it is in balance."""
        volume, actual, expected, gaps, products, units, _ = sums
        unit = volume if self.deviance.power == 0 else expected
        off = (actual - expected) / unit if unit else 0.0
        variance = gaps - 2 * off * products + off * off * units
        return variance if variance > 1e-12 * gaps else 0.0

    def _outcome(self, name: str, rows: int, sums: list[float]) -> GroupOutcome:
        (volume, total, expected, *_, usual), variance = sums, self._variance(sums)
        mean, expected, power = total / volume, expected / volume, self.deviance.power
        # A few rows may happen to have small gaps, so they lean on the variance that is usual.
        lean = _PRIOR_ROWS / (rows + _PRIOR_ROWS)
        if power is None:
            variance += lean * (mean * (1 - mean) * usual - variance)
            actual = share_estimate(mean, variance / volume**2, volume**2 / usual)
        elif power == 0:
            reach = student(max(volume**2 / usual, min(rows, 2))) * math.sqrt(variance) / volume
            actual = Estimate(mean, mean - reach, mean + reach)
        else:
            dispersion = self._variance(self._totals) / (self._totals[-1] or 1.0)
            # With no event in any row there is nothing to go by but a count's own variance.
            usual *= dispersion or 1.0
            event = usual / (expected * volume) if expected else 0.0
            usual *= (mean / expected) ** power if expected else 0.0
            variance += lean * (usual - variance)
            actual = total_estimate(total, variance, usual, event).scaled(1 / volume)
        ratio = actual.scaled(1 / expected) if expected > 0 else Estimate(math.nan)
        return GroupOutcome(name, rows, volume / self._totals[0], actual, expected, ratio)
