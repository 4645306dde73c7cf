import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import calm_service
from calm_service import CalmError, InputError, Model, score_files
from calm_service.offline import workspace
from tests.models import churn_model, churn_table

MODEL = churn_model()
FRAME = churn_table(400).sort_values("country", kind="stable").assign(id=range(400))
OUTPUTS = ["out", "out.parquet"]

# Stops for good at the first sign of the last file, and says so.
STALLING_JOB = """
import sys, time, calm_service
def stall(share):
    if share > 0.9:
        print("stalled", flush=True)
        time.sleep(200)
calm_service.score_files("model.calm", "in", sys.argv[1], keep=["id"], progress=stall)
"""


@pytest.fixture(autouse=True)
def partitioned_input(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.chdir(tmp_path)
    MODEL.save("model.calm")
    for country, part in FRAME.groupby("country"):
        Path(f"in/country={country}").mkdir(parents=True)
        part.drop(columns="country").to_parquet(f"in/country={country}/0.parquet")


def assert_scored(output, model=MODEL, frame=FRAME):
    out = pd.read_parquet(output)
    assert out["id"].tolist() == frame["id"].tolist()
    assert np.array_equal(out["probability"], model.predict_proba(frame)[:, 1])


def change_a_file(country="DE", **columns):
    name = f"in/country={country}/0.parquet"
    status = Path(name).stat()
    pd.read_parquet(name).assign(**columns).to_parquet(name)
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_partitioned_folder_is_scored_with_its_partition_columns(output):
    shares = []
    summary = score_files(MODEL, "in", output, keep=["id", "country"], progress=shares.append)
    assert_scored(output)
    assert pd.read_parquet(output)["country"].tolist() == FRAME["country"].tolist()
    assert (summary.files, summary.rows, summary.resumed_files) == (3, 400, 0)
    assert shares == sorted(shares) and shares[-1] == 1
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize("glob", ["in/*", "in/*/*.parquet"])
def test_a_glob_that_a_shell_has_expanded_gives_what_the_glob_does(output, glob):
    assert score_files(MODEL, sorted(Path().glob(glob)), output, keep=["id"]).files == 3
    assert_scored(output)


def test_a_list_of_files_takes_no_other_lists_results_away():
    Path("in/country=DE/1.parquet").hardlink_to("in/country=DE/0.parquet")
    score_files(MODEL, Path().glob("in/country=DE/*"), "out")
    summary = score_files(MODEL, ["in/country=US/0.parquet", "in/country=DE/0.parquet"], "out")
    assert (summary.resumed_files, summary.other_files, summary.removed_files) == (1, 1, 0)
    assert len(list(Path().glob("out/country=*/*"))) == 3


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_killed_job_shows_nothing_and_resumes(output):
    with subprocess.Popen(
        [sys.executable, "-c", STALLING_JOB, output], stdout=subprocess.PIPE
    ) as job:
        try:
            assert job.stdout.readline() == b"stalled\n"
            with pytest.raises(CalmError, match="another job is writing"):
                score_files(MODEL, "in", output)
        finally:
            job.kill()
    assert not Path(output).exists()
    summary = score_files("model.calm", "in", output, keep=["id"])
    assert (summary.resumed_files, summary.rows) == (2, 400)
    assert_scored(output)
    assert not list(Path().rglob(".*"))


def recalibrated():
    logits = MODEL.decision_function(FRAME)
    return MODEL.with_calibrator(
        calm_service.CategoryCalibrator().fit(logits, logits > -1, FRAME["plan"]), "plan"
    )


def refitted():
    return Model(replace(MODEL.terms(), intercept=1.0), MODEL.schema, classes=MODEL.classes)


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(("make", "resumed"), [(churn_model, 2), (refitted, 0), (recalibrated, 0)])
def test_finished_files_are_skipped_unless_the_model_changed(output, make, resumed):
    change_a_file("US", calls="many")
    with pytest.raises(InputError, match=r"in/country=US/0.parquet, row 1: \"calls\""):
        score_files(MODEL, "in", output, keep=["id"])
    change_a_file("US", calls=FRAME["calls"])
    assert score_files(make(), "in", output, keep=["id"]).resumed_files == resumed
    assert_scored(output, make())


def test_a_second_run_scores_only_what_changed_and_keeps_what_was_archived():
    Path("out").mkdir()
    Path("out/_notes").write_text("mine")
    score_files(MODEL, "in", "out", keep=["id"])
    assert score_files(MODEL, "in", "out", keep=["id"]).resumed_files == 3

    change_a_file(calls=9)
    Path("in/country=US/0.parquet").unlink()
    assert score_files(MODEL, "in", "out", keep=["id"]).resumed_files == 1
    assert_scored("out", frame=FRAME.assign(calls=FRAME["calls"].mask(FRAME["country"] == "DE", 9)))

    Path("out/country=NA/0.parquet").write_bytes(b"damaged")
    assert score_files(MODEL, "in", "out", keep=["id"]).resumed_files == 1
    assert score_files(MODEL, "in", "out", keep=["id"], contributions=True).resumed_files == 0
    assert Path("out/_notes").read_text() == "mine"


def test_jobs_on_different_inputs_can_fill_one_folder():
    for day in ("monday", "tuesday"):
        FRAME.to_csv(f"{day}.csv")
        score_files(MODEL, f"{day}.csv", "out/")
    assert sorted(p.name for p in Path("out").iterdir()) == [
        "_SUCCESS",
        "monday.csv",
        "tuesday.csv",
    ]
    assert score_files(MODEL, "monday.csv", "out/").resumed_files == 1


def test_a_kept_column_is_never_changed_to_fit_an_earlier_files_type():
    change_a_file("US", id="007")
    with pytest.raises(InputError, match=r'US/0.parquet: "id" is \w*string here, but was int64'):
        score_files(MODEL, "in", "out.parquet", keep=["id"])
    score_files(MODEL, "in", "out.csv", keep=["id"])
    assert Path("out.csv").read_text().splitlines()[-1].startswith("007,")


@pytest.mark.parametrize("output", OUTPUTS)
def test_what_another_release_finished_is_done_again(output, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(workspace, "_release", lambda: "0.0.1")
        score_files(MODEL, "in", output, keep=["id"])
        change_a_file()
        Path("in/zz.csv").write_text("wrong,columns\n")
        with pytest.raises(InputError, match=r"zz\.csv"):
            score_files(MODEL, "in", output, keep=["id"])
    assert list(Path().rglob("*.done"))
    Path("in/zz.csv").unlink()
    assert score_files(MODEL, "in", output, keep=["id"]).resumed_files == 0
    assert_scored(output)


@pytest.mark.parametrize(("version", "known"), [(1, 2), (3, 0)])
def test_a_manifest_of_the_first_version_is_understood_and_a_later_one_is_not(version, known):
    text = (Path(__file__).parent / "manifest_1.json").read_text()
    manifest = json.loads(text.replace("/tmp/job", str(Path.cwd()))) | {"version": version}
    for name, entry in manifest["files"].items():
        (path := Path("out", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(entry["state"][0]))
        os.utime(path, ns=(0, entry["state"][1]))
    manifest["files"]["monday.csv"]["origin"] = "s3://key:hunter2@bucket/monday.csv"
    Path("out/_SUCCESS").write_text(json.dumps(manifest))

    assert score_files(MODEL, "in", "out").other_files == known
    assert len(pd.read_parquet("out/country=DE/0.parquet")) == sum(FRAME["country"] == "DE")
    assert Path("out/country=FR/0.parquet").exists() and Path("out/monday.csv").exists()
    after = Path("out/_SUCCESS").read_text()
    assert "hunter2" not in after and after.count('"rows": 2,') == known


def test_a_kept_column_gets_a_type_that_holds_every_files_values():
    change_a_file("DE", id=None)
    change_a_file("NA", id=np.int8(1))
    change_a_file("US", id=2**60 + 1)
    score_files(MODEL, "in", "out.parquet", keep=["id"])
    assert pq.read_table("out.parquet")["id"].unique().to_pylist() == [None, 1, 2**60 + 1]


@pytest.mark.parametrize("output", OUTPUTS)
def test_rejects_of_resumed_files_are_not_lost(output):
    change_a_file(calls="many")
    Path("in/zz.csv").write_text("wrong,columns\n")
    with pytest.raises(InputError, match=r"zz\.csv"):
        score_files(MODEL, "in", output, keep=["id"], rejects="bad.parquet")
    assert not Path("bad.parquet").exists()
    Path("in/zz.csv").unlink()
    for resumed in (3, 2 if output == "out" else 0):
        summary = score_files(MODEL, "in", output, keep=["id"], rejects="bad.parquet")
        ids = [*map(int, pd.read_parquet("bad.parquet")["id"]), *pd.read_parquet(output)["id"]]
        assert (ids, summary.rows + summary.rejected) == (list(range(400)), 400)
        assert summary.resumed_files == resumed


def test_two_inputs_cannot_share_an_output():
    FRAME.to_csv("in/country=DE/0.csv")
    with pytest.raises(InputError, match="would both be written to"):
        score_files(MODEL, "in", "out", output_format="jsonl")


@pytest.mark.parametrize("output", ["out", "out.csv", "out.csv.gz", "out.parquet", "out.arrow"])
def test_running_out_of_room_is_one_line_and_leaves_nothing(output, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # The limit would cut that short too.
    source = "in" if output == "out" else "in/country=DE/0.parquet"
    FRAME.to_parquet("in/country=DE/0.parquet")
    calm = ["prlimit", "--fsize=500", sys.executable, "-m", "calm_service"]
    done = subprocess.run(
        [*calm, "score", "model.calm", source, "-o", output], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (
        1,
        f"error: {output} cannot be written: File too large\n",
    )
    assert sorted(path.name for path in Path().iterdir()) == ["in", "model.calm"]
