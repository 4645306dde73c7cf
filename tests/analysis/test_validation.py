"""Each figure of the report, against scikit-learn or a few lines of pandas."""

import json

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingRegressor
from sklearn import metrics

from calm_service import InputError, Provenance, import_model
from calm_service.data.coding import encode
from tests.models import churn_model, churn_table, rides_model, rides_table
from tests.render.subjects import calibrated_case, claims_case, classes_case, pairs_case
from tests.targets import calibrated_models, targets_table

approx = pytest.approx


@pytest.fixture
def report(tmp_path):
    def figures(model, X=None, y=None, **study):
        model.save_report(tmp_path / "report.json", X, y, **study)
        return json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)

    return figures


def some_weights(rows, weighted=True):
    return np.random.default_rng(rows).lognormal(size=rows) if weighted else np.ones(rows)


def values(measures):
    return {name: estimate["value"] for name, estimate in measures.items()}


def gains(y, predicted, volume):
    """The shares of the volume and of `y`, from the highest prediction down."""
    tied = pd.DataFrame({"volume": volume, "y": y}).groupby(-predicted).sum()
    return (np.append(0, tied[name].cumsum() / tied[name].sum()) for name in tied)


def plain_ranking(y, p, w):
    false, true, _ = metrics.roc_curve(y, p, sample_weight=w)
    auc = metrics.roc_auc_score(y, p, sample_weight=w)
    return {
        "AUC": auc,
        "Gini": 2 * auc - 1,
        "KS": np.abs(true - false).max(),
        "lift": 10 * np.interp(0.1, *gains(w * y, p, w)),
        "deviance": 2 * metrics.log_loss(y, p, sample_weight=w),
        "deviance explained": metrics.d2_log_loss_score(y, p, sample_weight=w),
    }


def assert_outcome(group, rows, y, predicted, w, exposure=1.0):
    volume = w * exposure
    actual, expected = ((w * each)[rows].sum() / volume[rows].sum() for each in (y, predicted))
    assert group["rows"] == np.sum(rows)
    assert (group["actual"]["value"], group["expected"]) == approx((actual, expected))
    assert group["ratio"]["value"] == approx(actual / expected)


@pytest.mark.parametrize("weighted", [False, True])
def test_the_measures_of_two_classes_are_scikit_learns(report, weighted):
    model, X, labels = calibrated_case(1500)
    w, y = some_weights(len(X), weighted), labels == "yes"
    found = report(model, X, labels, weights=w)
    for key, each in (
        ("measures", model),
        ("measures_before_calibration", model.with_calibrator(None)),
    ):
        p, ours = each.predict_proba(X)[:, 1], values(found[key])
        del ours["calibration error"]
        assert ours == approx(
            plain_ranking(y, p, w)
            | {
                "accuracy": metrics.accuracy_score(y, p > 0.5, sample_weight=w),
                "log loss": metrics.log_loss(y, p, sample_weight=w),
                "Brier score": metrics.brier_score_loss(y, p, sample_weight=w),
            },
            rel=1e-9,
        )


@pytest.mark.parametrize(
    ("settings", "power"),
    [({}, 1), ({"loss": "gamma"}, 2), ({"loss": "tweedie", "power": "1.3"}, 1.3)],
)
def test_counts_and_amounts_are_judged_by_their_own_loss_per_unit_of_exposure(
    report, settings, power
):
    model, X, y = claims_case()
    model = model.fitted_on(encode(X, model.schema), provenance=Provenance(settings=settings))
    y, w, years = y + 0.3 * (power == 2), some_weights(len(X)), X.years.to_numpy()
    predicted, rates = model.predict(X), model.predict(X.assign(years=1))
    found = report(model, X, y, weights=w)
    fit = {"y_true": y / years, "y_pred": rates, "sample_weight": w * years, "power": power}
    curve = list(gains(w * y, rates, w * years))
    assert values(found["measures"]) == approx(
        {
            "deviance": metrics.mean_tweedie_deviance(**fit),
            "deviance explained": metrics.d2_tweedie_score(**fit),
            "Gini": 2 * metrics.auc(*curve) - 1,
            "lift": 10 * np.interp(0.1, *curve),
            "RMSE": metrics.root_mean_squared_error(y, predicted, sample_weight=w),
            "mean absolute error": metrics.mean_absolute_error(y, predicted, sample_weight=w),
            "R²": metrics.r2_score(y, predicted, sample_weight=w),
        },
        rel=1e-9,
    )
    assert_outcome(found["outputs"][0]["overall"], years > 0, y, predicted, w, years)
    (plans,) = [curve["groups"] for curve in found["curves"] if curve["feature"] == "plan"]
    for group in plans:
        assert_outcome(group, X.plan == group["name"], y, predicted, w, years)


