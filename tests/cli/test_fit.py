import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import calm_service as calm
from calm_service.errors import quoted
from tests.engine.generated import shops
from tests.engine.test_log_link import policies

FRAME, SALES = shops()
FIRST_GAP = FRAME["age"].isna().argmax() + 1


@pytest.fixture
def paths(tmp_path):
    FRAME.assign(sales=SALES, id=range(len(FRAME))).to_csv(tmp_path / "shops.csv", index=False)
    return tmp_path / "shops.csv", tmp_path / "shops.calm"


def test_it_writes_the_estimators_model_and_a_score_beside_the_additive_models(run_calm, paths):
    data, model = paths
    flags = ["--target", "sales", "--categorical", "floor", "--drop", "id"]
    result = run_calm("fit", data, "-o", model, *flags)
    assert result.returncode == 0, result.stderr
    codes = FRAME.assign(floor=FRAME["floor"].astype(str))
    assert calm.load(model).digest == calm.CALMRegressor().fit(codes, SALES).to_model().digest
    assert "160 held-out rows" in result.stdout
    (line,) = [line for line in result.stdout.splitlines() if line.startswith("RMSE")]
    ours, additive = map(float, line.split()[1:])
    assert 0.09 < ours < 0.3 < 1 < additive
    assert "curves" in result.stderr and "100%" in result.stderr


def test_a_target_of_two_values_is_classified_with_the_rows_weights(run_calm, tmp_path):
    busy = np.where(SALES > 1, "yes", "no")
    table = FRAME.assign(busy=busy, w=np.where(busy == "yes", 50, 1)).to_csv(index=False)
    flags = ["--target", "busy", "--weight", "w", "--max-conditional-interactions", 0]
    result = run_calm("fit", "-", "-o", tmp_path / "m.calm", *flags, input=table)
    assert 'probability is that of "yes"' in result.stdout and "log loss" in result.stdout
    model = calm.load(tmp_path / "m.calm")
    assert "w" not in model.feature_names
    assert (model.predict(FRAME) == "yes").mean() > 0.8


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "age"], f'shops.csv, row {FIRST_GAP}: the target "age" is missing'),
        (["--target", "kind", "--positive", "a"], "--positive is for classifying a target of two"),
        (["--target", "sales", "--exposure", "id"], "--exposure needs --loss poisson"),
        (["--target", "sales", "--loss", "gamma"], "cannot be negative"),
        (["--target", "sales", "--categorical", "id"], '"id" has 800 different values'),
        (["--target", "sales", "--effect", "rhale"], "needs derivatives"),
        (["--target", "sales", "--drop", "sales", "--drop", "id"], "two of --target"),
    ],
)
def test_a_fit_that_cannot_be_made_says_why_and_writes_nothing(run_calm, paths, flags, message):
    data, model = paths
    result = run_calm("fit", data, "-o", model, *flags)
    assert result.returncode == 1
    assert message in result.stderr.splitlines()[-1]
    assert list(data.parent.iterdir()) == [data]


def test_counts_are_fitted_with_their_exposure_and_scored_by_deviance(run_calm, paths):
    (data, path), (X, claims) = paths, policies(rows=1500)
    X.loc[np.flatnonzero(claims == 0)[:3], "years"] = 0
    X.assign(claims=claims).to_csv(data, index=False)
    command = "fit", data, "-o", path, "--target", "claims", "--loss", "poisson"
    result = run_calm(*command, "--exposure", "Years")
    assert "Poisson regression" in result.stdout and "deviance per exposure" in result.stdout
    assert "3 rows with no exposure and no claim are left out" in result.stdout
    assert calm.load(path).predict(X).sum() == pytest.approx(claims.sum())
    X.loc[10, "years"] = -1
    X.assign(claims=claims).to_csv(data, index=False)
    assert 'row 11: the exposure "years" is -1' in run_calm(*command, "--exposure", "years").stderr


