"""Rows of probabilities, given where a logit for each class is due.

This is the rule of the core's `input/probabilities.rs`, which gives the reasons for its figures.
"""

from collections.abc import Sequence

from calm_service.export.formula import nodes
from calm_service.export.formula.nodes import Node

_TOLERANCES = (1.5e-6, 1.5e-5, 1.5e-4, 1.5e-3)
_GRIDS = (1000.0, 2048.0)
_OFF_GRID = 1e-4
# Adding this and taking it away again rounds a small number to a whole one.
_ROUNDER = 2.0**52


def may_be_logits(values: Sequence[Node]) -> Node:
    """Whether a row's two or more `values` are not refused as probabilities."""
    # Clamped, since PostgreSQL raises an error where a sum or a product overflows.
    shares = [nodes.clamp(value, -1, 2) for value in values]
    outside = [
        test for share in shares for test in (nodes.less(share, 0.0), nodes.less(1.0, share))
    ]
    gap = nodes.absolute(nodes.subtract(nodes.add(*shares), 1.0))
    is_far = nodes.less(_TOLERANCES[min(len(shares), 5) - 2], gap)
    return nodes.any_of([*outside, is_far, _may_be_chance(shares)])


def _may_be_chance(shares: Sequence[Node]) -> Node:
    if len(shares) > 2:
        ends = [nodes.any_of([nodes.equal(s, 0.0), nodes.equal(s, 1.0)]) for s in shares]
        return nodes.all_of(ends)
    return nodes.any_of([_is_whole(nodes.multiply(shares[0], grid)) for grid in _GRIDS])


def _is_whole(value: Node) -> Node:
    rounded = nodes.subtract(nodes.add(value, _ROUNDER), _ROUNDER)
    return nodes.less(nodes.absolute(nodes.subtract(value, rounded)), _OFF_GRID)
