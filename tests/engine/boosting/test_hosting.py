import numpy as np
import pytest

from calm_service.definition.rules import Interval, LevelSet, Partition, Rule
from calm_service.definition.schema import Feature
from calm_service.engine.boosting import Booster, hosting

SCHEMA = (Feature("a"), Feature("b"), Feature("c", tuple("pqrs")))
SIDES = {
    1: (Interval(hi=0.25), Interval(lo=0.25, missing=True)),
    2: (LevelSet([0, 3]), LevelSet([0, 3], missing=True, negated=True)),
}


@pytest.mark.parametrize("by", [1, 2])
def test_a_shift_of_level_is_in_the_conditions_own_curve_and_no_score_changes(by, monkeypatch):
    random = np.random.default_rng(0)
    X = np.column_stack([random.uniform(-1, 1, (4000, 2)), random.integers(0, 4, 4000)])
    X[:200, by] = np.nan
    left = SIDES[by][0].contains(X[:, by])
    y = np.where(left, 3 + X[:, 0], -X[:, 0]) + 0.3 * random.normal(size=len(X))
    booster = Booster(X, SCHEMA, y, random_state=0)
    partitions = {0: Partition(Rule({by: side}) for side in SIDES[by])}
    terms = booster.fit(partitions)
    monkeypatch.setattr(hosting, "_CLEAR", np.inf)
    unmoved = booster.fit(partitions)

    own, other = (terms.features[j].value(X) for j in (0, by))
    assert own[left].mean() - own[~left].mean() == pytest.approx(0, abs=0.08)
    assert other[left].mean() - other[~left].mean() == pytest.approx(3, abs=0.08)
    assert abs(unmoved.features[0].value(X)[left].mean()) > 0.3
    assert abs(own.mean()) + abs(other.mean()) < 1e-9
    X[:50, by] = 0.25 if by == 1 else 7
    totals = [sum(feature.value(X) for feature in t.features) for t in (terms, unmoved)]
    assert totals[0] == pytest.approx(totals[1], abs=1e-9)
