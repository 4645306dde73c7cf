import re
from pathlib import Path

import typer

from calm_service.cli.commands.serve import app

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_manifests_set_only_variables_that_the_worker_reads():
    known = {parameter.envvar for parameter in typer.main.get_command(app).params}
    for name in ("Dockerfile", "kubernetes.yaml"):
        used = set(re.findall(r"CALM_\w+", (DEPLOY / name).read_text()))
        assert used and used <= known | {"CALM_THREADS"}
