"""A calibrator as a model holds it: a private copy, and the column that it reads."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np

from calm_service import _kernels
from calm_service.calibration.table import CalibrationTable, Calibrator
from calm_service.errors import InputWarning, ModelError, quoted
from calm_service.model.schema import Feature, Level
from calm_service.tables.columns import folded, match_names


def attach(
    calibrator: Calibrator, by: str | None, names: tuple[str, ...]
) -> tuple[Calibrator, _kernels.Calibrator, tuple[str, ...], int | None]:
    """The copy, its compiled form, the inputs' names, and the category's index among them.

    `by` matches one of the features' `names`, or else is a further input.
    """
    if isinstance(calibrator, type) or not hasattr(calibrator, "_table"):
        raise ModelError(f"expected a calibrator, such as CategoryCalibrator(), not {calibrator!r}")
    kept = copy.deepcopy(calibrator)
    table = kept._table()
    if by is None:
        if table.categories:
            raise ModelError("the calibrator has categories, so name their column with `by`")
        return kept, table.kernel, names, None
    if not isinstance(by, str):
        raise ModelError(f"`by` must be a column's name, but is a {type(by).__name__}")
    if folded(by) not in map(folded, names):
        names = (*names, by)
    return kept, table.kernel, names, match_names(names, [by])[0]


def check_categories(categories: Sequence[Level], feature: Feature) -> None:
    """Warn of a calibrator that was fitted on another column, or on this one's codes."""
    if categories and feature.levels:
        # Each category's calibration is made to differ from the pooled one, which is 0.5.
        marks = np.append(np.ones(len(categories)), 0.0)
        probe = CalibrationTable(categories, np.zeros(len(marks)), marks)
        if (probe.apply(np.zeros(len(feature.levels)), feature.levels) == 0.5).all():
            message = (
                f"none of the calibrator's categories, such as {quoted(categories[0])}, is a level "
                f"of {quoted(feature.name)}, so every row takes the pooled calibration"
            )
            warnings.warn(message, InputWarning, stacklevel=3)
