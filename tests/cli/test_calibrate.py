import os
import re

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import calm_service as calm
from benchmarks.calibration_settings import RARE, World, sigmoid
from calm_service.cli.commands.calibrate import app
from calm_service.cli.warning_lines import warning_lines
from tests.models import churn_model, churn_table, rides_model


def calibrate(line):
    with warning_lines():
        return CliRunner().invoke(app, line.split(), catch_exceptions=False)


def overall_losses(result):
    return map(float, re.search(r"\(all\) +[\d,]+ +(\S+) → (\S+)", result.stdout).groups())


@pytest.fixture(autouse=True)
def churn(tmp_path, monkeypatch):
    """The rows of churn.csv, in which the model is wrong about the country NA."""
    monkeypatch.chdir(tmp_path)
    churn_model().save("churn.calm")
    table = churn_table(3000)
    truth = sigmoid(churn_model().decision_function(table) + 2 * (table.country == "NA"))
    table["left"] = np.where(np.random.default_rng(1).random(3000) < truth, "yes", "no")
    table["region"] = table.country
    table.to_csv("churn.csv", index=False)
    return table


@pytest.mark.parametrize("by", ["country", "region"])
def test_it_reports_the_gain_and_saves_the_fit_to_every_row(churn, by):
    result = calibrate(f"churn.calm churn.csv --label left --by {by} -o out.calm")
    before, after = overall_losses(result)
    assert after < 0.9 * before
    assert result.stdout.splitlines()[3].split()[0] == "NA"
    assert result.stderr == "Wrote out.calm.\n"
    saved, logits = calm.load("out.calm"), churn_model().decision_function(churn)
    fit = calm.CategoryCalibrator().fit(logits, churn.left == "yes", churn[by])
    np.testing.assert_allclose(saved.predict_proba(churn)[:, 1], fit.transform(logits, churn[by]))
    assert saved.digest == churn_model().digest


def test_spellings_of_one_level_are_one_category(churn):
    churn.loc[::2, "country"] = churn.country[::2].str.lower()
    churn.to_csv("typed.csv", index=False)
    calibrate("churn.calm typed.csv --label LEFT --by Country -o out.calm")
    assert sorted(calm.load("out.calm").calibrator.categories_) == ["DE", "NA", "US"]


def test_a_file_of_logits_gives_a_calibrator_alone():
    z, y, category, _ = World(0, categories=30).draw(100)
    pd.DataFrame({"z": z, "right": y == 1, "subject": category}).to_csv("logits.csv", index=False)
    flags = "--logit z --label right --by subject --method streaming --half-life 500 --source llm"
    assert "The worst 10 of 30 categories" in calibrate(f"logits.csv {flags} -o out.calm").stdout
    saved = calm.load("out.calm")
    assert (saved.logit_source, saved.input_names) == ("llm", ("logit", "category"))
    expected = calm.StreamingCalibrator(500).fit_transform(z, y, category, z, category)
    np.testing.assert_allclose(
        saved.predict_proba({"logit": z, "category": category})[:, 1], expected
    )


def test_it_warns_when_calibration_makes_things_worse():
    z, y, category, _ = World(0, RARE, shifted=False, categories=2).draw(5000)
    pd.DataFrame({"logit": z, "y": y, "c": category}).to_csv("logits.csv", index=False)
    result = calibrate("logits.csv --label y --by c --method anchor --gate fisher")
    assert "warning: calibration makes the held-out log loss worse" in result.stderr
    assert "warning: calibration is clearly worse for" in result.stderr
    assert "nothing was saved" in result.stderr


def test_the_table_is_of_held_out_rows():
    noise = np.random.default_rng(0).integers(2, size=600)
    pd.DataFrame({"logit": 0, "y": noise, "c": np.arange(600) // 5}).to_csv("l.csv", index=False)
    before, after = overall_losses(calibrate("l.csv --label y --by c --method anchor"))
    assert after > before


def test_a_model_alone_gets_a_calibrator_that_has_yet_to_learn(churn):
    calibrate("churn.calm --method streaming --by region -o out.calm")
    saved = calm.load("out.calm")
    assert (type(saved.calibrator), saved.calibrate_by) == (calm.StreamingCalibrator, "region")
    np.testing.assert_array_equal(saved.predict_proba(churn), churn_model().predict_proba(churn))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("churn.csv", "--label"),
        ("churn.calm churn.csv", 'no column "churned"'),
        ("churn.calm --label left", "give a file of labelled rows"),
        ("churn.calm churn.csv --label gone", 'churn.csv.*no column "gone"'),
        ("churn.calm churn.csv --label region", 'churn.csv, row 1: "region" must be "no" or "yes"'),
        ("churn.calm churn.csv --label left --by left", "both the label and an input"),
        ("churn.calm churn.csv --label left --half-life 9", "needs --method streaming"),
        ("churn.calm churn.csv --label left --logit minutes", "with no model"),
        ("churn.csv --label calls --logit minutes", "churn.csv, row .*from 0 to 1"),
        ("rides.calm churn.csv --label left", "not a logit"),
        ("churn.calm stayed.csv --label left", 'every row has the same "left"'),
    ],
)
def test_a_mistake_is_named_and_nothing_is_saved(tmp_path, churn, line, message):
    churn[churn.left == "no"].to_csv("stayed.csv", index=False)
    rides_model().save("rides.calm")
    with pytest.raises(calm.CalmError, match=message):
        calibrate(f"{line} -o out.calm")
    assert not (tmp_path / "out.calm").exists()


