"""A fit's target, checked once."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.data.columns import folded
from calm_service.definition.arrays import Booleans, Floats
from calm_service.engine.data.roles import RoleColumn
from calm_service.errors import InputError, InputWarning, quoted
from calm_service.extras import needs_extra

with needs_extra("fit"):
    import pandas as pd
    from sklearn.utils import column_or_1d

Task: TypeAlias = Literal["regression", "classification"]

# Squares of anything larger, summed over the rows, could overflow.
LARGEST = 1e140
# Offsets that lie further apart than this are no logarithms, nor log-odds.
_WIDEST_OFFSETS = 60
# With more labels than this, the classes must have a few rows each on average.
_MANY_CLASSES, _ROWS_A_CLASS = 50, 3


@dataclass(frozen=True, eq=False)
class TargetColumn:
    """`values` are finite numbers; when classifying, each row's position in `classes`.

    Under a log link, `power` is that of the Tweedie loss: 1 for Poisson's and 2 for the Gamma.
    """

    values: Floats
    classes: NDArray[Any] | None = None
    name: str | None = None
    power: float | None = None
    offset: RoleColumn | None = None
    exposure: RoleColumn | None = None

    @classmethod
    def read(
        cls, y: Any, task: Task, rows: int, name: str | None = None, power: float | None = None
    ) -> "TargetColumn":
        """Check that `y` has a number or a label for each of `rows`. `name` overrules its own."""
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
            return cls(_numbers(labels, called, name), None, name, power)
        if labels.dtype.kind == "f":
            _numbers(labels, called, name)
        values, classes = pd.factorize(labels, sort=True)
        if len(classes) == 1:
            raise InputError(
                f"{called} has one class, {quoted(classes[0])}; a classifier needs two"
            )
        if len(classes) > 2:
            _check_many_classes(values, classes, called, name)
        return cls(values.astype(np.float64), np.asarray(classes, dtype=labels.dtype), name)

    @property
    def outputs(self) -> int:
        """How many scores a row has: one, or one for each of more than two classes."""
        return 1 if self.classes is None or len(self.classes) == 2 else len(self.classes)

    @property
    def speciality(self) -> str:
        """What there is to this target that only the native booster can fit. It may be empty."""
        if self.power is not None:
            return "a log link"
        return "an offset" if self.offset else "more than two classes" if self.outputs > 1 else ""

    @cached_property
    def offsets(self) -> Floats | None:
        """What is added to each row's score: its offset, and the logarithm of its exposure."""
        parts = [self.offset.values] if self.offset else []
        parts += [np.log(self.exposure.values)] if self.exposure else []
        return np.sum(parts, axis=0) if parts else None

    def as_fitted(self, weights: Floats | None) -> tuple[Floats, Floats | None]:
        """Values and weights that have the same loss with no exposure or offset.

        A classifier's offset cannot be folded in like that, and stays to be added.
        """
        y = self.values
        if self.power is None:
            return y - self.offset.values if self.offset and self.classes is None else y, weights
        if self.offsets is None:
            return y, weights
        sizes = np.exp(self.offsets - self.offsets.max())
        weights = np.ones(len(y)) if weights is None else weights
        if self.exposure:
            weights = weights * (self.exposure.values / self.exposure.values.max())
        if self.offset:
            offset = self.offset.values
            weights = weights * np.exp((2 - self.power) * (offset - offset.max()))
        # The rates are right up to one factor, which the intercept takes when it is balanced.
        return y / sizes, weights

    def usable_rows(self, weighted: Booleans) -> Booleans:
        """The `weighted` rows, less those with no exposure and no claim. A bad one is refused."""
        y, called = self.values, f"the target {quoted(self.name or 'y')}"

        def refuse(bad: Booleans, values: Floats, subject: str, name: str | None, why: str) -> None:
            if (bad := bad & weighted).any():
                row, count = int(bad.argmax()), np.count_nonzero(bad)
                value = "missing" if np.isnan(values[row]) else f"{values[row]:g}"
                others = f" (one of {count:,} such rows)" if count > 1 else ""
                raise InputError(f"{subject} is {value}{others}, but {why}", row, name)

        if self.power is not None:
            refuse(y < 0, y, called, self.name, "a count or an amount cannot be negative")
        if self.exposure:
            name, sizes = self.exposure.name, self.exposure.values
            subject, is_size = f"the exposure {quoted(name)}", (sizes >= 0) & (sizes < LARGEST)
            refuse(~is_size, sizes, subject, name, "must be a finite number, and not negative")
            why = f"{called} is not: a claim needs an exposure"
            refuse((sizes < 1 / LARGEST) & (y > 0), sizes, subject, name, why)
            weighted = weighted & (sizes >= 1 / LARGEST)
        if self.power == 2:
            why = 'the Gamma loss needs amounts above 0; the loss "tweedie" allows zeros'
            refuse(y == 0, y, called, self.name, why)
        if self.power is not None and not y[weighted].any():
            raise InputError(f"{called} is 0 in every row, so it has no rate", column=self.name)
        if self.offset:
            name, shifts = self.offset.name, self.offset.values
            subject = f"the offset {quoted(name)}"
            if self.outputs > 1:
                reason = "would move all classes alike: it is for two classes, or for a regressor"
                raise InputError(f"{subject} {reason}", column=name)
            refuse(~(np.abs(shifts) < LARGEST), shifts, subject, name, "must be a finite number")
            if self.power is not None or self.classes is not None:
                scale = "log-odds" if self.power is None else "a logarithm"
                middle = np.median(shifts[weighted])
                is_far = np.abs(shifts - middle) > _WIDEST_OFFSETS / 2
                why = f"is added to the score, so must be {scale}; its median is {middle:g}"
                refuse(is_far, shifts, subject, name, why)
        return weighted

    def take(self, rows: NDArray[Any]) -> "TargetColumn":
        """The target of some rows, which must still have two classes."""
        values = self.values[rows]
        if self.classes is not None and values.min() == values.max():
            raise InputError(
                f"the target {quoted(self.name or 'y')} has one class among the rows with weight"
            )
        offset, exposure = (role and role.take(rows) for role in (self.offset, self.exposure))
        return replace(self, values=values, offset=offset, exposure=exposure)


