"""Checking what a user gives to a model beside its rows: weights, groups and a calibrator."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from calm_service.calibration.events import numbers
from calm_service.calibration.table import CalibrationTable, Calibrator, check_is_calibrator
from calm_service.data.columns import match_names
from calm_service.definition.arrays import Floats
from calm_service.definition.definition import ReasonGroup
from calm_service.errors import InputError, InputWarning, ModelError, quoted
from calm_service.scoring.predictor import Predictor


def row_shares(rows: int, weights: ArrayLike | None) -> Floats:
    """Each row's share of the total weight."""
    if not rows:
        raise InputError("there are no rows to measure against")
    if weights is None:
        return np.full(rows, 1 / rows)
    given = numbers(weights, "weights")
    if len(given) != rows:
        raise InputError(f"there are {len(given)} weights for {rows} rows")
    if (is_bad := ~np.isfinite(given) | (given < 0)).any():
        row = int(is_bad.argmax())
        raise InputError(f"a weight must be finite and not negative, but is {given[row]:g}", row)
    if not given.any():
        raise InputError("every weight is zero")
    scaled = given / given.max()
    return np.asarray(scaled / scaled.sum())


def reason_groups(
    groups: Mapping[str, Iterable[str]], features: Sequence[str]
) -> tuple[ReasonGroup, ...]:
    """The groups, with their features matched by name."""
    found, owners = [], dict[int, str]()
    for name, members in groups.items():
        names = [members] if isinstance(members, str) else list(dict.fromkeys(members))
        if not isinstance(name, str) or not names or not all(isinstance(n, str) for n in names):
            raise ModelError(f"the reason group {quoted(name)} needs a name and features' names")
        try:
            indexes = match_names(features, names)
        except InputError as error:
            raise ModelError(f"in the reason group {quoted(name)}, {error}") from None
        for j in indexes:
            if (owner := owners.setdefault(j, name)) != name:
                both = f"{quoted(owner)} and {quoted(name)}"
                raise ModelError(f"{quoted(features[j])} is in two reason groups, {both}")
        found.append(ReasonGroup(name, tuple(sorted(indexes))))
    return tuple(found)


def logit_columns(
    calibrator: Calibrator, classes: Sequence[Any] | None, columns: Sequence[str] | None
) -> Sequence[str]:
    """The inputs of a calibrator alone that has a logit for each class. Any other has none."""
    check_is_calibrator(calibrator)
    if (table := calibrator.table()).link == "log":
        raise ModelError("a calibrator of counts or amounts needs its model: use with_calibrator")
    if table.link == "logit":
        if classes is not None or columns is not None:
            raise ModelError("classes and columns are for a calibrator with a logit for each class")
        return ()
    for name, given in (("classes", classes), ("columns", columns)):
        if given is not None and len(given) != table.outputs:
            raise ModelError(
                f"the calibrator has {table.outputs} classes, but {name} has {len(given)}"
            )
    if columns is not None:
        return tuple(columns)
    return [f"logit_{label}" for label in (range(table.outputs) if classes is None else classes)]


def warn_of_foreign_categories(predictor: Predictor) -> None:
    """Warn of a calibrator that was fitted on another column, or on its feature's codes."""
    categories = () if predictor.calibrator is None else predictor.calibrator.table().categories
    for feature in predictor.definition.schema:
        if categories and feature.levels and feature.name == predictor.calibrate_by:
            # Each category's calibration is made to differ from the pooled one, which is 0.5.
            marks = np.append(np.ones(len(categories)), 0.0)
            probe = CalibrationTable(categories, np.zeros(len(marks)), marks)
            if (probe.apply(np.zeros(len(feature.levels)), feature.levels) == 0.5).all():
                message = (
                    f"none of the calibrator's categories, such as {quoted(categories[0])}, is a "
                    f"level of {quoted(feature.name)}, so every row takes the pooled calibration"
                )
                warnings.warn(message, InputWarning, stacklevel=3)
