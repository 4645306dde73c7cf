import numpy as np
import pandas as pd
import pytest

from calm_service.engine import PDP

RNG = np.random.default_rng(0)
X = RNG.uniform(-1, 1, (2000, 4))


def nested(X):
    inner = np.where(X[:, 1] < 0, np.where(X[:, 2] < 0, 1, 3), np.where(X[:, 3] < 0, -5, -7))
    return inner * X[:, 0]


def conditioned_on(partition):
    return [sorted(leaf.rule.conditions) for leaf in partition.leaves]


def test_best_gives_each_region_its_own_split():
    partition = PDP(X, nested).find_regions(partition_features=[0])[0]
    assert conditioned_on(partition) == [[1, 2], [1, 2], [1, 3], [1, 3]]


def test_best_level_wise_makes_one_split_a_level():
    partition = PDP(X, nested).find_regions(partition_features=[0], partitioner="best_level_wise")[
        0
    ]
    assert conditioned_on(partition) in ([[1, 2]] * 4, [[1, 3]] * 4)


def test_the_depth_the_drop_and_the_leaf_size_each_stop_the_tree():
    def leaves(**settings):
        found = PDP(X, nested).find_regions(partition_features=[0], **settings)
        return len(found[0].leaves) if found else 1

    assert leaves(max_partition_depth=1) == 2
    assert leaves(min_heterogeneity_drop=0.99) == 1
    assert leaves(partitioner_params={"min_samples_leaf": 600}) == 2
    assert leaves(partitioner_params={"heter_small_enough": 1.0}) == 2


def test_an_additive_teacher_proposes_nothing_whatever_its_scale():
    for scale in (1e-9, 1e9):
        assert PDP(X, lambda X, s=scale: s * np.sin(X).sum(axis=1)).find_regions() == {}


def test_only_features_at_or_above_the_median_heterogeneity_are_split():
    assert sorted(PDP(X, nested).find_regions()) == [0, 1]


@pytest.mark.parametrize("like", [-0.9, 0.9])
def test_a_missing_value_goes_to_the_side_that_it_behaves_like(like):
    gaps = X[:, :2].copy()
    gaps[::5, 1] = np.nan
    effect = PDP(gaps, lambda X: X[:, 0] * (np.nan_to_num(X[:, 1], nan=like) < 0.5))
    for leaf in effect.find_regions(partition_features=[0], max_partition_depth=1)[0].leaves:
        condition = leaf.rule.conditions[1]
        assert condition.missing == condition.contains(like)


@pytest.mark.parametrize("partitioner", ["best", "best_level_wise"])
@pytest.mark.parametrize("shares", [(0.7, 0.2, 0.1), (0.1, 0.2, 0.7)])
def test_a_missing_value_or_an_unseen_level_reaches_the_largest_leaf(shares, partitioner):
    frame = pd.DataFrame({"x": X[:, 0], "kind": RNG.choice(list("abc"), len(X), p=shares)})
    effect = PDP(frame, lambda X: X[:, 0] * (X[:, 1] == 0))
    leaves = effect.find_regions(partition_features=["x"], partitioner=partitioner)[0].leaves
    largest = max(leaves, key=lambda leaf: leaf.rule.contains(effect.data).sum())
    assert largest.rule.contains([[0, np.nan], [0, np.inf]]).all()


def test_two_splits_on_one_category_leave_every_value_in_one_leaf():
    frame = pd.DataFrame({"x": X[:, 0], "kind": RNG.choice(list("abcd"), len(X))})
    effect = PDP(frame, lambda X: X[:, 0] * np.array([9, 3, 0, 0])[X[:, 1].astype(int)])
    leaves = effect.find_regions(partition_features=["x"])[0].leaves
    probes = [[0, code] for code in (0, 1, 2, 3, np.nan, np.inf)]
    claims = np.array([leaf.rule.contains(probes) for leaf in leaves])
    assert claims.tolist() == np.eye(3)[:, [0, 1, 2, 2, 2, 2]].tolist()
