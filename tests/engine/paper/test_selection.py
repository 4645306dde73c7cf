import pickle

import numpy as np
import pytest

from calm_service.engine import PDP, Interval, Partition, Rule, fit_chain

X = np.random.default_rng(0).uniform(-1, 1, (1500, 5))
HALVES = Partition([Rule({4: Interval(hi=0)}), Rule({4: Interval(lo=0)})])
PROPOSALS = dict.fromkeys(range(4), HALVES)


def teacher(X):
    return np.sign(X[:, 4]) * (X[:, :4] @ [1, 3, 2, 0.1])


EFFECT = PDP(X, teacher)


def plain_r2(partitions, target):
    total, columns = np.zeros(len(X)), [np.ones(len(X))]
    for j in range(5):
        for rule in [leaf.rule for leaf in partitions[j].leaves] if j in partitions else [Rule({})]:
            rows = rule.contains(X)
            values = EFFECT.curve(j, rule)(X[rows, j])
            total[rows] += values - values.mean()
            columns.append(rows)
    design = np.column_stack(columns)
    left = target - total - design @ np.linalg.lstsq(design, target - total, rcond=None)[0]
    return 1 - (left**2).mean() / target.var()


def test_proposals_are_accepted_by_gain_until_one_adds_too_little():
    chain = EFFECT.select_regions(PROPOSALS)
    assert [stage["feature"] for stage in chain.stages] == [1, 2, 0]
    assert [(s["name"], s["reason"]) for s in chain.skipped] == [("x_3", "below_threshold")]
    assert [snapshot.n_conditional_interactions for snapshot in chain] == [0, 1, 2, 3]
    assert not chain.gam.partitions


@pytest.mark.parametrize("target", [None, teacher(X) + (X[:, 4] > 0)])
def test_each_snapshots_r2_is_that_of_one_joint_least_squares_fit(target):
    for snapshot in EFFECT.select_regions(PROPOSALS, y=target):
        expected = plain_r2(snapshot.partitions, teacher(X) if target is None else target)
        assert snapshot.r2 == pytest.approx(expected)


@pytest.mark.parametrize("cap", ["max_conditional_interactions", "max_partitions"])
def test_the_chain_stops_at_the_first_proposal_past_a_cap(cap):
    chain = EFFECT.select_regions(PROPOSALS, **{cap: 1})
    assert sorted(chain.final.partitions) == [1]
    assert [skipped["reason"] for skipped in chain.skipped] == [cap, cap, "below_threshold"]


def test_a_relative_gain_admits_small_steps_near_a_perfect_fit():
    chain = EFFECT.select_regions(PROPOSALS, min_relative_r2_gain=0.01)
    assert sorted(chain.final.partitions) == [0, 1, 2, 3]


def test_a_snapshots_surrogate_has_the_r2_that_the_chain_records():
    chain = EFFECT.select_regions(PROPOSALS)
    for index, snapshot in enumerate(chain):
        model = fit_chain(chain, snapshot=index)
        error = ((model.predict(X) - teacher(X)) ** 2).mean()
        assert 1 - error / teacher(X).var() == pytest.approx(snapshot.r2)
        assert (model.chain, model.calm) == (chain, snapshot)


def test_a_pickled_chain_keeps_its_steps_and_can_be_refitted_on_given_rows():
    chain = EFFECT.select_regions(PROPOSALS)
    copy = pickle.loads(pickle.dumps(chain))
    assert copy.stages == chain.stages
    assert fit_chain(copy, X, teacher(X), curve_fitter="boost").n_conditional_interactions == 3
    with pytest.raises(ValueError, match="X is needed"):
        fit_chain(copy)
    with pytest.raises(ValueError, match="needs the effect"):
        fit_chain(copy, X)


def test_the_chain_shows_and_plots_its_steps(capsys):
    chain = EFFECT.select_regions(PROPOSALS)
    chain.show()
    text = capsys.readouterr().out
    assert text.index("x_1") < text.index("x_2") < text.index("x_0") < text.index("x_3")
    _, axes = chain.plot(show_plot=False)
    assert list(axes.lines[0].get_xdata()) == [0, 1, 2, 3]
