from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from calm_service import Curve, Feature, FeatureTerms, Interval, LevelSet, Model, ModelTerms, Rule
from calm_service.analysis.changes import find_changes
from calm_service.analysis.term_changes import CurveChange
from calm_service.definition.terms import PairTerm
from calm_service.render.comparison import comparison_json
from tests.models import churn_model, random_model, random_rows, rides_model, rides_table
from tests.render.subjects import (
    calibrated_case,
    claims_case,
    classes_case,
    fitted,
    pairs_case,
    steps,
)


def changes(old, new):
    """The lines of `calm diff` for each kind of change, and the curves' moves."""
    found = find_changes(old.predictor, new.predictor)
    return SimpleNamespace(**comparison_json(found, None) | {"curves": found.terms.curves})


def with_terms(model, terms, schema=None):
    features = [terms if f.feature == terms.feature else f for f in model.terms().features]
    return Model(replace(model.terms(), features=features), schema or model.schema, target="rides")


@pytest.mark.parametrize("seed", range(20))
def test_a_model_does_not_differ_from_itself(seed):
    assert not any(vars(changes(random_model(seed), random_model(seed))).values())


def test_features_and_levels_are_matched_by_name_not_position():
    def model(order, levels):
        x, kind = order.index("x"), order.index("kind")
        rules = [Rule({kind: LevelSet([levels.index("a")], negated=n)}) for n in (False, True)]
        terms = {
            "x": FeatureTerms(
                x, [Curve([1], [0, 1]), Curve([2], [5, 3])], rules, Curve.constant(0)
            ),
            "kind": FeatureTerms.unsplit(kind, Curve(range(3), [ord(v) for v in levels], "levels")),
        }
        schema = [Feature(name, tuple(levels) if name == "kind" else None) for name in order]
        return Model(ModelTerms(0, "identity", [terms[name] for name in order]), schema)

    found = changes(model(["x", "kind"], "abc"), model(["kind", "x"], "cab"))
    assert found.regions == found.curves == []
    assert found.inputs == ["the features are in another order, which matters for arrays"]


def test_a_curves_largest_move_is_found_even_in_a_narrow_bin():
    old = rides_model()
    hours = old.terms().features[0]
    curves = [*hours.curves[:2], Curve([9.5, 12, 12.001, 18.5], [-99, 180, 100, 180, -30])]
    found = changes(old, with_terms(old, replace(hours, curves=curves)))
    where = "at 12, when workingday is no and temp ≥ 0.35 (or missing)"
    assert (found.regions, found.curves) == ([], [CurveChange("hr", -80, where)])


@pytest.mark.parametrize("seed", range(20))
def test_no_row_within_the_training_range_moves_further_than_is_listed(seed):
    def trained(terms):
        return Model(terms, schema).fitted_on(X)

    terms, schema = random_model(seed).terms(), random_model(seed).schema
    X = random_rows(random_model(seed), seed=seed)
    # Five copies of each row make the histograms reach the extremes.
    X = np.tile(X[~np.isinf(X).any(axis=1)], (5, 1))
    # The last leaf goes, and the others trade curves.
    features = [
        replace(f, leaves=f.leaves[:-1], curves=f.curves[:0:-1] or [f.fallback])
        for f in terms.features
    ]
    old, new = trained(terms), trained(replace(terms, features=features))
    before, after = (model.score_batch(X, term_values=True).term_values for model in (old, new))
    curves = changes(old, new).curves
    for name, moved in zip(old.term_names, np.abs(after - before).max(axis=0), strict=True):
        listed = max((abs(c.largest) for c in curves if c.feature == name), default=0)
        assert moved <= listed * (1 + 1e-9)


def test_a_moved_threshold_is_listed_and_costs_the_gap_between_its_curves():
    old = rides_model()
    hours = old.terms().features[0]
    rules = [Rule({2: LevelSet([0]), 1: c}) for c in (Interval(hi=0.5), Interval(lo=0.5))]
    new = with_terms(old, replace(hours, leaves=[hours.leaves[0], *rules]))
    new = fitted(new.terms(), new.schema, rides_table())
    found = changes(old, new)
    assert "- hr, when workingday is no and temp < 0.35" in found.regions
    assert "+ hr, when workingday is no and temp < 0.5" in found.regions
    assert len(found.regions) == 4
    assert found.curves == [CurveChange("hr", -120, "at 9.5, when workingday is no and temp < 0.5")]


def test_changes_that_only_unusual_rows_meet_are_found():
    old = rides_model()
    hours, temp = old.terms().features[:2]
    new = with_terms(old, replace(hours, fallback=hours.fallback.shifted(9)))
    new = with_terms(new, FeatureTerms.unsplit(1, replace(temp.fallback, missing=0.0)))
    fallback, missing = changes(old, new).curves
    assert fallback.largest == 9 and fallback.where.endswith("when no other rule holds")
    assert missing == CurveChange("temp", 7, "if missing")


