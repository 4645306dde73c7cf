import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import (
    Curve,
    Feature,
    FeatureTerms,
    Interval,
    LevelSet,
    Model,
    ModelError,
    ModelTerms,
    Partition,
    Rule,
)
from calm_service.data.coding import encode
from calm_service.definition.wording import describe_rule
from calm_service.engine.fitters.masked import MaskedTransform
from tests.models import random_model, random_rows, rides_model, rides_table
from tests.reference import curve_at, region_of


@pytest.mark.parametrize("seed", range(15))
def test_a_curve_gives_the_references_values_with_and_without_its_table(seed):
    model = random_model(seed)
    curve, values = model.terms().features[0].fallback, random_rows(model, 2000)[:, 0]
    expected = [curve_at(curve, v) for v in values.tolist()]
    assert_array_equal(curve(values), expected)
    assert_array_equal(curve(values[:6].reshape(2, 3).T), np.reshape(expected[:6], (2, 3)).T)


def test_shifting_moves_every_value_of_a_curve():
    curve = Curve([1, 2], [10, 20], "levels", other=3, missing=4).shifted(0.5)
    assert curve([1, 2, 9, np.nan]).tolist() == [10.5, 20.5, 3.5, 4.5]
    assert Curve([0, 1], [0, 1], "linear", fn=np.square).shifted(1)(3) == 10


def test_a_function_is_never_replaced_by_its_sampling():
    curve = Curve([0, 1], [0, 1], "linear", fn=np.square)
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)])
    with pytest.raises(ModelError, match="no exact stored form"):
        Model(terms, ["x"])
    assert Model(terms, [Feature("x", (2, 3))]).predict([[3]]).tolist() == [9]


def test_an_unseen_level_lies_in_no_interval_and_on_no_step():
    term = FeatureTerms(
        0, [Curve([1.5], [10, 20])], [Rule({0: Interval(lo=0)})], Curve([1.5], [30, 40]), 5.0
    )
    model = Model(ModelTerms(0, "identity", [term]), [Feature("x", (1, 2))])
    assert model.score_batch([[1], [2], [3]]).score.tolist() == [10, 20, 5]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Curve([2, 1], [0, 0, 0]), "ascending"),
        (lambda: Curve([1], [0]), "needs 2 y"),
        (lambda: Curve(["low"], [0, 1]), "x must be numbers"),
        (lambda: Curve([1], [0, np.nan]), "finite"),
        (lambda: Curve([1], [0, 0], missing=np.nan), "finite"),
        (lambda: Curve([], [], "linear"), "needs a knot"),
        (lambda: Curve([1], [0], "spline"), "kind"),
        (lambda: Interval(2, 1), "cannot run"),
        (lambda: Interval(np.nan), "cannot run"),
        (lambda: Feature("x", (1, 1.0)), "twice"),
        (lambda: ModelTerms(np.inf, "identity", []), "intercept"),
        (lambda: Partition([Rule({0: Interval(i, i + 1)}) for i in range(65)]), "64 leaves"),
        (lambda: Model(rides_model().terms(), "aabcd"), 'named "a"'),
    ],
)
def test_an_inconsistent_part_is_refused_where_it_is_made(make, message):
    with pytest.raises(ModelError, match=message):
        make()


@pytest.mark.parametrize(
    ("a", "b", "overlap"),
    [
        (Interval(hi=1), Interval(lo=1), False),
        (Interval(hi=1, hi_closed=True), Interval(lo=1), True),
        (Interval(hi=1, missing=True), Interval(lo=1, missing=True), True),
        (LevelSet([1]), LevelSet([1], negated=True), False),
        (LevelSet([1], negated=True), LevelSet([2], negated=True), True),
        (LevelSet([1, 5]), Interval(2, 5), False),
        (Interval(1, 1, hi_closed=True), LevelSet([1], negated=True), False),
    ],
)
def test_leaves_overlap_when_some_value_is_in_both(a, b, overlap):
    assert Rule({0: a}).overlaps(Rule({0: b})) == Rule({0: b}).overlaps(Rule({0: a})) == overlap


@pytest.mark.parametrize("seed", range(15))
def test_the_masked_design_has_each_value_in_its_regions_column(seed):
    model = random_model(seed)
    terms, X = model.terms().features, random_rows(model, 60)
    partitions = {term.feature: Partition(term.leaves) for term in terms}
    masked = MaskedTransform(partitions, X.shape[1], model.feature_names)
    design, mask = masked.transform(np.asfortranarray(X))
    assert len(masked.new_names) == design.shape[1]
    for j, columns in masked.foi_2_cols.items():
        for index, c in enumerate(columns):
            active = [len(columns) == 1 or region_of(terms[j], row) == index for row in X.tolist()]
            assert mask[:, c].tolist() == active
            assert_array_equal(design[:, c], np.where(active, X[:, j], 0))


def test_centring_keeps_the_scores_and_zeroes_the_means():
    model, table = rides_model(), rides_table()
    centred = Model(model.terms().centred(encode(table, model.schema)), model.schema)
    assert_allclose(centred.predict(table), model.predict(table), atol=1e-10)
    assert_allclose(centred.term_values(table).mean(0), 0, atol=1e-10)


def test_a_summary_has_the_shares_of_the_training_rows():
    model, table = rides_model(), rides_table()
    hours, *_, weather = model.summary.features
    assert hours.region_shares[0] == pytest.approx(table.workingday.mean())
    contributions = model.with_baseline(table).contributions(table)
    assert hours.importance == pytest.approx(abs(contributions[:, 0]).mean())
    assert_allclose(hours.histogram, np.bincount(table.hr) / len(table))
    assert_allclose(weather.histogram, table.weather.value_counts(normalize=True).sort_index())


def test_rules_read_as_plain_words():
    model = rides_model()
    rules = [leaf.rule for leaf in model.terms().features[0].leaves]
    assert [describe_rule(r, model.schema) for r in [*rules, Rule({3: LevelSet([1, 2, 4])})]] == [
        "workingday is yes",
        "workingday is no and temp < 0.35",
        "workingday is no and temp ≥ 0.35 (or missing)",
        "season is not 3",
    ]


def test_rules_on_whole_numbers_and_on_zero_and_one_read_as_people_write_them():
    X = np.column_stack(
        [np.arange(200) % 2, np.arange(200) % 24, np.arange(200) * 977, np.arange(200) / 7]
    )
    terms = [FeatureTerms.unsplit(j, Curve.constant(0)) for j in range(4)]
    model = Model(ModelTerms(0, "identity", terms), ["owner", "hr", "pay", "rate"]).fitted_on(X)
    words = {
        (0, Interval(hi=0.5)): "owner is no",
        (0, Interval(lo=0.5, missing=True)): "owner is yes (or missing)",
        (1, Interval(hi=6.5)): "hr ≤ 6",
        (1, Interval(6.5, 9.5)): "7 ≤ hr ≤ 9",
        (1, Interval(6.5, 7.5)): "hr is 7",
        (1, Interval(6.2, 6.7)): "6.2 ≤ hr < 6.7",
        (2, Interval(hi=50_000)): "pay < 50000",
        (2, Interval(lo=1000.5)): "pay ≥ 1001",
        (3, Interval(hi=0.5)): "rate < 0.5",
        (3, Interval(0, np.nextafter(0, 1))): "rate is 0",
        (3, Interval(np.nextafter(-9, 0), 2)): "-9 < rate < 2",
    }
    assert {
        key: describe_rule(Rule(dict([key])), model.schema, model.summary) for key in words
    } == words
    assert describe_rule(Rule({0: Interval(hi=0.5)}), model.schema) == "owner < 0.5"
