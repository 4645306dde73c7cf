"""What Shapley values need to know of the rows that absent features are drawn from.

`protos/calm/v1/model.proto` defines each figure.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.rules import Leaf
from calm_service.definition.terms import FeatureTerms, ModelTerms, PairTerm

MOST_EXPLAINED_CONDITIONS = 10


@dataclass(frozen=True, eq=False)
class LeafStatistics:
    """For each subset of a leaf's conditions on other features: the share of rows that satisfy it,
    and their part of the mean of the leaf's curve less the fallback."""

    shares: Floats
    means: Floats


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """`mean` is that of the fallback curve, over all rows."""

    mean: float
    leaves: tuple[LeafStatistics, ...] = ()


@dataclass(frozen=True, eq=False)
class PairStatistics:
    """The share of rows along each side of a pair's table, and the pair's mean."""

    first_shares: Floats
    second_shares: Floats
    mean: float

    @classmethod
    def of(cls, pair: PairTerm, weights: Floats) -> "PairStatistics":
        """From the weight of the rows in each cell of the pair's table."""
        shares = weights / weights.sum()
        return cls(shares.sum(axis=1), shares.sum(axis=0), float((shares * pair.values).sum()))


@dataclass(frozen=True, eq=False)
class OutputStatistics:
    """The statistics of each term of one output."""

    features: tuple[FeatureStatistics, ...]
    pairs: tuple[PairStatistics, ...] = ()


@dataclass(frozen=True, eq=False)
class Background:
    """`importances` are the features' mean absolute contributions over the same rows."""

    outputs: tuple[OutputStatistics, ...]
    importances: Floats | None = None


def measure_background(outputs: Sequence[ModelTerms], X: Floats, shares: Floats) -> Background:
    """The statistics of the coded rows `X`, whose `shares` sum to 1."""
    return Background(
        tuple(
            OutputStatistics(
                tuple(_of_feature(term, X, shares) for term in terms.features),
                tuple(_of_pair(pair, X, shares) for pair in terms.pairs),
            )
            for terms in outputs
        )
    )


def _of_feature(term: FeatureTerms, X: Floats, shares: Floats) -> FeatureStatistics:
    values = X[:, term.feature]
    fallback = term.heights(term.fallback, values)
    leaves = (
        _of_leaf(term.feature, leaf, term.heights(curve, values) - fallback, X, shares)
        for leaf, curve in zip(term.leaves, term.curves, strict=False)
    )
    # Not a dot product, which wakes BLAS's threads and rounds by their number.
    return FeatureStatistics(float((fallback * shares).sum()), tuple(leaves))


def _of_leaf(host: int, leaf: Leaf, heights: Floats, X: Floats, shares: Floats) -> LeafStatistics:
    conditions = leaf.rule.conditions
    others = sorted(conditions.keys() - {host})
    if len(others) > MOST_EXPLAINED_CONDITIONS:
        return LeafStatistics(np.empty(0), np.empty(0))
    if host in conditions:
        heights = np.where(conditions[host].contains(X[:, host]), heights, 0.0)
    patterns = np.zeros(len(X), np.intp)
    for bit, feature in enumerate(others):
        patterns += conditions[feature].contains(X[:, feature]) * (1 << bit)
    subsets = 1 << len(others)
    totals = np.array([np.bincount(patterns, w, subsets) for w in (shares, shares * heights)])
    # A row that satisfies a set of conditions satisfies each subset of it too.
    for bit in range(len(others)):
        halves = totals.reshape(2, -1, 2, 1 << bit)
        halves[:, :, 0] += halves[:, :, 1]
    return LeafStatistics(totals[0], totals[1])


def _of_pair(pair: PairTerm, X: Floats, shares: Floats) -> PairStatistics:
    cells = np.ravel_multi_index(pair.cells(X), pair.values.shape)
    weights = np.bincount(cells, shares, pair.values.size).astype(np.float64)
    return PairStatistics.of(pair, weights.reshape(pair.values.shape))
