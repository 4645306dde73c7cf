"""A fit's target and weights, checked once."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service.engine.fitters import Task
from calm_service.errors import InputError, quoted
from calm_service.extras import needs_extra
from calm_service.model.arrays import Floats

with needs_extra("fit"):
    import pandas as pd
    from sklearn.utils import column_or_1d

# Squares of anything larger, summed over the rows, could overflow.
LARGEST = 1e140


@dataclass(frozen=True, eq=False)
class Target:
    """`values` are finite numbers; when classifying, each row's position in the two `classes`."""

    values: Floats
    classes: NDArray[Any] | None = None
    name: str | None = None

    @classmethod
    def read(cls, y: Any, task: Task, rows: int, name: str | None = None) -> "Target":
        if y is None:
            raise InputError("fitting requires y to be passed, but the target y is None")
        own = getattr(y, "name", None)
        name = name or (own if isinstance(own, str) and own else None)
        called = f"the target {quoted(name or 'y')}"
        if isinstance(y, list | tuple):
            # NumPy would turn a NaN among text into the label "nan".
            y = np.array(y, dtype=object)
        try:
            labels = column_or_1d(np.asarray(y), warn=True)
        except ValueError as error:
            raise InputError(f"{called}: {error}", column=name) from None
        if len(labels) != rows:
            raise InputError(f"X has {rows} rows, but {called} has {len(labels)}")
        missing = pd.Series(labels).isna().to_numpy() | pd.Series(labels).isin([""]).to_numpy()
        if np.ma.isMaskedArray(y):
            missing |= np.ma.getmaskarray(y).reshape(-1)
        if missing.any():
            count = f"{missing.sum():,} of {rows:,} rows"
            raise InputError(f"{called} is missing, as in {count}", int(missing.argmax()), name)
        if labels.dtype == object:
            labels = np.asarray(pd.Series(labels).infer_objects())
        if task == "regression":
            return cls(_numbers(labels, called, name), None, name)
        if labels.dtype.kind == "f":
            _numbers(labels, called, name)
        values, classes = pd.factorize(labels, sort=True)
        if len(classes) == 1:
            raise InputError(
                f"{called} has one class, {quoted(classes[0])}; a classifier needs two"
            )
        if len(classes) > 2:
            shown = ", ".join(map(quoted, classes[:4])) + ", …" * (len(classes) > 4)
            fractions = labels.dtype.kind == "f" and (labels % 1 != 0).any()
            raise InputError(
                f"{called} has {len(classes):,} classes ({shown}). "
                "Only binary classification is supported."
                + " For a continuous target, fit a regressor."
                * bool(fractions)
            )
        return cls(values.astype(np.float64), np.asarray(classes, dtype=labels.dtype), name)

    def for_fitting(self) -> NDArray[Any]:
        """A copy for another's `fit`, which expects classes to be integers."""
        return self.values.astype(np.float64 if self.classes is None else np.int64)

    def take(self, rows: NDArray[Any]) -> "Target":
        values = self.values[rows]
        if self.classes is not None and values.min() == values.max():
            raise InputError(
                f"the target {quoted(self.name or 'y')} has one class among the rows with weight"
            )
        return replace(self, values=values)


def read_weights(sample_weight: ArrayLike, rows: int) -> Floats:
    """Weights that average 1 over the rows that have any."""
    try:
        weights = np.asarray(sample_weight, dtype=np.float64)
    except ValueError as error:
        raise InputError(f"sample_weight must be numbers: {error}") from None
    if weights.ndim == 0:
        weights = np.full(rows, weights)
    if weights.shape != (rows,):
        raise InputError(f"sample_weight must have the shape ({rows},), not {weights.shape}")
    bad = ~(np.isfinite(weights) & (weights >= 0))
    if bad.any():
        row = int(bad.argmax())
        raise InputError(f"sample_weight must be finite and not negative: {weights[row]}", row)
    if not weights.any():
        raise InputError("every sample_weight is zero")
    weights = weights / weights.max()
    return weights / weights[weights > 0].mean()  # type: ignore[no-any-return]


def _numbers(labels: NDArray[Any], called: str, name: str | None) -> Floats:
    # pandas would count their ticks, in whatever unit they happen to be stored.
    if pd.Series(labels).dtype.kind in "mM":
        raise InputError(f"{called} holds dates or durations: turn them into numbers", column=name)
    values = np.asarray(pd.to_numeric(labels, errors="coerce"), dtype=np.float64)
    bad = ~(np.abs(values) < LARGEST)
    if bad.any():
        row = int(bad.argmax())
        wanted = "a number" if np.isnan(values[row]) else f"a finite number below {LARGEST:g}"
        raise InputError(f"{called} needs {wanted}, but is {quoted(labels[row])}", row, name)
    return values
