import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

from calm_service import _kernels
from calm_service.definition.rules import Interval, LevelSet, Partition, Rule
from calm_service.definition.schema import Feature
from calm_service.engine.boosting import Booster, SearchLimits, booster, moves

SCHEMA = (*map(Feature, "abcde"), Feature("f", tuple("uvwxyz")))


def table(seed=0, rows=3000):
    random = np.random.default_rng(seed)
    X = np.column_stack([random.uniform(-1, 1, (rows, 5)), random.integers(0, 6, rows)])
    return X, random.normal(size=rows)


def flipped(where, values):
    return np.where(where, values, -values)


def three_pairs():
    X, noise = table()
    a, b, c, d, _, f = X.T
    y = 3 * flipped((b < 0.3) & (c < 0.5), a) + 2 * flipped(np.isin(f, [1, 4]), d)
    return X, y + 0.3 * noise


def search(X, y, task="regression", proposals=None, **limits):
    fitter = Booster(X, SCHEMA, y.astype(float), task=task, random_state=0)
    return fitter.search(SearchLimits(**limits), proposals)


def pairs(found):
    return {j: partition.conditioning_features for j, partition in found.partitions.items()}


def conditions(partition, by):
    return [leaf.rule.conditions[by] for leaf in partition.leaves if by in leaf.rule.conditions]


def test_known_regions_are_found_with_round_thresholds_and_no_more():
    found = search(*three_pairs())
    assert pairs(found) == {0: [1, 2], 3: [5]}
    assert len(found.partitions[0].leaves) == 3
    for by, threshold in ((1, 0.3), (2, 0.5)):
        assert {min(c.hi, abs(c.lo)) for c in conditions(found.partitions[0], by)} == {threshold}
    assert conditions(found.partitions[3], 5) == [
        LevelSet([1, 4]),
        LevelSet([1, 4], missing=True, negated=True),
    ]


def test_a_classifiers_threshold_is_found():
    X, _ = table()
    y = np.random.default_rng(1).logistic(size=len(X)) < flipped(X[:, 1] < -0.37, 3 * X[:, 0])
    found = search(X, y, "classification")
    assert pairs(found) == {0: [1]}
    assert conditions(found.partitions[0], 1)[0].hi == pytest.approx(-0.37, abs=0.05)


def test_each_step_lowers_the_held_out_loss():
    X, y = three_pairs()
    found = search(X, y)
    losses = [found.additive_loss, *(step.loss for step in found.steps)]
    assert np.diff(losses).max() < 0
    assert found.null_loss == pytest.approx(y.var(), rel=1e-4)
    assert losses[-1] == pytest.approx(0.3**2, rel=0.3)


@pytest.mark.parametrize("task", ["regression", "classification"])
@pytest.mark.parametrize("signal", [0, 3])
def test_noise_and_additive_data_get_no_regions(task, signal):
    empty = 0
    for seed in range(10):
        X, noise = table(seed, 1500)
        X[:, 1] += X[:, 0]
        y = signal * (np.sin(3 * X[:, 0]) + X[:, 1] ** 2 - (X[:, 5] == 2)) + noise
        empty += not search(X, y if task == "regression" else y > 0, task).steps
    assert empty >= 9


@pytest.mark.parametrize(
    ("limits", "wanted"),
    [
        ({"max_conditional_interactions": 0}, {}),
        ({"max_conditional_interactions": 1, "partition_features": [3, 4]}, {3: [5]}),
        ({"max_partitions": 1, "partition_features": [0, 4]}, {0: [1, 2]}),
        ({"conditioning_features": [5]}, {3: [5]}),
        ({"partition_features": []}, {}),
    ],
)
def test_the_search_keeps_to_the_features_that_it_is_given(limits, wanted):
    assert pairs(search(*three_pairs(), **limits)) == wanted


def test_the_search_keeps_to_its_caps():
    X, y = three_pairs()
    assert sum(map(len, pairs(search(X, y, max_conditional_interactions=2)).values())) == 2
    assert len(search(X, y, max_partitions=1).partitions) == 1
    shallow = search(X, y, max_partition_depth=1).partitions
    assert {len(partition.leaves) for partition in shallow.values()} == {2}


@pytest.mark.parametrize("threshold", [0.5, -2])
def test_a_missing_conditioning_value_goes_to_the_side_that_it_behaves_like(threshold):
    X, noise = table()
    X[:500, 1] = np.nan
    like_missing = np.isnan(X[:, 1]) | ((X[:, 1] >= threshold) & (threshold > -1))
    partition = search(X, flipped(like_missing, X[:, 0]) + 0.2 * noise).partitions[0]
    (side,) = [c for c in conditions(partition, 1) if c.missing]
    assert np.mean(side.contains(X[:, 1]) == like_missing) > 0.995