def test_a_few_whole_values_are_never_taken_for_amounts_or_classes_in_silence(run_calm, paths):
    (data, path), grade = paths, np.r_[9, 9, pd.qcut(SALES, 3, labels=False)[2:]]
    FRAME.assign(grade=grade).to_csv(data, index=False)
    command = "fit", data, "-o", path, "--target", "grade", "--max-conditional-interactions", 0
    assert "give --task classification" in run_calm(*command, "--holdout", 0).stderr
    result = run_calm(*command, "--task", "classification", "--holdout", 0.9)
    assert "4 classes" in result.stdout and "log loss" in result.stdout
    assert "--task" not in result.stderr and calm.load(path).classes == (0, 1, 2, 9)


def test_a_stray_word_does_not_turn_numbers_into_classes(run_calm, tmp_path):
    (data := tmp_path / "odd.csv").write_text("x,y\n" + "1,0\n2,1\n3,5\n" * 20 + "3,five\n")
    result = run_calm("fit", data, "-o", tmp_path / "m.calm", "--target", "y")
    assert result.returncode == 1 and "row 61" in result.stderr and '"five"' in result.stderr


def test_an_earlier_models_regions_are_kept(run_calm, paths):
    (data, path), random = paths, np.random.default_rng(0)
    X = pd.DataFrame({"x": random.normal(size=400), "code": random.choice(["1", "2"], 400)})
    y = np.where(X.code == "1", X.x, -X.x) + random.normal(0, 0.1, 400)
    earlier = calm.CALMRegressor().fit(X.astype({"code": "category"}), y).to_model()
    earlier.save(old := path.with_name("old.calm"))
    X[["code", "x"]].assign(y=random.normal(size=400)).to_csv(data, index=False)
    result = run_calm("fit", data, "-o", path, "--target", "y", "--regions-from", old)
    assert result.returncode == 0, result.stderr
    model = calm.load(path)
    assert model.describe_region("x", 0) == earlier.describe_region("x", 0) != ""
    assert earlier.digest in model.provenance.settings["partitions"]


