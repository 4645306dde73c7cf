import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

from calm_service import CategoryCalibrator, Feature, InputError, Model
from calm_service.views.chain import ChainStep, RejectedSplit, chain_text
from tests.models import (
    churn_model,
    churn_table,
    random_model,
    random_rows,
    rides_model,
    rides_table,
)
from tests.views.subjects import MARKUP, calibrated_case, crowded_case, markup_case

ROW = {"hr": 12, "temp": 0.2, "workingday": False, "season": 2, "weather": "rain"}


@pytest.fixture
def printed(capsys):
    def run(method, *args, **options):
        method(*args, **options)
        return capsys.readouterr().out

    return run


def ledger(text):
    """The printed terms, the printed score, and the size of the last printed digit."""
    body, total = re.search(r"(?s)\n(.*)\n *= (\S+)", text).groups()
    terms = [float(line.split()[0].replace(",", "")) for line in body.splitlines()]
    return terms, float(total.replace(",", "")), 10.0 ** -len(total.partition(".")[2])


def test_the_summary_gives_each_region_in_words_with_its_share_of_rows(printed):
    text, X = printed(rides_model().print_summary), rides_table()
    share = (~X.workingday & (X.temp < 0.35)).mean()
    assert f"{share:.1%}    hr, when workingday is no and temp < 0.35\n" in text
    assert "2 conditional interactions" in text
    assert "no other rule" not in text


def test_features_come_in_order_of_their_mean_absolute_contribution(printed):
    model = rides_model()
    importances = np.abs(model.contributions(rides_table())).mean(axis=0)
    np.testing.assert_allclose(model.importances(), importances)
    listed = re.findall(r"(?m)^ +([\d.]+) [ █]+ (\w+)$", printed(model.print_summary))
    order = np.argsort(-importances)
    assert listed == [(f"{importances[j]:.1f}", model.feature_names[j]) for j in order]


def test_a_long_summary_says_how_many_features_it_left_out(printed):
    assert "and 80 more features" in printed(crowded_case()[0].print_summary)


def test_a_model_without_a_summary_is_ranked_by_range_and_lists_its_fallback(printed):
    model = rides_model()
    text = printed(Model(model.terms(), model.schema).print_summary)
    assert re.search(r"370.0 +█+ +hr\n", text)
    assert "hr, when no other rule holds" in text
    assert "keeps no summary" in text and "%" not in text


def test_the_summary_gives_the_calibrator_that_scores(printed):
    model, X, _ = calibrated_case()
    text = printed(model.print_summary)
    assert "CategoryCalibrator by segment" in text
    slope, bias = map(float, re.search(r"(\S+) +(\S+) +business", text).groups())
    scores = model.score_batch(X[X.segment == "business"])
    expected = 1 / (1 + np.exp(-slope * scores.score - bias))
    np.testing.assert_allclose(scores.probability, expected, atol=1e-3)


def test_a_calibrator_alone_is_shown_and_explained(printed):
    calibrator = CategoryCalibrator().fit([-1, 2, 1, -2], [0, 1, 0, 1], list("aabb"))
    model = Model.of_logits(calibrator, source="llama")
    text = printed(model.print_summary)
    assert text.startswith("Calibrator") and "llama" in text and "Features" not in text
    probability = model.predict_proba({"logit": [1.5], "category": ["b"]})[0, 1]
    text = printed(model.print_prediction, {"logit": 1.5, "category": "b"})
    assert re.search(rf"{probability:.4g} +probability after calibration for category = b", text)


@pytest.mark.parametrize("seed", range(20))
def test_printed_terms_are_the_scored_ones_and_add_up_to_the_decision_function(printed, seed):
    model = random_model(seed)
    X = random_rows(model, 10, seed)
    scores = model.score_batch(X, contributions=True)
    for row, score, amounts in zip(X, scores.score, scores.contributions, strict=True):
        terms, total, digit = ledger(printed(model.print_prediction, row, max_features=None))
        expected = [model.intercept, *sorted(amounts, key=lambda amount: -abs(amount))]
        np.testing.assert_allclose([*terms, total], [*expected, score], atol=digit * 0.501)


def test_terms_that_are_left_out_are_printed_as_one(printed):
    model, X, _ = crowded_case()
    text = printed(model.print_prediction, X.iloc[[3]], max_features=4)
    terms, _, digit = ledger(text)
    assert len(terms) == 6 and "96 more features" in text
    assert sum(terms) == pytest.approx(model.score_batch(X).score[3], abs=3 * digit)


@pytest.mark.parametrize(
    "row",
    [
        pd.Series(ROW),
        pd.Series(list(ROW.values())),
        pd.DataFrame([ROW]).iloc[:, ::-1],
        pa.table({name: [value] for name, value in ROW.items()}),
        {name: [value] for name, value in ROW.items()},
        list(ROW.values()),
        np.array(list(ROW.values()), dtype=object),
        np.array([list(ROW.values())], dtype=object),
    ],
)
def test_a_row_may_come_in_any_form(printed, row):
    text = printed(rides_model().print_prediction, row)
    assert text == printed(rides_model().print_prediction, ROW)
    assert "hr = 12, when workingday is no and temp < 0.35" in text


def test_an_explanation_names_missing_values_unseen_levels_and_the_fallback(printed):
    text = printed(rides_model().print_prediction, ROW | {"workingday": None, "weather": "hail"})
    assert re.search(r"\+130.0 .* hr = 12, when no other rule holds", text)
    assert re.search(r"-2.5 .* weather = hail \(unseen\)", text)
    assert "workingday = (missing)" in text


