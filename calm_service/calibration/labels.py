"""From a column of outcomes to labels."""

from typing import Any

import numpy as np

from calm_service.calibration.categories import distinct_values
from calm_service.calibration.events import flat
from calm_service.errors import InputError, quoted
from calm_service.model.arrays import Floats
from calm_service.model.schema import Feature, Level
from calm_service.tables.coding import encode


def binary_labels(column: Any, classes: tuple[Level, ...], name: str) -> Floats:
    """0 where `column` holds the first of the two `classes`, and 1 where it holds the second."""
    feature = Feature(name, tuple(classes))
    column = flat(column)
    coded = encode({name: column}, (feature,))[:, 0]
    if not (known := np.isfinite(coded)).all():
        row = int(known.argmin())
        values, indices = distinct_values(column)
        found = "missing" if np.isnan(coded[row]) else quoted(values[indices[row]])
        expected = " or ".join(map(quoted, classes))
        raise InputError(f"{quoted(name)} must be {expected}, but is {found}", row, name)
    labels: Floats = (coded == feature.codes[1]).astype(np.float64)
    return labels
