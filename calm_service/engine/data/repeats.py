"""Identical rows: finding them, and telling a join's copies from rows that are alike by chance."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.data.row_hashes import row_hashes
from calm_service.definition.arrays import Booleans, Floats
from calm_service.engine.data.folds import Numbering
from calm_service.extras import needs_extra

with needs_extra("fit"):
    import pandas as pd

# In a table of fewer distinct rows, each is needed for fitting and cannot be held out whole.
LEAST_CELLS = 30
# Repeats are no accident if there are this many times more than chance makes, or if the excess
# is this share of the table.
_TIMES_CHANCE = 2
_EXCESS = 0.1
# Repeated rows are copies if this share of them agree on the target too.
_AGREEING = 0.9
# Repeats that are a smaller share of the table than this mislead no fit.
NEGLIGIBLE = 0.005


def cells_of(columns: Iterable[NDArray[Any]]) -> Numbering:
    """Number the rows, in order of appearance, so that those equal in all `columns` share one."""
    return np.asarray(pd.factorize(row_hashes(columns))[0])


def sizes_of(cells: Numbering) -> NDArray[np.intp]:
    """For each row, how many rows its cell has."""
    return np.bincount(cells)[cells]


def exceed_chance(X: Floats, cells: Numbering) -> bool:
    """Whether far more rows of `X` are repeated than would be with each column shuffled."""
    if (repeated := _repeated(cells)) <= NEGLIGIBLE * len(cells) or cells.max() < LEAST_CELLS:
        return False
    by_chance = _repeated(cells_of(_shuffled(X)))
    return repeated > min(_TIMES_CHANCE * by_chance, by_chance + _EXCESS * len(cells))


def copies_of(cells: Numbering, y: Floats, in_excess: bool) -> Numbering | None:
    """Number the rows so that copies of one row share a number, or `None` if there are none.

    `cells` numbers the rows by their features, and `in_excess` is what `exceed_chance` says of it.
    """
    if (repeated := _repeated(cells)) <= NEGLIGIBLE * len(cells):
        return None
    twins = cells_of([cells, y])
    agreeing = np.count_nonzero((sizes_of(twins) == sizes_of(cells)) & (sizes_of(cells) > 1))
    if agreeing >= _AGREEING * repeated:
        are_copies = in_excess
    else:
        # Where the features are coarse, a fine target still shows which rows are copies.
        alone = len(y) - _repeated(twins)
        by_chance = len(y) - _repeated(cells_of([cells, np.random.default_rng(0).permutation(y)]))
        is_fine = len(np.unique(y)) > max(twins.max() / 4, LEAST_CELLS)
        are_copies = is_fine and by_chance > max(4 * alone, _EXCESS * len(y))
    return parted(twins, _are_crowded(twins)) if are_copies else None


def multiples_of(cells: Numbering, y: Floats) -> Numbering | None:
    """As `copies_of`, for coarse tables in which every row, or each of a class, came so many times.

    Rows that are alike by chance then still differ in number, but the numbers share a factor.
    """
    if _repeated(cells) <= NEGLIGIBLE * len(cells):
        return None
    twins = cells_of([cells, y])
    sizes, factors = sizes_of(twins), np.ones(len(y), dtype=np.intp)
    is_first = y == y[0]
    for rows in (is_first, ~is_first) if len(np.unique(y)) == 2 else (slice(None),):
        if np.ptp(sizes[rows]) and (1 / sizes[rows]).sum() > LEAST_CELLS:
            factors[rows] = np.gcd.reduce(sizes[rows])
    if factors.max() == 1:
        return None
    turns = pd.Series(twins).groupby(twins).cumcount().to_numpy()
    return cells_of([twins, turns // factors])


def parted(cells: Numbering, rows: Booleans) -> Numbering:
    """`cells`, with each of these `rows` in one of its own."""
    return np.asarray(pd.factorize(np.where(rows, -1 - np.arange(len(cells)), cells))[0])


def _are_crowded(cells: Numbering) -> Booleans:
    """The rows of cells that dwarf the others, like that of all who have no record at all."""
    sizes = np.bincount(cells)
    usual = np.median(sizes[sizes > 1]) if np.count_nonzero(sizes > 1) > 2 else 1
    return np.asarray(sizes[cells] > max(10 * usual, len(cells) / 100))


def _repeated(cells: Numbering) -> int:
    return int(len(cells) - np.count_nonzero(np.bincount(cells) == 1))


def _shuffled(X: Floats) -> Iterator[Floats]:
    """Each column in an order of its own. The columns of a one-hot category stay together."""
    random = np.random.default_rng(0)
    order, hot = random.permutation(len(X)), np.ones(len(X), dtype=bool)
    for column in X.T:
        own = column == column.max()
        if not own.any() or (own & hot).any() or not (own | (column == column.min())).all():
            order = np.roll(order, random.integers(1, len(X)))
            hot = np.zeros(len(X), dtype=bool)
        hot |= own
        yield column[order]
