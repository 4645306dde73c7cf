import numpy as np
import pytest

from calm_service import Curve, Feature, FeatureSummary, FeatureTerms, Model, ModelTerms, Summary
from calm_service.analysis.drift import measure_drift
from calm_service.data.coding import encode
from tests.models import rides_model, rides_table
from tests.render.subjects import fitted

NUMBER = Feature("x")


def drifts(X, trained=None):
    model, trained = rides_model(), rides_table(20_000) if trained is None else trained
    return measure_drift(fitted(model.terms(), model.schema, trained).predictor, X).features


def test_the_training_rows_have_not_drifted():
    assert max(drift.index for drift in drifts(rides_table(20_000)).values()) < 1e-12


@pytest.mark.parametrize("rows", [1, 10, 30, 100, 1000])
def test_a_sample_of_the_same_population_is_not_called_a_shift(rows):
    verdicts = {d.verdict for seed in range(1, 6) for d in drifts(rides_table(rows, seed)).values()}
    assert verdicts <= {"", "too few rows to tell"}


def test_only_the_columns_that_moved_are_called_shifted():
    X = rides_table(2000, seed=1)
    X = X.assign(temp=X.temp**3, weather=X.weather.replace("mist", "hail"))
    X = X.assign(hr=X.hr.where(X.hr < 20, 99), season=X.season.where(X.season > 1))
    found = drifts(X)
    assert [name for name, drift in found.items() if not drift.verdict] == ["workingday"]
    assert found["weather"].novel == pytest.approx((X.weather == "hail").mean())
    assert found["hr"].novel == pytest.approx((X.hr == 99).mean())
    assert found["season"].missing == pytest.approx(X.season.isna().mean())


def test_the_index_is_the_population_stability_index():
    before = rides_table(20_000).workingday.mean()
    after = np.arange(1000) < 400
    index = (0.4 - before) * (np.log(0.4 / before) - np.log(0.6 / (1 - before)))
    assert drifts(rides_table(1000).assign(workingday=after))["workingday"].index == pytest.approx(
        index
    )


def test_levels_too_rare_to_be_named_are_no_drift_while_they_stay_as_common():
    X = rides_table(2000)
    X = X.assign(weather=X.weather.where(X.index % 10 > 0, X.index.astype(str)))
    found = drifts(X, trained=X)["weather"]
    assert found.index < 1e-12
    assert (found.novel, found.novel_before) == pytest.approx((0.1, 0.1))


def test_the_few_rows_beyond_a_small_tables_histogram_are_no_drift():
    X = rides_table(100).assign(temp=np.random.default_rng(0).lognormal(size=100))
    found = drifts(X, trained=X)["temp"]
    assert found.index < 1e-12 and found.novel == 0


def of_one_column(before, after, weights=(None, None), feature=NUMBER):
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve.constant(0))])
    model = Model(terms, [feature]).fitted_on(encode({"x": before}, [feature]), weights[0])
    saved = Model.from_bytes(model.to_bytes())
    return measure_drift(saved.predictor, {"x": after}, weights[1]).features["x"]


def raw_index(before, after):
    """Over the deciles of `before`, with a group for a value that most of its rows have."""
    values, counts = np.unique(before, return_counts=True)
    common = values[counts >= len(before) / 2]
    tops = np.quantile(before, np.arange(1, 10) / 10, method="inverted_cdf")
    cuts = np.unique([*tops, *common, *np.nextafter(common, -np.inf)])
    old, new = (
        np.bincount(cuts.searchsorted(x), minlength=len(cuts) + 1) / len(x) for x in (before, after)
    )
    old, new = np.maximum([old, new], 1e-4)
    return (new - old) @ np.log(new / old)


def mostly(value, share, rest):
    return np.where(np.arange(len(rest)) < share * len(rest), value, rest)


# Each takes a generator and a shift, which is 0 in training.
COLUMNS = {
    "normal": lambda r, s: r.normal(s, 1, 20_000),
    "lognormal": lambda r, s: r.lognormal(3 * s, 3, 20_000),
    "pareto": lambda r, s: r.pareto(0.5, 20_000) * 20**s,
    "both tails": lambda r, s: r.standard_cauchy(20_000) * (1 + 3 * s),
    "far from zero": lambda r, s: 1e12 + r.lognormal(2 * s, 2, 20_000),
    "whole amounts": lambda r, s: r.lognormal(5 + 2 * s, 2, 20_000).round(),
    "round limits": lambda r, s: r.geometric(0.15, 20_000) * 10_000 * (1 + s),
    "capped": lambda r, s: np.minimum(r.lognormal(0, 2, 20_000), 3.3 + s),
    "counts": lambda r, s: r.poisson(0.1 + s / 2, 20_000) * 1.0,
    "mostly zero": lambda r, s: mostly(0, 0.95 - s / 4, r.lognormal(8, 2, 20_000)),
    "mostly zero, whole": lambda r, s: mostly(0, 0.92 - s / 4, r.lognormal(8, 2, 20_000).round()),
    "mostly zero, the rest moves": lambda r, s: mostly(0, 0.6, r.lognormal(3 * s, 2, 20_000)),
    "mostly the top": lambda r, s: mostly(999, 0.96 - s / 4, r.integers(0, 30, 20_000)),
    "mostly the middle": lambda r, s: mostly(0.1, 0.85, r.normal(2 * s, 1, 20_000)),
    "constant": lambda r, s: mostly(1.5, 1 - s / 4, r.uniform(2, 3, 20_000)),
}


