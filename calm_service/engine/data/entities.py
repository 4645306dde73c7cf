"""Finding the rows that plainly belong to one entity, such as a customer's monthly statements.

An entity's own numbers, like an income and a tenure, repeat together on all of its rows.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.engine.data.folds import Numbering
from calm_service.engine.data.repeats import LEAST_CELLS, cells_of, parted, sizes_of

# Something with more rows than this, like a town, is no entity: new rows will come from it too.
_MOST_ROWS = 100
# Columns are screened on a sample, and the finest few are compared with the next finest.
_SCREENED_ROWS = 20_000
_ANCHORS, _PARTNERS = 3, 24
# A value is fine if at most this share of the rows have it.
_FINE = 0.04
# Rows that share an anchor's value must share a partner's this often, and this many times more
# often than any two rows do.
_AGREEMENT = 0.15
_TIMES_CHANCE = 8
# From one value of the anchor to the next, a partner must jump over this share of its own values.
# One that is computed from the anchor, like a charge from minutes, hardly moves.
_JUMP = 0.04


def entities_of(X: Floats, numbers: Sequence[int]) -> tuple[Numbering, tuple[int, int]] | None:
    """Each row's entity and the two of the columns `numbers` that show it, or `None`."""
    sample = np.random.default_rng(0).choice(len(X), min(len(X), _SCREENED_ROWS), replace=False)
    fineness = {j: _fineness(X[sample, j], len(X)) for j in numbers}
    fine = sorted((j for j in numbers if fineness[j]), key=fineness.__getitem__, reverse=True)
    for place, anchor in enumerate(fine[:_ANCHORS]):
        alike, neighbours = _pairs_of_rows(X[:, anchor])
        for partner in fine[place + 1 : place + 1 + _PARTNERS]:
            # Where a part is the whole, like a bungalow's ground floor, repeating shows nothing.
            own = alike[X[alike[:, 0], partner] != X[alike[:, 0], anchor]]
            if _repeats_with(X[:, partner], np.sort(X[sample, partner]), own, neighbours):
                entities = without_crowds(cells_of([X[:, anchor], X[:, partner]]))
                if np.mean(sizes_of(entities) > 1) >= 1 / 3:
                    return entities, (anchor, partner)
    return None


def without_crowds(cells: Numbering) -> Numbering:
    """`cells`, with those that are too large for an entity broken up into their rows."""
    return parted(cells, sizes_of(cells) > _MOST_ROWS)


def are_levels(entities: Numbering, category: Floats) -> bool:
    """Whether most levels of `category` are one entity each, so that it is there to name them."""
    sizes = np.unique(category, return_counts=True)[1]
    if sizes[sizes <= np.bincount(entities).max()].sum() <= len(category) / 2:
        return False
    levels = cells_of([category])
    return bool(np.mean(sizes_of(cells_of([levels, entities])) == sizes_of(levels)) > 0.5)


def _fineness(sample: Floats, rows: int) -> int:
    """The number of fine values, or 0 unless most rows have one and they repeat in the table."""
    counts = np.unique(sample[~np.isnan(sample)], return_counts=True)[1]
    counts = counts[counts <= _FINE * len(sample)]
    twins_of_a_row = float(counts @ (counts - 1)) * rows / len(sample) ** 2
    is_fine = len(counts) >= LEAST_CELLS and counts.sum() > len(sample) / 2
    return len(counts) if is_fine and twins_of_a_row > 0.3 else 0


def _pairs_of_rows(anchor: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Pairs of rows with the same value, and pairs whose values come one after the other."""
    order = np.random.default_rng(0).permutation(len(anchor))
    order = order[np.argsort(anchor[order], kind="stable")]
    order = order[~np.isnan(anchor[order])]
    pairs = np.column_stack([order[:-1], order[1:]])
    same = anchor[pairs[:, 0]] == anchor[pairs[:, 1]]
    alike, neighbours = (p[:: len(p) // _SCREENED_ROWS + 1] for p in (pairs[same], pairs[~same]))
    return alike, neighbours


def _repeats_with(
    partner: Floats, ranked: Floats, alike: NDArray[np.intp], neighbours: NDArray[np.intp]
) -> bool:
    """Whether `partner`, of which `ranked` is a sorted sample, repeats where the anchor does."""
    first, second = partner[alike].T
    chance = (ranked.searchsorted(first, "right") - ranked.searchsorted(first)) / len(ranked)
    fine = (chance <= _FINE) & ~np.isnan(first)
    steps = partner[neighbours[~np.isnan(partner[neighbours]).any(axis=1)]]
    if min(fine.sum(), len(steps)) < LEAST_CELLS:
        return False
    agreement = np.mean(first[fine] == second[fine])
    jump = np.median(np.abs(np.diff(ranked.searchsorted(steps)))) / len(ranked)
    return bool(agreement >= max(_AGREEMENT, _TIMES_CHANCE * chance[fine].mean()) and jump >= _JUMP)
