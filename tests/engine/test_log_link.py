import pickle

import numpy as np
import pandas as pd
import pytest

import calm_service as calm
from calm_service import CALMClassifier, CALMRegressor
from calm_service.engine.boosting.training import ScaledTarget
from calm_service.engine.data.folds import Folds

LOSSES = ("poisson", "gamma", "tweedie")
ZONES = {"city": 1.5, "town": 1.0, "country": 0.6}


def rate(X):
    """Power doubles the rate of drivers under 30, and does nothing to the others'."""
    return 0.8 * X["zone"].map(ZONES).to_numpy() * np.where((X.age < 30) & (X.power >= 5), 2, 1)


def policies(loss="poisson", rows=12_000):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 50, rows),
            "years": random.uniform(0.1, 3, rows),
            "power": random.integers(0, 10, rows),
            "zone": random.choice(list(ZONES), rows),
        }
    )
    if loss == "gamma":
        return X, random.gamma(2 * X.years, 500 * rate(X))
    counts = random.poisson(rate(X) * X.years)
    return X, counts if loss == "poisson" else random.gamma(4 * counts, 250)


SMALL, CLAIMS = policies(rows=600)


@pytest.fixture(scope="module", params=LOSSES)
def fit(request):
    X, y = policies(request.param)
    return CALMRegressor(loss=request.param, exposure="years").fit(X, y), X, y


def test_the_true_factors_and_regions_are_recovered(fit):
    estimator, X, _ = fit
    unit = 1 if estimator.loss == "poisson" else 1000
    errors = np.log(estimator.predict(X) / (unit * rate(X) * X.years))
    assert np.sqrt(np.mean(errors**2)) < 0.04
    assert estimator.n_conditional_interactions_ == 1
    ((feature, partition),) = estimator.partitions_.items()
    low, high = {0: (4, 5), 1: (29, 30)}[feature]
    assert low < partition.leaves[0].rule.conditions[1 - feature].hi <= high
    row = X.iloc[[0, 0]].assign(zone=["city", "country"])
    city, country = np.exp(estimator.term_values(row)[:, 2])
    assert city / country == pytest.approx(2.5, rel=0.05)


def test_predictions_add_up_to_the_total_and_double_with_the_exposure(fit, tmp_path):
    estimator, X, y = fit
    estimator.save(tmp_path / "m.calm")
    model = calm.load(tmp_path / "m.calm")
    assert (model.link, model.input_names) == ("log", ("age", "power", "zone", "years"))
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-9)
    assert (model.predict(X.assign(years=2 * X.years)) == 2 * estimator.predict(X)).all()
    assert (pickle.loads(pickle.dumps(estimator)).predict(X) == model.predict(X)).all()
    assert model.provenance.settings["loss"] == estimator.loss


def test_contributions_add_up_to_the_logarithm_of_the_rate(fit):
    estimator, X, _ = fit
    contributions = estimator.contributions(X)
    total = estimator.baseline_ + contributions.sum(axis=1)
    assert np.exp(total) * X.years.to_numpy() == pytest.approx(estimator.predict(X))
    assert contributions.mean(axis=0) == pytest.approx(0, abs=1e-9)
    assert estimator.feature_importances_[list(X).index("years")] == 0
    assert "deviance" in estimator.chain_.metric


def test_the_summary_compares_with_the_additive_model_and_no_teacher(fit, capsys):
    estimator, X, y = fit
    estimator.print_summary(X, y)
    printed = capsys.readouterr().out
    assert "no regions" in printed and "teacher" not in printed


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_an_offset_and_an_exposure_together_still_balance(loss):
    X, y = policies(loss, 1500)
    X, weights = X.assign(base=np.log(rate(X)) + 7), np.linspace(0, 3, len(X))
    estimator = CALMRegressor(loss=loss, exposure="years", offset="base").fit(X, y, weights)
    assert weights @ estimator.predict(X) == pytest.approx(weights @ y, rel=1e-9)
    assert np.abs(estimator.term_values(X)).mean() < 0.02


