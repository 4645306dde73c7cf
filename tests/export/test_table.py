import math
import warnings

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import CategoryCalibrator, Curve, InputError, Model, ModelError
from tests.export.cards import (
    awkward_model,
    awkward_rows,
    edited,
    loans_model,
    loans_table,
    without_original,
)
from tests.models import random_model_with_pairs, random_rows
from tests.targets import calibrated_models, targets_table

MODEL, ROWS = loans_model(), loans_table()
TABLE = MODEL.to_table()
YOUNG, MIDDLE = ({"term": "age", "band": band} for band in ("< 25", ">= 25 and < 40"))
OLDER = {"term": "debt", "rule": "age >= 40"}


def moves(table, X=ROWS, model=MODEL):
    return Model.from_table(table).score_batch(X).score - model.score_batch(X).score


@pytest.mark.parametrize("seed", range(12))
def test_any_model_comes_back_whole_and_its_bands_alone_give_its_scores(seed):
    model = random_model_with_pairs(seed, ("a", "b", "c") if seed % 4 == 0 else None)
    table, X = model.to_table(), random_rows(model)
    assert Model.from_table(table).to_bytes() == model.to_bytes()
    alone = Model.from_table(without_original(table))
    assert_array_equal(alone.score_batch(X).score, model.score_batch(X).score)


@pytest.mark.parametrize("fields", [{}, {"link": "log", "exposure": "=e", "offset": "2 o"}])
def test_awkward_names_and_levels_come_back_as_they_were(fields):
    model = awkward_model(**fields)
    alone, X = Model.from_table(without_original(model.to_table())), awkward_rows(model)
    assert (alone.inputs, alone.classes, alone.target) == (model.inputs, model.classes, "=y")
    assert_array_equal(alone.score_batch(X).prediction, model.score_batch(X).prediction)
    assert_array_equal(alone.score_batch(X).score, model.score_batch(X).score)


def test_a_curve_reads_as_bands_with_their_shares():
    weights = np.arange(len(ROWS))
    rows = [r for r in MODEL.to_table(ROWS, weights=weights).to_pylist() if r["term"] == "late"]
    assert [(row["band"], row["value"]) for row in rows] == [
        *[("< 1", -0.4), (">= 1 and < 3", 0.1), (">= 3", 0.9), ("is -9", 0.5), ("missing", 0.2)]
    ]
    inside = [ROWS.late.isin(values) for values in ([0], [1, 2], [5], [-9], [])]
    assert_allclose([r["share"] for r in rows], [np.average(i, weights=weights) for i in inside])
    assert TABLE.column_names == ["term", "rule", "band", "value", "estimated share"]


def test_a_table_survives_pandas_and_sorting():
    frame = TABLE.to_pandas().sort_values(["band", "value"], ascending=False)
    assert Model.from_table(frame.assign(note="seen")).to_bytes() == MODEL.to_bytes()


def test_points_add_up_to_the_scale_that_was_asked_for():
    table = MODEL.to_table(points=(600, 50, 20)).to_pandas()
    taken = table.band.isin(["< 25", "< 1", "is 'basic'"]) | (table.term == "(intercept)")
    taken |= (table.band == "< 1000") & table.rule.str.contains("is not")
    good, bad = MODEL.predict_proba({"age": [20], "late": [0], "plan": ["basic"], "debt": [5]})[0]
    assert table.points[taken].sum() == pytest.approx(600 + 20 * math.log2(good / bad / 50))
    with pytest.raises(ModelError, match="points need the logit link"):
        awkward_model("log").to_table(points=(600, 50, 20))
    with pytest.raises(ModelError, match="three numbers"):
        MODEL.to_table(points=(600, 0, 20))


def test_an_edited_value_or_edge_moves_just_the_rows_in_that_band():
    assert_allclose(moves(edited(TABLE, YOUNG, value=0.1)), -0.5 * (ROWS.age < 25), atol=1e-12)
    table = edited(edited(TABLE, YOUNG, band="≤ 30"), MIDDLE, band=">30 AND <40")
    assert_allclose(moves(table), -0.634 * ROWS.age.between(25, 30), atol=1e-12)


def test_an_edited_rule_moves_just_the_rows_that_change_region():
    rows = TABLE.to_pandas()
    rows["rule"] = rows.rule.str.replace("40", "45")
    assert_array_equal(moves(rows) != 0, ROWS.age.between(40, 44))
    shares = Model.from_table(rows).summary.features[3].region_shares
    assert shares[2] == pytest.approx((ROWS.age >= 45).mean(), abs=0.02)


