import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from calm_service import CALMClassifier, CALMRegressor, InputError
from calm_service.engine.data.training import TrainingData


def cases_of(X, y, **keys):
    data = TrainingData.read(X).with_target(y, "regression")
    return data.with_keys(keys.get("groups"), keys.get("time")).cases


def fine(rows, seed=0):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.uniform(-2, 2, (rows, 3)), columns=list("uvw"))
    truth = X.u - np.abs(X.v)
    return X, truth, truth + random.normal(size=rows)


def accounts(count, months, seed=0, digits=9):
    """Monthly rows, whose noise is mostly their account's."""
    random, account = np.random.default_rng(seed), np.arange(count * months) % count
    salary, years, luck = random.normal(size=(3, count)).round(digits)[:, account]
    X = pd.DataFrame({"salary": salary, "years": years, "paid": random.normal(size=len(account))})
    truth = X.paid - X.salary
    return X, truth, truth + luck + random.normal(0, 0.2, len(X)), account


def test_a_joins_copies_give_the_model_of_the_rows_themselves():
    X, _, y = fine(600)
    joined = CALMRegressor().fit(pd.concat([X] * 3), np.tile(y, 3))
    assert joined.predict(X) == pytest.approx(CALMRegressor().fit(X, y).predict(X), abs=1e-6)
    assert (
        joined.to_model().provenance.settings["rows"] == "copies are merged, which leaves 600 rows"
    )


def test_an_oversampled_class_keeps_its_weight_and_the_ranking():
    (X, _, y), (fresh, truth, _) = fine(2000), fine(5000, 1)
    rows = np.r_[np.arange(2000), np.repeat(np.flatnonzero(y > 1.8), 20)]
    estimator = CALMClassifier().fit(X.iloc[rows], y.iloc[rows] > 1.8)
    chances = estimator.predict_proba(X.iloc[rows])[:, 1]
    assert chances.mean() == pytest.approx((y.iloc[rows] > 1.8).mean(), abs=0.03)
    assert roc_auc_score(truth > 0.5, estimator.decision_function(fresh)) > 0.95


@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize("noise", [0, 1])
def test_rows_that_are_alike_by_chance_each_stand_alone(one_hot, noise):
    random = np.random.default_rng(0)
    X = pd.DataFrame({"shop": random.integers(0, 60, 2000), "day": random.integers(0, 2, 2000)})
    y = X.shop % 7 + noise * random.integers(0, 3, 2000)
    cases = cases_of(pd.get_dummies(X, columns=["shop"], dtype=float) if one_hot else X, y)
    assert len(cases.y) == 2000 and cases.folds.groups is None and not cases.notes


def test_a_fine_target_shows_the_copies_among_coarse_features():
    X, _, y = fine(500)
    assert len(cases_of(pd.concat([X.round()] * 4), np.tile(y, 4)).y) == 500


def test_a_common_factor_shows_the_copies_in_a_coarse_table_of_classes():
    X, _, y = fine(1000)
    X, y = X.round().to_numpy(), (y > -1).to_numpy(float)
    for times in (np.full(1000, 5), np.where(y, 8, 1)):
        cases = cases_of(X.repeat(times, axis=0), y.repeat(times))
        assert len(cases.y) == 1000 and np.ptp(cases.weights[cases.y == 1]) == 0


def test_the_same_features_with_other_targets_are_held_out_together():
    X, _, y = fine(300)
    groups = cases_of(pd.concat([X, X]), np.r_[y, y + 1]).folds.groups
    assert groups.tolist() == [*range(300)] * 2


def test_a_crowd_of_identical_rows_is_not_held_out_at_once():
    X, _, y = fine(1000)
    X.iloc[:300], y.iloc[:300] = 0.0, 5.0
    cases = cases_of(X, y)
    assert len(cases.y) == 1000 and cases.folds.groups is None


