"""What a release leaves on disk, kept in `stored/` as it was written. Never write one again.

The fixtures of `.calm` files are in `format/`, those of the feedback store in `feedback/`, and that
of the first manifest in `offline/`.
"""

import json
import os
from pathlib import Path

import pytest

import calm_service as calm
from calm_service.feedback.last_served import LastServed
from calm_service.worker.routes import Route, read_route
from tests.feedback_events import KEY
from tests.models import churn_model, churn_table

STORED = Path(__file__).parent / "stored"


def test_a_manifest_of_version_2_says_which_file_each_result_is_from(tmp_path):
    text = (STORED / "manifest_2.json").read_text().replace("/tmp/job", str(tmp_path))
    inputs, results = tmp_path / "in", tmp_path / "out"
    for folder in (inputs, results):
        folder.mkdir()
    (results / "_SUCCESS").write_text(text)
    for name, entry in json.loads(text)["files"].items():
        (results / name).write_bytes(bytes(entry["state"][0]))
        os.utime(results / name, ns=(0, entry["state"][1]))
    churn_table(2).to_csv(inputs / "monday.csv")

    summary = calm.score_files(churn_model(), inputs, results, output_format="parquet")
    assert (summary.removed_files, summary.other_files) == (1, 1)
    assert {path.name for path in results.glob("*.*")} == {"monday.parquet", "tuesday.csv"}


def test_a_decision_log_replays_with_the_revision_that_it_holds(run_calm):
    done = run_calm("replay", STORED / "decisions")
    assert done.stdout == "churn, version 1: 3 decisions confirmed bit for bit\n", done.stderr


def test_an_exported_table_imports_as_the_model_that_it_was(run_calm, tmp_path):
    done = run_calm("import", STORED / "card.csv", "-o", tmp_path / "card.calm")
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert calm.load(tmp_path / "card.calm").digest.startswith("9a3185f9172efbc6")


def test_a_route_names_the_same_versions():
    assert read_route(STORED / "route.json") == Route(live=1, canary=2, share=0.1, shadow=3)


def test_the_copy_of_a_served_revision_is_found_and_read(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(STORED))
    revision, calibrator = LastServed("store", KEY).read()
    assert revision == 7
    assert calibrator.transform([0.0, 1.0], ["DE", "FR"]) == pytest.approx([0.692868, 0.862656])