def test_of_a_value_and_its_points_or_factor_the_edited_one_holds():
    table, young = MODEL.to_table(points=(600, 50, 20)), ROWS.age < 25
    assert_allclose(
        moves(edited(table, YOUNG, points=-20.0)), (math.log(2) - 0.6) * young, atol=1e-9
    )
    assert_allclose(moves(edited(table, YOUNG, value=1.234)), 0.634 * young, atol=1e-9)
    with pytest.raises(InputError, match='row 1 of "points": it disagrees with row 1 of "value"'):
        Model.from_table(edited(table, YOUNG, value=0.7, points=3.0))
    with pytest.raises(InputError, match="only bands, rules and values can be edited"):
        Model.from_table(
            edited(table, {"term": "(points)"}, band="scale 500 at odds 50 doubled by 20")
        )
    counts = awkward_model("log")
    table, X = counts.to_table(), awkward_rows(counts)
    doubled = edited(table, {"term": "(intercept)"}, factor=2 * math.exp(1.234))
    assert_allclose(moves(doubled, X, counts), math.log(2))
    with pytest.raises(InputError, match="a factor is above 0"):
        Model.from_table(edited(table, {"term": "(intercept)"}, factor=0.0))


def test_an_edited_cell_of_a_pair_moves_one_class_in_that_cell():
    model = random_model_with_pairs(4, ("a", "b", "c"))
    X = random_rows(model)
    table = model.to_table(X)
    cells = [row for row in table.to_pylist() if row["second band"] and row["class"] == "is 'b'"]
    cell = max(cells, key=lambda row: row["share"])
    moved = np.nan_to_num(moves(edited(table, cell, value=cell["value"] + 4), X, model)) > 1
    assert not moved[:, [0, 2]].any()
    assert moved[:, 1].mean() == pytest.approx(cell["share"])
    with pytest.raises(InputError, match="the pair that ends here has no row for"):
        Model.from_table(edited(table, cell))
    with pytest.warns(UserWarning, match="no rows for the pair"):
        fewer = Model.from_table(edited(table, {"term": cell["term"]}))
    assert len(fewer.term_names) == len(model.term_names) - 1


@pytest.mark.parametrize(
    ("where", "cells", "message"),
    [
        (YOUNG, {"band": "< 24"}, 'row 2 of "band": there is a gap after row 1 .* >= 24 and < 25'),
        (YOUNG, {"band": "<= 25"}, 'row 2 of "band": it overlaps row 1'),
        (YOUNG, {}, "no band holds the values < 25"),
        (YOUNG, {"band": "< 2S"}, 'row 1 of "band": "< 2S" cannot be read'),
        (YOUNG, {"band": "< 25,000"}, "can be read in two ways"),
        (YOUNG, {"value": None}, 'row 1 of "value": it needs a number, but is empty'),
        (YOUNG, {"value": math.inf}, "needs a finite number"),
        (YOUNG, {"term": "aeg"}, 'row 1 of "term": the model has no feature "aeg"'),
        (YOUNG, {"band": "unseen"}, "has no such band"),
        (MIDDLE, {"band": ">= 40 and < 25"}, "it runs backwards"),
        (YOUNG, {"value": -25.0}, 'row 1 of "value": it moves the value from 0.6 to -25'),
        (YOUNG, {"value": 600.0}, "has lost its decimal point"),
        (MIDDLE, {"value": 1234.0}, "has lost its decimal point"),
        ({"band": "is -9"}, {}, "no row for the special value -9"),
        ({"band": "missing"}, {}, 'no row for "missing"'),
        ({"band": ">= 3"}, {"value": 0.0}, '"late" is increasing, but not from row 6 of "value"'),
        ({"band": "is '007'"}, {"band": "is 7"}, "has no level 7; it has '007'"),
        ({"band": "is '007'"}, {"band": "is '007' or 'plus'"}, "'plus' is also in row"),
        ({"band": "is '007'"}, {}, "no row for '007'"),
        (OLDER, {"rule": "age >= 41"}, 'gap: no rule of this feature holds where "age" is 40'),
        (OLDER, {"rule": "age >= 39"}, "it overlaps the rule in row"),
        (OLDER, {}, "there is a gap"),
        (OLDER, {"rule": None}, "so it needs one"),
        ({"term": "plan"}, {}, "this feature has no bands"),
        ({"term": "(intercept)"}, {}, r"no \(intercept\) row"),
        ({"term": "(link)"}, {}, "cut off"),
        ({"term": "(classes)"}, {"band": "is 'bad' or 'good'"}, "only bands, rules and values"),
        ({"term": "(original)"}, {"band": "data eJw="}, r"the \(original\) rows are damaged"),
    ],
)
def test_a_slip_is_refused_with_its_cell(where, cells, message):
    with pytest.raises(InputError, match=message):
        Model.from_table(edited(TABLE, where, **cells))


def test_a_value_far_beyond_the_others_is_pointed_out():
    with pytest.warns(UserWarning, match='row 1 of "value": 3500 is over 10 times the largest'):
        Model.from_table(
            edited(awkward_model("identity").to_table(), {"band": "is '007'"}, value=3500.0)
        )