def test_the_unit_of_an_amount_or_an_exposure_changes_nothing_else():
    X, y = policies("tweedie", 1500)
    estimator = CALMRegressor(loss="tweedie", exposure="years")
    plain, days = estimator.fit(X, y).predict(X), X.assign(years=X.years * 2**9)
    assert estimator.fit(days, y * 2**40).predict(days) == pytest.approx(plain * 2**40, rel=1e-4)


def test_a_level_with_no_claim_gets_a_small_finite_factor():
    X, y = policies(rows=2000)
    y = np.where(X.zone == "town", 0, y)
    rates = CALMRegressor(loss="poisson", exposure="years").fit(X, y).predict(X.assign(years=1))
    assert 1e-6 < rates[X.zone == "town"].mean() < 0.02


def test_a_constraint_holds_under_a_log_link():
    settings = {"curve_fitter_params": {"monotone": {"age": 1}}, "exposure": "years"}
    estimator = CALMRegressor(loss="poisson", **settings).fit(SMALL, CLAIMS)
    ages = SMALL.iloc[[0] * 32].assign(age=range(18, 50), power=9)
    assert (np.diff(estimator.predict(ages)) >= 0).all()


@pytest.mark.parametrize("kind", [CALMRegressor, CALMClassifier])
def test_an_offset_is_added_as_it_is_and_is_not_learned_again(kind):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(4000, 2)), columns=["a", "b"])
    X.insert(0, "base", 2 * X.a - 1)
    y = X.base + X.b + random.logistic(size=len(X))
    model = kind(offset="base").fit(X, y if kind is CALMRegressor else y > 0).to_model()
    scores = model.decision_function(X)
    assert np.abs(scores - X.base - X.b).mean() < 0.1
    assert model.decision_function(X.assign(base=X.base + 3)) == pytest.approx(scores + 3)


def test_an_array_is_read_in_the_order_of_the_training_table():
    X = SMALL.drop(columns="zone")
    estimator = CALMRegressor(loss="poisson", exposure="years").fit(X, CLAIMS)
    assert (estimator.predict(X.to_numpy()) == estimator.predict(X)).all()
    with pytest.raises(calm.InputError, match="an array must end with the exposure"):
        estimator.set_params(exposure="x_1").fit(X.to_numpy(), CLAIMS)
    array = X[["age", "power", "years"]].to_numpy()
    estimator.set_params(exposure="x_2").fit(array, CLAIMS)
    assert (estimator.predict(array) == estimator.to_model().predict(array)).all()


def test_rows_with_no_exposure_and_no_claim_are_left_out_and_counted():
    X = pd.concat([SMALL[:7].assign(years=0.0), SMALL])
    estimator = CALMRegressor(loss="poisson", exposure="years")
    with pytest.warns(calm.InputWarning, match="7 rows with no exposure and no claim are left out"):
        model = estimator.fit(X, np.r_[[0] * 7, CLAIMS]).to_model()
    assert model.provenance.rows == len(SMALL) and "7 rows" in model.provenance.settings["rows"]
    assert model.digest == estimator.fit(SMALL, CLAIMS).to_model().digest


def test_a_wild_exposure_is_refused_unless_it_has_the_claims_to_match():
    X = SMALL.assign(years=SMALL.years.mask(SMALL.index == 5, 365))
    estimator = CALMRegressor(loss="poisson", exposure="years")
    with pytest.raises(calm.InputError, match='row 5: the exposure "years" is 365'):
        estimator.fit(X, CLAIMS)
    fleet = np.r_[CLAIMS[:5], 300, CLAIMS[6:]]
    assert estimator.fit(X, fleet).predict(X)[5] == pytest.approx(300, rel=0.3)


