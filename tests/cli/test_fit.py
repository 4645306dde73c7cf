import signal
import subprocess
import sys

import numpy as np
import pytest

import calm_service as calm
from calm_service.errors import quoted
from tests.engine.generated import shops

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
    assert calm.load(model).digest == calm.CALMRegressor().fit(FRAME, SALES).to_model().digest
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
        (["--target", "kind"], 'the target "kind" has 3 classes'),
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


def test_a_column_of_dates_gets_one_line_of_warning(run_calm, paths):
    data, model = paths
    days = (np.datetime64("2020-01-01") + np.arange(len(FRAME)) % 100).astype(str)
    FRAME.assign(sales=SALES, day=days).to_csv(data, index=False)
    result = run_calm("fit", data, "-o", model, "--target", "sales")
    (line,) = [line for line in result.stderr.splitlines() if "looks like" in line]
    assert result.returncode == 0 and line.startswith('warning: "day" looks like dates')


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
    assert np.mean((model.score_batch(FRAME).probability > 0.5) == is_high) > 0.9
    assert 'not "7"' in run_calm(*command, "7").stderr


def test_a_first_row_of_fractions_is_no_header_though_it_holds_the_targets_name(run_calm, tmp_path):
    (data := tmp_path / "bare.csv").write_text("1.24,0.875,0\n" + "0.5,0.25,1\n" * 50)
    result = run_calm("fit", data, "-o", tmp_path / "m.calm", "--target", "0")
    assert "looks like data" in result.stderr
