import json

import numpy as np
import pytest

from benchmarks.calibration_settings import PlainAnchor, World
from calm_service import AnchorCalibrator, ModelError


def test_every_reference_case_is_matched(shared):
    reference = json.loads((shared / "reference" / "anchor_calibrator.json").read_text())
    relative, absolute = reference["tolerance"]["relative"], reference["tolerance"]["absolute"]
    assert reference["cases"]
    for case in reference["cases"]:
        fit = AnchorCalibrator(**case["params"])
        fit.fit(case["logits"], case["labels"], case["category"])
        assert set(map(str, fit.T_by_cat)) == set(case["T_by_cat"])
        pairs = [
            (fit.T_global, case["T_global"]),
            (fit.bias_global, case["bias_global"]),
            *((fit.T_by_cat[int(c)], t) for c, t in case["T_by_cat"].items()),
            *((fit.bias_by_cat[int(c)], b) for c, b in case["bias_by_cat"].items()),
            (fit.transform(case["query_logits"], case["query_category"]), case["probabilities"]),
        ]
        for ours, expected in pairs:
            np.testing.assert_allclose(ours, expected, relative, absolute, err_msg=case["name"])


@pytest.mark.parametrize(("categories", "each"), [(40, 13), (3, 30_001)])
def test_the_fit_agrees_with_one_masked_pass_for_each_category(categories, each):
    z, y, category, _ = World(1, categories=categories).draw(each)
    ours = AnchorCalibrator("fisher").fit_transform(z, y, category, z, category + 1)
    plain = PlainAnchor(np).fit(z, y, category).transform(z, category + 1)
    np.testing.assert_allclose(ours, plain, rtol=1e-5)


@pytest.mark.parametrize("scale", [0.05, 1, 8, 100])
def test_the_search_ends_where_all_forty_golden_steps_would_however_much_is_clamped(scale):
    rng, plain = np.random.default_rng(0), PlainAnchor(np)
    for rows in rng.integers(1, 12, 150):
        z = rng.normal(0, scale, rows)
        y = ((z > 0) ^ (rng.random(rows) < 0.2)).astype(float)
        assert AnchorCalibrator().fit(z, y).T_global == pytest.approx(plain.temperature(z, y), 1e-4)


def test_no_anchors_undo_the_fit():
    fit = AnchorCalibrator().fit([1.0, -2.0], [0, 1], ["a", "b"]).fit([], [], [])
    assert (fit.T_global, fit.bias_global, fit.T_by_cat, fit.bias_by_cat) == (1, 0, {}, {})
    assert fit.transform([0.0, 9.0], ["a", "b"]).tolist() == [0.5, 0.98]


def test_an_attribute_that_is_set_after_the_fit_takes_effect():
    fit = AnchorCalibrator().fit([1.0, 2.0], [0, 1], ["a", "a"])
    assert fit.transform([0.0], ["a"]) != 0.5
    fit.bias_by_cat["a"] = 0.0
    assert fit.transform([0.0], ["a"]) == 0.5


@pytest.mark.parametrize(
    "wrong", [{"gate": "none"}, {"clip_range": (0.9, 0.1)}, {"T_bounds": (0, 1)}, {"kappa": np.nan}]
)
def test_a_parameter_that_makes_no_sense_is_refused(wrong):
    with pytest.raises(ModelError, match=next(iter(wrong))):
        AnchorCalibrator(**wrong)
