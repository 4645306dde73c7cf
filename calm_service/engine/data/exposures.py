"""Two slips that would skew every rate: a wild exposure, and an exposure given as the offset."""

import warnings

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.engine.data.targets import TargetColumn
from calm_service.engine.data.wild import GAP, largest_ordinary
from calm_service.errors import InputError, InputWarning, quoted

# A lack of claims shows nothing unless so many of them were to be expected.
_LEAST_CLAIMS = 10
# An offset's logarithm fits clearly better if it saves this much deviance, in units of the noise.
_CLEARLY = 25


def check_exposure(target: TargetColumn, weights: Floats, rows: NDArray[np.intp]) -> None:
    """Refuse an exposure that dwarfs the others with no claims to match, like days among years.

    `rows` has the number that each row has in the user's table.
    """
    if target.exposure is None:
        return
    y, name, sizes = target.values, target.exposure.name, target.exposure.values
    if (usual := sizes <= largest_ordinary(sizes)).all():
        return
    # An offset may account for a low rate.
    assert target.offsets is not None
    shares = np.exp(target.offsets - target.offsets[usual].max())
    shares /= weights[usual] @ shares[usual]
    expected, claims = (shares * (weights @ (own * usual)) for own in (y, y > 0))
    if (wild := ~usual & (claims >= _LEAST_CLAIMS) & (GAP * y < expected)).any():
        row = int(wild.argmax())
        reason = (
            f"the exposure {quoted(name)} is {sizes[row]:g}, where the usual are up to "
            f"{sizes[usual].max():g}, and the target is {y[row]:g} for an expected "
            f"{expected[row]:.3g}. It would lower every rate: mend it, or leave the row out"
        )
        raise InputError(reason, int(rows[row]), name)


def check_offset(target: TargetColumn, weights: Floats) -> None:
    """Warn of an offset under a log link that seems not to be a logarithm."""
    if target.offset is None or target.offsets is None or target.power is None:
        return
    name, values = target.offset.name, target.offset.values
    if values.min() < 0 or values.min() == values.max():
        return
    y, logged = target.values, np.log(values.clip(values.max() * 1e-6))

    def fit(offsets: Floats) -> tuple[float, float]:
        """The Poisson deviance of one rate, less a constant, and its dispersion."""
        means = np.exp(offsets - offsets.max())
        means *= (weights @ y) / (weights @ means)
        noise = np.sum(np.square(weights * (y - means))) / (weights @ y)
        return float(-2 * weights @ (y * np.log(means))), float(noise)

    (as_given, _), (as_logged, noise) = fit(target.offsets), fit(target.offsets - values + logged)
    # Shares of a year end at exactly 1, as the logarithm of no round factor does.
    if values.max() == 1 or as_given - as_logged > _CLEARLY * noise:
        reason = (
            f"the offset {quoted(name)} looks like a size, but is added to the prediction's "
            "logarithm. If it is to multiply the prediction, give it as the exposure"
        )
        warnings.warn(reason, InputWarning, stacklevel=2)