@pytest.mark.parametrize(
    ("objective", "power"), [("tweedie_deviance:variance_power=1.3", 1.3), ("rmse_log", 0)]
)
def test_an_imported_model_is_judged_by_the_loss_that_it_was_fitted_with(report, objective, power):
    X, y = claims_case()[1][["minutes", "calls"]], claims_case()[2]
    settings = {"outer_bags": 1, "max_rounds": 5, "interactions": 0, "n_jobs": 1}
    ebm = ExplainableBoostingRegressor(objective=objective, **settings).fit(X, y)
    expected = metrics.mean_tweedie_deviance(y, ebm.predict(X), power=power)
    assert report(import_model(ebm), X, y)["measures"]["deviance"]["value"] == approx(expected)


def test_a_regressors_deviance_is_its_squared_error_and_signed_labels_have_no_lift(report):
    model, X, y = pairs_case()
    found = values(report(model, X, y - 200)["measures"])
    assert found["deviance"] == approx(metrics.mean_squared_error(y - 200, model.predict(X)))
    assert not {"Gini", "lift"} & found.keys()


def test_many_classes_are_measured_together_and_each_against_the_rest(report):
    model, X, y = classes_case()
    w, p = some_weights(len(X)), model.predict_proba(X)
    index = np.array([model.classes.index(label) for label in y])
    found = report(model, X, y, weights=w)
    ours = values(found["measures"])
    assert ours["AUC"] == approx(
        metrics.roc_auc_score(index, p, multi_class="ovr", sample_weight=w)
    )
    assert ours["deviance"] == approx(2 * metrics.log_loss(index, p, sample_weight=w))
    assert ours["deviance explained"] == approx(
        metrics.d2_log_loss_score(index, p, sample_weight=w)
    )
    for c, output in enumerate(found["outputs"]):
        assert output["label"] == model.classes[c]
        assert values(output["measures"]) == approx(plain_ranking(index == c, p[:, c], w))
        (rain,) = [
            curve["groups"][2]
            for curve in found["curves"]
            if (curve["feature"], curve["label"]) == ("weather", output["label"])
        ]
        assert_outcome(rain, X.weather == "rain", index == c, p[:, c], w)


@pytest.mark.parametrize("name", ["claims", "plans", "exams", "yes_or_no"])
def test_any_calibrated_model_is_measured_before_and_after(report, tmp_path, name):
    model, X = calibrated_models()[name], targets_table()
    y = np.random.default_rng(0).choice(model.classes or [0, 1, 2], len(X))
    found = report(model, X, y, by=X.columns[0])
    for key, each in (
        ("measures", model),
        ("measures_before_calibration", model.with_calibrator(None)),
    ):
        if model.classes is None:
            measure, expected = "RMSE", metrics.root_mean_squared_error(y, each.predict(X))
        else:
            index = [model.classes.index(label) for label in y]
            measure, expected = "log loss", metrics.log_loss(index, each.predict_proba(X))
        assert found[key][measure]["value"] == approx(expected)
    model.save_report(tmp_path / "page.html", X, y, by=X.columns[0])


def test_deciles_are_tenths_of_the_rows_in_the_order_of_the_prediction(report):
    model, X, y = claims_case()
    X = X.assign(years=1.0, base=np.random.default_rng(0).normal(size=len(X)))
    predicted, deciles = model.predict(X), report(model, X, y)["outputs"][0]["deciles"]
    tenths = pd.qcut(predicted, 10, labels=False)
    assert len(deciles) == 10
    for tenth, group in enumerate(deciles):
        assert_outcome(group, tenths == tenth, y, predicted, np.ones(len(X)))


def test_a_split_feature_is_followed_along_the_curve_of_each_region(report):
    model, X = rides_model(), rides_table(3000)
    predicted, w = model.predict(X), some_weights(len(X))
    y = predicted + 30 * (X.hr == 8)
    curves = {
        (c["feature"], c["region"]): c["groups"] for c in report(model, X, y, weights=w)["curves"]
    }
    for hour, group in enumerate(curves["hr", "workingday is yes"]):
        assert group["name"] == str(hour)
        assert_outcome(group, X.workingday & (X.hr == hour), y, predicted, w)
    assert (
        sum(g["rows"] for (name, _), groups in curves.items() if name == "hr" for g in groups)
        == 3000
    )
    low, high = map(float, (group := curves["temp", ""][3])["name"].split(" to < "))
    assert_outcome(group, X.temp.between(low, high, "left"), y, predicted, w)


