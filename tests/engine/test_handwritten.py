import numpy as np
import pytest

import calm_service as calm
from calm_service import CALMRegressor, Interval
from calm_service.engine.data.training import TrainingData
from calm_service.engine.handwritten import resolve_partitions
from tests.engine.generated import shops

FRAME, SALES = shops()
TABLE = TrainingData.read(FRAME)


def leaves_of(regions, rows):
    partition = resolve_partitions({"price": regions}, TABLE)[0]
    claims = np.array([leaf.rule.contains(rows) for leaf in partition.leaves])
    return [int(claim.argmax()) if claim.any() else None for claim in claims.T]


def test_regions_written_with_names_and_levels_are_fitted_as_they_are(capsys):
    regions = [{"kind": "bar"}, {"Kind": ["cafe", "deli"]}]
    estimator = CALMRegressor(partitions={"price": regions}).fit(FRAME, SALES)
    assert estimator.score(*shops(seed=1)) > 0.98
    assert estimator.chain_ is None
    assert estimator.interactions_info_["split_features"] == {0: [1]}
    estimator.print_summary()
    assert "kind is bar" in capsys.readouterr().out


def test_numeric_and_boolean_levels_are_written_by_value():
    regions = [{"floor": 5}, {"floor": [1, 2], "open": True}, {"floor": [1, 2], "open": False}]
    assert leaves_of(regions, [[0, 0, 0, 0, 5], [0, 0, 0, 1, 2], [0, 0, 0, 0, 1]]) == [0, 1, 2]


def test_a_missing_value_or_an_unseen_level_goes_where_most_rows_do():
    rows = [[0, kind, 0, 0, 1] for kind in (0, 1, 2, np.nan, np.inf)]
    assert leaves_of([{"kind": "bar"}, {"kind": "cafe"}], rows) == [0, 1, None, 1, 1]
    young, old = {"age": Interval(hi=0.8)}, {"age": Interval(lo=0.8)}
    assert leaves_of([old, young], [[0, 0, np.nan, 0, 1]]) == [1]


def test_a_rule_may_claim_the_missing_values_itself():
    regions = [{"kind": ["bar", None]}, {"kind": ["cafe", "deli"]}]
    assert leaves_of(regions, [[0, np.nan, 0, 0, 1], [0, np.inf, 0, 0, 1]]) == [0, 1]


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ([{"kind": "pub"}, {"kind": "bar"}], '"kind" has no level "pub"'),
        ([{"sort": "bar"}, {"sort": "cafe"}], 'no column "sort"'),
        ([{"kind": "bar"}, {"open": True}], 'regions of "price": leaves 0 and 1 overlap'),
        ([{"age": (0, 0.5)}, {"age": (0.5, 1)}], r"write Interval\(0, 0.5\)"),
        ({"kind": "bar"}, "a list of dicts"),
    ],
)
def test_a_slip_in_the_regions_is_named(regions, message):
    with pytest.raises(calm.CalmError, match=message):
        resolve_partitions({"price": regions}, TABLE)