@pytest.mark.parametrize(("count", "months", "digits"), [(200, 12, 9), (900, 2, 9), (300, 6, 2)])
def test_an_accounts_rows_are_found_by_the_numbers_that_repeat_together(count, months, digits):
    X, _, y, account = accounts(count, months, digits=digits)
    cases = cases_of(X, y)
    assert pd.Series(cases.folds.groups).groupby(account).nunique().max() == 1
    assert cases.folds.groups.max() > 0.95 * count and '"salary" and "years"' in cases.notes[0]


def test_what_is_no_entity_is_not_taken_for_one():
    X, _, y, account = accounts(200, 12)
    derived = X.assign(years=(X.salary * 0.17).round(3))
    named = X.assign(account=pd.Categorical(account))
    independent = X.assign(years=np.random.default_rng(1).permutation(X.years))
    towns, _, in_towns, _ = accounts(40, 150)
    for table, target in ((derived, y), (named, y), (independent, y), (towns, in_towns)):
        assert cases_of(table, target).folds.groups is None


@pytest.mark.parametrize("given", [False, True])
def test_accounts_are_not_learned_by_heart(given):
    (X, _, y, account), (fresh, truth, _, _) = accounts(400, 8), accounts(3000, 1, 1)
    found = CALMRegressor().fit(X, y, groups=[f"no. {a}" for a in account] if given else None)
    alone = CALMRegressor().fit(X, y, groups=range(len(X)))
    ours, theirs = (root_mean_squared_error(truth, e.predict(fresh)) for e in (found, alone))
    assert ours < 0.7 * theirs


def test_with_times_rows_are_held_out_in_periods_and_the_latest_are_scored():
    X, _, y = fine(1000)
    day = np.random.default_rng(0).permutation(1000) // 4
    cases = cases_of(X, y, time=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"))
    assert cases.folds.groups.max() == 63
    assert (np.diff(cases.folds.groups[np.argsort(day)]) >= 0).all()
    assert (cases.held_out_shares(0.2, np.random.default_rng(0)) == (day >= 200)).all()


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y", "%Y%m%d"])
def test_dates_are_put_in_order_however_they_are_spelled(spelling):
    X, _, y = fine(400)
    dates = pd.date_range("2023-11-02", periods=400).strftime(spelling)
    assert cases_of(X, y, time=dates).time.tolist() == [*range(400)]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"groups": [1, 2]}, "groups needs a value for each of 4 rows"),
        ({"groups": "customer"}, "groups needs a value for each of 4 rows"),
        ({"groups": ["a", None, "b", "b"]}, "row 1: groups is missing"),
        ({"groups": ["a"] * 4}, 'groups is "a" in every row'),
        ({"time": [1, 2, np.nan, 3]}, "row 2: time is missing"),
        ({"time": [7] * 4}, "time is the same in every row"),
        ({"time": ["2024-01-01", "2024-01-02", "2024-01-03", "soon"]}, 'row 3: .* is "soon"'),
        ({"time": ["01/02/2024", "02/01/2024"] * 2}, "day and month could be either way"),
    ],
)
def test_bad_groups_and_times_are_refused(keys, message):
    X, _, y = fine(4)
    with pytest.raises(InputError, match=message):
        CALMRegressor().fit(X, y, **keys)


def test_a_row_of_weight_zero_needs_no_group():
    X, _, y = fine(60)
    estimator = CALMRegressor().fit(X, y, np.arange(60) > 0, groups=[None, *np.arange(59) // 2])
    assert estimator.data_.cases.notes == ("rows are held out in 30 groups",)


def test_the_ebm_stops_early_by_whole_accounts_too():
    X, _, y, _ = accounts(150, 8)
    settings = {"outer_bags": 1, "n_jobs": 1, "max_rounds": 1500, "smoothing_rounds": 0}
    estimator = CALMRegressor(partitions={}, curve_fitter="ebm", curve_fitter_params=settings)
    ours, alone = (
        estimator.fit(X, y, groups=groups).model_.curve_fitter.model.best_iteration_.sum()
        for groups in (None, range(len(X)))
    )
    assert ours < alone / 3
