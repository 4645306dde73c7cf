"""The intervals hold the population's figure in about 95% of samples, with weights too."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from calm_service.analysis.accuracy import all_measures, concordance, row_deviances
from calm_service.analysis.approvals import relative_rates, weighted_shares
from calm_service.analysis.deviance import Deviance
from calm_service.analysis.groups import Groups
from calm_service.analysis.intervals import Statistic, student
from calm_service.analysis.outcomes import Outcomes

SAMPLES, ROWS, POPULATION = 300, 1500, 200_000


def population(power, signal=1.0):
    """The model's scores are right but for some noise, and so its predictions are a little off."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, POPULATION))
    score, ones = 0.7 * x + 0.3 * noise, np.ones(POPULATION)
    if power is None:
        y = 1.0 * (rng.logistic(size=POPULATION) < signal * x - 2.5)
        return Outcomes(y, 1 / (1 + np.exp(2.3 - score)), ones, ones, Deviance(None))
    if power == 0:
        return Outcomes(x + rng.standard_t(8, POPULATION), score, ones, ones, Deviance(0.0))
    years = rng.uniform(0.2, 1, POPULATION) if power < 2 else ones
    y = rng.poisson(years * np.exp(0.6 * x - 1.5)) if power < 2 else np.exp(0.6 * x - 1.5)
    y = y if power == 1 else y * rng.gamma(1.5, 1 / 1.5, POPULATION)
    return Outcomes(y * 1.0, np.exp(score - 1.5), ones, years, Deviance(power))


def loss(outcomes):
    return Statistic.ratio(row_deviances(outcomes, outcomes.predicted), outcomes.volume)


def figures(outcomes, part):
    groups = Groups(["most", "few"], part)
    rates = weighted_shares(groups, outcomes.predicted < 0.1, outcomes.weights)
    rival = replace(outcomes, predicted=np.minimum(outcomes.predicted, 0.2))
    found = all_measures(outcomes) | {
        "A/E": outcomes.overall().ratio if outcomes.deviance.power != 0 else None,
        "approval": rates[1],
        "paired loss": loss(outcomes).minus(loss(rival)).estimate(),
    }
    if outcomes.deviance.power != 0:
        found["A/E of a few"] = outcomes.in_groups(groups)[1].ratio
        found["paired AUC"] = concordance(outcomes).minus(concordance(rival)).estimate()
    else:
        few = outcomes.in_groups(groups)[1]
        found["gap of a few"] = few.actual.scaled(1, -few.expected)
    found["approval ratio"] = relative_rates(groups, rates, np.array([1, 0]))[1]
    return {k: v for k, v in found.items() if v and k != "calibration error"}


def coverage(whole, weighted):
    rng, covered = np.random.default_rng(1), defaultdict(list)
    part = (np.arange(POPULATION) % 12 == 0).astype(np.intp)
    truth = figures(whole, part)
    # Rows with no event are sampled less often, and each then stands for more of them.
    chances = (
        np.where(whole.labels > 0, 4, 1) * rng.uniform(0.3, 1, POPULATION)
        if weighted
        else whole.weights
    )
    for rows in rng.choice(POPULATION, (SAMPLES, ROWS), p=chances / chances.sum()):
        sample = replace(whole.of_rows(rows), weights=1 / chances[rows])
        for name, estimate in figures(sample, part[rows]).items():
            covered[name].append(estimate.low <= truth[name].value <= estimate.high)
    return {name: np.mean(each) for name, each in covered.items()}


@pytest.mark.parametrize(
    ("power", "weighted"),
    [(None, False), (None, True), (0, True), (1, True), (1.5, False), (2, True)],
)
def test_intervals_cover(power, weighted):
    found = coverage(population(power), weighted)
    # Three standard errors of so many samples are 0.04.
    assert {name: share for name, share in found.items() if share < 0.91} == {}
    assert np.median(list(found.values())) < 0.97


def test_the_interval_of_ks_reaches_zero_where_the_model_knows_nothing():
    whole, rng = population(None, signal=0), np.random.default_rng(0)
    samples = (whole.of_rows(rows) for rows in rng.integers(POPULATION, size=(200, ROWS)))
    assert np.mean([all_measures(sample)["KS"].low == 0 for sample in samples]) > 0.91


def test_the_error_of_the_auc_is_delongs():
    sample = population(None).of_rows(np.arange(2000))
    wins = np.subtract.outer(*(sample.predicted[sample.labels == y] for y in (1, 0))) > 0
    variance = sum(wins.mean(axis=a).var() / wins.shape[1 - a] for a in (0, 1))
    assert concordance(sample).error == pytest.approx(variance**0.5)


@pytest.mark.parametrize(("rows", "chosen"), [(1, 1), (20, 0), (20, 1), (500, 120)])
def test_an_approval_rate_has_wilsons_interval(rows, chosen):
    groups = Groups(["all"], np.zeros(rows, np.intp))
    (rate,) = weighted_shares(groups, np.arange(rows) < chosen, np.ones(rows))
    assert [rate.low, rate.high] == pytest.approx(
        stats.binomtest(chosen, rows).proportion_ci(method="wilsoncc")
    )


@pytest.mark.parametrize("power", [None, 1])
@pytest.mark.parametrize("size", [1, 3, 10, 40])
def test_a_right_model_is_seldom_called_off_in_a_small_group(power, size):
    rng, ones = np.random.default_rng(size), np.ones(2000 * size)
    predicted = rng.beta(1, 4, len(ones))
    y = rng.binomial(1, predicted) if power is None else rng.poisson(predicted)
    groups = Groups([""] * 2000, np.arange(len(ones)) % 2000)
    found = Outcomes(y * 1.0, predicted, ones, ones, Deviance(power)).in_groups(groups)
    assert np.mean([group.is_off for group in found]) < 0.06


def test_scaling_the_weights_changes_no_interval():
    sample, part = population(1).of_rows(np.arange(500)), np.arange(500) % 2
    scaled = figures(replace(sample, weights=sample.weights * 1e6), part)
    for name, estimate in figures(sample, part).items():
        assert vars(scaled[name]) == pytest.approx(vars(estimate), nan_ok=True)


@pytest.mark.parametrize("rows", [2, 3, 5, 30, 1000])
def test_students_quantile_is_scipys(rows):
    expected = stats.t.ppf(0.975, rows - 1) * (rows / (rows - 1)) ** 0.5
    assert student(rows) == pytest.approx(expected, rel=0.002)