def test_ctrl_c_stops_it_and_leaves_no_file(tmp_path):
    frame, sales = shops(400_000)
    frame.assign(sales=sales).to_parquet(tmp_path / "big.parquet")
    # A test that runs in the background would hand down an ignored SIGINT.
    python = ["env", "--default-signal=INT", sys.executable]
    command = [*python, "-m", "calm_service", "fit", tmp_path / "big.parquet"]
    with subprocess.Popen(
        [*command, "--target", "sales", "-o", tmp_path / "m.calm"],
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        assert process.stderr.readline().startswith("Fitting")
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["big.parquet"]


def test_a_column_of_dates_is_refused_by_name(run_calm, paths):
    data, model = paths
    days = (np.datetime64("2020-01-01") + np.arange(len(FRAME)) % 100).astype(str)
    FRAME.assign(sales=SALES, day=days).to_csv(data, index=False)
    result = run_calm("fit", data, "-o", model, "--target", "sales")
    assert result.returncode == 1 and '"day" holds dates' in result.stderr


def test_a_wrong_column_is_reported_before_the_engine_is_imported(paths):
    command = [sys.executable, "-X", "importtime", "-m", "calm_service", "fit", paths[0]]
    command += ["-o", paths[1], "--target", "nothing"]
    errors = subprocess.run(command, capture_output=True, text=True).stderr
    assert '"nothing"' in errors and "sklearn" not in errors


@pytest.mark.parametrize(("high", "low", "typed"), [("Churned", "Stayed", "churned"), (0, 1, "0")])
def test_the_positive_class_can_be_chosen(run_calm, tmp_path, high, low, typed):
    data, path, is_high = tmp_path / "shops.csv", tmp_path / "m.calm", np.median(SALES) < SALES
    FRAME.assign(status=np.where(is_high, high, low)).to_csv(data, index=False)
    command = "fit", data, "-o", path, "--target", "status", "--holdout", 0, "--positive"
    assert f"probability is that of {quoted(high)}" in run_calm(*command, typed).stdout
    model = calm.load(path)
    assert (model.classes, model.target) == ((low, high), "status")
    assert model.provenance.rows == len(FRAME)
    assert np.mean((model.score_batch(FRAME).probability > 0.5) == is_high) > 0.9
    assert 'not "7"' in run_calm(*command, "7").stderr


def test_one_odd_label_does_not_choose_the_task(run_calm, tmp_path):
    (data := tmp_path / "odd.csv").write_text("x,y\n" + "1,0\n2,1\n" * 20 + "3,11\n")
    result = run_calm("fit", data, "-o", tmp_path / "m.calm", "--target", "y")
    assert 'row 41: "y" is "0" or "1" in all other rows, but "11" here' in result.stderr


def test_a_first_row_of_fractions_is_no_header_though_it_holds_the_targets_name(run_calm, tmp_path):
    (data := tmp_path / "bare.csv").write_text("1.24,0.875,0\n" + "0.5,0.25,1\n" * 50)
    result = run_calm("fit", data, "-o", tmp_path / "m.calm", "--target", "0")
    assert "looks like data" in result.stderr


def test_the_score_is_on_whole_groups_or_on_the_latest_rows(run_calm, tmp_path):
    random, customer = np.random.default_rng(0), np.arange(1200) // 12
    month = np.arange(1200) % 12 + 1
    table = {"who": customer, "when": [f"28/{m:02}/2024" for m in month]}
    table |= {"income": random.normal(size=100)[customer], "spend": random.normal(size=1200)}
    table["y"] = random.normal(size=100)[customer] + 9 * (month > 10)
    pd.DataFrame(table).to_csv(tmp_path / "t.csv", index=False)

    def fitted(*flags):
        result = run_calm(
            "fit", tmp_path / "t.csv", "-o", tmp_path / "m.calm", "--target=y", *flags
        )
        assert calm.load(tmp_path / "m.calm").feature_names == ("income", "spend"), result.stderr
        (line,) = [line for line in result.stdout.splitlines() if line.startswith("RMSE")]
        return result.stdout, float(line.split()[1])

    said, error = fitted("--group", "who", "--drop", "when")
    assert "Rows are held out in 100 groups." in said and "240 held-out rows" in said and error < 4
    said, error = fitted("--time", "when", "--drop", "who,when")
    assert "200 latest rows" in said and error > 8


def test_constraints_special_values_and_a_wild_target_from_the_command_line(run_calm, tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.uniform(0, 6, (800, 2)), columns=["debt", "age"])
    table["y"] = np.sin(table.debt) + table.debt - table.age + np.sin(3 * table.age)
    table.loc[:49, ["debt", "y"]] = -9, 8
    table.loc[99, "y"] = 99999
    table.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--target=y", "--increasing", "Debt", "--decreasing", "age", "--special", "-9,-8"]
    result = run_calm("fit", tmp_path / "t.csv", "-o", tmp_path / "m.calm", *flags)
    assert result.stderr.count('t.csv, row 100: the target "y" is 99999') == 1
    curves = calm.load(tmp_path / "m.calm").curves()
    assert all(
        (np.diff(line["y"]) >= 0).all() and line["special"][-9] > 3 for line in curves["debt"]
    )
    assert all((np.diff(line["y"]) <= 0).all() for line in curves["age"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--special", "none"], '--special takes numbers, like -9,-8, not "none"'),
        (["--increasing", "age", "--decreasing", "age"], "both --increasing and --decreasing"),
        (["--increasing", "agee"], '"agee"'),
        (["--increasing", "age", "--curve-fitter", "ebm"], "need --curve-fitter boost"),
        (["--group", "sales"], '"sales" is given to two of'),
        (["--time", "age"], f'shops.csv, row {FIRST_GAP}: time ("age") is missing'),
    ],
)
def test_a_wrong_constraint_group_or_time_is_named(run_calm, paths, flags, message):
    result = run_calm("fit", paths[0], "-o", paths[1], "--target", "sales", *flags)
    assert result.returncode == 1 and message in result.stderr and not paths[1].exists()
