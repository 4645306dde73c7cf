import numpy as np
import pytest

from calm_service import CALMClassifier
from calm_service.definition.rules import Interval, Partition, Rule
from calm_service.definition.schema import Feature
from calm_service.engine.boosting import Booster, BoostSettings
from calm_service.engine.boosting.monotone import has_gaps

SCHEMA = tuple(map(Feature, "abc"))
LOW, HIGH = Interval(hi=0, missing=True), Interval(lo=0)
REGIONS = Partition(map(Rule, [{1: LOW}, {1: HIGH, 2: LOW}, {1: HIGH, 2: HIGH}]))
X = np.random.default_rng(0).uniform(-1, 1, (3000, 3))


def scorer(y, monotone):
    noisy = y + 0.1 * np.random.default_rng(1).normal(size=len(y))
    booster = Booster(X, SCHEMA, noisy, random_state=0, settings=BoostSettings(monotone=monotone))
    terms = booster.fit({0: REGIONS})
    return lambda rows: terms.intercept + sum(feature.value(rows) for feature in terms.features)


@pytest.mark.parametrize("monotone", [{1: 1}, {1: -1}, {0: 1, 1: 1, 2: -1}])
def test_the_score_is_monotone_in_a_feature_that_regions_are_conditioned_on(monotone):
    score = scorer(np.where(X[:, 1] < 0, 2, np.sign(X[:, 2])) * X[:, 0] + X[:, 1], monotone)
    for j, direction in monotone.items():
        sweep = [score(np.where(np.arange(3) == j, v, X[:300])) for v in np.linspace(-1, 1, 21)]
        assert (direction * np.diff(sweep, axis=0)).min() > -1e-12


def test_regions_that_are_in_order_keep_their_own_curves():
    truth = np.where(X[:, 1] < 0, X[:, 0], 3 - X[:, 0]) + X[:, 1]
    assert np.std(scorer(truth, {1: 1})(X) - truth) < 0.08


def test_a_gap_between_regions_is_noticed():
    assert not has_gaps(REGIONS, 1, X)
    assert has_gaps(Partition([Rule({1: LOW}), Rule({1: Interval(lo=0, lo_closed=False)})]), 1, X)
    assert has_gaps(Partition([Rule({1: LOW}), Rule({1: HIGH, 2: LOW})]), 1, X)


def test_a_constraint_that_the_rows_run_against_is_named(recwarn):
    y = np.random.default_rng(2).logistic(size=len(X)) < 2 * X[:, 0] + X[:, 1]
    CALMClassifier(curve_fitter_params={"monotone": {0: -1, 1: 1, 2: -1}}).fit(X, y)
    (warning,) = recwarn
    assert str(warning.message).startswith('"x_0" may only lower the score, but the rows run')
