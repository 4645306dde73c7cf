"""SQLite's SQL."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.export.sql.dialect import (
    MOST_SCANNED_TEXTS,
    ColumnType,
    ScoreColumn,
    SqlDialect,
    plain_runs,
)
from calm_service.export.sql.fragments import Fragment, Sql, Stages, joined, sql

# One byte in a UTF-8 database, and two in a UTF-16 one.
_DIGIT_BYTES = "length(CAST('0' AS BLOB))"
_INFINITY = "9e999"
_LONGEST_CHAIN = 100
# A tree of CASEs is the fastest search, but the time to prepare a query grows as the square of the
# constants in its comparisons. Past this many, cuts are kept in blobs.
_MOST_COMPARED_CUTS = 2500
_FEW_CUTS = 7


class SqliteDialect(SqlDialect):
    title = "SQLite"
    float_type = "REAL"
    types: ClassVar[Mapping[ColumnType, Sequence[str]]] = {
        "boolean": [],
        "integer": ["integer"],
        "float32": [],
        "float64": ["real"],
    }
    greatest, least = "max", "min"
    most_scanned_entries = 12
    copies_case_key = False
    most_columns = 2000
    _cuts_left = _MOST_COMPARED_CUTS

    def text(self, value: str) -> str:
        return _concatenated(plain_runs(value, "char"))

    def number(self, value: float) -> str:
        """SQLite may misread a decimal by a unit in the last place, which would move a cut. So
        one that is not short and exact is an integer and powers of two."""
        if math.isinf(value):
            return _INFINITY if value > 0 else f"(-{_INFINITY})"
        numerator, denominator = value.as_integer_ratio()
        if denominator <= 16 and abs(value) < 1e9:
            return f"({value})" if repr(value).startswith("-") else repr(value)
        shift = max(abs(numerator).bit_length() - 62, 0)
        whole, rest = divmod(shift or denominator.bit_length() - 1, 62)
        powers = "".join(f"{'*' if shift else '/'}{1 << n}" for n in [62] * whole + [rest])
        return f"({numerator >> shift}*1.0{powers})"

    def widened(self, column: str) -> str:
        return f"CAST({column} AS REAL)"

    def as_text(self, column: str) -> str:
        return f"CAST({column} AS TEXT) COLLATE BINARY"

    def spells_number(self, word: str) -> str:
        # The comparison makes a number of the text only if all of it is one.
        return f"CAST({word} AS NUMERIC) = {word}"

    def without_nan(self, value: Sql) -> Fragment:
        # SQLite stores NaN as NULL.
        return sql("{0}", value, nesting=0)

    def translated(self, text: Sql, letters: Mapping[str, str]) -> Sql:
        text = sql("lower({0})", text)
        for old, new in letters.items():
            if not old.isascii():
                text = sql("replace({0}, {1}, {2})", text, self.text(old), self.text(new))
        return text

    def find(self, text: Sql, slots: Mapping[str, int]) -> Sql:
        """For each bit of the slot, the texts that have it. IN builds an index of those, which
        unlike an order of texts does not depend on the database's encoding."""
        if len(slots) <= MOST_SCANNED_TEXTS:
            return self.switch(text, slots)
        bits = []
        for bit in range((max(slots.values()) + 1).bit_length()):
            keys = ", ".join(self.text(key) for key, slot in slots.items() if slot + 1 >> bit & 1)
            bits.append(sql("({0} IN ({1})) * {2}", text, keys, str(1 << bit)))
        return joined("(nullif(", " + ", bits, ", 0) - 1)")

    def entry(self, value: Any) -> str:
        """Eighteen digits are so near their float that they are read as it, or as its neighbour."""
        return f"{value:.17e}" if isinstance(value, float) else self.literal(value)

    def element(self, table: NDArray[Any], index: Sql) -> Fragment:
        """SQLite has no arrays, but it slices a blob in constant time."""
        is_float = table.dtype.kind == "f"
        entries = list(map(self.entry if is_float else str, table.tolist()))
        width = max(map(len, entries))
        return sql(
            "CAST(substr(CAST('{0}' AS BLOB), {1} * ({2}) + 1, {2}) AS {3})",
            "".join(entry.ljust(width) for entry in entries),
            index,
            f"{width} * {_DIGIT_BYTES}",
            "REAL" if is_float else "INTEGER",
        )

    def search(self, cuts: Floats, value: Sql) -> Fragment:
        if len(cuts) <= max(self._cuts_left, _FEW_CUTS):
            self._cuts_left -= len(cuts)
            return self.case_tree(cuts.tolist(), value, 4)
        return sql("min({0}, {1})", self.bisect(cuts, value, math.inf), str(len(cuts)))

    def cut(self, table: NDArray[Any], index: Sql) -> Fragment:
        is_finite = np.isfinite(table)
        powers = np.where(is_finite, np.maximum(np.frexp(table)[1] - 53, -1074), 1024)
        whole = np.where(is_finite, np.ldexp(table, -powers), np.sign(table)).astype(np.int64)
        return sql("({0} * pow(2, {1}))", self.element(whole, index), self.element(powers, index))

    def query(self, table: str, stages: Stages, columns: Sequence[ScoreColumn]) -> str:
        """SQLite has no LATERAL, but a table-valued function may read the row beside it. So a
        row's results pass through `json_each`."""
        steps, last = self.for_each_row(stages, "LIMIT 1 OFFSET 0")
        guard, condition = self.clash_guard(columns)
        scores, cells, values = f"{self.alias}_scores", [], []
        for index, (name, column) in enumerate(zip(stages.results, columns, strict=True)):
            cells += ["','", _as_json(name) if column.is_float else f"coalesce({name}, 'null')"]
            values.append(f"json_extract({scores}.value, '$[{index}]')")
        row = _concatenated(["'[['", *cells[1:], "']]'"])
        return (
            f"SELECT {self.alias}.*,{self.listed(values, columns)}\n"
            f"FROM {table} AS {self.alias}, {guard},\n"
            f"json_each(({steps}\nSELECT {row} FROM {last})) AS {scores}\nWHERE {condition}"
        )


def _as_json(name: str) -> str:
    # JSON's own functions would keep 15 digits.
    return (
        f"CASE WHEN {name} IS NULL THEN 'null' "
        f"ELSE replace(printf('%!.17e', {name}), 'Inf', '{_INFINITY}') END"
    )


def _concatenated(texts: list[str]) -> str:
    """In groups, since an expression may be only 1,000 deep."""
    if len(texts) > _LONGEST_CHAIN:
        starts = range(0, len(texts), _LONGEST_CHAIN)
        return _concatenated([_concatenated(texts[i : i + _LONGEST_CHAIN]) for i in starts])
    return texts[0] if len(texts) == 1 else f"({' || '.join(texts)})"
