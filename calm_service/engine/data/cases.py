"""The evidence in a table: one row for each case, and the groups of cases that belong together."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.schema import Schema
from calm_service.engine.data.entities import are_levels, entities_of, without_crowds
from calm_service.engine.data.folds import Folds, Numbering, latest, periods
from calm_service.engine.data.repeats import (
    LEAST_CELLS,
    NEGLIGIBLE,
    cells_of,
    copies_of,
    exceed_chance,
    multiples_of,
)
from calm_service.engine.data.weights import relative
from calm_service.errors import quoted

# Counted rows are spread into about this many cases at most, which then weigh more than one each.
_MOST_CASES = 200_000
# Rows near in time share their noise, so time is held out in periods.
_PERIODS = 64


@dataclass(frozen=True, eq=False)
class Cases:
    """A table in which each row is one piece of evidence.

    A row that counts several cases is spread into them, and the copies that a join or
    oversampling made of a row are merged into one, with all their weight.

    Attributes
    ----------
    X, y, weights : ndarray
        As in `TrainingData`.
    folds : Folds
        What splits the cases.
    time : ndarray of shape (cases,) or None
        When each happened.
    origins : tuple of two ndarrays
        Pairs of a row of the table and a case that it went into.
    notes : tuple of str
        What was found, in words. It is empty where every row is a case that stands alone.
    offsets : ndarray of shape (cases,) or None
        What is added to each one's score. Only a classifier's `y` does not allow for it already.
    """

    X: Floats
    y: Floats
    weights: Floats | None
    folds: Folds
    time: Floats | None
    origins: tuple[NDArray[np.intp], NDArray[np.intp]]
    notes: tuple[str, ...]
    offsets: Floats | None = None

    @classmethod
    def of(
        cls,
        X: Floats,
        schema: Schema,
        y: Floats,
        weights: Floats | None = None,
        *,
        counts: Floats | None = None,
        groups: Numbering | None = None,
        time: Floats | None = None,
        offsets: Floats | None = None,
    ) -> "Cases":
        """Find the cases of the coded rows `X`. Copies share their `groups` and `offsets` too."""
        rows, notes = np.arange(len(X)), []
        if counts is not None and weights is not None:
            shrink = min(_MOST_CASES / counts.sum(), 1.0)
            pieces = np.ceil(counts * shrink).clip(1).astype(np.intp)
            rows = np.repeat(rows, pieces)
            X, weights = _taken(X, rows), (weights / pieces)[rows]
            notes.append("the weights are counts of cases")
        cells = cells_of(X.T)
        in_excess = exceed_chance(X, cells)
        within = cells if groups is None else cells_of([cells, groups[rows]])
        within = within if offsets is None else cells_of([within, offsets[rows]])
        cases, firsts = np.arange(len(rows)), rows
        copies = copies_of(within, y[rows], in_excess)
        if copies is None and counts is None:
            copies = multiples_of(within, y)
        if copies is not None:
            kept = np.unique(copies, return_index=True)[1]
            if len(kept) < len(rows):
                notes.append(f"copies are merged, which leaves {len(kept):,} rows")
                cases, firsts, cells = copies, rows[kept], cells[kept]
                X, weights = _taken(X, kept), np.bincount(copies, weights).astype(np.float64)
        time = None if time is None else time[firsts]
        if groups is None:
            groups, kind = _found_groups(X, schema, cells if in_excess else None, time)
        else:
            groups, kind = cells_of([groups[firsts]]), "groups"
        if groups is not None:
            notes.append(f"rows are held out in {groups.max() + 1:,} {kind}")
        weights = None if weights is None else relative(weights)
        y, offsets = y[firsts], None if offsets is None else offsets[firsts]
        return cls(X, y, weights, Folds(y, groups), time, (rows, cases), tuple(notes), offsets)

    def held_out_shares(self, share: float, random: np.random.Generator) -> Floats:
        """Set `share` of the cases aside, the latest if they have times.

        Returns how much of each row of the table is set aside: 0 or 1, unless it counts several.
        """
        if self.time is not None and np.ptp(self.time):
            held = latest(self.time, share)
        else:
            held = self.folds.hold_out(share, random)
        rows, cases = self.origins
        return np.asarray(np.bincount(rows, held[cases]) / np.bincount(rows))


def _found_groups(
    X: Floats, schema: Schema, cells: Numbering | None, time: Floats | None
) -> tuple[Numbering | None, str]:
    """The groups that the table itself shows, and what they are called.

    `cells` numbers the rows by their features, if more of those are the same than by chance.
    """
    numbers = [j for j, feature in enumerate(schema) if feature.levels is None]
    categories = [X[:, j] for j, feature in enumerate(schema) if feature.levels is not None]

    def are_usable(groups: Numbering) -> bool:
        are_many = groups.max() + 1 < (1 - NEGLIGIBLE) * len(X)
        return are_many and not any(are_levels(groups, c) for c in categories)

    if (found := entities_of(X, numbers)) and are_usable(found[0]):
        names = " and ".join(quoted(schema[j].name) for j in sorted(found[1]))
        return found[0], f"groups with the same {names}"
    if time is not None and (groups := periods(time, _PERIODS)).max() >= LEAST_CELLS:
        return groups, "periods of time"
    if cells is not None and are_usable(groups := without_crowds(cells)):
        return groups, "groups with the same features"
    return None, ""


def _taken(X: Floats, rows: NDArray[np.intp]) -> Floats:
    return X.T.take(rows, axis=1).T
