"""Numbers as a reader wants them."""

import math
from collections.abc import Iterable, Mapping, Sequence

from calm_service.errors import quoted


def number(value: float, sign: str = "") -> str:
    """Write four significant digits, or all before the point. `sign="+"` keeps a plus."""
    return format(value + 0.0, sign + (",.0f" if 999.95 <= abs(value) < 1e12 else ".4g"))


def column_format(values: Iterable[float]) -> str:
    """Choose one format for a column of numbers, with four digits for the largest."""
    largest = max((abs(v) for v in values if math.isfinite(v)), default=0.0) or 1.0
    if not 1e-6 <= largest < 1e12:
        return ".3e"
    return f"z,.{max(3 - math.floor(math.log10(largest)), 0)}f"


def percent(share: float) -> str:
    """Write a share as a percentage, which is zero only where the share is."""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, in the plural where that is due."""
    return f"{count:,} {noun}" + "s" * (count != 1)


def listed(names: Sequence[str], most: int = 6) -> str:
    """List the first few names, and count the rest."""
    rest = len(names) - most
    return ", ".join(names[:most]) + f" and {rest:,} more" * (rest > 0)


def by_column(counts: Mapping[str, int]) -> str:
    """List a count for each column."""
    return ", ".join(f"{count:,} in {quoted(name)}" for name, count in counts.items())