def test_changed_inputs_are_named():
    old = rides_model()
    schema = [*old.schema[:3], Feature("season"), Feature("weather", ("clear", "mist", "hail"))]
    schema[1] = Feature("warmth")
    assert changes(old, Model(old.terms(), schema)).inputs == [
        "removed temp",
        "added warmth",
        "season: was a code, now a number",
        'weather loses 1 level: "rain"',
        'weather gains 1 level: "hail"',
    ]


def test_a_new_calibrator_is_a_change_although_the_digest_is_not():
    calibrated = calibrated_case()[0]
    found = changes(churn_model(), calibrated)
    assert found.model == ["calibrator: was none, now CategoryCalibrator by segment"]
    assert (found.inputs, found.curves) == (["added segment"], [])
    (line,) = changes(calibrated, calibrated_case(500)[0]).model
    assert line.startswith("calibration differs for") and '"business"' in line


def test_the_place_of_a_move_is_not_rounded_across_its_cut():
    old, new = (
        Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve([34.044], [0, y]))]), ["x"])
        for y in (1, 3)
    )
    assert changes(old, new).curves == [CurveChange("x", 2, "at 34.044")]


def with_pairs(model, pairs):
    return fitted(replace(model.terms(), pairs=pairs), model.schema, rides_table(), target="rides")


def test_a_pair_is_the_same_pair_when_it_is_transposed():
    model = pairs_case()[0]
    flipped = [PairTerm(p.features[::-1], p.axes[::-1], p.values.T) for p in model.terms().pairs]
    found = changes(model, with_pairs(model, flipped[::-1]))
    assert found.pairs == found.curves == []


def test_one_edited_cell_of_a_pair_is_found():
    old = pairs_case()[0]
    first, second, third = old.terms().pairs
    values = second.values.copy()
    values[2, 1] += 8
    (change,) = changes(old, with_pairs(old, [first, replace(second, values=values), third])).curves
    assert (change.feature, change.largest) == (old.term_names[6], pytest.approx(8))
    assert change.where == "(weather at rain, hr at 11.5)"


def test_a_pair_with_other_cuts_is_compared_between_the_cuts_of_both():
    def model(cut):
        values = np.zeros((3, 3))
        values[1, 1] = 5
        return with_pairs(rides_model(), [PairTerm((0, 1), (steps([9]), steps([cut])), values)])

    (change,) = changes(model(0.5), model(0.5001)).curves
    assert (change.largest, change.where) == (-5, "(hr at 9, temp at 0.5)")


def test_a_pair_that_only_one_model_has_is_listed_and_moves_by_its_whole_table():
    old = pairs_case()[0]
    *kept, dropped = old.terms().pairs
    found = changes(old, with_pairs(old, kept))
    assert found.pairs == [f"- {old.term_names[-1]}"]
    assert max(abs(c.largest) for c in found.curves) == np.abs(dropped.values).max()
    assert changes(with_pairs(old, kept), old).pairs == [f"+ {old.term_names[-1]}"]


def test_classes_are_matched_by_label_and_a_move_names_its_class():
    old, X, _ = classes_case()
    walk, bus, bike = (old.terms(output) for output in range(3))
    *rest, weather = bus.features
    bus = replace(bus, intercept=bus.intercept + 2, features=[*rest, weather.shifted(0.5)])
    found = changes(old, fitted([bike, walk, bus], old.schema, X, classes=("bike", "walk", "bus")))
    assert {(c.feature, round(c.largest, 9)) for c in found.curves} == {("weather", 0.5)}
    assert all(change.where.endswith("for class bus") for change in found.curves)
    moved = [line.split(",")[0] for line in found.model if "intercept" in line]
    assert moved == ["intercept of class bus moves by +2"]


def test_a_new_baseline_and_new_reason_groups_are_changes():
    old, X = rides_model(), rides_table()
    new = old.with_baseline(X[X.hr < 6]).with_reason_groups({"Sky": ["weather", "temp"]})
    group, baseline = changes(old, new).model
    assert group == "reason group Sky: was none, now temp, weather"
    assert baseline.startswith("baseline moves by -") and baseline.endswith(f"{new.baseline:.4g}")


def test_an_exposure_that_is_dropped_is_a_change():
    old = claims_case()[0]
    found = changes(old, Model(old.terms(), old.schema, target="claims", offset="base"))
    assert "exposure: was years, now none" in found.model
    assert found.inputs == ["removed years"]
