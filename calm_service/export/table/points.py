"""The column beside the values: a scorecard's points, or the factors of a log link."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from calm_service.errors import ModelError
from calm_service.export.table.bands import SLOPES, Band
from calm_service.export.table.words import Words, spelled_number


@dataclass(frozen=True)
class PointScale:
    """A row has `base` points at `odds` to 1 against the positive class. `double` more halve its
    odds. The intercept, whose band is `None`, carries the base."""

    base: float
    odds: float
    double: float
    column: ClassVar[str] = "points"

    @classmethod
    def of(cls, given: Sequence[float]) -> "PointScale":
        try:
            base, odds, double = map(float, given)
        except (TypeError, ValueError):
            base = odds = double = math.nan
        if not (math.isfinite(base + odds + double) and odds > 0 and double):
            raise ModelError(
                "points are three numbers, such as 600,50,20: the points at some odds, "
                "those odds, which are above 0, and the points that double them"
            )
        return cls(base, odds, double)

    @classmethod
    def read(cls, text: str) -> "PointScale":
        words = Words(text, "scale 600 at odds 50 doubled by 20")
        numbers = [
            words.number() if words.take(*before) else math.nan
            for before in (["scale"], ["at", "odds"], ["doubled", "by"])
        ]
        words.end()
        return cls.of(numbers)

    @classmethod
    def under(cls, link: str, given: Sequence[float]) -> "PointScale":
        """The scale, for a model with that `link`."""
        if link != "logit":
            raise ModelError(f"points need the logit link of two classes, not the {link} link")
        return cls.of(given)

    @property
    def line(self) -> tuple[float, float]:
        """The points of a raw score of 0, and of each further unit."""
        return self._start(None), -self._rate

    def spelled(self) -> str:
        base, odds, double = map(spelled_number, (self.base, self.odds, self.double))
        return f"scale {base} at odds {odds} doubled by {double}"

    def shown(self, value: float, band: Band | None) -> float | None:
        return self._start(band) - self._rate * value

    def value(self, shown: float, band: Band | None) -> float:
        return (self._start(band) - shown) / self._rate

    def formula(self, cell: str, band: Band | None) -> str:
        start = "" if band else f"{self._start(band)!r}+"
        return f"={start}{-self._rate!r}*{cell}".replace("+-", "-")

    @property
    def _rate(self) -> float:
        return self.double / math.log(2)

    def _start(self, band: Band | None) -> float:
        return 0.0 if band else self.base - self._rate * math.log(self.odds)


class FactorScale:
    """What a band multiplies the prediction by. A slope has no factor."""

    column = "factor"

    def shown(self, value: float, band: Band | None) -> float | None:
        return None if (band and band.kind in SLOPES) or value > 700 else math.exp(value)

    def value(self, shown: float, band: Band | None) -> float:
        return math.log(shown) if shown > 0 and not (band and band.kind in SLOPES) else math.nan

    def formula(self, cell: str, band: Band | None) -> str:
        return f"=EXP({cell})"


BandScale = PointScale | FactorScale
DERIVED = rb"([-+.\deE]+\*D\d+|EXP\(D\d+\))"
"""What either scale's `formula` matches. Such a cell says nothing that its value does not."""
