"""From a row's cells to its scores: the terms, the calibrator and the link."""

import sys
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition
from calm_service.definition.schema import Feature
from calm_service.errors import quoted
from calm_service.export.formula import nodes
from calm_service.export.formula.bins import (
    BinnedFeature,
    Segments,
    all_curves,
    binned_number,
    merged_cuts,
    segments,
)
from calm_service.export.formula.nodes import Node
from calm_service.export.formula.probabilities import may_be_logits
from calm_service.export.formula.slots import MISSING, UNSEEN, slot_codes
from calm_service.scoring.predictor import Predictor
from calm_service.scoring.scores import MISSING_FLAG, UNSEEN_FLAG

# As good as infinite for a logit, and a slope times it does not overflow.
_LARGEST_LOGIT = 1e300


class CellReader(Protocol):
    """How an engine reads a table's columns."""

    def number(self, name: str) -> Node:
        """The value, which may be missing."""

    def slot(self, category: Feature) -> Node:
        """The cell's slot among the category's levels."""


class Requirement(NamedTuple):
    """A row can be scored only where this `holds`."""

    holds: Node
    words: str


class LinkedScores(NamedTuple):
    prediction: Node
    """The value, or the index of the class."""
    probabilities: list[Node]


class Formula:
    """One predictor's results as nodes. Each list of scores has one for each output."""

    def __init__(self, predictor: Predictor, cells: CellReader) -> None:
        self.predictor, self.definition, self._cells = predictor, predictor.definition, cells
        self._conditions: dict[tuple[int, Condition], Node] = {}
        self._axes: dict[tuple[int, Curve, int], Node] = {}
        self.features = [self._binned(j, c) for j, c in enumerate(merged_cuts(self.definition))]
        self.regions = [self._region(j) for j in range(len(self.features))]
        """For each feature, one more than its leaf's index, or 0 for the fallback."""
        self.pair_cells = [
            nodes.add(*map(self._along, pair.features, pair.axes, (pair.values.shape[1], 1)))
            for pair in self.definition.terms[0].pairs
        ]
        self._curve_cells = [self._curve_cell(j) for j in range(len(self.features))]
        self.scores = [self._score(output) for output in range(len(self.definition.terms))]

    def holds(self, j: int, condition: Condition) -> Node:
        if (j, condition) not in self._conditions:
            feature = self.features[j]
            inside = condition.contains(feature.samples)
            self._conditions[j, condition] = nodes.look_up(inside, feature.bin)
        return self._conditions[j, condition]

    def lines(self, output: int, j: int, curves: list[Curve]) -> Segments:
        """The segments of some of a feature's `curves`, by curve and bin."""
        term, feature = self.definition.terms[output].features[j], self.features[j]
        if feature.sloped_value is not None:
            return segments(term, curves, feature.samples)
        heights = np.concatenate([term.heights(curve, feature.samples) for curve in curves])
        return Segments(np.zeros_like(heights), heights, np.zeros_like(heights))

    def _term(self, output: int, j: int) -> Node:
        lines = self.lines(output, j, all_curves(self.definition.terms[output].features[j]))
        return lines.at(self._curve_cells[j], self.features[j].sloped_value)

    @cached_property
    def linked(self) -> LinkedScores:
        link, logits = self.definition.link, self._calibrated()
        if link == "softmax":
            return _softmax(logits)
        if link == "log":
            return LinkedScores(self._exposed(nodes.exp(logits[0])), [])
        if self.definition.classes is None:
            return LinkedScores(logits[0], [])
        probability = _sigmoid(logits[0]) if link == "logit" else nodes.clamp(logits[0], 0, 1)
        if self.predictor.calibrator is not None:
            probability = nodes.clamp(probability, *self.predictor.calibrator.table().clip)
        return LinkedScores(nodes.choose([(nodes.less(0.5, probability), 1)], 0), [probability])

    @cached_property
    def flags(self) -> Node:
        missing = [nodes.equal(feature.bin, MISSING) for feature in self.features]
        unseen = []
        for j, feature in enumerate(self.features):
            curves = (c for terms in self.definition.terms for c in all_curves(terms.features[j]))
            if self.definition.schema[j].levels is not None:
                unseen.append(nodes.equal(feature.bin, UNSEEN))
            elif codes := [code for curve in curves for code in curve.unseen]:
                unseen.append(nodes.look_up(np.isin(feature.samples, codes), feature.bin))
        is_further = len(self.predictor.input_names) > len(self.definition.inputs.columns)
        if is_further and self._category is not None:
            missing.append(nodes.equal(self._category, MISSING))
            unseen.append(nodes.equal(self._category, UNSEEN))
        raised = zip((missing, unseen), (MISSING_FLAG, UNSEEN_FLAG), strict=True)
        return nodes.add(*(nodes.choose([(nodes.any_of(c), flag)], 0) for c, flag in raised if c))

    @cached_property
    def requirements(self) -> list[Requirement]:
        inputs, number = self.definition.inputs, self._cells.number
        found: list[Requirement] = []
        if self.definition.logit_source is not None:
            logits = {name: number(name) for name in self.definition.feature_names}
            found += [
                Requirement(nodes.at_most(logit, np.inf), f"{quoted(name)} needs a number")
                for name, logit in logits.items()
            ]
            if len(logits) > 1:
                words = "these are probabilities, not logits, since they add up to 1"
                found.append(Requirement(may_be_logits(list(logits.values())), words))
            return found
        if inputs.offset is not None:
            holds = nodes.less(nodes.absolute(number(inputs.offset)), np.inf)
            found.append(Requirement(holds, f"{quoted(inputs.offset)} needs a finite number"))
        if inputs.exposure is not None:
            value = number(inputs.exposure)
            holds = nodes.all_of([nodes.at_most(0.0, value), nodes.less(value, np.inf)])
            words = f"{quoted(inputs.exposure)} needs a finite number that is not negative"
            found.append(Requirement(holds, words))
        if any(feature.sloped_value is not None for feature in self.features):
            holds = nodes.all_of([nodes.at_most(score, np.inf) for score in self.scores])
            found.append(Requirement(holds, "two sloping curves overflow in opposite directions"))
        return found

    def _binned(self, j: int, cuts: Floats) -> BinnedFeature:
        feature = self.definition.schema[j]
        if feature.levels is not None:
            return BinnedFeature(self._cells.slot(feature), slot_codes(feature))
        curves = (c for terms in self.definition.terms for c in all_curves(terms.features[j]))
        is_sloped = any(curve.kind == "linear" for curve in curves)
        return binned_number(self._cells.number(feature.name), cuts, is_sloped)

    def _region(self, j: int) -> Node:
        rules = [leaf.rule.conditions for leaf in self.definition.terms[0].features[j].leaves]
        inside = [nodes.all_of([self.holds(*item) for item in rule.items()]) for rule in rules]
        return nodes.choose([(holds, leaf) for leaf, holds in enumerate(inside, 1)], 0)

    def _curve_cell(self, j: int) -> Node:
        feature = self.features[j]
        if not self.definition.terms[0].features[j].leaves:
            return feature.bin
        return nodes.add(nodes.multiply(self.regions[j], len(feature.samples)), feature.bin)

    def _along(self, j: int, axis: Curve, stride: int) -> Node:
        # An EBM's pairs all share one axis for each feature, which is then looked up once.
        if (j, axis, stride) not in self._axes:
            feature = self.features[j]
            self._axes[j, axis, stride] = (
                nodes.look_up(axis(feature.samples).astype(np.int64), feature.bin)
                if stride == 1
                else nodes.multiply(self._along(j, axis, 1), stride)
            )
        return self._axes[j, axis, stride]

    def _score(self, output: int) -> Node:
        if self.definition.logit_source is not None:
            # A calibrator alone has an input for each score.
            logit = self._cells.number(self.definition.schema[output].name)
            return nodes.clamp(logit, -sys.float_info.max, sys.float_info.max)
        terms, offset = self.definition.terms[output], self.definition.inputs.offset
        parts = [self._term(output, j) for j in range(len(self.features))]
        parts += map(nodes.look_up, (pair.values for pair in terms.pairs), self.pair_cells)
        parts += [] if offset is None else [self._cells.number(offset)]
        return nodes.add(terms.intercept, *parts)

    @cached_property
    def _category(self) -> Node | None:
        """The slot among the calibrator's categories, if it has any."""
        calibrator, name = self.predictor.calibrator, self.predictor.calibrate_by
        if calibrator is None or name is None or not len(calibrator.table().categories):
            return None
        category = Feature(name, tuple(calibrator.table().categories))
        return self._cells.slot(category)

    def _calibrated(self) -> list[Node]:
        if self.predictor.calibrator is None:
            return self.scores
        table = self.predictor.calibrator.table()

        def by_category(values: Floats) -> Node:
            # The last line is for a category that is missing or unseen.
            if self._category is None:
                return nodes.constant(float(values[-1]))
            return nodes.look_up(np.concatenate([values[[-1, -1]], values[:-1]]), self._category)

        slope, biases = by_category(table.slopes), table.biases.reshape(len(table.slopes), -1).T
        return [
            nodes.add(nodes.scale(slope, _finite(score)), by_category(bias))
            for score, bias in zip(self.scores, biases, strict=True)
        ]

    def _exposed(self, rate: Node) -> Node:
        if self.definition.inputs.exposure is None:
            return rate
        exposure = self._cells.number(self.definition.inputs.exposure)
        return nodes.choose([(nodes.equal(exposure, 0.0), 0.0)], nodes.scale(rate, exposure))


def _finite(logit: Node) -> Node:
    return nodes.clamp(logit, -_LARGEST_LOGIT, _LARGEST_LOGIT)


def _sigmoid(logit: Node) -> Node:
    small = nodes.exp(nodes.subtract(0.0, nodes.absolute(logit)))
    return nodes.divide(nodes.choose([(nodes.less(logit, 0.0), small)], 1.0), nodes.add(1.0, small))


def _softmax(scores: list[Node]) -> LinkedScores:
    logits = list(map(_finite, scores))
    highest = nodes.greatest(*logits)
    weights = [nodes.exp(nodes.subtract(logit, highest)) for logit in logits]
    total = nodes.add(*weights)
    firsts = [(nodes.equal(logit, highest), index) for index, logit in enumerate(logits[:-1])]
    likeliest = nodes.choose(firsts, len(logits) - 1)
    return LinkedScores(likeliest, [nodes.divide(weight, total) for weight in weights])
