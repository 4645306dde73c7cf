import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics

from calm_service import CategoryCalibrator, Feature, InputError, Model
from calm_service.analysis.evaluation import evaluate
from calm_service.analysis.reliability import measure_reliability
from calm_service.data.coding import encode
from calm_service.render.chain import ChainStep, RejectedSplit, chain_text
from tests.models import (
    churn_model,
    churn_table,
    random_model,
    random_rows,
    rides_model,
    rides_table,
)
from tests.render.subjects import (
    MARKUP,
    calibrated_case,
    claims_case,
    classes_case,
    crowded_case,
    fitted,
    markup_case,
    pairs_case,
)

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
    lines = [line for line in body.splitlines() if line[: len(total) + 6].strip()]
    terms = [float(line.split()[0].replace(",", "")) for line in lines]
    return terms, float(total.replace(",", "")), 10.0 ** -len(total.partition(".")[2])


def test_the_summary_gives_each_region_in_words_with_its_share_of_rows(printed):
    text, X = printed(rides_model().print_summary), rides_table()
    share = (~X.workingday & (X.temp < 0.35)).mean()
    assert f"{share:.1%}    hr, when workingday is no and temp < 0.35\n" in text
    assert "2 conditional interactions" in text
    assert "no other rule" not in text


def test_features_come_in_order_of_their_mean_absolute_contribution(printed):
    X = rides_table()
    terms, schema = rides_model().terms(), rides_model().schema
    model = fitted(terms.centred(encode(X, schema)), schema, X)
    importances = np.abs(model.contributions(X)).mean(axis=0)
    np.testing.assert_allclose(model.importances(), importances)
    listed = re.findall(r"(?m)^ +([\d.]+) [ █]+ (\w+)$", printed(model.print_summary))
    order = np.argsort(-importances)
    assert listed == [(f"{importances[j]:.2f}", model.feature_names[j]) for j in order]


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
def test_printed_contributions_are_the_scored_ones_and_add_up_to_the_decision_function(
    printed, seed
):
    model = random_model(seed)
    X = random_rows(model, 10, seed)
    scores = model.score_batch(X, contributions=True)
    for row, score, amounts in zip(X, scores.score, scores.contributions, strict=True):
        terms, total, digit = ledger(printed(model.print_prediction, row, max_features=None))
        expected = [model.baseline, *sorted(amounts, key=lambda amount: -abs(amount))]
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
    assert "hr = 12, when no other rule holds" in text
    assert "weather = hail (unseen)" in text
    assert "workingday = (missing)" in text


def test_a_reasons_region_can_be_put_in_words():
    model = rides_model()
    X = pd.DataFrame([ROW, ROW | {"workingday": None}])
    reasons = model.score_batch(X, reasons=5, direction="either").reasons
    words = map(model.describe_region, reasons.feature.flat, reasons.region.flat)
    assert list(filter(None, words)) == ["workingday is no and temp < 0.35", "no other rule holds"]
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
    [
        (None, "both X and y"),
        (["no"], 'X has 2 and "y" has 1'),
        (["no", "maybe"], 'row 1: .*"maybe"'),
    ],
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
    code = """
import sys
from calm_service import Curve, FeatureTerms, Model, ModelTerms
model = Model(ModelTerms(0, "logit", [FeatureTerms.unsplit(0, Curve([1], [2, 3]))]), ["x"])
model.score_batch({"x": [1.0]}, contributions=True, reasons=1)
print(*sys.modules)
"""
    modules = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "calm_service.scoring" in modules
    assert not re.search("calm_service.render|calm_service.analysis|matplotlib", modules)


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
    partial, whole = (
        measure_reliability(evaluate(model.predictor, *labelled), "plan", None)
        for labelled in [(X, [None] * 100 + list(y[100:])), (X[100:], y[100:])]
    )
    assert len(whole) == 4 and repr(partial) == repr(whole)


def test_an_explanation_starts_from_the_baseline_that_was_given(printed):
    model, X, _ = pairs_case()
    night = model.with_baseline(X[X.hr < 6])
    terms, total, digit = ledger(printed(night.print_prediction, ROW))
    assert terms[0] == pytest.approx(model.predict(X[X.hr < 6]).mean(), abs=digit)
    assert len(terms) == 6 and sum(terms) == pytest.approx(total, abs=3 * digit)
    assert "over the baseline's rows" in printed(night.print_summary)


def test_a_reason_group_is_one_line_with_its_features_beneath(printed):
    model = rides_model().with_reason_groups({"Sky": ["temp", "weather"]})
    text = printed(model.print_prediction, ROW)
    found = re.search(r"(\S+) .* Sky\n +(\S+)  temp = 0.2\n +(\S+)  weather = rain\n", text)
    temp, weather = model.contributions(pd.DataFrame([ROW]))[0, [1, 4]]
    assert list(map(float, found.groups())) == pytest.approx([temp + weather, temp, weather], 0.01)
    assert "Sky: temp, weather" in printed(model.print_summary)


