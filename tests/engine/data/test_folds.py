import numpy as np
import pytest

from calm_service.engine.data.folds import Folds, latest, periods

RANDOM = np.random.default_rng(0)
GROUPS = RANDOM.permutation(np.arange(6000) % 1200)
Y = (RANDOM.random(1200) < 0.1)[GROUPS].astype(float)


def sides_of_a_group(sides):
    return max(len(set(sides[group == GROUPS])) for group in range(1200))


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_each_fold_has_its_share_of_the_rows_and_of_the_rare_class(groups):
    folds = Folds(Y, groups).deal(8, np.random.default_rng(1))
    assert np.ptp(np.bincount(folds)) <= 5 and np.ptp(np.bincount(folds, Y)) <= 10
    assert (sides_of_a_group(folds) == 1) == (groups is not None)


def test_a_share_to_score_on_is_whole_groups_with_their_share_of_each_class():
    held = Folds(Y, GROUPS).hold_out(0.2, np.random.default_rng(1))
    assert held.sum() == 1200 and sides_of_a_group(held) == 1
    assert Y[held].mean() == pytest.approx(Y.mean(), abs=0.01)


def test_a_class_of_one_row_is_never_scored_on():
    y = np.r_[1.0, np.zeros(9)]
    assert not any(Folds(y).hold_out(0.9, np.random.default_rng(seed))[0] for seed in range(20))


def test_a_sample_is_whole_groups_and_can_be_dealt_again():
    folds = Folds(Y, GROUPS)
    rows = folds.sample(5002, np.random.default_rng(1))
    assert len(rows) == 5000 and set(np.bincount(GROUPS[rows])) == {0, 5}
    assert set(np.bincount(folds.take(rows).groups)) == {5}


def test_a_sample_of_a_few_large_groups_has_rows_of_each():
    groups = np.arange(6000) % 3
    assert set(groups[Folds(Y, groups).sample(100, np.random.default_rng(1))]) == {0, 1, 2}


def test_the_inflation_is_the_groups_size_only_for_noise_that_they_share():
    folds, own, shared = Folds(Y, GROUPS), RANDOM.normal(size=6000), RANDOM.normal(size=1200)
    assert folds.inflation(shared[GROUPS]) == pytest.approx(5)
    assert folds.inflation(own) == pytest.approx(1, abs=0.1)
    assert Folds(Y).inflation(shared[GROUPS]) == 1


def test_rows_of_one_time_are_never_parted():
    time = np.repeat([3.0, 1, 4, 2], [20, 50, 10, 20])
    assert set(time[latest(time, 0.25)]) == {3, 4} and set(time[latest(time, 0.01)]) == {4}
    assert set(time[latest(time, 0.99)]) == {2, 3, 4}
    assert periods(time, 2).tolist() == (time > 1).tolist()
