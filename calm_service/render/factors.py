"""Under the log link a term multiplies the prediction, so a reader gets its factor."""

import math

from calm_service.definition.terms import Link
from calm_service.render.axis import Axis
from calm_service.render.numbers import number

# Round factors within a power of ten, from the sparsest scale to the densest.
_MANTISSAS = ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7))
# An axis whose ends differ by less than this factor has evenly spaced ticks.
_NARROW = 3.5
_LARGEST_LOGARITHM = 700


def exponential(logarithm: float) -> float:
    """Undo a logarithm, giving infinity where that overflows."""
    return math.inf if logarithm > _LARGEST_LOGARITHM else math.exp(logarithm)


def factor(logarithm: float) -> str:
    """Write what a term multiplies by, as in "×1.25", with more digits where it is near 1."""
    value = exponential(logarithm)
    if not 0.1 <= value < 10:
        return "×" + number(float(f"{value:.3g}"))
    distance = abs(value - 1)
    return f"×{value:.{2 if distance >= 0.1 or distance < 5e-5 else 3 if distance >= 0.01 else 4}f}"


def term_amount(value: float, link: Link, form: str | None = None) -> str:
    """Write a term's value as a factor under the log link, and else signed, in the given `form`."""
    if link == "log":
        return factor(value)
    return number(value, "+") if form is None else format(value, "+" + form)


def term_size(size: float, link: Link, form: str) -> str:
    """Write a term's size, which has no sign, in the same way."""
    return factor(size) if link == "log" else format(size, form)


def term_ticks(axis: Axis, link: Link, most: int = 5) -> tuple[list[float], list[str]]:
    """Choose ticks for an axis of term values. Under the log link they are at round factors."""
    if link != "log":
        return axis.ticks(most)
    places, labels = exponential_ticks(axis, most)
    return places, ["×" + label for label in labels]


def exponential_ticks(axis: Axis, most: int = 5) -> tuple[list[float], list[str]]:
    """Choose ticks for an axis of logarithms, at round values of their exponentials."""
    lo, hi = (min(max(end, -_LARGEST_LOGARITHM), _LARGEST_LOGARITHM) for end in (axis.lo, axis.hi))
    if hi - lo < math.log(_NARROW):
        values, labels = Axis.around([math.exp(lo), math.exp(hi)]).ticks(most)
        return [math.log(value) for value in values], labels
    first, last = math.floor(lo / math.log(10)), math.ceil(hi / math.log(10))
    powers = [p for p in range(first, last + 1) if p % -(-(last - first) // (most + 1)) == 0]
    scales = [
        [v for p in powers for m in mantissas if lo <= math.log(v := m * 10.0**p) <= hi]
        for mantissas in _MANTISSAS
    ]
    values = next((s for s in reversed(scales) if len(s) <= most + 1), scales[0])
    return [math.log(value) for value in values], [number(value) for value in values]
