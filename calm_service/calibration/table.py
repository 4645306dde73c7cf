"""What every calibrator comes down to, and what the kernels apply."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from calm_service import _kernels
from calm_service.calibration.categories import Categories
from calm_service.data.buffers import as_source, pieces
from calm_service.definition.arrays import Floats, frozen_floats
from calm_service.definition.schema import Feature, Level
from calm_service.errors import InputError, ModelError

FITTED_WITHOUT_EXPOSURE = (
    "the calibrator was fitted without an exposure, so its factors make up for the lack of one: "
    "fit it with exposure=, which is 1 if the scores allow for it already"
)


@dataclass(frozen=True, eq=False)
class CalibrationTable:
    """The `link` of `slope · score + bias`, with a slope and a bias for each category.

    `slopes` and `biases` end with one more, for a category that is unseen or missing. Under the
    softmax, `biases` has a column for each class. `clip` bounds a probability of two classes.
    Under the log link, `with_exposure` says whether the fit had an exposure, where that is known.
    """

    categories: Sequence[Level]
    slopes: Floats
    biases: Floats
    clip: tuple[float, float] = (0.0, 1.0)
    link: Literal["logit", "softmax", "log"] = "logit"
    with_exposure: bool | None = None

    def __post_init__(self) -> None:
        for name in ("slopes", "biases"):
            given, what = getattr(self, name), f"a calibrator's {name}"
            if name == "biases" and self.link == "softmax":
                values = frozen_floats(np.ravel(given), what).reshape(np.shape(given))
            else:
                values = frozen_floats(given, what)
            vars(self)[name] = values
            if len(values) != len(self.categories) + 1:
                raise ModelError(f"{len(self.categories)} categories have {len(values)} {name}")
        if not 0 <= self.clip[0] <= self.clip[1] <= 1:
            raise ModelError(f"a calibrator cannot clip probabilities to {self.clip}")

    def __reduce__(self) -> tuple[Any, ...]:
        lines = self.categories, self.slopes, self.biases
        return CalibrationTable, (*lines, self.clip, self.link, self.with_exposure)

    @property
    def outputs(self) -> int:
        """How many scores a row has."""
        return self.biases.size // len(self.slopes)

    @classmethod
    def of_lines(cls, categories: Categories, lines: Floats) -> "CalibrationTable":
        """From a kernel's fit, which has a line for each code and then the pooled one.

        Rows with no category count in that fit, but are scored by the pooled line.
        """
        return cls(categories.levels, lines[1:, 0], lines[1:, 1])

    def lines_of(self, codes: NDArray[np.integer[Any]]) -> tuple[Floats, Floats]:
        """The slope and the bias of each code. 0, and a code past ours, have the pooled line."""
        lines = np.minimum(codes.astype(np.intp), len(self.slopes)) - 1
        return self.slopes[lines], self.biases[lines]

    def log_odds(self, codes: NDArray[np.uint32], logits: Floats) -> Floats:
        """The calibrated logits of rows whose categories are already coded."""
        slopes, biases = self.lines_of(codes)
        return slopes * logits + biases

    @cached_property
    def kernel(self) -> _kernels.CompiledCalibrator:
        """The table, compiled."""
        categories = Feature("category", tuple(self.categories))
        return _kernels.CompiledCalibrator(
            self.link, categories, self.slopes, self.biases.ravel("F"), (self.clip[0], self.clip[1])
        )

    def apply(self, logits: ArrayLike, category: Any = None) -> Floats:
        """The link's values for `logits`, with an entry a row or, under the softmax, one for each
        class. Categories match as levels do."""
        values = np.require(logits, np.float64, ["C", "A", "E"])
        out = np.empty(values.shape)
        if category is None:
            self.kernel.apply(values.ravel(), None, out.ravel())
            return out
        source = as_source(category, "category")
        if len(source) != len(values):
            raise InputError(f"there are {len(values)} logits, but {len(source)} categories")
        for span, (column,) in pieces(len(values), [source], ["category"]):
            self.kernel.apply(values[span].ravel(), column, out[span].ravel())
        return out


class Calibrator(Protocol):
    """What a model needs of a calibrator."""

    def table(self) -> CalibrationTable:
        """The fit, in the form that scoring takes."""


def check_is_calibrator(calibrator: object) -> None:
    """Refuse anything else, such as a calibrator's class."""
    if isinstance(calibrator, type) or not hasattr(calibrator, "table"):
        raise ModelError(f"expected a calibrator, such as CategoryCalibrator(), not {calibrator!r}")