def test_a_reasons_region_can_be_put_in_words():
    model = rides_model()
    reasons = model.score_batch(pd.DataFrame([ROW, ROW | {"workingday": None}]), reasons=2).reasons
    words = map(model.describe_region, reasons.feature.flat, reasons.region.flat)
    assert list(words) == ["workingday is no and temp < 0.35", "", "no other rule holds", ""]
    with pytest.raises(InputError, match='"hr" has no region 3'):
        model.describe_region("hr", 3)


def test_a_rule_speaks_of_missing_values_only_where_they_occur(printed):
    model, words = rides_model(), "temp ≥ 0.35 (or missing)"
    assert words not in printed(model.print_summary)
    assert words not in printed(model.print_prediction, ROW | {"temp": 0.9})
    assert words in printed(model.print_prediction, ROW | {"temp": None})
    assert words in model.describe_region("hr", 2)


def test_several_rows_are_refused():
    with pytest.raises(InputError, match="one row is needed, but there are 2"):
        rides_model().print_prediction(rides_table(2))


def measured(text, name):
    return [float(word) for word in re.search(rf"(?m)^  {name} +(.*)", text)[1].split()]


def test_accuracy_agrees_with_scikit_learn_before_and_after_calibration(printed):
    model, X, y = calibrated_case()
    text = printed(model.print_summary, X, y)
    stages = [m.predict_proba(X)[:, 1] for m in (model.with_calibrator(None), model)]
    for name, metric in [
        ("accuracy", lambda y, p: metrics.accuracy_score(y, p > 0.5)),
        ("AUC", metrics.roc_auc_score),
        ("log loss", metrics.log_loss),
        ("Brier score", metrics.brier_score_loss),
    ]:
        expected = [metric(y == "yes", p) for p in stages]
        assert measured(text, name) == pytest.approx(expected, abs=6e-5)


def test_a_regressors_accuracy_agrees_with_scikit_learn(printed):
    model, X = rides_model(), rides_table()
    y = model.predict(X) + X.hr
    text = printed(model.print_summary, X, y)
    for name, metric in [("RMSE", metrics.root_mean_squared_error), ("R²", metrics.r2_score)]:
        assert measured(text, name) == pytest.approx([metric(y, model.predict(X))], rel=1e-3)


@pytest.mark.parametrize(
    ("y", "message"),
    [(None, "both X and y"), (["no"], "2 rows and 1 label"), (["no", "maybe"], 'row 1: .*"maybe"')],
)
def test_labels_that_do_not_fit_are_refused(y, message):
    with pytest.raises(InputError, match=message):
        churn_model().print_summary(churn_table(2), y)


def test_markup_is_printed_as_typed(printed):
    model, X, _ = markup_case()
    for text in (printed(model.print_summary), printed(model.print_prediction, X.iloc[0])):
        assert all(name in text for name in MARKUP)
    assert "<script>" not in model._repr_html_()
    assert "&lt;script&gt;" in model._repr_html_()


def test_a_name_cannot_command_the_terminal(printed):
    model = rides_model()
    renamed = Model(model.terms(), [Feature("\x1b[2Jhr\n"), *model.schema[1:]], target="\x07")
    text = printed(renamed.print_summary) + printed(renamed.print_prediction, list(ROW.values()))
    assert "\\x1b[2Jhr\\n" in text and "\x1b" not in text and "\x07" not in text


def test_a_chain_shows_what_each_step_gained():
    steps = [ChainStep(None, (), 0, 0.71), ChainStep("hr", ("día", "temp"), 2, 0.9)]
    rejected = [RejectedSplit("yr", ("hr",), 0.002, "too small a gain")]
    text = chain_text(steps, "R²", rejected)
    assert re.search(r"1 +2 +0.9000 +\+0.1900 +hr by día, temp", text)
    assert re.search(r"\+0.0020 +too small a gain +yr by hr", text)
    assert chain_text(steps, "R²", rejected, ascii=True).isascii()


def test_scoring_loads_no_view():
    code = "import sys, calm_service; calm_service.Model; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "calm_service.scoring.viewing" in modules
    assert "calm_service.views" not in modules and "matplotlib" not in modules


def test_accuracy_is_that_of_the_labelled_rows_and_says_what_it_left_out(capsys):
    model, X, y = calibrated_case(300)
    model.print_summary(X[100:], y[100:])
    expected = capsys.readouterr().out
    model.print_summary(X, [None] * 100 + list(y[100:]))
    assert capsys.readouterr().out == expected + "  Left out: 100 rows without a label.\n"


def test_accuracy_counts_the_levels_that_the_model_has_not_seen(capsys):
    model, X, y = calibrated_case(300)
    model.print_summary(X.assign(plan="gold"), y)
    assert 'Unseen levels: 300 in "plan".' in capsys.readouterr().out


def test_a_label_of_neither_class_is_named_by_its_place_among_missing_ones():
    y = pd.Series([None, "maybe", "no"], index=[1, 2, 0])
    with pytest.raises(InputError, match=r'row 1: "y" must be "no" or "yes", but is "maybe"'):
        churn_model().print_summary(churn_table(3), y)


def test_reliability_by_category_is_that_of_the_labelled_rows():
    model, X, y = calibrated_case(300)
    partial = model._evaluated(X, [None] * 100 + list(y[100:])).reliability("plan", None)
    assert repr(partial) == repr(model._evaluated(X[100:], y[100:]).reliability("plan", None))
