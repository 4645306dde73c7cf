import json
from dataclasses import replace

import pytest

from calm_service import Curve, FeatureTerms, InputError, Interval, Model, ModelTerms, Rule
from calm_service.analysis.movement import measure_movement


def test_probabilities_do_not_move_when_two_classes_only_change_places():
    curve, X = Curve([0.5], [-1, 2]), {"x": [0.0, 1.0]}
    old, new = (
        Model(ModelTerms(0, "logit", [FeatureTerms.unsplit(0, each)]), ["x"], classes=classes)
        for each, classes in [(curve, ("no", "yes")), (replace(curve, y=-curve.y), ("yes", "no"))]
    )
    movement = measure_movement(old.predictor, new.predictor, X)
    assert movement.moves["probability"].largest == pytest.approx(0, abs=1e-12)
    assert movement.flips == {}


def test_a_model_that_is_too_deep_for_contributions_is_still_compared_and_reported_on(tmp_path):
    zero, names = Curve.constant(0), [f"x{j}" for j in range(12)]
    plain = [FeatureTerms.unsplit(j, zero) for j in range(12)]
    rule = Rule({j: Interval(0) for j in range(1, 12)})
    split = [FeatureTerms(0, [Curve.constant(2)], [rule], zero), *plain[1:]]
    old, new = (Model(ModelTerms(0, "identity", terms), names) for terms in (plain, split))
    X = {name: [1.0, -1.0] for name in names}

    movement = measure_movement(old.predictor, new.predictor, X)
    assert (movement.moves["score"].mean, movement.features) == (1, {})
    with pytest.raises(InputError, match='row 1: "x3" needs a number'):
        measure_movement(new.predictor, old.predictor, X | {"x3": [1, "warm"]})

    new.save_report(tmp_path / "report.json", X, [2, 0])
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["measures"]["RMSE"]["value"], report["reasons"]) == (0, None)