@pytest.mark.parametrize("approve", ["below", "above"])
def test_each_group_of_a_column_has_its_measures_and_its_approval_rate(report, approve):
    model, X, labels = calibrated_case(1500)
    X["sex"] = np.random.default_rng(0).choice(["female", "male", None], len(X), p=[0.5, 0.4, 0.1])
    w, y, p = some_weights(len(X)), labels == "yes", model.predict_proba(X)[:, 1]
    known, cutoff = np.arange(len(X)) >= 200, np.sort(p)[900]
    approved = p < cutoff if approve == "below" else p >= cutoff
    study = {"weights": w, "by": "sex", "cutoff": cutoff, "approve": approve}
    found = report(model, X, np.where(known, labels, None), **study)
    assert found["approvals"]["rate"]["value"] == approx(np.average(approved, weights=w))
    groups = found["by"]["sex"]
    assert [group["name"] for group in groups] == ["female", "male", "(missing)"]
    best = max(group["approvals"]["rate"]["value"] for group in groups[:2])
    for group in groups:
        rows = (X.sex.fillna("(missing)") == group["name"]).to_numpy()
        rate = np.average(approved[rows], weights=w[rows])
        assert group["approvals"]["rate"]["value"] == approx(rate)
        assert group["approvals"]["relative"]["value"] == approx(rate / best)
        assert group["predicted"] == approx([np.average(p[rows], weights=w[rows])])
        rows = rows & known
        assert values(group["measures"]) == approx(plain_ranking(y[rows], p[rows], w[rows]))
        assert_outcome(group["outputs"][0]["overall"], rows, y, p, w)
        assert_outcome(group["approvals"]["declined"], rows & ~approved, y, p, w)


def test_many_dates_are_grouped_by_month_many_numbers_by_range_and_spellings_as_one(report):
    X = churn_table(600)
    days = pd.Series(pd.date_range("2024-11-01", periods=120).repeat(5))
    by = {
        "day": days,
        "text": days.dt.strftime("%Y-%m-%d"),
        "day first": days.dt.strftime("%d.%m.%Y"),
        "month first": days.dt.strftime("%m/%d/%Y %H:%M"),
        "month": days.dt.strftime("%b"),
        "risk": pd.Categorical(["high", "low", "mid"] * 200, ["low", "mid", "high"], ordered=True),
        "age": np.arange(600) % 100,
        "sex": ["Female", "female ", "MALE"] * 200,
        "band": ["band 10", "band 9"] * 300,
        "id": [f"customer {i}" for i in range(600)],
    }
    found = report(churn_model(), X, by=by)["by"]
    sizes = {name: {group["name"]: group["rows"] for group in found[name]} for name in by}
    assert (
        sizes["day"]
        == sizes["text"]
        == {"2024-11": 150, "2024-12": 155, "2025-01": 155, "2025-02": 140}
    )
    assert list(sizes["age"])[:2] == ["≤ 9", "10 to 19"] and set(sizes["age"].values()) == {60}
    assert sizes["sex"] == {"Female": 400, "MALE": 200}
    assert sizes["day first"] == sizes["month first"] == sizes["day"]
    assert list(sizes["month"]) == ["Jan", "Feb", "Nov", "Dec"]
    assert list(sizes["risk"]) == ["low", "mid", "high"]
    assert list(sizes["band"]) == ["band 9", "band 10"]
    assert len(sizes["id"]) == 61 and sizes["id"]["(any other)"] == 540


@pytest.mark.parametrize(("approve", "direction"), [("below", "up"), ("above", "down")])
def test_reasons_are_counted_over_the_declined_rows(report, approve, direction):
    model, X = churn_model().with_reason_groups({"Use": ["minutes", "calls"]}), churn_table(800)
    p, w = model.predict_proba(X)[:, 1], some_weights(800)
    declined = p >= 0.3 if approve == "below" else p < 0.3
    given = model.score_batch(X[declined], reasons=2, direction=direction).reasons.feature
    found = report(model, X, weights=w, cutoff=0.3, approve=approve, reasons=2)["reasons"]
    assert found["rows"] == declined.sum() and len(found["reasons"]) == 3
    for rate in found["reasons"]:
        is_it = given == model.reason_names.index(rate["name"])
        shares = [
            np.average(each, weights=w[declined]) for each in (is_it[:, 0], is_it.any(axis=1))
        ]
        assert [rate["first"], rate["given"]] == approx(shares)


