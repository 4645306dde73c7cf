"""`calm calibrate`, `show` and `explain` on counts, many classes and columns of logits."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import mean_tweedie_deviance
from typer.testing import CliRunner

import calm_service as calm
from calm_service.cli.commands import explain, show
from tests.cli.test_calibrate import calibrate, overall_losses
from tests.targets import (
    ANSWERS,
    calibrated_models,
    claims_model,
    outcomes,
    plans_model,
    targets_table,
)


def run(command, line):
    return CliRunner().invoke(command.app, line.split(), catch_exceptions=False).stdout


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claims_model().save("claims.calm")
    plans_model().save("plans.calm")
    y = outcomes(X := targets_table(2000))
    X = X.assign(claims=y["claims"], size=np.take(plans_model().classes, y["plans"]))
    X = X.assign(answer=np.take(ANSWERS, y["exams"]), place=y["exams"], mark=y["exams"] * 10 + 10)
    X.to_csv("rows.csv", index=False)
    return X


@pytest.mark.parametrize(
    ("name", "line", "measure"),
    [
        ("claims", "claims.calm rows.csv --label claims", "actual / expected"),
        ("plans", "plans.calm rows.csv --label size", "Brier score"),
        ("exams", "rows.csv --label answer --logit A,B,C,D", "log loss"),
    ],
)
def test_it_saves_the_fit_that_python_gives_and_scores_the_same_file(rows, name, line, measure):
    result = calibrate(f"{line} --by segment -o out.calm")
    before, after = overall_losses(result)
    assert after < 0.97 * before and measure in result.stdout
    assert result.stderr.startswith("Wrote out.calm") and result.stderr.count("\n") == 1
    calm.score_files("out.calm", "rows.csv", "out.parquet")
    out, expected = pd.read_parquet("out.parquet"), calibrated_models()[name].score_batch(rows)
    if name == "claims":
        assert_allclose(out.prediction, expected.prediction, rtol=1e-9)
    else:
        assert_allclose(out.filter(like="probability_"), expected.probability, rtol=1e-9)
        assert out.prediction.tolist() == expected.prediction.tolist()


def test_labels_are_the_columns_names_or_places_or_are_given():
    line = "rows.csv --logit A,B,C,D -o out.calm --label"
    calibrate(f"{line} place")
    assert calm.load("out.calm").classes == (0, 1, 2, 3)
    with pytest.raises(calm.InputError, match="give each logit's label with --classes"):
        calibrate(f"{line} mark")
    calibrate(f"{line} mark --classes 10,20,30,40")
    calibrate("out.calm rows.csv --label mark --by segment -o again.calm")
    assert calm.load("again.calm").input_names == (*ANSWERS, "segment")
    assert calm.load("again.calm").digest == calm.load("out.calm").digest


@pytest.mark.parametrize(
    ("line", "change", "message"),
    [
        ("claims.calm rows.csv --label claims", {"claims": -1}, 'row 4: "claims" must be a count'),
        ("claims.calm rows.csv --label claims", {"years": -1}, 'row 4: "years" needs a finite'),
        ("claims.calm rows.csv --label claims", {"years": 0, "claims": 1}, "row 4: .* no exposure"),
        ("plans.calm rows.csv --label size", {"size": "xxl"}, 'row 4: "size" must be "none", "s"'),
        ("rows.csv --label answer --logit A,B,C,D", {"C": None}, 'row 4: "C" needs a number'),
        ("rows.csv --label answer --logit A,B,C,D", {"answer": "E"}, 'row 4: "answer" must be'),
        ("rows.csv --label answer --logit A,B,C,D --classes A,B", {}, "a label for each"),
        ("plans.calm --method streaming", {}, "for two classes"),
        ("claims.calm rows.csv --label claims --method anchor", {}, "for two classes"),
    ],
)
def test_bad_input_is_named(rows, line, change, message):
    for column, value in change.items():
        rows.loc[3, column] = value
    rows[:50].to_csv("rows.csv", index=False)
    with pytest.raises(calm.CalmError, match=message):
        calibrate(line)


def test_rows_with_no_exposure_and_no_claim_are_counted(rows):
    rows.loc[:4, ["years", "claims"]] = 0
    rows.to_csv("rows.csv", index=False)
    result = calibrate("claims.calm rows.csv --label claims")
    assert "left out: 5" in result.stderr and "1,995" in result.stdout


def test_a_predictions_factors_multiply_up_to_it(rows):
    (model := calibrated_models()["claims"]).save("out.calm")
    row = int(np.argmax(rows.segment == "retail"))
    _, start, *lines = run(explain, f"out.calm rows.csv --row {row + 1}").splitlines()
    factors = [float(line.split()[0][1:]) for line in lines if line.split()[0][0] == "×"]
    assert len(factors) == 7 and "calibration for segment = retail" in lines[-2]
    expected = model.predict(rows)[row]
    assert float(start.split()[0]) * np.prod(factors) == pytest.approx(expected, rel=0.02)
    assert float(lines[-1].split()[1]) == pytest.approx(expected, rel=1e-3)


def test_an_explanation_has_the_predicted_classs_probability_before_and_after(rows):
    (model := calibrated_models()["plans"]).save("out.calm")
    after = model.predict_proba(rows)[0]
    before = plans_model().predict_proba(rows)[0, after.argmax()]
    shown = [float(line.split()[0]) for line in run(explain, "out.calm rows.csv").splitlines()[-2:]]
    assert shown == pytest.approx([before, after.max()], rel=1e-3)


def test_a_summary_has_factors_and_temperatures():
    for name, model in calibrated_models().items():
        model.save(f"{name}.calm")
    factors = calibrated_models()["claims"].calibrator.factors_
    text = run(show, "claims.calm")
    assert "years × 0.4493 × exp(base) × a factor for each feature" in text
    assert f"×{factors.max():.2f}  retail" in text
    listed = json.loads(run(show, "claims.calm --json"))["calibrator"]["categories"]
    assert [entry["factor"] for entry in listed[:2]] == pytest.approx(factors)
    slopes = calibrated_models()["exams"].calibrator.slopes_
    text = run(show, "exams.calm")
    assert "bias of D" in text and f"{1 / slopes.min():.4g}" in text
    assert (
        len(json.loads(run(show, "plans.calm --json"))["calibrator"]["categories"][0]["bias"]) == 5
    )


def test_a_tweedie_model_is_shown_and_judged_by_its_own_deviance_per_unit_of_exposure(rows):
    regressor = calm.CALMRegressor(loss="tweedie", power=1.3, exposure="years")
    model = regressor.fit(rows[["A", "years"]][:400], rows.claims[:400]).to_model()
    model.save("tweedie.calm")
    result = calibrate("tweedie.calm rows.csv --label claims --weight mark")
    rates = rows.claims / rows.years, model.predict(rows) / rows.years
    expected = mean_tweedie_deviance(*rates, sample_weight=rows.years * rows.mark, power=1.3)
    assert next(overall_losses(result)) == pytest.approx(expected, abs=1e-4)
    assert "per unit of years: Tweedie, with the power 1.3" in result.stdout
    assert "Tweedie, with the power 1.3" in run(show, "tweedie.calm")


def test_a_gamma_model_cannot_be_judged_on_a_zero(rows):
    calm.CALMRegressor(loss="gamma").fit(rows[["A"]][:200], rows.mark[:200]).to_model().save(
        "g.calm"
    )
    with pytest.raises(calm.InputError, match='"claims" must be above 0'):
        calibrate("g.calm rows.csv --label claims")