def _check_many_classes(
    values: NDArray[np.intp], classes: NDArray[Any], called: str, name: str | None
) -> None:
    """Refuse labels that are amounts or ids, and warn of those that look like slips."""
    shown = ", ".join(map(quoted, classes[:4])) + ", …" * (len(classes) > 4)
    found = f"{called} has {len(classes):,} classes ({shown})"
    if classes.dtype.kind == "f" and (classes % 1 != 0).any():
        raise InputError(f"{found}. For a continuous target, fit a regressor.", column=name)
    if len(classes) > max(_MANY_CLASSES, len(values) / _ROWS_A_CLASS):
        reason = f"in {len(values):,} rows, like ids or amounts. For amounts, fit a regressor."
        raise InputError(f"{found} {reason}", column=name)
    spellings: dict[str, int] = {}
    for place in np.argsort(-np.bincount(values), kind="stable").tolist():
        word = folded(str(classes[place]))
        first = classes[spellings.setdefault(word, place)]
        # Single letters that differ in case are codes.
        if spellings[word] != place and (len(word) > 1 or first.strip() == classes[place].strip()):
            reason = (
                f"is {quoted(classes[place])} here and {quoted(first)} elsewhere: spell it one way"
            )
            raise InputError(f"{called} {reason}", int((values == place).argmax()), name)
    if len(lone := np.flatnonzero(np.bincount(values) == 1)) and len(values) > _MANY_CLASSES:
        reason = f"{called} is {quoted(classes[lone[0]])} in this row alone, which makes a class"
        # The warning carries an error, so that the command line can name the file's own row.
        row = int((values == lone[0]).argmax())
        warnings.warn(InputWarning(InputError(reason, row, name)), stacklevel=2)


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