@pytest.mark.parametrize("shift", [0.3, 1, 2])
@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_the_index_is_that_of_the_raw_rows(column, shift):
    rng = np.random.default_rng(0)
    before, after = column(rng, 0), column(rng, shift)
    found = of_one_column(before, after)
    assert found.index == pytest.approx(raw_index(before, after), rel=0.02)
    assert not found.is_lower_bound


def test_a_weight_counts_as_so_many_copies_in_training_and_after():
    rng = np.random.default_rng(0)
    before, after = rng.lognormal(0, 3, (2, 5000))
    counts = np.where(before > 2, 5, 1), np.where(after < 0.1, 4, np.arange(5000) % 2)
    expected = raw_index(before.repeat(counts[0]), after.repeat(counts[1]))
    found = of_one_column(before, after, [each * 1.0 for each in counts])
    assert found.index == pytest.approx(expected, rel=0.01)


def test_rows_that_are_sent_as_float32_have_not_drifted():
    values = mostly(0.1, 0.6, np.random.default_rng(0).lognormal(size=5000).round(1))
    assert of_one_column(values, values.astype(np.float32)).index < 1e-12


def test_a_special_value_is_a_group_by_itself():
    values, step = np.random.default_rng(0).random(5000), [-9, np.nextafter(-9, 0)]
    curve = Curve(step, [0, 1, 0], special=(-9,))
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)]), ["x"])
    model = model.fitted_on(mostly(-9, 0.05, values)[:, None])
    found = measure_drift(model.predictor, {"x": mostly(0.01, 0.05, values)}).features["x"]
    assert found.verdict == "large shift"


def test_a_move_between_two_rare_levels_is_seen():
    old, new = np.array([0.94, 0.05, 0.01]), np.array([0.94, 0.01, 0.05])
    before, after = (
        np.repeat(["a", "b", "c"], (shares * 1000).astype(int)) for shares in (old, new)
    )
    found = of_one_column(before, after, feature=Feature("x", ("a", "b", "c")))
    assert found.index == pytest.approx((new - old) @ np.log(new / old))


@pytest.mark.parametrize("rows", [10, 30, 100, 300, 1000])
def test_a_sample_of_many_levels_is_not_called_a_shift(rows):
    rng, feature = np.random.default_rng(0), Feature("x", tuple(range(70)))
    before = rng.integers(70, size=20_000)
    samples = (rng.choice(before, rows) for _ in range(8))
    assert not any("shift" in of_one_column(before, x, feature=feature).verdict for x in samples)


def test_a_histogram_of_equal_widths_says_that_it_cannot_tell(tmp_path):
    """Release 1.0.0 kept such histograms."""
    rng = np.random.default_rng(0)
    before = {"long": rng.lognormal(0, 4, 5000), "even": rng.random(5000)}
    kept = [np.histogram(column, 32) for column in before.values()]
    features = tuple(FeatureSummary(0, np.ones(1), edges, n / 5000) for n, edges in kept)
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(j, Curve.constant(0)) for j in (0, 1)])
    model = Model(terms, before, summary=Summary(5000, features))
    after = {"long": before["long"] / 100, "even": before["even"] ** 2}
    long, even = measure_drift(model.predictor, after).features.values()
    assert (long.verdict, even.verdict, even.is_lower_bound) == (
        "cannot tell",
        "large shift",
        False,
    )
    assert even.index == pytest.approx(raw_index(before["even"], after["even"]), rel=0.1)
    model.save_report(tmp_path / "page.html", after)
    assert "too coarse to rule out drift in long" in (tmp_path / "page.html").read_text()


def test_the_noise_of_a_small_training_table_is_not_called_a_shift():
    rng, feature = np.random.default_rng(0), Feature("x", tuple(range(40)))
    found = of_one_column(
        rng.integers(40, size=250), rng.integers(40, size=50_000), feature=feature
    )
    assert found.verdict == "too few rows to tell"
