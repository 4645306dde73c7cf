from dataclasses import replace

import numpy as np
import pytest

from calm_service import Curve, Feature, FeatureTerms, Interval, LevelSet, Model, ModelTerms, Rule
from calm_service.model.summary import summarize
from calm_service.views.changes import Changes, CurveChange, find_changes
from tests.models import churn_model, random_model, random_rows, rides_model
from tests.views.subjects import calibrated_case


def changes(old, new):
    return find_changes(old._card(), new._card())


def with_terms(model, terms, schema=None):
    features = [terms if f.feature == terms.feature else f for f in model.terms().features]
    return Model(replace(model.terms(), features=features), schema or model.schema, target="rides")


@pytest.mark.parametrize("seed", range(20))
def test_a_model_does_not_differ_from_itself(seed):
    assert changes(random_model(seed), random_model(seed)) == Changes([], [], [], [])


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
        return Model(terms, schema, summary=summarize(terms, schema, X))

    terms, schema = random_model(seed).terms(), random_model(seed).schema
    X = random_rows(random_model(seed), seed=seed)
    X = X[~np.isinf(X).any(axis=1)]
    # The last leaf goes, and the others trade curves.
    features = [
        replace(f, leaves=f.leaves[:-1], curves=f.curves[:0:-1] or [f.fallback])
        for f in terms.features
    ]
    old, new = trained(terms), trained(replace(terms, features=features))
    before, after = (model.score_batch(X, contributions=True).contributions for model in (old, new))
    curves = changes(old, new).curves
    for name, moved in zip(old.feature_names, np.abs(after - before).max(axis=0), strict=True):
        listed = max((abs(c.largest) for c in curves if c.feature == name), default=0)
        assert moved <= listed * (1 + 1e-9)


def test_a_moved_threshold_is_listed_and_costs_the_gap_between_its_curves():
    old = rides_model()
    hours = old.terms().features[0]
    rules = [Rule({2: LevelSet([0]), 1: c}) for c in (Interval(hi=0.5), Interval(lo=0.5))]
    new = with_terms(old, replace(hours, leaves=[hours.leaves[0], *rules]))
    new = Model(new.terms(), new.schema, summary=old.summary)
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
    assert found == Changes(
        ["calibrator: was none, now CategoryCalibrator by segment"], ["added segment"], [], []
    )
    (line,) = changes(calibrated, calibrated_case(500)[0]).model
    assert line.startswith("calibration differs for") and '"business"' in line


def test_the_place_of_a_move_is_not_rounded_across_its_cut():
    old, new = (
        Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve([34.044], [0, y]))]), ["x"])
        for y in (1, 3)
    )
    assert changes(old, new).curves == [CurveChange("x", 2, "at 34.044")]
