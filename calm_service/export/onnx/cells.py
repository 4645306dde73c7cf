"""Reading an ONNX graph's inputs: doubles, and strings for text."""

import unicodedata
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from calm_service.definition.schema import Feature, Schema
from calm_service.errors import ModelError, quoted
from calm_service.export.formula.nodes import Node
from calm_service.export.formula.slots import (
    MISSING,
    MISSING_WORDS,
    SPACES,
    UNSEEN,
    level_texts,
    loose_slots,
    other_forms,
    slots_by_value,
    text_slots,
)
from calm_service.export.onnx.graph import ML_DOMAIN, OnnxGraph

_UNMATCHED = -1
_SIGMAS = "\u03c2\u03c3"
# The characters of the levels in one pattern. RE2 limits a pattern's memory.
_LONGEST_PATTERN = 8000


class OnnxCells:
    """A `CellReader`. A string tensor has no null, so `missing_text` stands for one."""

    def __init__(self, graph: OnnxGraph, inputs: Schema, missing_text: str) -> None:
        self._graph, self._missing_text = graph, missing_text
        self._texts = {feature.name for feature in inputs if feature.kind == "text"}
        self._slots: dict[Feature, Node] = {}

    def number(self, name: str) -> Node:
        return Node("given", "float", detail=name)

    def slot(self, category: Feature) -> Node:
        if category not in self._slots:
            if category.name not in self._texts:
                self._slots[category] = slots_by_value(category, self.number(category.name))[0]
            elif category.kind == "text":
                self._slots[category] = Node("given", "int", detail=self._text_slot(category))
            else:
                raise ModelError(
                    f"{quoted(category.name)} is text, but the calibrator's categories are not, "
                    "and ONNX cannot read text as a number exactly"
                )
        return self._slots[category]

    def _text_slot(self, category: Feature) -> str:
        graph, levels = self._graph, level_texts(category)
        if category.verbatim and self._missing_text in levels:
            raise ModelError(
                f"{quoted(category.name)} has the level {quoted(self._missing_text)}, which would "
                "also stand for a missing value; give another missing_text"
            )
        usual = text_slots(category, [*MISSING_WORDS, *map(str.upper, MISSING_WORDS), "NaN"])
        known = usual | {self._missing_text: MISSING} | levels
        exact = graph.apply(
            "LabelEncoder",
            category.name,
            domain=ML_DOMAIN,
            keys_strings=list(known),
            values_int64s=list(known.values()),
            default_int64=_UNMATCHED,
        )
        # Patterns are slow, so they run only where some text is spelled otherwise, and only on it.
        with graph.branch() as matching:
            is_unmatched = graph.apply("Equal", exact, graph.constant(_UNMATCHED))
            rows = graph.apply("Squeeze", graph.apply("NonZero", is_unmatched), graph.constant([0]))
            slots = self._loose_slot(graph.apply("Gather", category.name, rows), category)
            graph.apply("ScatterElements", exact, rows, slots)
        with graph.branch() as keeping:
            graph.apply("Identity", exact)
        return graph.apply(
            "If",
            graph.apply("Less", graph.apply("ReduceMin", exact), graph.constant(0)),
            then_branch=_subgraph(matching),
            else_branch=_subgraph(keeping),
        )

    def _loose_slot(self, texts: str, category: Feature) -> str:
        """A pattern for each bit of the slot, which matches the levels that have that bit."""
        graph = self._graph
        codes = {key: slot ^ UNSEEN for key, slot in loose_slots(category).items()}
        slots = graph.apply("Expand", graph.constant(UNSEEN), graph.apply("Shape", texts))
        for bit, pattern in _patterns(codes):
            matches = graph.apply("RegexFullMatch", texts, pattern=pattern)
            step = graph.constant(-1 if bit == 0 else 1 << bit)
            steps = graph.apply("Where", matches, step, graph.constant(0))
            slots = graph.apply("Add", slots, steps)
        return slots


def _subgraph(operators: list[NodeProto]) -> GraphProto:
    name = operators[-1].output[0]
    result = helper.make_tensor_value_info(name, TensorProto.INT64, [None])
    return helper.make_graph(operators, name, [], [result])


def _patterns(codes: Mapping[str, int]) -> Iterator[tuple[int, str]]:
    spaces, spellings = f"{_one_of(SPACES)}*", {key: _spellings(key) for key in codes}
    for bit in range(max(codes.values(), default=0).bit_length()):
        keys = sorted(key for key, code in codes.items() if code >> bit & 1)
        parts = np.cumsum([len(key) + 1 for key in keys]) // _LONGEST_PATTERN
        for part in np.unique(parts):
            chosen = (spellings[keys[i]] for i in np.flatnonzero(parts == part))
            yield bit, f"{spaces}(?:{'|'.join(chosen)}){spaces}"


def _spellings(key: str) -> str:
    """A pattern for a folded text in any case, and with either encoding of each accent."""
    parts = []
    for place, character in enumerate(key := key.replace("i\u0307", "İ")):
        forms = _any_case(character)
        if character in _SIGMAS:
            # The lower case of a capital sigma depends on its place in the word.
            fits = f"{key[:place]}Σ{key[place + 1 :]}".lower() == key.lower()
            forms = _one_of(character + "Σ" * fits)
        if (pieces := unicodedata.normalize("NFD", character.lower())) != character:
            forms = f"(?:{forms}|{''.join(map(_any_case, pieces))})"
        parts.append(forms)
    return "".join(parts)


def _any_case(character: str) -> str:
    return _one_of(character + other_forms(character))


def _one_of(characters: str) -> str:
    escaped = (c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in characters)
    return f"[{''.join(escaped)}]"
