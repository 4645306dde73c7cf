"""`calm show`, `explain`, `report` and `diff`."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from calm_service import Model
from tests.models import rides_model, rides_table
from tests.render.subjects import (
    MARKUP,
    calibrated_case,
    claims_case,
    classes_case,
    fitted,
    markup_case,
    pairs_case,
)


@pytest.fixture
def calm(run_calm, tmp_path):
    """Runs in a folder with churn.calm, churn.csv, rides.calm and rides.csv."""
    model, X, y = calibrated_case(300)
    model.save(tmp_path / "churn.calm")
    X.assign(churned=y).to_csv(tmp_path / "churn.csv", index=False)
    rides_model().save(tmp_path / "rides.calm")
    rides_table().to_csv(tmp_path / "rides.csv", index=False)
    return lambda command, **options: run_calm(*command.split(), cwd=tmp_path, **options)


def test_show_prints_the_summary_with_markup_as_typed(calm, tmp_path, capsys):
    model = markup_case()[0]
    model.save(tmp_path / "odd.calm")
    model.print_summary()
    shown = calm("show odd.calm").stdout
    assert shown == capsys.readouterr().out
    assert all(name in shown for name in MARKUP)


def test_show_as_json_has_the_regions_that_reasons_index(calm):
    shown, model = json.loads(calm("show churn.calm --json").stdout), calibrated_case(300)[0]
    assert (shown["digest"], shown["classes"]) == (model.digest, ["no", "yes"])
    assert [feature["importance"] for feature in shown["features"]] == list(model.importances())
    first = shown["features"][0]["regions"][0]
    assert (first["index"], first["rule"]) == (0, "plan is basic")
    assert {c["category"] for c in shown["calibrator"]["categories"]} == {
        "retail",
        "business",
        None,
    }


def test_explain_counts_rows_from_one(calm, tmp_path, capsys):
    model, X, _ = calibrated_case(300)
    model.print_prediction(X.iloc[16])
    expected = capsys.readouterr().out
    assert calm("explain churn.calm churn.csv --row 17").stdout == expected
    piped = (tmp_path / "churn.csv").read_text()
    assert calm("explain churn.calm - --row 17", input=piped).stdout == expected


def test_report_measures_accuracy_where_the_table_has_the_target(calm, tmp_path):
    assert calm("report churn.calm churn.csv -o a.html").stderr == "Wrote a.html.\n"
    assert "Accuracy on 300 rows" in (tmp_path / "a.html").read_text()
    assert 'there is no column "rides"' in calm("report rides.calm rides.csv -o b.html").stderr
    page = (tmp_path / "b.html").read_text()
    assert "Drift in 200 rows" in page and "Accuracy" not in page


def test_report_can_leave_the_labels_unread(calm, tmp_path):
    _, X, _ = calibrated_case(300)
    X.assign(churned="pending").to_csv(tmp_path / "open.csv", index=False)
    assert calm("report churn.calm open.csv --no-label -o a.html").stderr == "Wrote a.html.\n"
    page = (tmp_path / "a.html").read_text()
    assert "Drift in 300 rows" in page and "Accuracy" not in page


def test_without_matplotlib_the_report_works_and_a_plot_names_the_extra(calm, tmp_path):
    code = """
