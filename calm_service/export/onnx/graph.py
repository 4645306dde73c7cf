"""A formula's nodes as ONNX operators. Every tensor of a node has one value for each row."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from calm_service.export.formula.nodes import Node, in_order, search_levels

ML_DOMAIN = "ai.onnx.ml"

_TYPES: dict[str, DTypeLike] = {"float": np.float64, "int": np.int64, "bool": np.bool_}
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "scale": "Mul",
    "divide": "Div",
    "less": "Less",
    "at_most": "LessOrEqual",
    "equal": "Equal",
    "all_of": "And",
    "any_of": "Or",
}
_FUNCTIONS = {"absolute": "Abs", "exp": "Exp", "greatest": "Max", "least": "Min"}
_MOST_WASTED_STEPS = 3


class OnnxGraph:
    """The operators and the constants so far. Its own names begin with `prefix`."""

    def __init__(self, prefix: str) -> None:
        self._names = (f"{prefix}{serial}" for serial in count())
        self._constants: dict[tuple[Any, ...], str] = {}
        self._tensors: dict[Node, str] = {}
        self.operators: list[NodeProto] = []
        self.initializers: list[TensorProto] = []

    def apply(self, operator: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        output = output or next(self._names)
        self.operators.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.int64) -> str:
        array = np.asarray(value, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = next(self._names)
            self.initializers.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    @contextmanager
    def branch(self) -> Iterator[list[NodeProto]]:
        """Collect the operators of one branch of an `If`."""
        outer, self.operators = self.operators, []
        yield self.operators
        self.operators = outer

    def tensors(self, roots: Sequence[Node]) -> list[str]:
        """Add whatever `roots` need."""
        needed = [node for node in in_order(roots) if node not in self._tensors]
        searches = sorted((n for n in needed if n.operation == "search"), key=_depth, reverse=True)
        while searches:
            depth = _depth(searches[0])
            group = [node for node in searches if _depth(node) >= depth - _MOST_WASTED_STEPS]
            self._search(group, depth)
            del searches[: len(group)]
        for node in needed:
            if node not in self._tensors:
                self._tensors[node] = self._tensor(node, [self._tensors[a] for a in node.arguments])
        return [self._tensors[root] for root in roots]

    def _tensor(self, node: Node, inputs: list[str]) -> str:
        match node.operation:
            case "given":
                return str(node.detail)
            case "constant":
                return self.constant(node.detail, _TYPES[node.kind])
            case "look_up":
                # Unlike Gather, this copies no entry by a call of its own.
                table = self.constant(node.detail, _TYPES[node.kind])
                return self.apply("GatherElements", table, *inputs)
            case "choose":
                chosen = inputs[-1]
                for place in reversed(range(0, len(inputs) - 1, 2)):
                    chosen = self.apply("Where", inputs[place], inputs[place + 1], chosen)
                return chosen
            case "add" if node.kind == "float":
                return self.apply("Sum", *inputs)
            case operation if operation in _FUNCTIONS:
                return self.apply(_FUNCTIONS[operation], *inputs)
            case operation:
                return reduce(lambda a, b: self.apply(_OPERATORS[operation], a, b), inputs)

    def _search(self, group: list[Node], depth: int) -> None:
        """One binary search for several features, each in its own row of a matrix.

        On a few rows, the time goes by the number of operators.
        """
        values = self.tensors([node.arguments[0] for node in group])
        end_to_end = self.apply("Concat", *values, axis=0)
        rows, place = self.apply("Reshape", end_to_end, self.constant([len(group), -1])), ""
        for level in zip(*(search_levels(n.detail, depth, np.nan) for n in group), strict=True):
            cut = self.constant(np.array(level), np.float64)
            cut = self.apply("GatherElements", cut, place, axis=1) if place else cut
            bit = self.apply("Cast", self.apply("LessOrEqual", cut, rows), to=TensorProto.INT64)
            place = self.apply("Add", self.apply("Add", place, place), bit) if place else bit
        lengths = self.apply("Tile", self.apply("Shape", values[0]), self.constant([len(group)]))
        bins = [next(self._names) for _ in group]
        flat = self.apply("Reshape", place, self.constant([-1]))
        self.operators.append(helper.make_node("Split", [flat, lengths], bins))
        self._tensors.update(zip(group, bins, strict=True))


def _depth(search: Node) -> int:
    return len(search.detail).bit_length()
