"""What engines write differently, with the way that most of them share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.errors import ModelError, quoted
from calm_service.export.formula.nodes import search_levels
from calm_service.export.sql.fragments import Fragment, Sql, Stages, joined, sql

ColumnType: TypeAlias = Literal["boolean", "integer", "float32", "float64"]

NUMBER_PATTERN = "^[+-]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[+-]?0*[12]?[0-9]?[0-9])?|inf|infinity)$"
MOST_SCANNED_TEXTS = 32
# A CASE asks about this many bits of a bin at once.
_SCANNED_BITS = 3


class ScoreColumn(NamedTuple):
    name: str
    value: Fragment
    is_float: bool = True
    labels: Mapping[int, Any] | None = None
    """What each value stands for, if it is an index. Any other gives NULL."""


class SqlDialect(ABC):
    """`alias` names the table in the query, and begins every other name of the query's own."""

    title: ClassVar[str]
    float_type: ClassVar[str] = "DOUBLE"
    text_type: ClassVar[str] = "TEXT"
    types: ClassVar[Mapping[ColumnType, Sequence[str]]]
    greatest: ClassVar[str] = "greatest"
    least: ClassVar[str] = "least"
    trim: ClassVar[str] = "trim"
    most_scanned_entries: ClassVar[int] = 4
    copies_case_key: ClassVar[bool] = True
    """Whether `CASE key WHEN ...` works the key out again for each WHEN."""
    most_columns: ClassVar[float] = math.inf

    def __init__(self, alias: str) -> None:
        self.alias = alias

    # Names and constants

    def refuse(self, text: str, why: str) -> ModelError:
        return ModelError(f"{quoted(text)} cannot be written for {self.title}: {why}")

    def name(self, text: str) -> str:
        if not text or "\0" in text:
            raise self.refuse(text, "a name cannot be empty or hold a NUL")
        return '"' + text.replace('"', '""') + '"'

    def output_name(self, text: str) -> str:
        return self.name(text)

    def table(self, parts: Sequence[str]) -> str:
        return ".".join(map(self.name, parts))

    def column(self, name: str) -> str:
        return f"{self.alias}.{self.name(name)}"

    def name_key(self, name: str) -> bytes:
        """Two names with the same key are one to the engine."""
        return name.encode().lower()

    @abstractmethod
    def text(self, value: str) -> str: ...

    @abstractmethod
    def number(self, value: float) -> str:
        """Exactly this float64, and never a decimal."""

    def literal(self, value: Any) -> str:
        if value is None:
            return "NULL"
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bool):
            return f"(1 = {value:d})"
        if isinstance(value, int):
            return f"({value})" if value < 0 else str(value)
        return self.number(value)

    # Cells

    def type_of(self, column: str) -> str:
        return f"typeof({column})"

    def has_type(self, column: str, *types: ColumnType) -> str:
        names = ", ".join(f"'{name}'" for kind in types for name in self.types[kind])
        return f"{self.type_of(column)} IN ({names or 'NULL'})"

    def widened(self, column: str) -> str:
        """A boolean, an integer or a float, as float64. It must compile for text too."""
        return f"TRY_CAST({column} AS DOUBLE)"

    def widened_float(self, column: str) -> str:
        """`widened`, for a float alone. It must compile for a date too."""
        return self.widened(column)

    @abstractmethod
    def as_text(self, column: str) -> str:
        """With no collation that would make two texts equal."""

    @abstractmethod
    def spells_number(self, word: str) -> str: ...

    def without_nan(self, value: Sql) -> Fragment:
        return sql("nullif({0}, {1})", value, self.number(math.nan))

    def translated(self, text: Sql, letters: Mapping[str, str]) -> Sql:
        old, new = self.text("".join(letters)), self.text("".join(letters.values()))
        return sql("translate({0}, {1}, {2})", text, old, new) if letters else text

    def find(self, text: Sql, slots: Mapping[str, int]) -> Sql:
        """The slot of exactly this text, or NULL."""
        if len(slots) <= MOST_SCANNED_TEXTS:
            return self.switch(text, slots)
        keys = np.array(sorted(slots), object)
        place = self.bisect(keys, text, None)
        found = self.element(np.array([None, *keys], object), place)
        slot = self.element(np.array([0, *map(slots.get, keys)]), place)
        return sql("CASE WHEN {0} = {1} THEN {2} END", text, found, slot)

    # Tables

    def entry(self, value: Any) -> str:
        return self.literal(value)

    def switch(self, key: Sql, values: Mapping[Any, Any]) -> Sql:
        arms = (f" WHEN {self.literal(k)} THEN {self.entry(v)}" for k, v in values.items())
        if not values:
            return "CAST(NULL AS INTEGER)"
        return Fragment(("CASE ", key, *arms, " END"), copies=2 if self.copies_case_key else 1)

    @abstractmethod
    def element(self, table: NDArray[Any], index: Sql) -> Fragment:
        """An entry, counted from 0, in constant time."""

    def search(self, cuts: Floats, value: Sql) -> Fragment:
        """How many of the `cuts` are at most `value`, or 0 for NULL."""
        return self.bisect(cuts, value, math.nan)

    def bisect(self, cuts: NDArray[Any], value: Sql, filler: Any) -> Fragment:
        """A stage for each step. A tree of CASEs would split an engine's vectors into single rows,
        and outgrow the methods that Spark compiles."""
        depth = len(cuts).bit_length()
        stride = 1 << max(depth - _SCANNED_BITS, 0)
        place = self.case_tree(cuts[stride - 1 :: stride].tolist(), value, 1 << _SCANNED_BITS)
        for level in search_levels(cuts, depth, filler)[_SCANNED_BITS:]:
            step = "(2 * {0} + CASE WHEN {1} >= {2} THEN 1 ELSE 0 END)"
            place = sql(step, place, value, self.cut(level, place))
        return place

    def cut(self, table: NDArray[Any], index: Sql) -> Fragment:
        """`element`, for entries that must be right to the last bit."""
        return self.element(table, index)

    def case_tree(self, cuts: list[Any], value: Sql, branches: int) -> Fragment:
        """`search` as nested CASEs, each with at most so many `branches`."""

        def among(low: int, high: int) -> list[Sql]:
            if low == high:
                return [str(low)]
            width, parts = (high - low) // branches + 1, list[Sql](["CASE"])
            for start in reversed(range(low + width, high + 1, width)):
                parts += [" WHEN ", value, f" >= {self.literal(cuts[start - 1])} THEN "]
                parts += among(start, min(start + width - 1, high))
            return [*parts, " ELSE ", *among(low, low + width - 1), " END"]

        return Fragment(tuple(among(0, len(cuts))), math.ceil(math.log(len(cuts) + 1, branches)))

    def scale(self, a: Sql, b: Sql) -> Fragment:
        return joined("(", " * ", (a, b), ")")

    # The whole query

    @abstractmethod
    def query(self, table: str, stages: Stages, columns: Sequence[ScoreColumn]) -> str:
        """The table's columns, and then these.

        An engine must neither copy a stage's expressions into the next, nor into a filter on the
        scores, or the query grows exponentially. A filter on the table's columns must reach it.
        """

    def listed(self, values: Sequence[str], columns: Sequence[ScoreColumn]) -> str:
        """The score columns of the outermost SELECT."""
        items = []
        for value, (name, _, _, labels) in zip(values, columns, strict=True):
            if labels is not None:
                arms = "".join(f" WHEN {i} THEN {self.literal(v)}" for i, v in labels.items())
                value = f"CASE {value}{arms} END" if labels else f"CAST(NULL AS {self.text_type})"
            items.append(f"{value} AS {self.output_name(name)}")
        return lines(items)

    def clash_guard(self, columns: Sequence[ScoreColumn]) -> tuple[str, str]:
        """One more table and a condition, which is ambiguous where the user's table has a column
        with a score's name. An engine would otherwise rename the new one, and show the old."""
        names = [self.output_name(column.name) for column in columns]
        ones = ", ".join(f"1 AS {name}" for name in names)
        return f"(SELECT {ones}) AS {self.alias}_names", f"1 IN ({', '.join(names)})"

    def over_table(self, source: str, stages: Stages) -> tuple[str, str]:
        """A WITH clause whose stages each carry all earlier columns, and the last one's name."""
        steps = []
        for index, stage in enumerate(stages.stages):
            name, items = f"{self.alias}_{index}", lines([f"{self.alias}.*", *stage.computed])
            steps.append(f"{name} AS (SELECT{items}\nFROM {source})")
            source = f"{name} AS {self.alias}"
        return "WITH " + ",\n".join(steps), source

    def for_each_row(self, stages: Stages, fence: str) -> tuple[str, str]:
        """A WITH clause that reads one row of an outer query, and its last stage's name."""
        steps, name = [], ""
        for index, (carried, computed) in enumerate(stages.stages):
            if (width := len(carried) + len(computed)) > self.most_columns:
                raise ModelError(
                    f"the model needs {width} columns at once, and {self.title} allows "
                    f"{self.most_columns}; ask for no reasons, or use fewer features"
                )
            source, name = f"FROM {name} " if name else "", f"{self.alias}_{index}"
            items = lines([", ".join(carried), *computed] if carried else computed)
            steps.append(f"{name} AS (SELECT{items}\n{source}{fence})")
        return "WITH " + ",\n".join(steps), name


def lines(items: Sequence[str]) -> str:
    return ",".join(f"\n  {item}" for item in items)


def plain_runs(text: str, character_function: str) -> list[str]:
    """Literals that make up `text`, with what an editor may change written as its code."""
    runs = []
    for is_plain, characters in groupby(text, str.isprintable):
        if is_plain:
            runs.append("'" + "".join(characters).replace("'", "''") + "'")
        else:
            runs += [f"{character_function}({ord(character)})" for character in characters]
    return runs or ["''"]


def spelled(number: float) -> str:
    """The shortest text that is read back as this number."""
    return repr(number).replace("inf", "Infinity").replace("nan", "NaN")
