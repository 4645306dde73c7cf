"""Pooling a category's rare levels, so that a model names none of them.

During a fit, the rows of all rare levels hold one code, the pool's. The finished model has no
such code: it treats a rare level as an unseen one, and gives both what was learned for the pool.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.data.inference import MIN_LEVEL_ROWS
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition, Leaf, LevelSet, Partition, Rule
from calm_service.definition.schema import Feature, Schema
from calm_service.definition.terms import FeatureTerms, ModelTerms


def without_rare_levels(feature: Feature, column: Floats, cases: Floats | None = None) -> Feature:
    """`feature` with only the levels that enough rows of its coded `column` have.

    A row may count several `cases`.
    """
    if feature.levels is None:
        return feature
    codes, rows = np.unique(column, return_counts=True)
    counts = rows if cases is None else np.bincount(np.searchsorted(codes, column), cases)
    common = np.isin(feature.codes, codes[counts >= MIN_LEVEL_ROWS])
    return replace(feature, levels=tuple(compress(feature.levels, common)))


@dataclass(frozen=True)
class Coding:
    """A model's `schema`, and the features in it that have a pool. It holds no rare level."""

    schema: Schema
    pooled: frozenset[int] = frozenset()

    def pool_code(self, feature: int) -> float:
        """The code that a feature's pool has during the fit: one past its greatest level's."""
        codes = self.schema[feature].codes
        last = float(codes.max()) if len(codes) else -1.0
        return max(last + 1, math.nextafter(last, math.inf))

    def encode(self, X: TableLike) -> Floats:
        """The coded rows of `X`. An unknown level joins its feature's pool, if there is one."""
        return self.fill_pools(encode(X, self.schema))

    def fill_pools(self, coded: Floats) -> Floats:
        """Give the unknown levels in `coded` their pools' codes, in place."""
        for j in self.pooled:
            coded[np.isinf(coded[:, j]), j] = self.pool_code(j)
        return coded

    def partition(self, partition: Partition) -> Partition:
        """The same regions, with rules that send an unknown level where the pool goes."""
        if self.pooled.isdisjoint(partition.conditioning_features):
            return partition
        return Partition(map(self._leaf, partition.leaves))

    def terms(self, terms: ModelTerms) -> ModelTerms:
        """The same terms, with each pool's value as what its curves give an unknown level."""
        features = [self._feature_terms(own) for own in terms.features]
        return replace(terms, features=features)

    def _leaf(self, leaf: Leaf) -> Leaf:
        return Leaf(Rule({j: self._condition(j, c) for j, c in leaf.rule.conditions.items()}))

    def _condition(self, feature: int, condition: Condition) -> Condition:
        if feature not in self.pooled:
            return condition
        codes, has_pool = self.schema[feature].codes, condition.contains(self.pool_code(feature))
        listed = codes[condition.contains(codes) != has_pool]
        return LevelSet(listed, condition.missing, negated=bool(has_pool))

    def _feature_terms(self, terms: FeatureTerms) -> FeatureTerms:
        if terms.feature not in self.pooled:
            return terms
        curves = [self._curve(terms.feature, curve) for curve in terms.curves]
        fallback = self._curve(terms.feature, terms.fallback) if terms.leaves else curves[0]
        return replace(terms, curves=curves, fallback=fallback)

    def _curve(self, feature: int, curve: Curve) -> Curve:
        pool = float(curve(np.array([self.pool_code(feature)]))[0])
        if curve.kind != "levels" or curve.fn is not None:
            codes = np.sort(self.schema[feature].codes)
            return Curve(codes, curve(codes), "levels", pool, missing=curve.missing)
        named = np.isin(curve.x, self.schema[feature].codes)
        spread = None if curve.spread is None else curve.spread[named]
        return replace(curve, x=curve.x[named], y=curve.y[named], other=pool, spread=spread)


@dataclass(frozen=True, eq=False)
class AllLevels:
    """One category as a teacher knows it, with its rare levels too. No model keeps this.

    `feature` has every level, and `rare_codes` has the code in it of each row of the pool.
    """

    feature: Feature
    rare_codes: Floats

    def recoded(self, common: Feature, codes: Floats) -> Floats:
        """`codes` of the `common` levels as those of `feature`.

        The pool's cells take the rare levels in turn. The training rows thus get their own
        levels back, and any other rows get a fair sample of them.
        """
        own = encode({common.name: list(common.levels or ())}, [self.feature])[:, 0]
        order = np.argsort(common.codes)
        recoded = Curve(common.codes[order], own[order], "levels")(codes)
        in_pool = ~np.isin(codes, common.codes) & ~np.isnan(codes)
        recoded[in_pool] = np.resize(self.rare_codes, in_pool.sum())
        return recoded


def pooled(
    X: TableLike, schema: Schema, coded: Floats, rows: slice | np.ndarray, cases: Floats | None
) -> tuple[Coding, Floats, Mapping[int, AllLevels]]:
    """Pool the levels that are rare among some `rows` of `X`, which `schema` has `coded`.

    `cases` are the counts of those rows, if they have any.
    Returns the coding, those rows in it, and each feature that lost a level.
    """
    coded = coded[rows]
    common = tuple(without_rare_levels(f, x, cases) for f, x in zip(schema, coded.T, strict=True))
    if common == schema:
        return Coding(schema), coded, {}
    # The table is read again so that the fit sees what scoring will: a rare "NA" is then a
    # missing value, and a rare spelling of a common level is that level.
    again = encode(X, common)[rows]
    all_levels = {
        j: AllLevels(feature, coded[np.isinf(again[:, j]), j])
        for j, feature in enumerate(schema)
        if feature != common[j]
    }
    coding = Coding(common, frozenset(j for j, own in all_levels.items() if len(own.rare_codes)))
    return coding, coding.fill_pools(again), all_levels