@pytest.mark.filterwarnings("error")
def test_an_exposure_given_as_the_offset_is_pointed_out():
    estimator = CALMRegressor(loss="poisson", offset="years")
    for years in (SMALL.years, SMALL.years.clip(upper=1)):
        with pytest.warns(calm.InputWarning, match='"years" looks like a size'):
            estimator.fit(SMALL.assign(years=years), CLAIMS)
    estimator.fit(SMALL.assign(years=np.log(365 * SMALL.years)), CLAIMS)


def test_a_wild_claim_is_named_and_still_counts():
    y = np.r_[CLAIMS[:5], 9999, CLAIMS[6:]]
    with pytest.warns(calm.InputWarning, match="row 5: .* is 9999"):
        estimator = CALMRegressor(loss="poisson", exposure="years").fit(SMALL, y)
    assert estimator.predict(SMALL).sum() == pytest.approx(y.sum())


@pytest.mark.parametrize(
    ("loss", "cells", "message"),
    [
        ("poisson", {"n": -1}, 'the target "n" is -1, but a count or an amount cannot be negative'),
        ("gamma", {"n": 0}, 'the target "n" is 0, but the Gamma loss needs amounts above 0'),
        ("poisson", {"years": -0.5}, 'the exposure "years" is -0.5'),
        ("poisson", {"years": np.nan}, 'the exposure "years" is missing'),
        ("tweedie", {"years": np.inf}, 'the exposure "years" is inf'),
        ("poisson", {"years": 0}, 'the exposure "years" is 0, .* a claim needs an exposure'),
        ("poisson", {"base": np.nan}, 'the offset "base" is missing'),
        ("poisson", {"base": 450}, 'the offset "base" is 450, .* must be a logarithm'),
    ],
)
def test_bad_input_names_its_row_unless_that_has_no_weight(loss, cells, message):
    X = SMALL[:50].assign(n=1.0 + CLAIMS[:50], base=0.0)
    X.loc[17, list(cells)] = list(cells.values())
    y, estimator = X.pop("n"), CALMRegressor(loss=loss, exposure="years", offset="base")
    with pytest.raises(calm.InputError, match=f"row 17: {message}"):
        estimator.fit(X, y)
    assert estimator.fit(X, y, X.index != 17).to_model().provenance.rows == 49


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "huber"}, "loss is"),
        ({"loss": "tweedie", "power": 0.5}, "power must be from 1 to 2"),
        ({"loss": "squared_error", "exposure": "years"}, "an exposure needs the loss"),
        ({"exposure": "days"}, 'the exposure: .*"days"'),
        ({"exposure": "zone"}, '"zone" needs a number'),
        ({"exposure": np.ones(600)}, "exposure is the name of a column of X"),
        ({"exposure": "years", "offset": "years"}, "cannot be both"),
        ({"curve_fitter": "ebm"}, "the curve fitter ebm cannot fit a log link"),
        ({"selection": "r2_gain"}, 'selection="r2_gain" cannot fit a log link'),
        ({"teacher": "xgb"}, "a teacher cannot fit a log link"),
        ({"loss": "squared_error", "offset": "years", "effect": "ale"}, "cannot fit an offset"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        CALMRegressor(**{"loss": "poisson"} | settings).fit(SMALL, CLAIMS)


def test_a_target_with_no_claim_at_all_is_refused():
    with pytest.raises(calm.InputError, match="is 0 in every row"):
        CALMRegressor(loss="poisson").fit(SMALL, 0 * CLAIMS)


def test_the_searchs_sample_keeps_rare_claims_and_their_rate():
    random = np.random.default_rng(0)
    y = random.poisson(0.02, 20_000).astype(float)
    folds = Folds(y, np.arange(len(y)) // 2)
    rows, sample = ScaledTarget.of_rates(y, None, folds, 1.0).sample(2000, random)
    assert len(rows) <= 2000 and y[rows].sum() == y.sum()
    assert np.average(sample.y, weights=sample.weights) == pytest.approx(1, rel=1e-4)
