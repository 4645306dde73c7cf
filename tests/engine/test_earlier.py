import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

from calm_service import CALMClassifier, CALMRegressor, ModelError, load
from calm_service.cli.commands import fit, simplify
from calm_service.data.coding import encode
from calm_service.errors import CalmError
from tests.export.cards import loans_model, loans_table
from tests.models import churn_model, churn_table, rides_model, rides_table

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(did not have the features|the other way, so its)"
)


def regions(model, feature, table):
    return (
        model.terms()
        .features[model.feature_names.index(feature)]
        .regions(encode(table, model.schema))
    )


def refitted(old, table):
    y = np.random.default_rng(0).normal(size=len(table))
    return CALMRegressor(partitions=old).fit(table, y).to_model()


def test_rows_stay_in_their_regions_though_columns_and_levels_have_moved():
    table = churn_table(400).iloc[:, ::-1].rename(columns={"plan": "Plan"})
    table["Plan"] = table.Plan.replace({"007": "zero", "plus": "a new plan"})
    new = refitted(churn_model(), table)
    table.loc[:9, "Plan"], table.loc[10:19, "Plan"] = None, "007"
    assert_array_equal(regions(new, "minutes", table), regions(churn_model(), "minutes", table))
    assert new.n_conditional_interactions == 1


@pytest.mark.parametrize("kind", [bool, float])
def test_a_boolean_may_come_back_as_a_number(kind):
    table = rides_table().astype({"workingday": kind})
    new = refitted(rides_model(), table)
    table.loc[:9, "temp"] = np.nan
    assert_array_equal(regions(new, "hr", table), regions(rides_model(), "hr", table))


def test_what_cannot_be_matched_is_named():
    table = churn_table()
    with pytest.raises(ModelError, match='"minutes": they depend on "plan", which the table lacks'):
        refitted(churn_model(), table.drop(columns="plan"))
    with pytest.raises(ModelError, match='"plan" was text, but is now a number'):
        refitted(churn_model(), table.assign(plan=table.minutes))
    with pytest.warns(UserWarning, match='no "minutes", so its regions are left out'):
        refitted(churn_model(), table.drop(columns="minutes"))
    with pytest.warns(UserWarning, match='"basic" of "plan" is now rare'):
        refitted(churn_model(), table.assign(plan=["basic", *["plus", "007"] * 99, "plus"]))


def test_constraints_and_special_values_are_inherited_unless_they_are_given():
    table = loans_table(400)
    y = np.where(table.late > 0, "good", "bad")
    with pytest.warns(UserWarning, match='positive class was "bad", but this one.s is "good"'):
        late = CALMClassifier(partitions=loans_model()).fit(table, y).to_model().terms().features[1]
    assert (late.monotone, late.curves[0].special) == (-1, (-9,))
    estimator = CALMRegressor(
        partitions=loans_model(), curve_fitter_params={"monotone": {"late": 0, "age": 1}}
    )
    terms = estimator.fit(table, table.debt).to_model().terms()
    assert [term.monotone for term in terms.features] == [1, 0, 0, 0]


def test_the_commands_keep_the_positive_class_and_the_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = loans_table(400)
    is_bad = np.random.default_rng(0).random(400) < 0.3
    table = table.assign(outcome=np.where(is_bad, "bad", "good"), w=np.where(is_bad, 0.3, 1.7))
    table.to_csv("rows.csv", index=False)
    table.drop(columns="w").to_csv("bare.csv", index=False)
    loans_model().save("old.calm")

    def run(command, flags):
        CliRunner().invoke(command.app, f"{flags} --holdout 0".split(), catch_exceptions=False)

    run(fit, "rows.csv --target outcome --weight w --regions-from old.calm -o new.calm")
    new = load("new.calm")
    assert (new.classes, new.terms().features[1].monotone) == (("good", "bad"), 1)
    run(simplify, "new.calm rows.csv -o simple.calm")
    for simple in (load("simple.calm"), new.simplified(table, table.outcome)):
        mean = simple.predict_proba(table)[:, 1].mean()
        assert mean == pytest.approx(np.average(is_bad, weights=table.w), abs=0.01)
    with pytest.raises(CalmError, match="give the weights' column with --weight"):
        run(simplify, "new.calm bare.csv -o simple.calm")
    with pytest.raises(CalmError, match='weighted by "w"'):
        new.simplified(table.drop(columns="w"))


def test_a_refit_of_claims_keeps_their_loss_exposure_and_codes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"zone": rng.integers(3, size=600), "years": rng.uniform(0.1, 1, 600)})
    table["claims"] = rng.poisson(table.years * (1 + table.zone))
    table.assign(paid=100 * table.claims).to_csv("rows.csv", index=False)

    def fitted(flags):
        line = f"rows.csv --target claims --holdout 0 -o model.calm {flags}"
        CliRunner().invoke(fit.app, line.split(), catch_exceptions=False)
        return load("model.calm")

    old = fitted("--loss tweedie --power 1.2 --exposure years --categorical zone --drop paid")
    old.save("old.calm")
    new = fitted("--regions-from old.calm --drop paid")
    assert_array_equal(new.predict(table), old.predict(table))
    with pytest.warns(UserWarning, match='did not have the features "paid"$'):
        fitted("--regions-from old.calm")
    with pytest.warns(UserWarning) as caught:
        CALMRegressor(partitions=old).fit(table[["zone"]], table.claims)
    assert [str(each.message).partition(",")[0] for each in caught] == [
        "the earlier model had a log link",
        'the earlier model had the exposure "years"',
    ]
