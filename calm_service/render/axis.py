"""Where a number falls along a chart's axis."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from calm_service.definition.arrays import Floats


@dataclass(frozen=True)
class Axis:
    """An axis from `lo` to `hi`. Values more than `scale` from `centre` are compressed."""

    lo: float
    hi: float
    centre: float = 0.0
    scale: float | None = None

    @classmethod
    def around(cls, values: ArrayLike, margin: float = 0.0) -> "Axis":
        """Make an even axis that holds `values`, neither too narrow nor too wide for float64."""
        lo, hi = np.clip([np.min(values), np.max(values)], -1e300, 1e300).tolist()
        is_point = math.isclose(lo, hi, rel_tol=1e-13, abs_tol=1e-300)
        extra = max(abs(lo), 1.0) / 2 if is_point else (hi - lo) * margin
        return cls(lo - extra, hi + extra)

    @classmethod
    def of_shares(cls, values: ArrayLike) -> "Axis":
        """Make an axis from 0 to 1, or only to the largest of `values` if they are all small."""
        top = float(np.max(values))
        top = top if 0 < top <= 0.5 else 1.0
        return cls(-0.03 * top, 1.03 * top)

    def spreading(self, knots: Floats) -> "Axis":
        """Compress this axis if a long tail would leave most of a curve's knots in a sliver."""
        if len(knots) < 8:
            return self
        first, lower, median, upper, last = np.quantile(knots, [0.1, 0.25, 0.5, 0.75, 0.9]).tolist()
        if lower == upper or not last - first < (self.hi - self.lo) / 5:
            return self
        return Axis(self.lo, self.hi, median, upper - lower)

    def padded(self, margin: float) -> "Axis":
        """Add this share of the axis's drawn length at each end."""
        lo, hi = self.value([-margin, 1 + margin]).tolist()
        return Axis(lo, hi, self.centre, self.scale)

    def position(self, values: ArrayLike) -> Floats:
        """Place values along the axis, from 0 at `lo` to 1 at `hi`."""
        lo, hi = self._stretched([self.lo, self.hi])
        return np.asarray((self._stretched(values) - lo) / (hi - lo))

    def value(self, positions: ArrayLike) -> Floats:
        """Read the values at some positions. This is the inverse of `position`."""
        lo, hi = self._stretched([self.lo, self.hi])
        stretched = np.asarray(lo + np.asarray(positions) * (hi - lo))
        return stretched if self.scale is None else self.centre + self.scale * np.sinh(stretched)

    def ticks(self, most: int = 5) -> tuple[list[float], list[str]]:
        """Choose round values and their labels. Long labels get fewer ticks."""
        values = self._round_values(most)
        for digits in range(3, 18):
            labels = [_short(value, digits) for value in values]
            if np.allclose([float(f"{v:.{digits}g}") for v in values], values, 1e-14, 0):
                break
        if most > 2 and sum(len(label) + 2 for label in labels) > 7 * most + 5:
            return self.ticks(most - 1)
        return values, labels

    def _round_values(self, most: int) -> list[float]:
        if self.scale is None:
            step = _round_step((self.hi - self.lo) / (most + 1))
            multiples = range(math.ceil(self.lo / step), math.floor(self.hi / step) + 1)
            return [multiple * step for multiple in multiples]
        # A compressed axis takes the roundest value near each of some evenly spaced places.
        places, reach = np.linspace(0, 1, most), 0.2 / (most - 1)
        starts, ends = (self.value(np.clip(places + d, 0, 1)).tolist() for d in (-reach, reach))
        starts[0], ends[-1] = self.lo, self.hi
        return [_roundest(start, end) for start, end in zip(starts, ends, strict=True)]

    def _stretched(self, values: ArrayLike) -> Floats:
        v = np.asarray(values, dtype=np.float64)
        return v if self.scale is None else np.arcsinh((v - self.centre) / self.scale)


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(m * power for m in (1, 2, 5, 10) if m * power >= least)


def _roundest(lo: float, hi: float) -> float:
    step = 10.0 ** math.ceil(math.log10(max(abs(lo), abs(hi))))
    while True:
        for unit in (step, step / 2):
            if (value := math.ceil(lo / unit) * unit) <= hi:
                return value
        step /= 10


def _short(value: float, digits: int) -> str:
    for size, suffix in ((1e12, None), (1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            if suffix is None:
                break
            return f"{value / (1e3 if suffix == 'k' else size):.{digits}g}{suffix}"
    return f"{value:z.{max(digits, 4)}g}"
