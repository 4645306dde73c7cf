"""One feature's curve in one region."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calm_service import _kernels
from calm_service.definition.arrays import Floats, frozen_floats
from calm_service.errors import ModelError

MAX_CODES = 1024
"""The most special values that a feature may have, counting a float32 rounding as another."""


@dataclass(frozen=True, eq=False)
class Curve:
    """A function of one value.

    - `step`: `y[i]` on `[x[i-1], x[i])`, so a value equal to a cut takes the upper bin.
    - `linear`: interpolated between the knots `x`, and continued with `slopes` outside them.
    - `levels`: the `y` of the matching `x`, else `other`.

    ±infinity takes the end value. Call the curve on an array to read it.

    Parameters
    ----------
    x : array
        Ascending cuts, knots or coded levels.
    y : array
        The values: one more than `x` for steps, and else as many.
    kind : {"step", "linear", "levels"}, default="step"
        How a value is read.
    other : float, default=0.0
        The value for a level that is not in `x`.
    fn : callable or None, default=None
        The exact function. `x` and `y` are then only a sampling to draw.
    missing : float or None, default=None
        The value for NaN. Without one the curve gives NaN, and a model the feature's average.
    slopes : pair of float, default=(0.0, 0.0)
        A linear curve's slopes below and above its knots.
    spread : array or None, default=None
        Half the width of each `y`'s band.
    coverage : float or None, default=None
        The probability with which a band holds the true curve, such as 0.9. Without one, `spread`
        is a standard deviation between bags.
    special : tuple of float, default=()
        Numbers that are codes, like −999. Each has a step of its own, and is drawn apart.
    unseen : tuple of float, default=()
        Such codes that training lacked. A model flags them as it does an unseen level.
    """

    x: Floats
    y: Floats
    kind: Literal["step", "linear", "levels"] = "step"
    other: float = 0.0
    fn: Callable[[Floats], ArrayLike] | None = None
    slopes: tuple[float, float] = field(default=(0.0, 0.0), kw_only=True)
    spread: Floats | None = field(default=None, kw_only=True)
    coverage: float | None = field(default=None, kw_only=True)
    special: tuple[float, ...] = field(default=(), kw_only=True)
    unseen: tuple[float, ...] = field(default=(), kw_only=True)
    missing: float | None = None

    def __post_init__(self) -> None:
        if self.kind not in ("step", "linear", "levels"):
            raise ModelError(f'a curve\'s kind is "step", "linear" or "levels", not {self.kind!r}')
        x, y = frozen_floats(self.x, "a curve's x"), frozen_floats(self.y, "a curve's y")
        wanted = len(x) + (self.kind == "step")
        if len(y) != wanted:
            raise ModelError(f"a {self.kind} curve with {len(x)} x needs {wanted} y, not {len(y)}")
        if (x[1:] <= x[:-1]).any():
            raise ModelError("a curve's x must be strictly ascending")
        if self.kind == "linear":
            with np.errstate(all="ignore"):
                if not len(x) or not np.isfinite([np.diff(x), np.diff(y) / np.diff(x)]).all():
                    raise ModelError("a linear curve needs a knot, and finite slopes")
        other, missing, low, high = frozen_floats(
            [self.other, self.missing or 0.0, *self.slopes], "a curve's other, missing and slopes"
        ).tolist()
        spread = None if self.spread is None else frozen_floats(self.spread, "a curve's spread")
        if spread is not None and len(spread) != len(y):
            raise ModelError(f"a curve with {len(y)} y has a spread of length {len(spread)}")
        if self.coverage is not None and not 0 < self.coverage < 1:
            raise ModelError(f"a curve's coverage lies between 0 and 1, not {self.coverage!r}")
        for name in ("special", "unseen"):
            if len(codes := getattr(self, name)) > MAX_CODES:
                raise ModelError(f"a curve has at most {MAX_CODES} {name} values")
            codes = frozen_floats(codes, f"a curve's {name} values").tolist() if len(codes) else ()
            vars(self)[name] = tuple(sorted(set(codes)))
        checked = {"x": x, "y": y, "other": other, "slopes": (low, high), "spread": spread}
        vars(self).update(checked, missing=None if self.missing is None else missing)

    @classmethod
    def constant(cls, c: float) -> "Curve":
        """The curve that is `c` for every input."""
        return cls(np.empty(0), np.array([c]), other=c, missing=c)

    def shifted(self, c: float) -> "Curve":
        """The same curve, moved up by `c`."""
        return replace(
            self,
            y=self.y + c,
            other=self.other + c,
            fn=None if self.fn is None else partial(_plus, self.fn, c),
            missing=None if self.missing is None else self.missing + c,
        )

    def __call__(self, v: ArrayLike) -> Floats:
        values = np.array(v, dtype=np.float64, order="C")
        if self.fn is None:
            _kernels.apply_curve(self, values)
            return values
        exact = np.asarray(self.fn(values), dtype=np.float64)
        return exact if self.missing is None else np.where(np.isnan(values), self.missing, exact)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> tuple[Any, ...]:
        arrays = (self.x.tobytes(), self.y.tobytes())
        return (self.kind, *arrays, self.other, self.fn, self.slopes, self.missing)


def _plus(fn: Callable[[Floats], ArrayLike], c: float, values: Floats) -> Floats:
    return np.asarray(fn(values), dtype=np.float64) + c
