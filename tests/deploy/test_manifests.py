import re
import urllib.request
from pathlib import Path

import typer
import yaml

from calm_service import Client
from calm_service.cli.commands.serve import app
from tests.models import churn_model, churn_table
from tests.workers import start_worker

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_the_manifests_set_only_variables_that_the_worker_reads():
    known = {parameter.envvar for parameter in typer.main.get_command(app).params}
    for name in ("Dockerfile", "kubernetes.yaml", "kserve.yaml"):
        used = set(re.findall(r"CALM_\w+", (DEPLOY / name).read_text()))
        assert used and used <= known


def test_the_serving_runtimes_arguments_serve_a_folder_as_kserve_fills_it(tmp_path):
    churn_model().save(tmp_path / "model.calm")
    runtime = yaml.safe_load((DEPLOY / "kserve.yaml").read_text())
    (container,) = runtime["spec"]["containers"]
    filled = {"{{.Name}}": "risk", "/mnt/models": str(tmp_path), "0.0.0.0:8080": "127.0.0.1:0"}
    arguments = [
        re.sub("|".join(map(re.escape, filled)), lambda found: filled[found[0]], argument)
        for argument in container["args"]
    ]
    with start_worker(*arguments) as worker, Client(worker.address) as client:
        assert len(client.score_batch("risk", churn_table(3))) == 3
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for probe in ("readinessProbe", "livenessProbe"):
            url = f"http://{worker.address}{container[probe]['httpGet']['path']}"
            with opener.open(url, timeout=60) as response:
                assert response.status == 200
