"""Interactions near the noise: finding many, swapping one, and not trusting luck."""

import numpy as np
import pytest

from calm_service.definition.rules import Interval, Partition, Rule
from calm_service.definition.schema import Feature, checked_schema
from calm_service.engine.boosting import Booster, SearchLimits, search, shrinkage, splits
from calm_service.engine.boosting.bins import LevelBins
from calm_service.engine.boosting.levels import OrderedLevels


def pairs(found):
    return {(j, k) for j, p in found.partitions.items() for k in p.conditioning_features}


def scores(terms, X):
    return terms.intercept + sum(own.value(X) for own in terms.features)


def test_more_weak_interactions_are_found_together_than_one_by_one(monkeypatch):
    def true_pairs(seed):
        random = np.random.default_rng(seed)
        X = random.uniform(-1, 1, (1500, 16))
        y = 0.2 * (X[:, :8] * np.sign(X[:, 8:])).sum(axis=1) + random.normal(size=len(X))
        booster = Booster(X, checked_schema("abcdefghijklmnop"), y, random_state=0)
        return sum(abs(j - k) == 8 for j, k in pairs(booster.search(SearchLimits())))

    together = sum(map(true_pairs, range(6)))
    monkeypatch.setattr(search, "POOLED_SURPLUS", np.inf)
    assert together > sum(map(true_pairs, range(6)))


@pytest.mark.parametrize("seed", range(3))
def test_the_many_lucky_candidates_of_a_wide_table_make_no_run(seed):
    random = np.random.default_rng(seed)
    X = random.normal(size=(1500, 26))
    schema = checked_schema("abcdefghijklmnopqrstuvwxyz")
    booster = Booster(X, schema, X[:, 0] + random.normal(size=len(X)), random_state=0)
    assert not booster.search(SearchLimits()).steps


def test_a_pair_that_later_ones_made_needless_is_swapped_when_k_is_full(monkeypatch):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (3000, 7))
    a, b, c, d, e, f, g = X.T
    # `c` is a rough copy of a + b, so at first it carries the interactions of both.
    c[:] = a + b + random.normal(0, 0.5, len(X))
    y = (a + b) * np.sign(d) + 0.2 * e * np.sign(f) + 0.1 * g + random.normal(0, 0.3, len(X))
    booster = Booster(X, checked_schema("abcdefg"), y, random_state=0)
    limits = SearchLimits(3, conditioning_features=[3, 5])
    swapped = booster.search(limits)
    assert pairs(swapped) == {(0, 3), (1, 3), (4, 5)}
    monkeypatch.setattr(search, "MAX_SWAPS", 0)
    greedy = booster.search(limits)
    assert (2, 3) in pairs(greedy)
    assert swapped.steps[-1].loss < 0.95 * greedy.steps[-1].loss


def test_hundreds_of_levels_are_split_in_the_order_of_their_effects(monkeypatch):
    random = np.random.default_rng(0)
    X = np.column_stack([random.uniform(-1, 1, 4000), random.integers(0, 300, 4000)])
    wealth = random.normal(size=300)[X[:, 1].astype(int)]
    y = 2 * wealth + X[:, 0] * np.sign(wealth) + random.normal(0, 0.5, len(X))
    schema = (Feature("size"), Feature("town", tuple(f"t{i}" for i in range(300))))
    booster, limits = Booster(X, schema, y, random_state=0), SearchLimits(partition_features=[0])
    ordered = booster.search(limits)
    assert ordered.steps[-1].loss < 0.6 * ordered.additive_loss
    odd = np.array([[0, np.nan], [0, np.inf], *X])
    assert (sum(leaf.rule.contains(odd) for leaf in ordered.partitions[0].leaves) == 1).all()
    monkeypatch.setattr(splits, "MANY_LEVELS", 1000)
    assert all(step.loss > 0.8 * ordered.additive_loss for step in booster.search(limits).steps)


@pytest.mark.parametrize(("threshold", "has_unseen"), [(0.5, False), (2.5, True)])
def test_an_unseen_level_takes_the_larger_side_of_an_ordered_split(threshold, has_unseen):
    values = np.array([5.0, 5, 6, 6, 6, 7, 8])
    bins = LevelBins.of(values)
    codes, effects = bins.codes(values), np.array([1.0, 0, 3, 2, 0])
    order = OrderedLevels.of(0, bins, np.bincount(codes, minlength=5), effects, np.zeros(5))
    low = order.below(threshold, False, codes)
    assert low.contains(values).tolist() == (order.column(codes) < threshold).tolist()
    assert low.contains([np.inf, np.nan]).tolist() == [has_unseen, False]


@pytest.mark.parametrize("strength", [0.12, 3])
def test_weak_regions_are_shrunk_and_clear_ones_are_not(strength, monkeypatch):
    random = np.random.default_rng(0)
    X = random.uniform(-1, 1, (3000, 2))
    y = strength * X[:, 0] * np.sign(X[:, 1]) + random.normal(size=len(X))
    halves = {0: Partition([Rule({1: Interval(hi=0, missing=True)}), Rule({1: Interval(lo=0)})])}
    booster = Booster(X, checked_schema("ab"), y, random_state=0)
    corners = np.array([[0.9, 0.9], [0.9, -0.9], [-0.9, 0.9], [-0.9, -0.9]])

    def interaction():
        return scores(booster.fit(halves), corners) @ [1, -1, -1, 1]

    shrunk = interaction()
    monkeypatch.setattr(shrinkage, "LUCK_PER_SPLIT", 0)
    kept = shrunk / interaction()
    assert kept == 1 if strength > 1 else 0.45 < kept < 0.9
