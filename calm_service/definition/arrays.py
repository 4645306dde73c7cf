"""The array types that a model is made of."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.errors import ModelError

Floats: TypeAlias = NDArray[np.float64]
Booleans: TypeAlias = NDArray[np.bool_]


def frozen_floats(values: ArrayLike, what: str) -> Floats:
    """A read-only copy of finite, one-dimensional `values`."""
    try:
        array = np.array(values, dtype=np.float64)
    except (TypeError, ValueError, OverflowError) as error:
        raise ModelError(f"{what} must be numbers: {error}") from None
    if array.ndim != 1:
        raise ModelError(f"{what} must be one-dimensional, but has shape {array.shape}")
    if not np.isfinite(array).all():
        raise ModelError(f"{what} must be finite, but holds {array[~np.isfinite(array)][0]}")
    array.flags.writeable = False
    return array
