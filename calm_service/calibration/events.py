"""Labelled logits, checked once and made ready for the kernels."""

import math
import sys
from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.calibration.categories import Categories, is_text_list
from calm_service.data.coding import encode
from calm_service.definition.arrays import Booleans, Floats
from calm_service.definition.schema import Feature
from calm_service.errors import InputError

MAX_WEIGHT = 1e9
TWO_CLASSES_ONLY = (
    "streaming and anchor calibrators, and so feedback, take one logit a row, for two classes; "
    "calibrate many classes, counts and amounts in one batch, with CategoryCalibrator"
)


@dataclass(frozen=True, eq=False)
class Events:
    """Contiguous arrays of one length. Codes count categories from 1; 0 is for none.

    For many classes `logits` has a column for each, and a label is a class's index.
    """

    codes: NDArray[np.uint32]
    logits: Floats
    labels: Floats
    weights: Floats

    def __getitem__(self, rows: Any) -> "Events":
        return Events(self.codes[rows], self.logits[rows], self.labels[rows], self.weights[rows])

    @classmethod
    def joined(cls, parts: Sequence["Events"]) -> "Events":
        """One or more `parts`, end to end."""
        if len(parts) == 1:
            return parts[0]
        return cls(
            *(np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0]))
        )


def read_events(
    known: Categories, logits: Any, labels: Any, category: Any, weights: Any
) -> tuple[Events, Categories]:
    """The events, and `known` followed by the categories that they bring."""
    if has_class_axis(logits, labels):
        raise InputError(TWO_CLASSES_ONLY, column="logit")
    logits, labels = numbers(logits, "logit"), numbers(labels, "label")
    weights = row_weights(weights, logits, labels)
    require(np.isfinite(logits), logits, "logit", "a finite number")
    require((labels >= 0) & (labels <= 1), labels, "label", "from 0 to 1")
    codes, categories = category_codes(known, category, len(logits))
    return Events(codes, logits, labels, weights), categories


def category_codes(
    known: Categories, category: Any, rows: int
) -> tuple[NDArray[np.uint32], Categories]:
    """Each row's code, and `known` followed by the categories that the rows bring."""
    column = category_column(category, rows)
    return (np.zeros(rows, np.uint32), known) if column is None else known.extended(column)


def has_class_axis(logits: Any, labels: Any) -> bool:
    """Whether `logits` have a last axis more than `labels` do, with a logit for each class."""
    shape = shape_of(logits)
    if len(shape) < 2 or shape[-1] < 2:
        return False
    of_labels = shape_of(labels)
    return of_labels == shape[:-1] or math.prod(of_labels) != math.prod(shape)


def shape_of(values: Any) -> tuple[int, ...]:
    """The shape of an array, tensor, frame or nested list, which is not copied to find it."""
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if isinstance(values, list | tuple) and values:
        return len(values), *shape_of(values[0])
    return (len(values),) if isinstance(values, Sized) and not isinstance(values, str) else ()


def class_logits(logits: Any) -> Floats:
    """Logits whose last axis is the class, as a matrix with a row for each case."""
    shape = shape_of(logits)
    if isinstance(logits, list | tuple) and len(set(map(shape_of, logits))) > 1:
        odd = next(i for i, each in enumerate(logits) if shape_of(each) != shape[1:])
        raise InputError(f"every row needs {shape[-1]} logits, as the first has", odd, "logit")
    try:
        is_frame = not (isinstance(logits, list | tuple) or is_tensor(logits))
        cells = numbers(np.asarray(logits) if is_frame else logits, "logit")
        matrix = cells.reshape(math.prod(shape[:-1]), shape[-1])
    except InputError as error:
        row = None if error.row is None else error.row // shape[-1]
        raise InputError(error.reason, row, "logit") from None
    lowest = matrix.min(axis=1)
    require(~np.isnan(lowest), lowest, "logit", "a number")
    # Logits seldom do this in one row, unless they were typed as an example.
    if len(matrix) > 2 and lowest.min() >= 0 and np.abs(matrix.sum(axis=1) - 1).max() < 0.02:
        raise InputError(
            "these are probabilities, not logits, since each row adds up to 1: "
            "give their logarithms, here and when scoring",
            column="logit",
        )
    return matrix


def as_evidence(weights: Floats) -> Floats:
    """Sampling weights, scaled to add up to the number of equal rows that they are worth."""
    scaled = weights / weights.max()
    return np.asarray(scaled * (scaled.sum() / (scaled @ scaled)))


def row_weights(weights: Any, logits: Floats, labels: Floats) -> Floats:
    """Each row's weight, which is 1 by default. All three must be of one length."""
    values = np.ones(len(logits)) if weights is None else read_weights(weights, "weight")
    check_lengths(logits, labels=labels, weights=values)
    return values


def read_weights(values: Any, column: str) -> Floats:
    """`values` as weights. An error names their `column`."""
    weights = numbers(values, column)
    try:
        require((weights >= 0) & (weights <= MAX_WEIGHT), weights, "weight", "from 0 to 1e9")
    except InputError as error:
        raise InputError(error.reason, error.row, column) from None
    return weights


def is_tensor(values: object) -> bool:
    """Whether `values` is a torch tensor."""
    # Whoever holds a tensor has imported torch.
    return isinstance(values, getattr(sys.modules.get("torch"), "Tensor", ()))


def flat(values: Any) -> Any:
    """One column, from any shape of array, tensor or list."""
    if is_tensor(values):
        values = values.detach().cpu()
        values = (values.double() if values.is_floating_point() else values).numpy()
    elif isinstance(values, list | tuple | range):
        values = np.array(values, dtype=object)
    elif np.isscalar(values) or getattr(values, "ndim", 1) != 1:
        values = np.asarray(values)
    return values.reshape(-1) if isinstance(values, np.ndarray) else values


def numbers(values: Any, name: str) -> Floats:
    """`values` as one contiguous column of float64. An error calls it `name`."""
    values = flat(values)
    if type(values) is not np.ndarray or values.dtype.kind not in "fiub":
        values = encode({name: values}, (Feature(name),))[:, 0]
    return np.require(values, np.float64, ["C", "A"])


def category_column(category: Any, rows: int) -> Any:
    """A category for each row, or `None` for none. A single value stands for every row."""
    if category is None:
        return None
    if np.isscalar(category):
        return pa.repeat(category, rows)
    category = category if is_text_list(category) else flat(category)
    check_lengths(range(rows), categories=category)
    return category


def check_lengths(logits: Any, **others: Any) -> None:
    """Refuse any of `others` that is not as long as `logits`."""
    for name, values in others.items():
        if len(values) != len(logits):
            raise InputError(f"there are {len(logits)} logits, but {len(values)} {name}")


def require(holds: Booleans, values: Floats, name: str, expected: str) -> None:
    """Refuse the first of `values` for which `holds` is false."""
    if not holds.all():
        row = int(holds.argmin())
        found = "missing or NaN" if np.isnan(values[row]) else values[row]
        article = "an" if name[0] in "aeiou" else "a"
        raise InputError(f"{article} {name} must be {expected}, but is {found}", row, name)
