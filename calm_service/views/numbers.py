"""Numbers as a reader wants them."""

import math
from collections.abc import Iterable, Mapping

from calm_service.errors import quoted


def number(value: float, sign: str = "") -> str:
    """Four significant digits, or all those before the point. `sign="+"` always shows the sign."""
    return format(value + 0.0, sign + (",.0f" if 999.95 <= abs(value) < 1e12 else ".4g"))


def exact(value: float) -> str:
    """The shortest text that reads back as `value`."""
    return repr(float(value)).removesuffix(".0")


def column_format(values: Iterable[float]) -> str:
    """One format for numbers that stand in a column, with four digits for the largest."""
    largest = max((abs(v) for v in values if math.isfinite(v)), default=0.0) or 1.0
    if not 1e-6 <= largest < 1e12:
        return ".3e"
    return f"z,.{max(3 - math.floor(math.log10(largest)), 0)}f"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def by_column(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {quoted(name)}" for name, count in counts.items())
