"""Labelled logits, checked once and made ready for the kernels."""

import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.calibration.categories import Categories, is_text_list
from calm_service.errors import InputError, InputWarning
from calm_service.model.arrays import Booleans, Floats
from calm_service.model.schema import Feature
from calm_service.tables.coding import encode

MAX_WEIGHT = 1e9
# Fewer logits than this may well lie between 0 and 1 by chance.
_TELLING_ROWS = 50


@dataclass(frozen=True, eq=False)
class Events:
    """Contiguous arrays of one length. Codes count categories from 1; 0 is for none."""

    codes: NDArray[np.uint32]
    logits: Floats
    labels: Floats
    weights: Floats


def read_events(
    known: Categories, logits: Any, labels: Any, category: Any, weights: Any
) -> tuple[Events, Categories]:
    """The events, and `known` followed by the categories that they bring."""
    logits, labels = numbers(logits, "logit"), numbers(labels, "label")
    weights = np.ones(len(logits)) if weights is None else numbers(weights, "weight")
    category = category_column(category, len(logits))
    check_lengths(logits, labels=labels, weights=weights)
    require(np.isfinite(logits), logits, "logit", "a finite number")
    require((labels >= 0) & (labels <= 1), labels, "label", "from 0 to 1")
    require((weights >= 0) & (weights <= MAX_WEIGHT), weights, "weight", "from 0 to 1e9")
    if category is None:
        return Events(np.zeros(len(logits), np.uint32), logits, labels, weights), known
    codes, categories = known.extended(category)
    return Events(codes, logits, labels, weights), categories


def warn_of_probabilities(logits: Floats, stacklevel: int = 3) -> None:
    if len(logits) >= _TELLING_ROWS and 0 <= logits.min() < logits.max() <= 1:
        message = (
            "every logit is from 0 to 1: if they are probabilities, give log(p / (1 - p)), "
            "which for our models is Scores.score"
        )
        warnings.warn(message, InputWarning, stacklevel=stacklevel)


def is_tensor(values: object) -> bool:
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
    for name, values in others.items():
        if len(values) != len(logits):
            raise InputError(f"there are {len(logits)} logits, but {len(values)} {name}")


def require(holds: Booleans, values: Floats, name: str, expected: str) -> None:
    if not holds.all():
        row = int(holds.argmin())
        found = "missing or NaN" if np.isnan(values[row]) else values[row]
        raise InputError(f"a {name} must be {expected}, but is {found}", row, name)
