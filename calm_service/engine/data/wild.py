"""Surviving a wild target, such as a mistyped one. Under squared error it outweighs all others."""

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Booleans, Floats
from calm_service.engine.data.targets import TargetColumn
from calm_service.errors import InputError, InputWarning, quoted

GAP = 10
"""A wild value lies this many times further out than any ordinary one."""
# Wild rows are at most this share of the table, or one row.
_SHARE = 0.01
# In a smaller table than this, no target is wild.
_LEAST_ROWS = 20
# More of them than this are no slips, so they are named and fitted as they are.
_MOST_SLIPS = 10


def tamed(target: TargetColumn, X: Floats, weights: Floats, rows: NDArray[np.intp]) -> TargetColumn:
    """`target` with its few wild values drawn in to the others' range, and a warning of them.

    `rows` has the number that each row has in the user's table.
    """
    y, is_logged = target.values, target.power is not None
    wild = _wild_rows(y, weights)
    if wild.any() and target.offsets is not None:
        # An offset or an exposure may account for a far value.
        wild &= _wild_rows(target.as_fitted(None)[0], weights)
    if not wild.any() or _are_explained(wild, X):
        return target
    low, high, count = y[~wild].min(), y[~wild].max(), np.count_nonzero(wild)
    found = f"the target {quoted(target.name or 'y')} is {y[wild][0]:g} here"
    found += f", and as far out in {count - 1:,} more" if count > 1 else ""
    found += f", but from {low:g} to {high:g} in all others"
    are_slips = len(np.unique(np.column_stack([X[wild], y[wild]]), axis=0)) <= _MOST_SLIPS
    # Under a log link the predictions must add up to the total, of which one claim may be much.
    are_slips &= not is_logged and target.offset is None
    if are_slips:
        found += "; it is fitted as the nearer of those two"
    else:
        found += "; such rows rule the fit, so leave them out if they hold a code"
    # The warning carries an error, so that the command line can name the file's own row.
    warnings.warn(InputWarning(InputError(found, int(rows[wild][0]), target.name)), stacklevel=2)
    return replace(target, values=y.clip(low, high)) if are_slips else target


def largest_ordinary(sizes: Floats) -> float:
    """The greatest of `sizes` below a wide gap that few lie beyond, or infinity if none does."""
    count = min(max(int(_SHARE * len(sizes)), 1) + 1, len(sizes))
    largest = np.sort(np.partition(sizes, -count)[-count:])
    gaps = np.flatnonzero((largest[1:] > GAP * largest[:-1]) & (largest[:-1] > 0))
    return float(largest[gaps[0]]) if len(gaps) else np.inf


def _wild_rows(y: Floats, weights: Floats) -> Booleans:
    """The rows beyond a wide gap, if they hold most of the target's variance."""
    distances = np.abs(y - np.median(y))
    wild = distances > (largest_ordinary(distances) if len(y) >= _LEAST_ROWS else np.inf)
    squares = weights * np.square(distances)
    are_few = weights[wild].sum() <= max(2 * _SHARE * len(y), 2)
    return np.asarray(wild & (are_few and squares[wild].sum() > squares[~wild].sum()))


def _are_explained(wild: Booleans, X: Floats) -> bool:
    """Whether several different rows are wild, and one feature's values single them out."""
    if len(np.unique(X[wild], axis=0)) < 3:
        return False
    lows, highs = X[wild].min(axis=0), X[wild].max(axis=0)
    spans = (
        np.count_nonzero((x >= a) & (x <= b)) for x, a, b in zip(X.T, lows, highs, strict=True)
    )
    return any(0 < rows <= 2 * wild.sum() for rows in spans)
