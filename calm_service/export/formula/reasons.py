"""Contributions and reasons as nodes, from the kernels' own Shapley tables."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.export.formula import nodes
from calm_service.export.formula.bins import Segments
from calm_service.export.formula.nodes import Node
from calm_service.export.formula.scores import Formula
from calm_service.scoring.scores import Direction

EMPTY = -1


class RankedReason(NamedTuple):
    reason: Node
    """An index into the model's `reason_names`, or `EMPTY`."""
    amount: Node


def ranked_reasons(formula: Formula, count: int, direction: Direction) -> list[RankedReason]:
    """Each place takes the largest key after the place before it. Of equals, the first is ahead."""
    shapley = _Shapley(formula)
    parts = shapley.contributions()
    groups = (sorted(reason.features) for reason in formula.definition.reasons)
    amounts = [nodes.add(*(parts[j] for j in group)) for group in groups]
    keys = [_key(amount, direction) for amount in amounts]
    ranked: list[RankedReason] = []
    candidates = keys
    for _ in range(count):
        best = nodes.greatest(*candidates, shapley.noise)
        firsts = [(nodes.equal(key, best), index) for index, key in enumerate(candidates)]
        index = nodes.choose([(nodes.at_most(best, shapley.noise), EMPTY), *firsts], EMPTY)
        if direction == "either":
            amount = nodes.choose([(nodes.equal(index, i), a) for i, a in enumerate(amounts)], 0.0)
        else:
            amount = _key(best, direction)
        ranked.append(RankedReason(index, amount))
        candidates = [
            nodes.choose([(nodes.equal(index, i), 0.0)], key) for i, key in enumerate(candidates)
        ]
    return ranked


def _key(amount: Node, direction: Direction) -> Node:
    if direction == "either":
        return nodes.absolute(amount)
    return amount if direction == "up" else nodes.subtract(0.0, amount)


class _Shapley:
    """The contributions to the one score or, of many classes, to that of the predicted one.

    Each table holds every class's entries in turn, so that only one class's are worked out.
    """

    def __init__(self, formula: Formula) -> None:
        self._formula, self._terms = formula, formula.definition.terms[0]
        tables = formula.predictor.kernel.shapley_tables()
        self._centres, self._payoffs, self._pairs, noises = zip(*tables, strict=True)
        self.noise: float = noises[0]
        self._outputs = range(len(tables))

    def contributions(self) -> list[Node]:
        if self._formula.definition.logit_source is not None:
            # Each logit is the whole of its own class's score, and adds nothing to another's.
            chosen = self._of_class(nodes.constant(0), 1)
            logits = enumerate(self._formula.scores)
            return [nodes.choose([(nodes.equal(chosen, j), logit)], 0.0) for j, logit in logits]
        credits: list[list[Node]] = [[] for _ in self._terms.features]
        for j in range(len(credits)):
            for player, part in self._of_feature(j).items():
                credits[player].append(part)
        for i, pair in enumerate(self._terms.pairs):
            cell = self._of_class(self._formula.pair_cells[i], pair.values.size)
            for side, j in enumerate(pair.features):
                table = np.array([pairs[i][side] for pairs in self._pairs])
                credits[j].append(nodes.look_up(table, cell))
        return [nodes.add(*parts) for parts in credits]

    def _of_class(self, index: Node, size: int) -> Node:
        if len(self._outputs) == 1:
            return index
        return nodes.add(nodes.multiply(self._formula.linked.prediction, size), index)

    def _lines(self, j: int, leaf: int | None) -> Segments:
        """Those of a leaf's curve, or of the fallback, by class and bin."""
        terms = [terms.features[j] for terms in self._formula.definition.terms]
        curves = [term.fallback if leaf is None else term.curves[leaf] for term in terms]
        lines = [self._formula.lines(output, j, [curve]) for output, curve in enumerate(curves)]
        return Segments(*np.stack(lines, axis=1))

    def _of_feature(self, j: int) -> dict[int, Node]:
        """What each feature gets of this one's term."""
        feature, fallback = self._formula.features[j], self._lines(j, None)
        cell, value = self._of_class(feature.bin, len(feature.samples)), feature.sloped_value
        centres = np.array([centres[j] for centres in self._centres])
        read = fallback.at(cell, value)
        if value is None:
            parts = {j: [nodes.look_up(fallback.y - centres[:, None], cell)]}
        else:
            centre = nodes.look_up(centres, self._of_class(nodes.constant(0), 1))
            parts = {j: [nodes.subtract(read, centre)]}
        for leaf, region in enumerate(self._terms.features[j].leaves):
            own, lines = region.rule.conditions.get(j), self._lines(j, leaf)
            if value is None:
                inside = True if own is None else own.contains(feature.samples)
                height = nodes.look_up(np.where(inside, lines.y - fallback.y, 0.0), cell)
            else:
                height = nodes.subtract(lines.at(cell, value), read)
                if own is not None:
                    height = nodes.choose([(self._formula.holds(j, own), height)], 0.0)
            times = nodes.multiply if value is None else nodes.scale
            for player, constant, slope in self._of_leaf(j, leaf):
                parts.setdefault(player, []).append(nodes.add(constant, times(slope, height)))
        return {player: nodes.add(*amounts) for player, amounts in parts.items()}

    def _of_leaf(self, j: int, leaf: int) -> Iterator[tuple[int, Node, Node]]:
        """Each player gets a constant, and a slope times the leaf's height above the fallback."""
        conditions = self._terms.features[j].leaves[leaf].rule.conditions
        others = sorted(conditions.keys() - {j})
        holding = [self._formula.holds(k, conditions[k]) for k in others]
        bits = [nodes.choose([(holds, 1 << bit)], 0) for bit, holds in enumerate(holding)]
        pattern = self._of_class(nodes.add(*bits) if bits else nodes.constant(0), 1 << len(others))
        payoffs: Floats = np.array([payoffs[j][leaf] for payoffs in self._payoffs])
        by_player = payoffs.reshape(-1, len(others) + 1, 2).transpose(1, 2, 0)
        for player, (constants, slopes) in zip([j, *others], by_player, strict=True):
            yield player, nodes.look_up(constants, pattern), nodes.look_up(slopes, pattern)
