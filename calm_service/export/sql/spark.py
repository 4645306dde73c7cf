"""Spark's SQL."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from calm_service.export.sql.dialect import (
    NUMBER_PATTERN,
    ColumnType,
    ScoreColumn,
    SqlDialect,
    spelled,
)
from calm_service.export.sql.fragments import Fragment, Sql, Stages, sql

# Spark replaces `${...}` in a query's text before it parses it, even within quotes.
_VARIABLE = "${"


class SparkDialect(SqlDialect):
    title = "Spark"
    text_type = "STRING"
    trim = "btrim"
    types: ClassVar[Mapping[ColumnType, Sequence[str]]] = {
        "boolean": ["boolean"],
        "integer": ["tinyint", "smallint", "int", "bigint"],
        "float32": ["float"],
        "float64": ["double"],
    }

    def name(self, text: str) -> str:
        return "`" + text.replace("`", "``") + "`"

    def output_name(self, text: str) -> str:
        if _VARIABLE in text:
            raise self.refuse(text, "it would read ${ in a new column's name as a variable")
        return self.name(text)

    def table(self, parts: Sequence[str]) -> str:
        return self._reference(super().table(parts))

    def column(self, name: str) -> str:
        return self._reference(super().column(name))

    def _reference(self, path: str) -> str:
        return f"IDENTIFIER({self.text(path)})" if _VARIABLE in path else path

    def name_key(self, name: str) -> bytes:
        return name.lower().encode()

    def text(self, value: str) -> str:
        # How an escape is read depends on a setting, so awkward text is given by its bytes.
        if value.isprintable() and not any(mark in value for mark in ("'", "\\", _VARIABLE)):
            return f"'{value}'"
        return f"CAST(X'{value.encode().hex()}' AS STRING)"

    def number(self, value: float) -> str:
        if not math.isfinite(value):
            return f"CAST('{spelled(value)}' AS DOUBLE)"
        return f"({value}D)" if repr(value).startswith("-") else f"{value}D"

    def widened_float(self, column: str) -> str:
        text, is_narrow = f"CAST({column} AS STRING)", self.has_type(column, "float32")
        narrow = f"CAST(TRY_CAST({text} AS FLOAT) AS DOUBLE)"
        return f"if({is_narrow}, {narrow}, TRY_CAST({text} AS DOUBLE))"

    def as_text(self, column: str) -> str:
        return f"CAST(CAST(CAST({column} AS STRING) AS BINARY) AS STRING)"

    def spells_number(self, word: str) -> str:
        return f"{word} RLIKE '{NUMBER_PATTERN}'"

    def element(self, table: NDArray[Any], index: Sql) -> Fragment:
        if table.dtype == object:
            return sql("array({0})[{1}]", ", ".join(map(self.literal, table)), index)
        # One literal is parsed far faster than thousands, and is folded into the same array.
        kind = "DOUBLE" if table.dtype.kind == "f" else "INT"
        entries = ",".join(map(spelled, table.tolist()))
        return sql("CAST(split('{0}', ',') AS ARRAY<{1}>)[{2}]", entries, kind, index)

    def query(self, table: str, stages: Stages, columns: Sequence[ScoreColumn]) -> str:
        steps, last = self.over_table(f"{table} AS {self.alias}", stages)
        # A filter is not moved through a generator.
        fenced = [f"{name}_" for name in stages.results]
        return (
            f"{steps}\nSELECT {self.alias}.* EXCEPT ({', '.join(stages.names)}),"
            f"{self.listed(fenced, columns)}\nFROM {last}\n"
            f"LATERAL VIEW inline(array(struct({', '.join(stages.results)}))) "
            f"{self.alias}_scores AS {', '.join(fenced)}"
        )
