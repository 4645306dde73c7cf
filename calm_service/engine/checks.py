"""Refusing a setting by name."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from calm_service.errors import ModelError, quoted


def check_count(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and least <= int(value) <= most):
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ModelError(f"{name} must be an integer {span}, but is {value!r}")
    return int(value)


def check_cap(name: str, value: Any) -> None:
    """A cap is a count, or `None` for no cap."""
    if value is not None:
        check_count(name, value)


def check_share(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise ModelError(f"{name} must be from 0 to 1, but is {value!r}")


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        *others, last = map(quoted, choices)
        raise ModelError(f"{name} is {', '.join(others)} or {last}, not {quoted(value)}")


def check_keys(name: str, given: Iterable[str], known: Collection[str], advice: str = "") -> None:
    for key in given:
        if key not in known:
            raise ModelError(f"{name} may have {', '.join(known)}, not {quoted(key)}{advice}")