def test_a_constraint_is_lifted_by_taking_its_word_out():
    table = edited(TABLE, {"band": "increasing number"}, band="number")
    model = Model.from_table(edited(table, {"band": ">= 3"}, value=0.0))
    assert [term.monotone for term in model.terms().features] == [0, 0, 0, 0]


def test_an_edit_records_its_parent_and_keeps_what_it_did_not_touch():
    grouped = MODEL.with_reason_groups({"Money": ["debt", "late"]})
    model = Model.from_table(edited(grouped.to_table(), {"band": "is -9"}, value=2.5))
    assert model.provenance.parent_digest == MODEL.digest
    assert model.reason_names == grouped.reason_names
    assert_array_equal(model.terms().features[0].curves[0].spread, [0.1] * 3)
    others = [0, 2, 3]
    assert_allclose(
        model.contributions(ROWS)[:, others], MODEL.contributions(ROWS)[:, others], atol=1e-15
    )
    assert_allclose(
        model.importances(), Model.from_table(model.to_table(), ROWS).importances(), rtol=0.02
    )


def test_the_statistics_of_an_edited_region_follow_the_edit():
    table = edited(TABLE, OLDER | {"band": ">= 1000"}, value=3.0)
    estimated, exact = Model.from_table(table), Model.from_table(table, ROWS)
    assert np.abs(exact.contributions(ROWS) - MODEL.contributions(ROWS)).max() > 1
    assert_allclose(estimated.contributions(ROWS), exact.contributions(ROWS), atol=0.05)
    assert estimated.summary.scores == ()
    assert_allclose(exact.importances(), exact.with_baseline(ROWS).importances())
    assert "estimated" in estimated.provenance.settings["edits"]


def test_a_calibrator_and_a_baseline_stay_only_while_the_scores_do():
    calibrator = CategoryCalibrator().fit(MODEL.decision_function(ROWS), ROWS.late > 0, ROWS.plan)
    model = MODEL.with_calibrator(calibrator, by="plan").with_baseline(ROWS[:50])
    with warnings.catch_warnings(action="error"):
        assert Model.from_table(model.to_table()).to_bytes() == model.to_bytes()
    with pytest.warns(UserWarning) as caught:
        changed = Model.from_table(edited(model.to_table(), YOUNG, value=0.0))
    assert [str(each.message).split()[1] for each in caught] == ["calibrator", "baseline"]
    assert changed.calibrator is None
    assert changed.baseline == changed.intercept
    with pytest.warns(UserWarning, match="no .original. rows, so any calibrator"):
        Model.from_table(edited(model.to_table(), {"term": "(original)"}))


def test_a_scorecard_can_be_typed_from_nothing():
    rows = [
        ("(intercept)", None, None, "0,5"),
        ("age", None, "< 30", "(1)"),
        ("age", None, ">= 30", "1.000,25"),
        ("age", None, "missing", "−2"),
        ("(feature)", "age", "number", None),
        ("(link)", None, "Identity", None),
    ]
    table = pa.table(list(zip(*rows, strict=True)), ["Term", "Rule", "Band", "Value"])
    model = Model.from_table(table)
    assert model.terms().features[0].curves[0] == Curve([30], [-1, 1000.25], missing=-2.0)
    assert model.intercept == 0.5


def test_mistyped_points_of_the_intercept_are_refused():
    table = edited(MODEL.to_table(points=(600, 50, 20)), {"term": "(intercept)"}, points=53.0)
    with pytest.raises(InputError, match=r'row 0 of "points": it moves the value from -1\.5 to 15'):
        Model.from_table(table)


@pytest.mark.parametrize("name", ["claims", "plans"])
def test_a_calibrator_has_rows_that_cannot_be_edited(name):
    model, X = calibrated_models()[name], targets_table().assign(segment="retail")
    table, where = model.to_table(), {"rule": "segment is 'retail'", "band": "bias"}
    assert Model.from_table(table).to_bytes() == model.to_bytes()
    if name == "claims":
        (factor,) = (row["factor"] for row in table.to_pylist() if where.items() <= row.items())
        assert_allclose(model.predict(X), factor * model.with_calibrator(None).predict(X))
    with pytest.raises(InputError, match='of "value": a calibrator is fitted by calm calibrate'):
        Model.from_table(edited(table, where, value=0.5))
    with pytest.raises(InputError, match="a row is missing"):
        Model.from_table(edited(table, where))
    with pytest.warns(UserWarning, match="no .calibrator. rows"):
        assert Model.from_table(edited(table, {"term": "(calibrator)"})).calibrator is None


def test_drift_is_still_from_the_training_rows_after_measuring_on_others():
    later = loans_table(300, 1).assign(age=70.0)
    for model in (
        Model.from_table(edited(TABLE, YOUNG, value=0.1), later),
        MODEL.simplified(later),
    ):
        assert model.summary.rows == len(ROWS)
        assert_array_equal(model.summary.features[0].histogram, MODEL.summary.features[0].histogram)
        assert model.importances()[0] == pytest.approx(0, abs=1e-9)
