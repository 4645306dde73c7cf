"""Lengths of time, as flags give them."""

import re

from calm_service.errors import CalmError, quoted

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST = 3650 * _UNITS["d"]


def seconds(text: str) -> float:
    """The seconds in a number with its unit, such as `30d`. Only 0 needs no unit."""
    if text.strip() == "0":
        return 0.0
    found = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhdw])", text.strip().lower())
    if found is None or (length := float(found[1]) * _UNITS[found[2]]) > _LONGEST:
        raise CalmError(
            f"{quoted(text)} is not a length of time: give a number and s, m, h, d or w, "
            "such as 30d, of up to ten years"
        )
    return length