import sys
sys.modules["matplotlib"] = None
import calm_service
model = calm_service.load("churn.calm")
model.save_report("report.html")
model.plot_curves()
"""
    ran = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert "<svg" in (tmp_path / "report.html").read_text()
    assert 'pip install ".[plot]"' in ran.stderr


def test_diff_measures_how_far_scores_and_classes_move(calm, tmp_path):
    old, X, _ = calibrated_case(300)
    *rest, country = old.terms().features
    terms = replace(old.terms(), features=[*rest, country.shifted(0.5)])
    new = Model(terms, old.schema, classes=old.classes, target=old.target)
    new.save(tmp_path / "new.calm")
    found = json.loads(calm("diff churn.calm new.calm churn.csv --json").stdout)
    movement, moves = found["movement"], (new.predict_proba(X) - old.predict_proba(X))[:, 1]
    assert {(c["feature"], round(c["largest"], 9)) for c in found["curves"]} == {("country", 0.5)}
    moved = np.abs(new.contributions(X) - old.contributions(X)).mean(axis=0)
    assert movement["features"] == pytest.approx(dict(zip(old.feature_names, moved, strict=True)))
    assert movement["moves"]["probability"]["mean"] == pytest.approx(moves.mean())
    assert movement["moves"]["probability"]["row"] == np.abs(moves).argmax() + 1
    flipped = (new.predict(X) != old.predict(X)).sum()
    assert sum(movement["flips"].values()) == flipped > 0
    assert f"class changes for {flipped} rows" in calm("diff churn.calm new.calm churn.csv").stdout


def test_diff_says_so_when_nothing_changed(calm):
    assert calm("diff rides.calm rides.calm").stdout.startswith("No input, region, curve")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("show rides.csv", "rides.csv cannot be loaded"),
        ("explain rides.calm rides.csv --row 201", "rides.csv: there is no row 201"),
        (
            "report churn.calm churn.csv --label plan -o out.html",
            'churn.csv, row 1: "plan" must be',
        ),
        ("report churn.calm churn.csv --label left -o out.html", 'there is no column "left"'),
        ("report rides.calm -o rides.calm", "rides.calm is an input"),
        ("diff rides.calm churn.calm rides.csv", 'there is no column "minutes"'),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(calm, tmp_path, command, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    ran = calm(command)
    assert ran.returncode == 1 and message in ran.stderr and ran.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_report_leaves_rows_whose_outcome_is_not_known_yet_out_of_the_accuracy(calm, tmp_path):
    _, X, y = calibrated_case(300)
    X.assign(churned=[None] * 100 + list(y[100:])).to_csv(tmp_path / "some.csv", index=False)
    assert calm("report churn.calm some.csv -o a.html").stderr == "Wrote a.html.\n"
    page = (tmp_path / "a.html").read_text()
    assert "Accuracy on 200 rows" in page and "Drift in 300 rows" in page
    X.assign(churned=None).to_csv(tmp_path / "none.csv", index=False)
    assert "missing in every row, so" in calm("report churn.calm none.csv -o b.html").stderr
    assert "Drift in 300 rows" in (tmp_path / "b.html").read_text()


def test_diff_counts_the_levels_that_each_model_has_not_seen(calm, tmp_path):
    rides_table(7).assign(weather="snow").to_csv(tmp_path / "snow.csv", index=False)
    assert 'new model  7 in "weather"' in calm("diff rides.calm rides.calm snow.csv").stdout


@pytest.mark.parametrize("case", [claims_case, classes_case])
def test_counts_and_many_classes_are_shown_explained_and_reported(calm, tmp_path, capsys, case):
    model, X, y = case()
    model.save(tmp_path / "m.calm")
    X.assign(**{model.target: y}).to_csv(tmp_path / "m.csv", index=False)
    shown = json.loads(calm("show m.calm --json").stdout)
    assert shown["baseline"] == np.asarray(model.baseline).tolist()
    assert [t["name"] for t in shown["features"] + shown["pairs"]] == list(model.term_names)
    model.print_prediction(X.iloc[4])
    assert calm("explain m.calm m.csv --row 5").stdout == capsys.readouterr().out
    assert calm("report m.calm m.csv -o m.html").stderr == "Wrote m.html.\n"
    assert f"Accuracy on {len(X)} rows" in (tmp_path / "m.html").read_text()


def test_diff_lists_new_pairs_and_credits_their_features(calm, tmp_path):
    new, X, _ = pairs_case()
    new.save(tmp_path / "new.calm")
    found = json.loads(calm("diff rides.calm new.calm rides.csv --json").stdout)
    assert found["pairs"] == [f"+ {name}" for name in new.term_names[5:]]
    moved = np.abs(new.contributions(X) - rides_model().contributions(X)).mean(axis=0)
    assert list(found["movement"]["features"].values()) == pytest.approx(moved)


def test_diff_compares_each_of_many_classes_with_itself(calm, tmp_path):
    old, X, _ = classes_case()
    walk, bus, bike = (old.terms(output) for output in range(3))
    terms = [bike, walk, replace(bus, intercept=bus.intercept + 2)]
    old.save(tmp_path / "old.calm")
    fitted(terms, old.schema, X, classes=("bike", "walk", "bus")).save(tmp_path / "new.calm")
    movement = json.loads(calm("diff old.calm new.calm rides.csv --json").stdout)["movement"]
    means = [movement["moves"][f"score of {label}"]["mean"] for label in old.classes]
    assert means == pytest.approx([0, 2, 0])
    assert set(movement["flips"]) == {"walk to bus", "bike to bus"}
    assert "predict different things" in calm("diff old.calm rides.calm rides.csv").stdout


def test_diff_measures_a_log_links_predictions_but_not_scores_of_other_exposures(calm, tmp_path):
    old, X, _ = claims_case()
    X.to_csv(tmp_path / "claims.csv", index=False)
    old.save(tmp_path / "old.calm")
    Model(old.terms(), old.schema, offset="base").save(tmp_path / "new.calm")
    moves = json.loads(calm("diff old.calm new.calm claims.csv --json").stdout)["movement"]["moves"]
    assert "score" not in moves
    assert moves["prediction"]["mean"] == pytest.approx((old.predict(X) * (1 / X.years - 1)).mean())


def test_a_report_warns_of_levels_that_the_model_has_not_seen(calm, tmp_path):
    rides_table(7).assign(weather="snow").to_csv(tmp_path / "snow.csv", index=False)
    assert '7 in "weather"' in calm("report rides.calm snow.csv --no-label -o a.html").stderr
