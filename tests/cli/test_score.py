import io
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

from calm_service import CalmError, CategoryCalibrator, Client, StreamingCalibrator
from calm_service.offline.scorer import Scorer
from calm_service.scoring.scores import Options
from tests.models import churn_model, churn_table
from tests.worker.test_security import issue
from tests.workers import start_worker, wait_until

FRAME = churn_table(3000).assign(id=[f"{i:05}" for i in range(3000)]).astype({"minutes": object})
FRAME.loc[5, "minutes"], FRAME.loc[6, "plan"] = None, "gold"
TOKEN = "a-token-for-this-test"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("score")
    churn_model().save(folder / "churn.calm")
    FRAME.to_csv(folder / "in.csv", index=False)
    FRAME.assign(calls=FRAME["calls"].astype(str).mask(FRAME.index == 16, "lots")).to_csv(
        folder / "bad.csv", index=False
    )
    return folder


@pytest.fixture(scope="module")
def worker(folder):
    (folder / "tokens").write_text(f"{TOKEN} score\n")
    (folder / "token").write_text(TOKEN + "\n")
    with start_worker(folder / "churn.calm", "--tokens-file", folder / "tokens") as worker:
        yield worker


def test_standard_input_is_scored_to_standard_output_with_a_summary(run_calm, folder):
    text = FRAME.to_csv(index=False, sep=";", decimal=",", header=False)
    names = ",".join(FRAME)
    done = run_calm(
        "score", folder / "churn.calm", "-", "--keep", "id", "--names", names, input=text
    )
    out = pd.read_csv(io.StringIO(done.stdout), dtype=str)
    assert list(out) == ["id", "prediction", "score", "probability", "flags"]
    assert out["id"].tolist() == FRAME["id"].tolist()
    assert np.array_equal(list(map(float, out["score"])), churn_model().score_batch(FRAME).score)
    first, *rest = done.stderr.splitlines()
    assert first.startswith("scored 3,000 rows in ") and first.endswith(" rows/s)")
    assert rest == ['missing values: 1 in "minutes"', 'unseen levels: 1 in "plan"']


def test_several_inputs_are_scored_in_the_order_given(run_calm, folder, tmp_path):
    FRAME[:2].to_csv(tmp_path / "b.csv")
    FRAME[2:3].to_csv(tmp_path / "a.csv")
    done = run_calm(
        "score", folder / "churn.calm", tmp_path / "b.csv", tmp_path / "a.csv", "--keep", "id"
    )
    assert [line[:5] for line in done.stdout.splitlines()[1:]] == ["00000", "00001", "00002"]


