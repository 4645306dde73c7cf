"""Each feature's bins, and its curves, rules and pairs as tables over them."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.jumps import condition_jumps, curve_jumps, isolating
from calm_service.definition.terms import FeatureTerms
from calm_service.export.formula import nodes
from calm_service.export.formula.nodes import Node


@dataclass(frozen=True)
class BinnedFeature:
    """Each row's bin, and the least coded value of each bin. Bin 0 holds the missing values."""

    bin: Node
    samples: Floats
    sloped_value: Node | None = None
    """Where a curve slopes: the value, or zero for one that is not finite."""


class Segments(NamedTuple):
    """By bin, the line through (`x`, `y`) with `slope`."""

    x: Floats
    y: Floats
    slope: Floats

    def at(self, index: Node, value: Node | None) -> Node:
        y = nodes.look_up(self.y, index)
        if value is None or not self.slope.any():
            return y
        run = nodes.subtract(value, nodes.look_up(self.x, index))
        return nodes.add(y, nodes.scale(nodes.look_up(self.slope, index), run))


def all_curves(term: FeatureTerms) -> list[Curve]:
    """The fallback, and then each leaf's."""
    return [term.fallback, *term.curves[: len(term.leaves)]]


def merged_cuts(definition: Definition) -> list[Floats]:
    """For each feature, the values at which a curve, a rule, a pair or a flag may change."""
    first = definition.terms[0]
    cuts: list[list[Floats]] = [[] for _ in definition.schema]
    for term in (term for terms in definition.terms for term in terms.features):
        for curve in all_curves(term):
            cuts[term.feature] += [_curve_cuts(curve), isolating(np.array(curve.unseen))]
    for leaf in (leaf for term in first.features for leaf in term.leaves):
        for j, condition in leaf.rule.conditions.items():
            cuts[j].append(condition_jumps(condition))
    for pair in first.pairs:
        for j, axis in zip(pair.features, pair.axes, strict=True):
            cuts[j].append(_curve_cuts(axis))
    return [np.concatenate(parts) for parts in cuts]


def binned_number(value: Node, cuts: Floats, is_sloped: bool = False) -> BinnedFeature:
    # Every number passes the first cut, which leaves bin 0 to the missing ones.
    edges = np.unique(np.append(cuts, -np.inf) + 0.0)
    finite = None
    if is_sloped:
        finite = nodes.choose([(nodes.less(nodes.absolute(value), np.inf), value)], 0.0)
    return BinnedFeature(nodes.search(edges, value), np.append(np.nan, edges), finite)


def segments(term: FeatureTerms, curves: list[Curve], samples: Floats) -> Segments:
    """Those of each of the feature's `curves` in turn."""
    return Segments(*np.hstack([_segments(term, curve, samples) for curve in curves]))


def _segments(term: FeatureTerms, curve: Curve, samples: Floats) -> Floats:
    zeros = np.zeros(len(samples))
    if curve.kind != "linear":
        return np.array([zeros, term.heights(curve, samples), zeros])
    passed = np.searchsorted(curve.x, samples, side="right")
    knots = np.maximum(passed - 1, 0)
    slopes = np.array([curve.slopes[0], *(np.diff(curve.y) / np.diff(curve.x)), curve.slopes[1]])
    slope = np.where(np.isfinite(samples), slopes[passed], 0.0)
    missing = term.average if curve.missing is None else curve.missing
    y = np.where(np.isnan(samples), missing, curve.y[knots])
    return np.array([np.where(slope == 0, 0.0, curve.x[knots]), y, slope])


def _curve_cuts(curve: Curve) -> Floats:
    if curve.kind == "linear":
        # An infinity takes the end value, so it needs a flat bin beyond the sloping one.
        ends = np.array([-sys.float_info.max, np.inf])
        return np.append(curve.x, ends[np.array(curve.slopes) != 0])
    return curve_jumps(curve)