def test_a_reason_is_described_by_its_place_among_the_reason_names():
    model = rides_model().with_reason_groups({"Sky": ["temp", "weather"]})
    hr, sky = map(model.reason_names.index, ["hr", "Sky"])
    assert model.describe_region(hr, 0) == "workingday is yes"
    assert model.describe_region(sky, -1) == model.describe_region(-1, -1) == ""
    with pytest.raises(InputError, match='no reason "4"'):
        model.describe_region(4, 0)
    grouped = rides_model().with_reason_groups({"Time": ["hr", "season"]})
    assert grouped.describe_region(grouped.reason_names.index("Time"), 0) == ""
    assert grouped.describe_region("hr", 0) == "workingday is yes"


def test_the_summary_lists_pairs_by_their_mean_absolute_value(printed):
    model = pairs_case()[0]
    text = printed(model.print_summary).partition("Pairs\n")[2]
    listed = dict(line[::-1] for line in re.findall(r"(?m)^ +([\d.]+) [ █]+ (\w.*)$", text))
    sizes = np.abs(model.term_values(rides_table(5000))).mean(axis=0)[5:]
    assert list(listed) == [model.term_names[5 + place] for place in np.argsort(-sizes)]
    assert list(map(float, listed.values())) == pytest.approx(sorted(sizes)[::-1], rel=0.15)


def test_with_many_classes_the_predicted_one_is_explained(printed):
    model, X, _ = classes_case()
    scores = model.score_batch(X, contributions=True)
    for output, label in enumerate(model.classes):
        row = int(np.argmax(scores.prediction == label))
        text = printed(model.print_prediction, X.iloc[row])
        probability = scores.probability[row, output]
        assert text.startswith(
            f"Predicted mode: {label} (probability of {label}: {probability:.4g})"
        )
        terms, total, digit = ledger(text)
        amounts = sorted(scores.contributions[row, :, output], key=lambda amount: -abs(amount))
        expected = [model.baseline[output], *amounts, scores.score[row, output]]
        np.testing.assert_allclose([*terms, total], expected, atol=digit)


def test_accuracy_for_many_classes_agrees_with_scikit_learn(printed):
    pytest.importorskip("sklearn", "1.7", "its Brier score takes only two classes")
    model, X, y = classes_case(("a", "b", "c", "d"))
    text, probability = printed(model.print_summary, X, y), model.predict_proba(X)
    for name, expected in [
        ("accuracy", metrics.accuracy_score(y, model.predict(X))),
        ("log loss", metrics.log_loss(y, probability)),
        ("Brier score", metrics.brier_score_loss(y, probability)),
    ]:
        assert measured(text, name) == pytest.approx([expected], abs=6e-5)


def test_labels_of_many_classes_are_matched_by_value_not_by_order(printed):
    model, X, y = classes_case((30, 10, 20))
    right = (model.predict(X) == y).mean()
    assert measured(printed(model.print_summary, X, y), "accuracy") == pytest.approx([right], 1e-3)
    with pytest.raises(InputError, match='must be "30", "10" or "20", but is "40"'):
        model.print_summary(X[:1], [40])


def test_a_log_link_is_explained_through_its_offset_and_exposure_to_the_prediction(printed):
    model, X, _ = claims_case()
    text, scores = printed(model.print_prediction, X.iloc[0]), model.score_batch(X)
    baseline = float(text.splitlines()[1].split()[0])
    factors = [float(each) for each in re.findall(r"^ +×(\S+)", text, re.MULTILINE)]
    assert factors[0] == pytest.approx(np.exp(X.base[0]), abs=0.005) and "base (the offset)" in text
    assert baseline * np.prod(factors) == pytest.approx(scores.prediction[0], rel=0.02)
    assert text.startswith(f"Predicted claims: {scores.prediction[0]:.4g}\n")
    assert re.search(rf"{X.years[0]:g} +years \(the exposure\)", text)


def test_a_log_links_accuracy_is_that_of_predictions_and_not_of_logarithms(printed):
    model, X, y = claims_case()
    text = printed(model.print_summary, X, y)
    expected = metrics.root_mean_squared_error(y, X.years * np.exp(model.decision_function(X)))
    assert measured(text, "RMSE") == pytest.approx([expected], rel=1e-3)
    assert re.search(r"prediction +years × [\d.]+ × exp\(.+\) × a factor for each", text)


def test_a_summary_of_an_unknown_number_of_rows_gives_shares_but_no_count(printed):
    model = rides_model()
    model = Model(model.terms(), model.schema, summary=replace(model.summary, rows=0))
    text = printed(model.print_summary)
    assert "%" in text and "fitted on" not in text
    assert [entry["n"] for entry in model.curves()["hr"]] == [None] * 3