def test_a_file_of_probabilities_gets_one_warning():
    chances = np.linspace(0, 1, 500)
    pd.DataFrame({"logit": chances, "right": chances.round()}).to_csv("p.csv", index=False)
    assert calibrate("p.csv --label right").stderr.count("warning: every logit is from 0 to 1") == 1


@pytest.mark.parametrize("first", ["category", "streaming --half-life 900"])
def test_a_streaming_calibrator_starts_from_the_one_that_it_replaces(churn, first):
    calibrate(f"churn.calm churn.csv --label left --by region --method {first} -o churn.calm")
    before = calm.load("churn.calm")
    assert calibrate("churn.calm --method streaming -o churn.calm").stderr == "Wrote churn.calm.\n"
    after = calm.load("churn.calm")
    assert (type(after.calibrator), after.calibrate_by) == (calm.StreamingCalibrator, "region")
    assert after.calibrator.half_life == getattr(before.calibrator, "half_life", None)
    np.testing.assert_array_equal(after.predict_proba(churn), before.predict_proba(churn))


def test_it_says_when_the_earlier_calibration_is_not_kept():
    calibrate("churn.calm churn.csv --label left --by region -o churn.calm")
    earlier = calm.load("churn.calm").calibrator
    result = calibrate("churn.calm --method streaming --by shop -o out.calm")
    assert 'the calibration by "region" is dropped' in result.stderr
    assert calm.load("out.calm").calibrator.pooled_bias_ == earlier.pooled_bias_ != 0
    result = calibrate("churn.calm churn.csv --label left -o out.calm")
    assert 'calibration by "region" is replaced' in result.stderr


def test_identifiers_are_refused_by_name_and_rare_categories_are_not_saved(churn):
    churn["email"] = [f"user{row // 2}@example.com" for row in range(len(churn))]
    churn.loc[:3, "region"] = "Tristan da Cunha"
    churn.to_csv("churn.csv", index=False)
    with pytest.raises(calm.InputError, match='"email" looks like a column of identifiers'):
        calibrate("churn.calm churn.csv --label left --by email -o out.calm")
    calibrate("churn.calm churn.csv --label left --by region -o out.calm")
    assert sorted(calm.load("out.calm").calibrator.categories_) == ["DE", "NA", "US"]


def test_a_models_offset_is_part_of_the_logit_that_is_calibrated(churn):
    plain = churn_model()
    model = calm.Model(plain.terms(), plain.schema, classes=plain.classes, offset="base")
    model.save("offset.calm")
    churn.assign(base=3.0).to_csv("based.csv", index=False)
    calibrate("offset.calm based.csv --label left -o out.calm")
    probabilities = calm.load("out.calm").predict_proba(churn.assign(base=3.0))[:, 1]
    assert probabilities.mean() == pytest.approx((churn.left == "yes").mean(), abs=0.01)


def test_weights_undo_the_sampling_of_negatives(churn):
    kept = churn[(churn.left == "yes") | (np.arange(len(churn)) % 3 == 0)]
    kept.assign(n=np.where(kept.left == "yes", 1, 3)).to_csv("sampled.csv", index=False)
    means = []
    for flag in ("--weight N", ""):
        calibrate(f"churn.calm sampled.csv --label left --by country {flag} -o out.calm")
        means.append(calm.load("out.calm").predict_proba(churn)[:, 1].mean())
    assert abs(means[0] - (churn.left == "yes").mean()) < 0.02 < means[1] - means[0]


def test_a_bad_weight_is_named_and_rows_of_no_weight_are_left_out(churn):
    churn.assign(n=np.arange(len(churn)) % 2).to_csv("half.csv", index=False)
    assert "1,500" in calibrate("churn.calm half.csv --label left --weight n").stdout
    churn.assign(n=3 - np.arange(len(churn))).to_csv("bad.csv", index=False)
    with pytest.raises(calm.InputError, match=r"bad.csv, .*a weight must be from 0 to 1e9"):
        calibrate("churn.calm bad.csv --label left --weight n")
    with pytest.raises(calm.CalmError, match="other than anchor"):
        calibrate("churn.calm half.csv --label left --weight n --method anchor")


def test_the_wrong_rows_are_named_though_they_calibrate_well(churn):
    X = churn[list(churn_model().feature_names)]
    calm.CALMClassifier().fit(X, churn.left).to_model().save("fitted.calm")
    assert "the model's training rows" in calibrate("fitted.calm churn.csv").stderr
    churn[:2000].to_csv("some.csv")
    assert "training rows" not in calibrate("fitted.calm some.csv").stderr
    churn.assign(left=churn.left.map({"yes": "no", "no": "yes"})).to_csv("flipped.csv")
    assert "turns the model around" in calibrate("churn.calm flipped.csv --label left").stderr


def test_an_exposure_in_another_unit_is_named():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(size=400), "years": rng.uniform(0.5, 1, 400)})
    claims = pd.Series(rng.poisson(table.years), name="claims")
    estimator = calm.CALMRegressor(loss="poisson", exposure="years").fit(table, claims)
    estimator.to_model().save("claims.calm")
    table.assign(years=365 * table.years, claims=claims).to_csv("days.csv")
    assert "multiplied by about 0.0027" in calibrate("claims.calm days.csv").stderr


def test_rows_with_no_category_are_counted_and_any_terminal_gets_the_table(churn, run_calm):
    churn.assign(region=["east", "west"] * 1490 + [None] * 18 + ["a", "b"]).to_csv("gaps.csv")
    line = "calibrate churn.calm gaps.csv --label left --by region"
    done = run_calm(*line.split(), env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert done.stdout.endswith("a rare one, under the pooled line: 20\n"), done.stderr
