"""PostgreSQL's SQL."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.export.sql.dialect import (
    MOST_SCANNED_TEXTS,
    NUMBER_PATTERN,
    ColumnType,
    ScoreColumn,
    SqlDialect,
    spelled,
)
from calm_service.export.sql.fragments import Fragment, Sql, Stages, sql

_LONGEST_NAME = 63
# No cast takes both booleans and floats, so cells are read through their text. Where a session
# prints floats rounded, this raises an error that says what to do.
_PRINTS_EXACTLY = (
    "(CASE WHEN current_setting('extra_float_digits')::int > 0 THEN 'true' "
    "ELSE 'exact scores need SET extra_float_digits = 1' END)::boolean"
)


class PostgresDialect(SqlDialect):
    title = "PostgreSQL"
    float_type = "float8"
    trim = "btrim"
    types: ClassVar[Mapping[ColumnType, Sequence[str]]] = {
        "boolean": ["bool"],
        "integer": ["int2", "int4", "int8"],
        "float32": ["float4"],
        "float64": ["float8"],
    }
    copies_case_key = False
    most_columns = 1600

    def output_name(self, text: str) -> str:
        if len(text.encode()) > _LONGEST_NAME:
            raise self.refuse(text, f"it would cut the name to {_LONGEST_NAME} bytes")
        return self.name(text)

    def name_key(self, name: str) -> bytes:
        return name.encode()[:_LONGEST_NAME].decode(errors="ignore").encode()

    def text(self, value: str) -> str:
        if "\0" in value:
            raise self.refuse(value, "its text cannot hold a NUL")
        text = value.replace("'", "''")
        if value.isprintable() and "\\" not in value:
            return f"'{text}'"
        # Only with the E does a backslash mean the same under every setting.
        escaped = (c if c.isprintable() and c != "\\" else f"\\U{ord(c):08x}" for c in text)
        return f"E'{''.join(escaped)}'"

    def number(self, value: float) -> str:
        return f"'{spelled(value)}'::float8"

    def type_of(self, column: str) -> str:
        # `coalesce` turns a domain into its base type.
        return f"pg_typeof(coalesce({column}, NULL))"

    def has_type(self, column: str, *types: ColumnType) -> str:
        names = ",".join(name for kind in types for name in self.types[kind])
        return f"{self.type_of(column)} = ANY('{{{names}}}'::regtype[])"

    def widened(self, column: str) -> str:
        return (
            f"CASE {self.type_of(column)} WHEN 'bool'::regtype THEN {column}::text::bool::int "
            f"WHEN 'float4'::regtype THEN {column}::text::float4::float8 "
            f"ELSE {column}::text::float8 END"
        )

    def as_text(self, column: str) -> str:
        return f'{column}::text COLLATE "C"'

    def spells_number(self, word: str) -> str:
        return f"{word} ~ '{NUMBER_PATTERN}'"

    def find(self, text: Sql, slots: Mapping[str, int]) -> Sql:
        # No cell can hold a NUL, so none matches a level that does.
        possible = {key: slot for key, slot in slots.items() if "\0" not in key}
        if len(possible) <= MOST_SCANNED_TEXTS:
            return self.switch(text, possible)
        table = self.text(json.dumps(possible, ensure_ascii=False))
        return sql("({0}::jsonb ->> ({1}))::int", table, text)

    def element(self, table: NDArray[Any], index: Sql) -> Fragment:
        return sql("({0})[{1} + 1]", _array(table), index)

    def search(self, cuts: Floats, value: Sql) -> Fragment:
        return sql("coalesce(width_bucket({0}, {1}), 0)", value, _array(cuts))

    def scale(self, a: Sql, b: Sql) -> Fragment:
        # A product that rounds to zero is an error.
        is_tiny = "greatest(abs({0}), abs({1})) < 1 AND least(abs({0}), abs({1})) < 1e-150"
        return sql(f"CASE WHEN {is_tiny} THEN 0 ELSE {{0}} * {{1}} END", a, b)

    def query(self, table: str, stages: Stages, columns: Sequence[ScoreColumn]) -> str:
        steps, last = self.for_each_row(stages, "OFFSET 0")
        guard, condition = self.clash_guard(columns)
        scores = f"{self.alias}_scores"
        return (
            f"SELECT {self.alias}.*,{self.listed(stages.results, columns)}\n"
            f"FROM {table} AS {self.alias}, {guard},\n"
            f"LATERAL ({steps}\nSELECT * FROM {last}) AS {scores}\n"
            f"WHERE {condition} AND {_PRINTS_EXACTLY}"
        )


def _array(table: NDArray[Any]) -> str:
    kind = "float8" if table.dtype.kind == "f" else "int"
    return "'{" + ",".join(map(spelled, table.tolist())) + "}'::" + kind + "[]"
