"""What a reader of any format is asked for, and what it gives."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from calm_service.data.columns import folded, match_names
from calm_service.definition.schema import Feature, Schema
from calm_service.errors import InputError, quoted

# What pandas calls an index that has no name.
_INDEX = re.compile(r"__index_level_\d+__")

# Why a line is left out.
BLANK = "blank rows"
TITLE = "lines above the header"
HEADER = "repeated headers"
TOTAL = "rows of totals"


@dataclass(frozen=True)
class Selection:
    """The columns to read. Each that is named must be there, and comes back under that name."""

    inputs: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    """Matched one by one, since one may be an input in another spelling."""
    others: bool = False
    """Whether every other column that has a name is read too, all in the file's order."""
    words: tuple[str, ...] = ()
    """Columns that are not read as numbers, and so say nothing of the decimal mark."""
    repeating: tuple[str, ...] = ()
    """Columns whose text may come back dictionary-encoded, which is quicker to read and match."""
    partition: tuple[str, ...] = ()
    """Columns that the file's folders give, where the file does not."""
    verbatim: tuple[Feature, ...] = ()
    """Features for which only a null is missing. CSV has no null, and writes a mark instead."""

    @classmethod
    def of_features(cls, schema: Schema, kept: Sequence[str] = ()) -> "Selection":
        """A model's inputs, and columns that are `kept` as they are."""
        names = tuple(feature.name for feature in schema)
        numbers = {f.name for f in schema if f.kind in ("number", "numeric_level")}
        words, verbatim = sorted({*names, *kept} - numbers), (f for f in schema if f.verbatim)
        return cls(names, tuple(kept), words=tuple(words), verbatim=tuple(verbatim))

    @property
    def wanted(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*self.inputs, *self.extra]))

    def pick(self, names: Sequence[str]) -> dict[str, int]:
        """Where each selected column is among the file's."""
        held = set(map(folded, names))
        available = [*names, *(key for key in self.partition if folded(key) not in held)]
        found = list(zip(self.inputs, match_names(available, self.inputs), strict=True))
        found += [(name, match_names(available, [name])[0]) for name in self.extra]
        picked = {name: index for name, index in found if index < len(names)}
        if not self.others:
            if not picked:  # A table of no columns cannot say how many rows it has.
                raise InputError("its folders give every column that is wanted: --keep one more")
            return picked
        taken = set(picked.values())
        taken.update(i for i, n in enumerate(names) if not n.strip() or _INDEX.fullmatch(n))
        rest = [(n.strip(), i) for i, n in enumerate(names) if i not in taken]
        columns = sorted([*picked.items(), *rest], key=lambda column: column[1])
        for name, count in Counter(name for name, _ in columns).items():
            if count > 1:
                raise InputError(f"{count} columns are named {quoted(name)}")
        return dict(columns)


class BrokenRow(NamedTuple):
    """A row that could not be split into its cells, or that is no record."""

    reason: str
    text: str


@dataclass(frozen=True)
class Block:
    """Consecutive rows of one file. A reader gives at least one block, even of no rows."""

    cells: pa.Table
    """As the file has them: all text, for CSV."""
    broken: dict[int, BrokenRow] = field(default_factory=dict)
    """By place in `cells`, where a row that could not be split is all null."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many lines were no rows of the table, by cause."""
    separator: str | None = None
    """What stood between the cells, in CSV."""
    meant: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """The columns that the kernels would not read rightly from `cells`, rewritten for them."""
    first_row: int = 0
    progress: float = 0.0
    """The share of the file read so far, where that is known."""

    @property
    def plain(self) -> pa.Table:
        """`cells`, as the kernels read them."""
        if not self.meant:
            return self.cells
        return pa.table({n: self.meant.get(n, self.cells[n]) for n in self.cells.column_names})
