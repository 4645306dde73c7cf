"""From the bags' values in a feature's bins to curves that are plain to read."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.engine.boosting.bins import COVERAGE, Bins, NumberBins

# Neighbouring bins become one step while they lie within this many standard errors.
_ALIKE = 0.3


@dataclass(frozen=True)
class BinnedCurves:
    """A feature's values by region and bin, with their standard errors and their rows' weights.

    After the bins' own columns comes one for the rows in no region, and one for an unseen level.
    """

    bins: Bins
    values: Floats
    errors: Floats
    weights: Floats

    @classmethod
    def of(
        cls, bins: Bins, bagged: Floats, variances: Floats, weights: Floats, direction: int
    ) -> "BinnedCurves":
        """Average the `bagged` values, which are by region, bin and bag, and tidy them."""
        centred = bagged - np.einsum("rbg,rb->g", bagged, weights / weights.sum())
        # Each bag leaves out an eighth of the rows, so this is the jackknife. Unlike the
        # smoother's own variance, it includes the doubt as to which feature an effect belongs to.
        errors = np.sqrt(np.maximum(variances, 7 * centred.var(axis=2)))
        values, ordered = bagged.mean(axis=2), slice(len(bins.positions))
        for y, error, weight in zip(values, errors, weights, strict=True):
            if direction:
                # Rounding in float32 may have left steps of a few units in the last place.
                y[ordered] = direction * np.maximum.accumulate(direction * y[ordered])
            if isinstance(bins, NumberBins) and weight[ordered].any():
                y[ordered], error[ordered] = _steps(
                    y[ordered], error[ordered], weight[ordered], bins.is_discrete
                )
        own = weights[:, :-1]
        unseen = (values[:, :-1] * own).sum(axis=1) / np.maximum(own.sum(axis=1), 1e-300)
        errors, weights = (np.pad(table, ((0, 0), (0, 1))) for table in (errors, weights))
        return cls(bins, np.column_stack([values, unseen]), errors, weights)

    @property
    def mean(self) -> float:
        return float(np.sum(self.values * self.weights) / self.weights.sum())

    @property
    def has_fallback(self) -> bool:
        """Whether any row lies in no region."""
        return bool(self.weights[0, -2])

    def scaled(self, factor: float) -> "BinnedCurves":
        return replace(self, values=self.values * factor, errors=self.errors * factor)

    def centred(self) -> "BinnedCurves":
        return replace(self, values=self.values - self.mean)

    def curves(self) -> list[Curve]:
        """Each region's curve, and then the fallback."""
        reach = NormalDist().inv_cdf((1 + COVERAGE) / 2)
        curves = [
            self.bins.curve(y[:-2], reach * error[:-2], float(y[-1]))
            for y, error in zip(self.values, self.errors, strict=True)
        ]
        return [*curves, Curve.constant(self.values[0, -2] if self.has_fallback else 0.0)]


def _steps(y: Floats, errors: Floats, weights: Floats, is_discrete: bool) -> tuple[Floats, Floats]:
    """The values and errors of ordered bins, once those that cannot be told apart are merged.

    The curve is flat beyond the first and the last bin that has rows.
    """
    first, last = np.flatnonzero(weights)[[0, -1]].tolist()
    inside, places = slice(first, last + 1), np.clip(np.arange(len(y)), first, last) - first
    y, errors, weights = y[inside], errors[inside], weights[inside] + 1e-9
    starts, low, high, room = [0], y[0], y[0], _ALIKE * errors[0]
    for index, (value, own) in enumerate(zip(y.tolist(), (_ALIKE * errors).tolist(), strict=True)):
        low, high, room = min(low, value), max(high, value), min(room, own)
        if high - low > room:
            starts.append(index)
            low, high, room = value, value, own
    sizes = np.diff([*starts, len(y)])

    def averaged(values: Floats) -> Floats:
        means = np.add.reduceat(values * weights, starts) / np.add.reduceat(weights, starts)
        return np.repeat(means, sizes)

    merged = averaged(y)
    # The true curve also moves within a bin of many values, by about the smaller step beside it.
    rises = np.abs(np.diff(y, prepend=y[0], append=y[-1]))
    within = 0.0 if is_discrete else np.minimum(rises[:-1], rises[1:]) ** 2 / 12
    errors = np.sqrt(averaged(errors**2 + within + (merged - y) ** 2))
    return merged[places], errors[places]
