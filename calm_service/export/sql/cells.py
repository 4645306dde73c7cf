"""Reading a table's cells in SQL, whatever their columns' types."""

import unicodedata
from collections.abc import Mapping

import numpy as np

from calm_service.definition.schema import Feature, Schema
from calm_service.export.formula import nodes
from calm_service.export.formula.nodes import Kind, Node
from calm_service.export.formula.slots import (
    MISSING,
    MISSING_WORDS,
    SPACES,
    UNSEEN,
    level_texts,
    loose_slots,
    other_forms,
    slots_by_value,
    slots_of,
)
from calm_service.export.sql.dialect import SqlDialect
from calm_service.export.sql.fragments import Sql, sql

_TRUTH_WORDS = {"false": 0.0, "true": 1.0, "no": 0.0, "yes": 1.0}


def _given(kind: Kind, text: Sql) -> Node:
    return Node("given", kind, detail=text)


class SqlCells:
    """A `CellReader`. `readable` gets a condition for each of the `inputs` that refuses text."""

    def __init__(self, dialect: SqlDialect, inputs: Schema) -> None:
        self._dialect, self._inputs = dialect, inputs
        self._read: dict[Feature, Node] = {}
        self.readable: list[Node] = []

    def number(self, name: str) -> Node:
        if (key := Feature(name)) not in self._read:
            self._read[key], readable = self._number(name, {})
            self.readable.append(readable)
        return self._read[key]

    def slot(self, category: Feature) -> Node:
        if category not in self._read:
            read = self._text_slot if category.kind == "text" else self._numeric_slot
            self._read[category] = read(category)
        return self._read[category]

    def _number(self, name: str, words: Mapping[str, float]) -> tuple[Node, Node]:
        """The value, and whether the cell is a number, is missing, or is one of the `words`.

        Text and decimals are read as their text is.
        """
        dialect, column = self._dialect, self._dialect.column(name)
        is_number = dialect.has_type(column, "boolean", "integer", "float32", "float64")
        word = f"lower(trim({dialect.as_text(column)}))"
        spells_number = dialect.spells_number(word)
        cases = "CASE WHEN {0} THEN {1} WHEN {2} THEN CAST({3} AS {4}) ELSE {5} END"
        other = dialect.switch(word, words) if words else "NULL"
        parts = is_number, dialect.widened(column), spells_number, word, dialect.float_type, other
        known = ", ".join(map(dialect.text, [*MISSING_WORDS, *words]))
        readable = f"({is_number} OR {column} IS NULL OR {spells_number} OR {word} IN ({known}))"
        value = dialect.without_nan(sql(cases, *parts, nesting=3))
        return _given("float", value), _given("bool", sql("{0}", readable, nesting=3))

    def _numeric_slot(self, category: Feature) -> Node:
        is_flag = set(category.codes.tolist()) <= {0.0, 1.0}
        value, readable = self._number(category.name, _TRUTH_WORDS if is_flag else {})
        slot = self._by_value(category, value)
        if category.kind == "boolean" or category not in self._inputs:
            return nodes.choose([(readable, slot)], UNSEEN)
        self.readable.append(readable)
        return slot

    def _by_value(self, category: Feature, value: Node) -> Node:
        wide, narrow = slots_by_value(category, value)
        is_narrow = self._dialect.has_type(self._dialect.column(category.name), "float32")
        return nodes.choose([] if narrow is None else [(_given("bool", is_narrow), narrow)], wide)

    def _text_slot(self, category: Feature) -> Node:
        dialect, column = self._dialect, self._dialect.column(category.name)
        exact, loose = level_texts(category), loose_slots(category)
        text = sql("{0}", dialect.as_text(column), nesting=2)
        letters, folded = _folding(loose)
        level = dialect.find(text, exact)
        unmatched = sql("CASE WHEN {0} IS NULL THEN {1} END", level, text)
        trimmed = sql("{0}({1}, {2})", dialect.trim, unmatched, dialect.text(SPACES))
        key = dialect.translated(trimmed, letters)
        found = [level, dialect.find(key, folded), str(UNSEEN)]
        # The integer 7 matches the level "7.0".
        if whole := {k.removesuffix(".0"): slot for k, slot in loose.items() if k.endswith(".0")}:
            is_integer = dialect.has_type(column, "integer")
            found[2] = sql(
                "CASE WHEN {0} THEN coalesce({1}, {2}) ELSE {2} END",
                *(is_integer, dialect.find(text, whole), str(UNSEEN)),
                nesting=2,
            )
        is_float = dialect.has_type(column, "float32", "float64")
        value = sql("CASE WHEN {0} THEN {1} END", is_float, dialect.widened_float(column))
        by_value = self._by_value(category, _given("float", dialect.without_nan(value)))
        cases = [(f"{column} IS NULL", nodes.constant(MISSING)), (is_float, by_value)]
        true, false = slots_of(category, np.array([True, False]))
        if (true, false) != (UNSEEN, UNSEEN):
            truth = dialect.switch(text, {"true": true, "false": false})
            cases.append((dialect.has_type(column, "boolean"), _given("int", truth)))
        by_text = _given("int", sql("coalesce({0}, {1}, {2})", *found))
        return nodes.choose([(_given("bool", test), slot) for test, slot in cases], by_text)


def _folding(loose: Mapping[str, int]) -> tuple[dict[str, str], dict[str, int]]:
    """The letters to replace in a trimmed cell, and the slot of each text that may come of it.

    Engines differ in how they lower case, and not all can compose accents. So only the letters of
    the levels are lowered, one by one, and each level is listed in both encodings of its accents.
    """
    folded = dict(loose)
    for key, slot in loose.items():
        # The lower case of Σ depends on its place, and that of İ is two characters.
        for spelling in (key, key.replace("ς", "\u03c3").replace("i\u0307", "İ")):
            folded.setdefault(spelling, slot)
            folded.setdefault(unicodedata.normalize("NFD", spelling).replace("I", "i"), slot)
    alphabet = sorted(set("".join(folded)))
    return {form: letter for letter in alphabet for form in other_forms(letter)}, folded