def test_the_summary_names_what_was_passed_over_and_what_was_kept(run_calm, folder, tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("a.csv", "b.csv", "c.csv", "d.csv.part"):
        FRAME[:2].to_csv(tmp_path / "in" / name)
    command = ("score", folder / "churn.calm", "in", "-o", "out")
    run_calm(*command, cwd=tmp_path)
    (tmp_path / "in/b.csv").write_text("")
    (tmp_path / "in/c.csv").unlink()
    kept = "still in the folder and perhaps of another model or options"
    assert run_calm(*command, cwd=tmp_path).stderr.splitlines()[2:6] == [
        "files passed over as unfinished or a backup: 1 (in/d.csv.part)",
        "files passed over as empty: 1 (in/b.csv)",
        f"results of inputs that are now empty, {kept}: 1 (b.csv)",
        f"results of other or archived inputs, {kept}: 1 (c.csv)",
    ]


@pytest.mark.parametrize(
    ("flags", "needed"), [(["--direction", "up"], "--reasons"), (["--tls"], "--remote")]
)
def test_a_flag_that_would_do_nothing_is_refused(run_calm, folder, flags, needed):
    done = run_calm("score", folder / "churn.calm", folder / "in.csv", *flags)
    assert (done.returncode, done.stdout, done.stderr.split()[-1]) == (1, "", needed)


def test_a_bad_row_is_one_line_here_and_on_a_worker(run_calm, folder, worker):
    remote = ["--remote", worker.address, "--token-file", folder / "token"]
    for flags in ([], remote):
        done = run_calm("score", folder / "churn.calm", folder / "bad.csv", *flags)
        message = f'error: {folder}/bad.csv, row 17: "calls" needs a number, but is "lots"\n'
        assert (done.returncode, done.stderr) == (1, message)


@pytest.mark.parametrize("strict", [[], ["--strict"]])
def test_a_worker_gives_the_same_files_byte_for_byte(run_calm, folder, worker, tmp_path, strict):
    def job(name, model, *flags):
        out, bad = tmp_path / f"{name}.parquet", tmp_path / f"{name}.csv"
        flags += ("--keep", "id", "--contributions", "--reasons", 2, "--direction", "down", *strict)
        done = run_calm("score", model, folder / "bad.csv", "-o", out, "--rejects", bad, *flags)
        assert f"rows rejected: {3 if strict else 1}\n" in done.stderr
        return out.read_bytes(), bad.read_bytes()

    remote = job("there", "churn", "--remote", worker.address, "--token-file", folder / "token")
    assert remote == job("here", folder / "churn.calm")


def test_a_worker_refuses_a_job_without_its_token(run_calm, folder, worker):
    done = run_calm("score", "churn", folder / "in.csv", "--remote", worker.address)
    assert (done.returncode, done.stdout) == (1, "")
    assert "token" in done.stderr and "Traceback" not in done.stderr


def test_a_worker_is_reached_over_mutual_tls(run_calm, folder, tmp_path):
    authority = issue(tmp_path, "ca")
    for name in ("server", "client"):
        issue(tmp_path, name, authority)
    server = ["--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"]
    client = ["--cert", tmp_path / "client.pem", "--key", tmp_path / "client.key"]
    ca = tmp_path / "ca.pem"
    with start_worker(folder / "churn.calm", *server, "--tls-client-ca", ca) as worker:
        remote = ["--remote", worker.address, "--ca", ca, *client]
        done = run_calm("score", "churn", folder / "in.csv", *remote)
    assert (done.returncode, done.stdout.count("\n")) == (0, 3001)


def test_a_terminal_gets_a_progress_bar(folder, tmp_path):
    ours, theirs = pty.openpty()
    command = ["score", folder / "churn.calm", folder / "in.csv", "-o", tmp_path / "out.csv"]
    shown = b""
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen([sys.executable, "-m", "calm_service", *command], stderr=theirs, env=env):
        os.close(theirs)
        with suppress(OSError):  # The end of a terminal is an error on Linux.
            while data := os.read(ours, 4096):
                shown += data
    os.close(ours)
    assert b"Scoring" in shown and b"100%" in shown and b"scored 3,000 rows" in shown


def test_a_small_job_imports_nothing_heavy(run_calm, folder):
    env = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = run_calm("score", folder / "churn.calm", folder / "in.csv", "--keep", "id", env=env)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow.csv" in imported and done.returncode == 0
    assert not imported & {"pandas", "grpc", "rich", "pyarrow.fs", "pyarrow.parquet"}


def test_a_file_that_is_not_the_served_model_is_refused(run_calm, folder, worker, tmp_path):
    churn_model().with_calibrator(StreamingCalibrator()).save(other := tmp_path / "churn.calm")
    remote = ["--remote", worker.address, "--token-file", folder / "token"]
    done = run_calm("score", other, folder / "in.csv", *remote)
    assert done.returncode == 1 and "is not what the worker serves" in done.stderr


def test_a_remote_job_stops_when_only_the_calibrator_is_replaced(tmp_path):
    churn_model().save(path := tmp_path / "churn.calm")
    with start_worker(path) as served, Client(served.address) as client:
        scorer, before = Scorer.remote(client, "churn", Options()), client.describe("churn")
        churn_model().with_calibrator(CategoryCalibrator().fit([-2, 2], [0, 1])).save(path)
        wait_until(lambda: client.describe("churn").checksum != before.checksum)
        with pytest.raises(CalmError, match="changed during the job"):
            scorer.score(churn_table(3))
