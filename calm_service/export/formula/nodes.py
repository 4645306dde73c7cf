"""The operations, each on one value of each row."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats

Kind: TypeAlias = Literal["float", "int", "bool", "text"]
Operand: TypeAlias = "Node | float"

# A longer sum is added in groups: SQL engines recurse through it, and limit a call's arguments.
_LONGEST_CHAIN = 120
_SERIALS = count()


@dataclass(frozen=True, eq=False)
class Node:
    """`operation` names the function of this module that made it, or is a writer's own.

    A missing number is NaN in ONNX and NULL in SQL, and no comparison with one holds. There is no
    negation, so the two cannot be told apart.
    """

    operation: str
    kind: Kind
    arguments: tuple["Node", ...] = ()
    detail: Any = None
    serial: int = field(default_factory=lambda: next(_SERIALS))


def in_order(roots: Iterable[Node]) -> list[Node]:
    """The nodes that `roots` need, each after its arguments."""
    found, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.arguments
    return sorted(found, key=lambda node: node.serial)


def constant(value: Operand) -> Node:
    """A Python `int` stays an integer. A node is passed on."""
    if isinstance(value, Node):
        return value
    if isinstance(value, int):
        return Node("constant", "int", detail=value)
    return Node("constant", "float", detail=float(value))


def _apply(operation: str, *operands: Operand, kind: Kind | None = None) -> Node:
    arguments = tuple(map(constant, operands))
    return Node(operation, kind or arguments[-1].kind, arguments)


def _chain(operation: str, operands: Sequence[Operand]) -> Node:
    if len(operands) > _LONGEST_CHAIN:
        starts = range(0, len(operands), _LONGEST_CHAIN)
        return _chain(operation, [_chain(operation, operands[i:][:_LONGEST_CHAIN]) for i in starts])
    return constant(operands[0]) if len(operands) == 1 else _apply(operation, *operands)


def add(*terms: Operand) -> Node:
    """From left to right."""
    return _chain("add", terms)


def subtract(a: Operand, b: Operand) -> Node:
    return _apply("subtract", a, b)


def multiply(a: Operand, b: Operand) -> Node:
    return _apply("multiply", a, b)


def scale(a: Operand, b: Operand) -> Node:
    """`multiply`, where the product may be too small for a float. It is then zero."""
    return _apply("scale", a, b)


def divide(a: Operand, b: Operand) -> Node:
    return _apply("divide", a, b)


def absolute(a: Node) -> Node:
    return _apply("absolute", a)


def exp(a: Node) -> Node:
    """Zero and infinite where the `Predictor`'s is. PostgreSQL's own would raise an error."""
    return choose([(less(a, -708.0), 0.0), (less(709.0, a), np.inf)], _apply("exp", a))


def greatest(*values: Operand) -> Node:
    return _chain("greatest", values)


def clamp(a: Node, low: float, high: float) -> Node:
    return greatest(_apply("least", a, float(high)), float(low))


def less(a: Operand, b: Operand) -> Node:
    return _apply("less", a, b, kind="bool")


def at_most(a: Operand, b: Operand) -> Node:
    return _apply("at_most", a, b, kind="bool")


def equal(a: Operand, b: Operand) -> Node:
    return _apply("equal", a, b, kind="bool")


def all_of(conditions: Sequence[Node]) -> Node:
    return _chain("all_of", conditions) if conditions else equal(0, 0)


def any_of(conditions: Sequence[Node]) -> Node:
    return _chain("any_of", conditions) if conditions else equal(0, 1)


def choose(cases: Sequence[tuple[Node, Operand]], otherwise: Operand) -> Node:
    """The value of the first case whose condition holds."""
    parts = [part for case in cases for part in case]
    return _apply("choose", *parts, otherwise) if cases else constant(otherwise)


def look_up(table: NDArray[Any], index: Node) -> Node:
    """An entry of a table of floats, integers or booleans."""
    kinds: dict[str, Kind] = {"f": "float", "i": "int", "b": "bool"}
    return Node("look_up", kinds[table.dtype.kind], (index,), table.ravel())


def search(cuts: Floats, value: Node) -> Node:
    """How many of the ascending `cuts` are at most `value`. None is, for a missing one."""
    return Node("search", "int", (value,), cuts)


def search_levels(cuts: NDArray[Any], depth: int, filler: Any) -> list[NDArray[Any]]:
    """The cuts that each step of a binary search may ask about, by the answers so far as bits.

    The answers to all `depth` steps count the cuts passed, where nothing passes `filler`.
    """
    padded = np.concatenate([cuts, np.full((1 << depth) - 1 - len(cuts), filler, cuts.dtype)])
    return [padded[(1 << below) - 1 :: 2 << below] for below in reversed(range(depth))]
