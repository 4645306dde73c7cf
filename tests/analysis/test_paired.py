"""`calm diff` with labels, with a cut-off, and after an edit."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics
from typer.testing import CliRunner

from calm_service import Curve, FeatureTerms, InputError, Model, ModelTerms, Provenance
from calm_service.cli.commands import diff, report
from calm_service.data.coding import encode
from tests.models import rides_model, rides_table
from tests.render.subjects import calibrated_case, claims_case, classes_case, pairs_case

approx = pytest.approx


@pytest.fixture
def calm(tmp_path, monkeypatch):
    """Run a command on old.calm, new.calm and rows.csv, and parse what `--json` prints."""
    monkeypatch.chdir(tmp_path)

    def run(line, old=None, new=None, rows=None):
        for name, model in (("old", old), ("new", new)):
            model and model.save(f"{name}.calm")
        rows is None or rows.to_csv("rows.csv", index=False)
        command, *words = line.split()
        app = {"diff": diff.app, "report": report.app}[command]
        printed = CliRunner().invoke(app, words, catch_exceptions=False).stdout
        return json.loads(printed) if "--json" in words else printed

    return run


def remade(model, terms, table, provenance=None, **fields):
    inputs = model.definition.inputs
    kept = {"classes": model.classes, "target": model.target}
    kept |= {"offset": inputs.offset, "exposure": inputs.exposure}
    new = Model(terms, model.schema, **kept | fields)
    return new.fitted_on(encode(table, model.schema), provenance=provenance)


def test_losses_have_a_paired_interval(calm):
    new, X, labels = calibrated_case(2000)
    old, y = new.with_calibrator(None), labels == "yes"
    found = calm("diff old.calm new.calm rows.csv --json", old, new, X.assign(churned=labels))[
        "losses"
    ]
    chances = [model.predict_proba(X)[:, 1] for model in (old, new)]
    for name, measure in (("log loss", metrics.log_loss), ("AUC", metrics.roc_auc_score)):
        assert [found["measures"][name][side] for side in ("old", "new")] == approx(
            [measure(y, p) for p in chances]
        )
    was, now = (-np.log(np.where(y, p, 1 - p)) for p in chances)
    difference = found["measures"]["log loss"]["difference"]
    assert [difference["low"], difference["high"]] == approx(
        stats.ttest_rel(now, was).confidence_interval(), rel=0.01
    )
    assert "The new model's loss is lower" in calm("diff old.calm new.calm rows.csv")
    assert calm("diff new.calm old.calm rows.csv --json")["losses"]["better"] == "old"
    assert calm("diff new.calm new.calm rows.csv --json")["losses"]["better"] is None


def test_a_model_is_not_called_better_on_its_own_training_rows(calm):
    new, X, labels = calibrated_case(2000)
    old, new = new.with_calibrator(None), new.fitted_on(encode(X, new.schema))
    found = calm("diff old.calm new.calm rows.csv --json", old, new, X.assign(churned=labels))
    assert found["losses"]["measures"]["log loss"]["difference"]["high"] < 0
    assert (found["losses"]["better"], found["losses"]["in_sample"]) == (None, ["new"])


def test_a_cutoff_is_refused_where_the_positive_classes_differ(calm):
    old, X, labels = calibrated_case(200)
    new = remade(old, old.terms(), X, classes=old.classes[::-1])
    with pytest.raises(InputError, match='probability of "yes" and the new one that of "no"'):
        calm("diff old.calm new.calm rows.csv --cutoff 0.3", old, new, X.assign(churned=labels))


def test_a_model_of_averages_is_not_judged_against_totals(calm):
    new, X, y = claims_case()
    old = remade(new, new.terms(), X, target="average", exposure=None)
    with pytest.warns(UserWarning, match="a total and the other an average"):
        found = calm(
            "diff old.calm new.calm rows.csv --json", old, new, X.assign(**{new.target: y})
        )
    assert found["losses"] is None and list(found["movement"]["moves"]) == ["prediction"]


def test_swapped_rows_are_named_and_counted_by_weight_and_by_group(calm):
    new, X, labels = calibrated_case(1000)
    old, w = new.with_calibrator(None), 1.0 + X.calls
    line = "diff old.calm new.calm rows.csv --label left --weight w --cutoff 0.4 --by country"
    found = calm(f"{line} --json", old, new, X.assign(left=labels, w=w))
    was, now = (model.predict_proba(X)[:, 1] for model in (old, new))
    assert found["movement"]["moves"]["probability"]["mean"] == approx(
        np.average(now - was, weights=w)
    )
    assert found["losses"]["measures"]["log loss"]["old"] == approx(
        metrics.log_loss(labels, was, sample_weight=w)
    )
    out, sets = (was < 0.4) & (now >= 0.4), found["swaps"]["sets"]
    assert sets["swapped out"]["row_numbers"] == (np.flatnonzero(out) + 1).tolist() != []
    assert sets["swapped in"]["rows"] == ((was >= 0.4) & (now < 0.4)).sum()
    assert sets["swapped out"]["share"] == approx(np.average(out, weights=w))
    assert sets["swapped out"]["actual"]["value"] == approx(
        np.average(labels[out] == "yes", weights=w[out])
    )
    germany, rows = found["swaps"]["by"]["country"][0], X.country == "DE"
    assert germany["swapped_out"] == approx(np.average(out[rows], weights=w[rows]))
    assert germany["new"] == approx(np.average(now[rows] < 0.4, weights=w[rows]))
    assert 'probability of "yes" is below 0.4' in calm(line)
    other = calm(f"{line} --approve above --json")["swaps"]["sets"]
    assert other["swapped in"]["row_numbers"] == sets["swapped out"]["row_numbers"]


def test_classes_in_another_order_have_the_same_loss(calm):
    old, X, y = classes_case()
    new = remade(old, [old.terms(i) for i in (2, 0, 1)], X, classes=("bike", "walk", "bus"))
    found = calm("diff old.calm new.calm rows.csv --json", old, new, X.assign(mode=y))["losses"]
    loss = found["measures"]["log loss"]
    assert loss["old"] == approx(loss["new"]) and found["better"] is None


def test_counts_are_compared_by_deviance_and_their_moves_are_factors(calm):
    old, X, y = claims_case()
    *rest, country = old.terms().features
    new = remade(old, replace(old.terms(), features=[*rest, country.shifted(np.log(1.25))]), X)
    found = calm("diff old.calm new.calm rows.csv --json", old, new, X.assign(claims=y))["losses"]
    assert [found["measures"]["deviance"][side] for side in ("old", "new")] == approx(
        [
            metrics.mean_poisson_deviance(
                y / X.years, m.predict(X) / X.years, sample_weight=X.years
            )
            for m in (old, new)
        ]
    )
    assert "×1.25  country" in calm("diff old.calm new.calm")


def test_an_edit_is_shown_exactly(calm):
    old, X, _ = pairs_case()
    hours, temp, day, season, weather = old.terms().features
    # An edge moves, a value changes, and the rest comes back from a spreadsheet a bit off.
    workday = Curve([7.5, 9.5, 16.5, 19.5], np.nextafter([-120, 200, 10, 240, -40], np.inf))
    features = [replace(hours, curves=[workday, *hours.curves[1:]]), temp, day, season]
    features.append(FeatureTerms.unsplit(4, replace(weather.fallback, y=[12, -3, -55.0001])))
    first, *pairs = old.terms().pairs
    values = first.values.copy()
    values[0, 1] = 5
    terms = replace(old.terms(), features=features, pairs=[replace(first, values=values), *pairs])
    new = remade(old, terms, X, Provenance(parent_digest=old.digest))
    found = calm("diff old.calm new.calm --json", old, new)
    assert found["edited"] == "new" and found["regions"] == found["inputs"] == []
    assert [(band["where"], band["old"], band["new"]) for band in found["bands"]] == [
        ("hr is 7, when workingday is yes", 200, approx(-120)),
        ("17 ≤ hr ≤ 19, when workingday is yes", 250, approx(240)),
        ("weather is rain", -55, -55.0001),
        ("hr ≤ 6 and 0.2 ≤ temp < 0.35", first.values[0, 1], 5),
    ]
    text = calm("diff old.calm new.calm")
    assert "the new model was edited from the old one" in text and "-55.0001" in text
    assert "the old model was edited from the new one" in calm("diff new.calm old.calm")


def test_labels_that_nobody_asked_for_do_not_stop_a_comparison(calm):
    model, X, _ = calibrated_case(50)
    with pytest.warns(UserWarning, match='losses are left out: rows.csv, row 1: "churned" must be'):
        found = calm("diff old.calm old.calm rows.csv --json", model, rows=X.assign(churned="open"))
    assert found["losses"] is None and found["movement"]["rows"] == 50
    with pytest.raises(InputError, match='"churned" must be'):
        calm("diff old.calm old.calm rows.csv --label churned")


def test_the_command_writes_json_again_and_again_but_never_over_a_table(calm, tmp_path):
    model, X, y = calibrated_case(300)
    rows = X.assign(churned=y, Month=["2025-01", "2025-02", None] * 100)
    line = "report old.calm rows.csv --by month,PLAN --cutoff 0.4 --reasons 2 -o a.json --json"
    printed = calm(line, model, rows=rows)
    assert calm(line) == printed == json.loads((tmp_path / "a.json").read_text())
    assert [group["name"] for group in printed["by"]["month"]] == [
        "2025-01",
        "2025-02",
        "(missing)",
    ]
    assert [group["name"] for group in printed["by"]["plan"]] == ["007", "basic", "plus"]
    assert printed["reasons"]["count"] == 2
    rows.to_json("b.json", orient="records", lines=True)
    with pytest.raises(Exception, match="is a table, and would be lost"):
        calm("report old.calm -o b.json")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("diff old.calm old.calm --cutoff 0.2", "no table was given"),
        ("diff old.calm old.calm rows.csv --by hr", "need a --cutoff"),
        ("diff new.calm old.calm rows.csv --label hr", "predict different things"),
        ("report old.calm rows.csv", "with -o, or ask for --json"),
        ("report old.calm rows.csv --by sex --json", 'no column "sex"'),
    ],
)
def test_a_mistake_is_named(calm, line, message):
    with pytest.raises(InputError, match=message):
        calm(line, rides_model(), classes_case()[0], rides_table())


def test_an_edit_by_with_curve_or_in_a_table_is_shown_alone(calm):
    old = rides_model()
    curve = Curve([9.5, 18.5], [-110, 75, -70])
    edited = old.with_curve("hr", curve, region=1)
    for new in (edited, Model.from_table(edited.to_table())):
        found = calm("diff old.calm new.calm --json", old, new)
        where = "10 ≤ hr ≤ 18, when workingday is no and temp < 0.35"
        assert found["bands"] == [{"term": "hr", "where": where, "old": 60, "new": 75}]
        assert found["edited"] == "new" and len(found["curves"]) == 1


def test_a_constraint_shows_in_the_report_and_its_loss_in_the_diff(calm):
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, Curve([1], [0, 2]))])
    old, new = Model(terms.constrained([1]), ["debt"]), Model(terms, ["debt"])
    assert "constraint on debt: was increasing, now none" in calm(
        "diff old.calm new.calm", old, new
    )
    assert calm("report old.calm --json")["constraints"] == {"debt": "increasing"}
