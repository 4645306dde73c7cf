import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.models import churn_model
from tests.workers import start_worker

ROOT = Path(__file__).parents[2]
DEBIAN_REPOSITORY = Path("/usr/share/maven-repo")
TOKEN = "java-0123456789abcdef"

pytestmark = pytest.mark.skipif(
    not (shutil.which("mvn") and shutil.which("grpc_java_plugin")),
    reason="Maven and Debian's gRPC packages for Java are not installed",
)


def test_the_java_client_builds_from_the_protos_and_gets_exact_scores(tmp_path):
    for folder in ("protos", "clients/java"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("target"))
    model = churn_model()
    model.save(tmp_path / "churn.calm")
    (tmp_path / "tokens").write_text(f"{TOKEN} score\n")
    rows = ["260.5,4,basic,NA", "100,many,plus,DE", "210,,007,US"]

    with start_worker(tmp_path / "churn.calm", "--tokens-file", tmp_path / "tokens") as worker:
        maven = ["mvn", "-B", "-q", "-o", "-Pdebian", f"-Dmaven.repo.local={DEBIAN_REPOSITORY}"]
        done = subprocess.run(
            [
                *maven,
                "compile",
                "exec:java",
                f"-Dexec.args={worker.address} churn {' '.join(rows)}",
            ],
            cwd=tmp_path / "clients" / "java",
            env=os.environ | {"CALM_TOKEN": TOKEN},
            capture_output=True,
            text=True,
        )

    assert done.returncode == 0, done.stdout + done.stderr
    assert "inputs minutes,calls,plan,country" in done.stdout
    printed = [line.split(": ") for line in done.stdout.splitlines() if ": " in line]
    calls, results = zip(*printed, strict=True)
    assert calls == (f"unary {rows[0]}", *(f"streamed {row}" for row in rows))
    assert results[2] == '"calls" needs a number, but is "many"'
    expected = model.decision_function([rows[i].split(",") for i in (0, 0, 2)])
    assert [float(results[i]) for i in (0, 1, 3)] == expected.tolist()
