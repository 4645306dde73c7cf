"""A row's value, from its value cell and from its points or its factor."""

import math
from collections.abc import Iterable

import numpy as np

from calm_service.export.table.bands import SLOPES, Band
from calm_service.export.table.cells import TableLine
from calm_service.export.table.points import BandScale

# A spreadsheet keeps 15 digits, and Excel writes as few as 9 decimals to CSV.
_KEPT_DIGITS = 1e-14
_FEWEST_DECIMALS = 9
_FARTHEST_LOGARITHM = 5.0


class ValueReader:
    """Reads the rows of one term, whose `exported` values are known if the original is.

    `is_log` says that the values are logarithms, of odds or of factors.
    """

    def __init__(
        self, scale: BandScale | None, decimal: str | None, exported: Iterable[float], is_log: bool
    ) -> None:
        self._scale, self._decimal, self._is_log = scale, decimal, is_log
        self._exported = np.unique(list(exported))

    def read(self, line: TableLine, band: Band | None, old: float | None) -> float:
        """`old` is the value that this very band had, if the original has it.

        A logarithm that is far from it, and from all the others, is taken for a slip.
        """
        value = self._meant(line, band, old)
        if (
            (near := self._nearest(value)) is None
            or not self._is_log
            or (band and band.kind in SLOPES)
        ):
            return value
        was = near if old is None else old
        if abs(value - near) > _FARTHEST_LOGARITHM:
            is_value = self._scale is None or line.number("value", self._decimal) == value
            raise line.fault(
                self._scale.column if self._scale and not is_value else "value",
                f"it moves the value from {was:.4g} to {value:.4g}, and so the odds or the "
                f"prediction over {math.exp(_FARTHEST_LOGARITHM):.0f} times; if that is meant, "
                "use with_curve",
            )
        return value

    def _meant(self, line: TableLine, band: Band | None, old: float | None) -> float:
        """Of a value and its points that disagree, the one that was edited holds."""
        scale, value = self._scale, line.number("value", self._decimal)
        shown = line.number(scale.column, self._decimal) if scale else None
        if value is None and (shown is None or "value" in line.cells):
            raise line.fault("value", "it needs a number, but is empty")
        if value is not None:
            value = self._restored(value, old)
            _check_decimal_mark(line, "value", value, old)
        if scale is None or shown is None:
            assert value is not None
            return value
        if value is not None and self._agrees(shown, value, band):
            return value
        if not math.isfinite(meant := scale.value(shown, band)):
            raise line.fault(
                scale.column, "no value gives that; a factor is above 0, and a slope has none"
            )
        was = self._nearest(meant) if old is None else old
        is_as_exported = was is not None and self._agrees(shown, was, band)
        if value is None and was is not None and is_as_exported:
            return was
        if value is not None and is_as_exported == (
            value == (self._nearest(value) if old is None else old)
        ):
            reason = f"it disagrees with {line.place('value')}; change one only, or empty this one"
            raise line.fault(scale.column, reason)
        if value is not None and is_as_exported:
            return value
        _check_decimal_mark(
            line, scale.column, shown, None if old is None else scale.shown(old, band)
        )
        return meant

    def _agrees(self, shown: float, value: float, band: Band | None) -> bool:
        exact = self._scale.shown(value, band) if self._scale else None
        return exact is not None and (
            math.isclose(shown, exact, rel_tol=1e-12) or _is_rounding(shown, exact, 6)
        )

    def _restored(self, value: float, old: float | None) -> float:
        """The exported value that this is a spreadsheet's rounding of, or else itself."""
        for exact in (old, self._nearest(value)):
            if exact is not None and _is_rounding(value, exact, _FEWEST_DECIMALS):
                return exact
        return value

    def _nearest(self, value: float) -> float | None:
        at = int(self._exported.searchsorted(value))
        near: list[float] = self._exported[max(at - 1, 0) : at + 1].tolist()
        return min(near, key=lambda exact: abs(exact - value), default=None)


def _is_rounding(value: float, exact: float, fewest: int) -> bool:
    if math.isclose(value, exact, rel_tol=_KEPT_DIGITS):
        return True
    return value != 0 and any(value == round(exact, decimals) for decimals in range(fewest, 21))


def _check_decimal_mark(line: TableLine, column: str, number: float, old: float | None) -> None:
    """A spreadsheet that expects a decimal comma reads 1.234 as 1234."""
    if not old or old % 1 == 0 or not 9 < number / old < 1e20:
        return
    # To make 0.5 into 5 is an ordinary edit.
    if float(f"{old:.3g}") == old and number / old < 999:
        return
    if math.isclose(number / old, 10.0 ** round(math.log10(number / old)), rel_tol=1e-9):
        reason = f"it was {old!r}, and has lost its decimal point; export a workbook to keep it"
        raise line.fault(column, reason)