def test_every_row_reaches_one_leaf_even_with_missing_and_unseen_values():
    X, noise = table()
    found = search(X, X[:, 0] * X[:, 1] * (1 + X[:, 5]) + X[:, 2] * X[:, 5] + 0.1 * noise)
    assert max(len(partition.leaves) for partition in found.partitions.values()) > 4
    odd = np.random.default_rng(1).choice([np.nan, np.inf, -np.inf, 0, 1], (500, 6))
    for partition in found.partitions.values():
        assert (sum(leaf.rule.contains(odd) for leaf in partition.leaves) == 1).all()


def test_a_proposal_is_taken_where_it_beats_the_own_splits_and_only_there():
    X, noise = table()
    # No single split shows this structure.
    y = flipped((X[:, 1] < 0) == (X[:, 2] < 0), X[:, 0]) + 0.3 * noise
    halves = Interval(hi=0, missing=True), Interval(lo=0)
    quarters = Partition(Rule({1: b, 2: c}) for b in halves for c in halves)
    found = search(X, y, proposals={0: quarters, 3: quarters})
    assert found.partitions == {0: quarters}
    for limits in ({"max_conditional_interactions": 1}, {"conditioning_features": [1]}):
        assert not search(X, y, proposals={0: quarters}, **limits).steps


def test_a_sample_and_a_shortlist_find_the_true_pairs_first(monkeypatch):
    monkeypatch.setattr(booster, "SEARCH_ROWS", 2000)
    monkeypatch.setattr(moves, "SHORTLIST", 1)
    found = search(*three_pairs())
    assert pairs(found.steps[2]) == {0: [1, 2], 3: [5]}
    assert found.steps[-1].loss > 0.98 * found.steps[2].loss


def test_the_model_is_the_same_on_any_thread_count_and_back_end():
    program = """
import hashlib, pickle, numpy as np
from calm_service.engine.boosting import Booster, SearchLimits
from calm_service.definition.schema import checked_schema
X = np.random.default_rng(0).normal(size=(2000, 4))
X[:, 3] += 2 * X[:, 2]
y = (X[:, 0] * X[:, 1] + np.random.default_rng(1).normal(size=2000) > 0).astype(float)
booster = Booster(X, checked_schema("abcd"), y, task="classification", random_state=3)
terms = booster.fit(booster.search(SearchLimits()).partitions)
print(terms.n_conditional_interactions > 0, hashlib.sha256(pickle.dumps(terms)).hexdigest())
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", program],
            env=os.environ | {"CALM_THREADS": threads, "CALM_SIMD": backend},
        )
        for threads, backend in (("1", "scalar"), ("8", _kernels.backend_name()))
    }
    assert len(outputs) == 1
    assert outputs.pop().startswith(b"True")


def test_progress_rises_to_one_in_each_stage():
    X, y = three_pairs()
    reports = []
    fitter = Booster(X, SCHEMA, y, progress=lambda *report: reports.append(report))
    fitter.fit(fitter.search(SearchLimits()).partitions)
    for stage in ("search", "curves"):
        fractions = [fraction for name, fraction in reports if name == stage]
        assert len(fractions) > 2
        assert fractions == sorted(fractions)
        assert fractions[-1] == 1


def test_ctrl_c_stops_the_search_and_its_threads():
    X, noise = table(rows=100_000)
    main, interrupted = threading.get_ident(), []

    def interrupt():
        interrupted.append(time.process_time())
        signal.pthread_kill(main, signal.SIGINT)

    timer = threading.Timer(0.05, interrupt)

    def progress(stage, fraction):
        if fraction > 0 and timer.ident is None:
            timer.start()
        # However late the timer's thread runs, the search is still there to be stopped.
        if fraction == 1:
            timer.join()

    fitter = Booster(X, SCHEMA, X[:, :5].sum(axis=1) ** 2 + noise, progress=progress)
    with pytest.raises(KeyboardInterrupt):
        fitter.search(SearchLimits())
    # Processor time, so that a loaded machine cannot fail it.
    assert time.process_time() - interrupted[0] < 1
    assert not any(thread.name.startswith("calm-boost") for thread in threading.enumerate())


def test_a_shift_that_two_features_make_is_not_hosted_by_a_third():
    X, noise = table()
    found = search(X, X[:, 0] + 2 * ((X[:, 1] > 0) & (X[:, 2] > 0)) + 0.5 * noise)
    assert pairs(found) in ({1: [2]}, {2: [1]})
