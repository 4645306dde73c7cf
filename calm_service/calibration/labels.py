"""From a column of outcomes to labels."""

from typing import Any

import numpy as np

from calm_service.calibration.categories import distinct_values
from calm_service.calibration.events import flat
from calm_service.data.coding import encode
from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Feature, Level
from calm_service.errors import InputError, quoted

_LISTED = 10


def class_indexes(column: Any, classes: tuple[Level, ...], name: str) -> Floats:
    """For each value of `column`, its place among `classes`."""
    feature = Feature(name, tuple(classes))
    column = flat(column)
    coded = encode({name: column}, (feature,))[:, 0]
    if not (known := np.isfinite(coded)).all():
        row = int(known.argmin())
        values, indices = distinct_values(column)
        found = "missing" if np.isnan(coded[row]) else quoted(values[indices[row]])
        *others, last = map(quoted, classes)
        expected = f"{', '.join(others[:_LISTED])}{', …' * (len(others) > _LISTED)} or {last}"
        raise InputError(f"{quoted(name)} must be {expected}, but is {found}", row, name)
    order = np.argsort(feature.codes)
    return order[np.searchsorted(feature.codes[order], coded)].astype(np.float64)
