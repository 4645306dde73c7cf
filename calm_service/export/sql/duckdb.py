"""DuckDB's SQL."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from calm_service.export.sql.dialect import (
    NUMBER_PATTERN,
    ColumnType,
    ScoreColumn,
    SqlDialect,
    lines,
    plain_runs,
    spelled,
)
from calm_service.export.sql.fragments import Fragment, Sql, Stages, sql

_INTEGERS = ("TINYINT", "SMALLINT", "INTEGER", "BIGINT")


class DuckDbDialect(SqlDialect):
    title = "DuckDB"
    types: ClassVar[Mapping[ColumnType, Sequence[str]]] = {
        "boolean": ["BOOLEAN"],
        "integer": _INTEGERS,
        "float32": ["FLOAT"],
        "float64": ["DOUBLE"],
    }

    def text(self, value: str) -> str:
        runs = plain_runs(value, "chr")
        return runs[0] if len(runs) == 1 else f"concat({', '.join(runs)})"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST('{spelled(value)}' AS DOUBLE)"
        text = repr(value) if "e" in repr(value) else f"{value}e0"
        return f"({text})" if text.startswith("-") else text

    def type_of(self, column: str) -> str:
        # An unsigned integer's type is the signed one's after a U.
        return f"ltrim(typeof({column}), 'U')"

    def as_text(self, column: str) -> str:
        return f'CAST({column} AS VARCHAR) COLLATE "binary"'

    def spells_number(self, word: str) -> str:
        return f"regexp_matches({word}, '{NUMBER_PATTERN}')"

    def find(self, text: Sql, slots: Mapping[str, int]) -> Sql:
        return super().find(sql('({0} COLLATE "binary")', text), slots)

    def element(self, table: NDArray[Any], index: Sql) -> Fragment:
        if table.dtype == object:
            return sql("[{0}][{1} + 1]", ", ".join(map(self.literal, table)), index)
        kind = "DOUBLE" if table.dtype.kind == "f" else "INTEGER"
        entries = ",".join(map(spelled, table.tolist()))
        return sql("CAST('[{0}]' AS {1}[])[{2} + 1]", entries, kind, index)

    def query(self, table: str, stages: Stages, columns: Sequence[ScoreColumn]) -> str:
        guard, condition = self.clash_guard(columns)
        # A join would lose the rows' order, so it is in a branch that is compiled and never run.
        joined = f"SELECT {self.alias}.* FROM {table} AS {self.alias}, {guard} WHERE {condition}"
        checked = f"(SELECT * FROM {table} UNION ALL {joined} AND 1 = 0)"
        steps, last = self.over_table(f"{checked} AS {self.alias}", stages)
        # A filter is not moved through `unnest`.
        kept = f"* EXCLUDE ({', '.join(stages.names)})"
        fenced = lines([kept, *(f"unnest([{name}]) AS {name}" for name in stages.results)])
        return (
            f"{steps}\nSELECT * EXCLUDE ({', '.join(stages.results)}),"
            f"{self.listed(stages.results, columns)}\nFROM (SELECT{fenced}\nFROM {last})"
        )
