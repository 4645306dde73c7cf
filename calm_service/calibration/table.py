"""What every calibrator comes down to, and what the kernels apply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from calm_service import _kernels
from calm_service.errors import InputError, ModelError
from calm_service.model.arrays import Floats, frozen_floats
from calm_service.model.schema import Feature, Level
from calm_service.tables.buffers import as_source, pieces


@dataclass(frozen=True, eq=False)
class CalibrationTable:
    """`clip(sigmoid(slope · logit + bias))`, with a slope and a bias for each category.

    `slopes` and `biases` end with one more, for a category that is unseen or missing.
    """

    categories: Sequence[Level]
    slopes: Floats
    biases: Floats
    clip: tuple[float, float] = (0.0, 1.0)

    def __post_init__(self) -> None:
        for name in ("slopes", "biases"):
            values = vars(self)[name] = frozen_floats(getattr(self, name), f"a calibrator's {name}")
            if len(values) != len(self.categories) + 1:
                raise ModelError(f"{len(self.categories)} categories have {len(values)} {name}")
        if not 0 <= self.clip[0] <= self.clip[1] <= 1:
            raise ModelError(f"a calibrator cannot clip probabilities to {self.clip}")

    def __reduce__(self) -> tuple[Any, ...]:
        return CalibrationTable, (self.categories, self.slopes, self.biases, self.clip)

    @cached_property
    def kernel(self) -> _kernels.Calibrator:
        categories = Feature("category", tuple(self.categories))
        return _kernels.Calibrator(
            categories, self.slopes, self.biases, (self.clip[0], self.clip[1])
        )

    def apply(self, logits: ArrayLike, category: Any = None) -> Floats:
        """The probabilities of one-dimensional `logits`. Categories match as levels do."""
        values = np.require(logits, np.float64, ["C", "A", "E"])
        out = np.empty(len(values))
        if category is None:
            self.kernel.apply(values, None, out)
            return out
        source = as_source(category, "category")
        if len(source) != len(values):
            raise InputError(f"there are {len(values)} logits, but {len(source)} categories")
        for span, (column,) in pieces(len(values), [source], ["category"]):
            self.kernel.apply(values[span], column, out[span])
        return out


class Calibrator(Protocol):
    def _table(self) -> CalibrationTable: ...