def test_findings_name_what_is_amiss_and_nothing_else(report):
    model, X, y = calibrated_case()
    assert "training rows" in report(churn_model(), churn_table())["findings"][0]
    model = model.fitted_on(encode(churn_table(5000, seed=5), model.schema))
    assert report(model, X, y)["findings"] == []
    twice = np.repeat(np.arange(len(y)), 2)
    assert "rows repeat an earlier" in report(model, X.iloc[twice], y[twice])["findings"][0]
    found = report(
        model.with_calibrator(None), X.assign(minutes=X.minutes / 2), y, by="plan", cutoff=0.2
    )
    text = " ".join(found["findings"])
    assert all(
        words in text for words in ('share of "yes"', "by plan", "under 4/5", "minutes (PSI")
    )


def test_weights_of_any_size_give_the_same_figures(report):
    model, X, y = calibrated_case(300)
    plain, tiny = (report(model, X, y, weights=np.full(300, w), cutoff=0.3) for w in (1, 1e-200))
    assert (
        tiny["rows"].pop("weight") == approx(3e-198, rel=1e-9, abs=0)
        and plain["rows"].pop("weight") == 300
    )
    assert tiny == plain
    assert report(model, X, y, weights=[1e9] + [1e-200] * 299, by="plan", cutoff=0.3)["by"]


def test_the_report_says_where_the_model_came_from(report, tmp_path):
    made = Provenance("1.1.0", {"loss": "<b>"}, 200, "ab12", {"R²": 0.5}, "cd34")
    model = rides_model().fitted_on(encode(rides_table(), rides_model().schema), provenance=made)
    found = report(model)
    assert Provenance(**found["provenance"]) == made and found["model"]["digest"] == model.digest
    model.save_report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert all(words in page for words in ("1.1.0", "loss=&lt;b&gt;", "ab12", "cd34", "R²: 0.5"))


def test_rows_with_no_exposure_are_left_out_unless_they_have_a_claim(report):
    model, X, y = claims_case()
    idle = X.assign(years=np.where(y == 0, 0, X.years))
    found = report(model, idle, y)
    assert found["rows"]["left_out"] == {"with no exposure": (y == 0).sum()}
    assert found["measures"] == report(model, X[y > 0], y[y > 0])["measures"]
    with pytest.raises(InputError, match=rf'row {(y == 0).argmax()}: "y" is 1, but "years" is 0'):
        report(model, idle, y + 1)


@pytest.mark.parametrize("rows", [1, 2, 7])
@pytest.mark.parametrize("case", [calibrated_case, claims_case, classes_case, pairs_case])
def test_a_few_rows_with_one_outcome_give_a_report_without_a_warning(report, tmp_path, case, rows):
    model, X, y = case()
    y = np.repeat(0 if model.classes is None else y[0], rows)
    study = {"by": X.columns[0]} | ({} if case is classes_case else {"cutoff": 0.0})
    with np.errstate(all="raise", under="ignore"):
        model.save_report(tmp_path / "page.html", X[:rows], y, **study)
    assert "nan" not in (tmp_path / "page.html").read_text().replace("Provenance", "")
    assert "AUC" not in report(model, X[:rows], y, **study)["measures"]


@pytest.mark.parametrize(
    ("case", "study", "message"),
    [
        (calibrated_case, {"cutoff": 20}, "a probability, from 0 to 1, but is 20"),
        (calibrated_case, {"cutoff": 0.2, "approve": "low"}, '"below" or "above", not "low"'),
        (calibrated_case, {"by": "sex"}, 'there is no column "sex"'),
        (calibrated_case, {"by": {"sex": [1, 2]}}, '"sex" has 2 values for 3,000 rows'),
        (calibrated_case, {"by": np.zeros(3000)}, "by takes a column's name"),
        (calibrated_case, {"weights": [1, 2]}, "2 weights for 3,000 rows"),
        (calibrated_case, {"weights": np.zeros(3000)}, "is 0 in every row"),
        (calibrated_case, {"X": None, "y": None, "by": "plan"}, "by was given without X"),
        (classes_case, {"cutoff": 0.5}, "has one for each class"),
        (claims_case, {"y": np.arange(400) - 1}, 'row 0: "y" must be 0 or more'),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(report, tmp_path, case, study, message):
    model, X, y = case()
    with pytest.raises(InputError, match=message):
        report(model, **{"X": X, "y": y} | study)
    assert not list(tmp_path.iterdir())
