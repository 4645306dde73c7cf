"""A step curve as its ordinary steps, and the special values that override them."""

from collections.abc import Mapping

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.jumps import isolating, next_above


def ordinary_steps(curve: Curve) -> tuple[Floats, Floats]:
    """The cuts and values without the special values' steps, and with equal neighbours merged."""
    starts, ends = np.r_[-np.inf, curve.x], np.r_[curve.x, np.inf]
    is_code = np.isin(starts, curve.special + curve.unseen) & (ends == next_above(starts))
    return _merged(ends[~is_code][:-1], curve.y[~is_code])


def special_values(curve: Curve) -> dict[float, float]:
    """What the curve gives each of its special values, learned or not, in ascending order."""
    codes = sorted({*curve.special, *curve.unseen})
    return dict(zip(codes, curve(codes).tolist(), strict=True)) if codes else {}


def overridden(cuts: Floats, y: Floats, special: Mapping[float, float]) -> tuple[Floats, Floats]:
    """The `x` and `y` of those steps, with a step one float wide for each `special` value."""
    codes = np.array(list(special), dtype=np.float64)
    x = np.union1d(cuts, isolating(codes))
    values = y[np.searchsorted(cuts, np.r_[-np.inf, x], side="right")]
    values[np.searchsorted(x, codes) + 1] = list(special.values())
    return _merged(x, values)


def _merged(cuts: Floats, y: Floats) -> tuple[Floats, Floats]:
    changes = y[1:] != y[:-1]
    return cuts[changes], y[np.r_[True, changes]]
