import os
from pathlib import Path

import pytest

import calm_service as calm
from calm_service.cli.outputs import check_output, check_replacement
from tests.models import churn_model

ROWS = "logit,left\n" + "0.5,1\n-1,0\n" * 10


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data/_log").mkdir(parents=True)
    Path("data/a.csv").write_text(ROWS)
    Path("data/_log/0.json").write_text("{}")
    Path("soft.calm").symlink_to("data/a.csv")
    Path("mirror").symlink_to("data")
    os.link("data/a.csv", "hard.calm")
    churn_model().save("churn.calm")


@pytest.mark.parametrize("given", ["data/a.csv", "data", "d*/*.csv", "mirror/", "file://{}/data"])
@pytest.mark.parametrize("output", ["data/a.csv", "mirror/a.csv", "soft.calm", "hard.calm"])
def test_an_input_is_recognised_however_it_is_reached(tmp_path, given, output):
    with pytest.raises(calm.CalmError, match=f"{output} is an input"):
        check_output(Path(output), None, given.format(tmp_path))


def test_a_folders_log_is_an_input_too():
    with pytest.raises(calm.CalmError, match="is an input, through data"):
        check_output(Path("data/_log/0.json"), "data")


def test_an_earlier_output_may_be_replaced_even_among_the_tables():
    churn_model().save("data/churn.calm")
    check_output(Path("data/churn.calm"), "data")
    with pytest.raises(calm.CalmError, match="is an input"):
        check_output(Path("data/churn.calm"), "data/churn.calm")


@pytest.mark.parametrize(
    "line",
    [
        "fit data --target left",
        "calibrate data/*.csv --label left",
        "calibrate - --label left",
        "report churn.calm data",
        "import churn.calm --trust --check-on data",
        "calibration export churn --token-file data/a.csv --remote 127.0.0.1:0",
    ],
)
def test_no_command_writes_over_what_it_reads(run_calm, line):
    with Path("data/a.csv").open() as rows:
        result = run_calm(*line.split(), "-o", "data/a.csv", stdin=rows)
    assert (result.returncode, Path("data/a.csv").read_text()) == (1, ROWS)
    assert "data/a.csv is an input" in result.stderr


def test_a_calibrator_alone_does_not_replace_a_whole_model():
    alone = calm.Model.of_logits(calm.StreamingCalibrator())
    alone.save("alone.calm")
    check_replacement(Path("alone.calm"), alone)
    with pytest.raises(calm.CalmError, match="is a whole model"):
        check_replacement(Path("churn.calm"), alone)


def test_a_page_does_not_take_the_place_of_a_table(run_calm):
    done = run_calm("report", "churn.calm", "-o", "data/a.csv")
    assert "data/a.csv is a table" in done.stderr and Path("data/a.csv").read_text() == ROWS
