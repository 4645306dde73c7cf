import hashlib
from dataclasses import replace

import numpy as np
import pytest

from calm_service import Client, InputWarning, Model, RemoteError
from tests.http_calls import call
from tests.models import churn_model, churn_table, rides_model
from tests.workers import start_worker, wait_until


def shifted(by):
    model = churn_model()
    terms = replace(model.terms(), intercept=model.intercept + by)
    return Model(terms, model.schema, classes=model.classes)


VERSIONS = {1: churn_model(), 2: shifted(0.5), 3: shifted(-2)}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "models" / "churn").mkdir(parents=True)
    for version, model in VERSIONS.items():
        model.save(folder / f"{version}.calm")
    return folder


def version_of(key, share):
    """As docs/rollouts.md states it."""
    digest = hashlib.sha256(f"churn\0{key}".encode()).digest()
    return 2 if int.from_bytes(digest[:4]) / 2**32 < share else 1


def test_a_route_splits_by_key_and_compares_its_versions(folder, run_calm, tmp_path):
    flags = ["--live", 1, "--canary", 2, "--share", 0.3, "--shadow", 3]
    done = run_calm("route", "churn", "--repository", folder.parent, *flags)
    assert "canary  version 2  30% of requests" in done.stdout, done.stderr
    with (
        start_worker(folder.parent, "--decision-log", tmp_path / "log") as worker,
        Client(worker.address) as client,
    ):
        X = churn_table(300).assign(ref=range(300))
        live = client.score_batch("churn", X, version=1, id_column="ref")
        labels = (np.random.default_rng(0).random(300) < live.probability).astype(int)
        for _ in range(2):
            with pytest.warns(InputWarning, match="teach no calibrator"):
                client.feedback("churn", ids=X.ref, labels=labels)
        wait_until(lambda: worker.metric("calm_route_labels") and worker.metric("calm_drift_rows"))
        assert worker.metric("calm_route_labels") == 300
        for role, version in {"live": 1, "canary": 2, "shadow": 3}.items():
            scores = VERSIONS[version].score_batch(X)
            loss = -np.log(np.where(labels, scores.probability, 1 - scores.probability)).mean()
            gap = np.abs(scores.probability - live.probability).mean()
            changed = (scores.prediction != live.prediction).mean()
            for name, expected in {
                "log_loss": loss,
                "difference": gap,
                "disagreement": changed,
            }.items():
                found = worker.metric(f"calm_route_{name}", role=role, version=str(version))
                assert found == pytest.approx(expected)

        record = X.iloc[0].to_dict()
        tensors = [
            {"name": k, "shape": [1], "datatype": "BYTES", "data": [str(v)]}
            for k, v in record.items()
        ]
        for key in range(40):
            records = {"rows": [record], "routing_key": key}
            infer = {"inputs": tensors, "parameters": {"routing_key": str(key)}}
            assert {
                client.score_batch("churn", X[:1], routing_key=key).version,
                int(call(worker, "/v1/models/churn/score", records).json()["version"]),
                int(call(worker, "/v2/models/churn/infer", infer).json()["model_version"]),
            } == {version_of(key, 0.3)}
        drawn = [scores.version for scores in client.score_stream("churn", [X[:1]] * 400)]
        assert set(drawn) == {1, 2} and 70 < drawn.count(2) < 170
        assert client.describe("churn").version == 1


def test_a_bad_route_keeps_the_last_good_one_and_never_makes_the_shadow_live(folder):
    route, X = folder / "route.json", churn_table(1)
    route.write_text("{")
    (folder.parent / "rides.calm").write_bytes(rides_model().to_bytes())
    with (
        start_worker(folder.parent, "--poll-seconds", "0.05") as worker,
        Client(worker.address, retries=0) as client,
    ):
        with pytest.raises(RemoteError, match="is not a JSON object"):
            client.score_batch("churn", X)
        route.write_text('{"live": 1, "canary": 9, "share": 1, "shadow": 3}')
        wait_until(lambda: client.list_models()[0].ready)
        assert client.score_batch("churn", X).version == 1
        wait_until(lambda: worker.metric("calm_route_problems", model="churn"))
        route.write_text('{"live": 8}')
        wait_until(lambda: any("version 8" in line.get("problem", "") for line in worker.logs()))
        assert client.score_batch("churn", X).version == 1
        route.unlink()
        wait_until(lambda: client.score_batch("churn", X).version == 3)


def test_calm_route_refuses_a_version_that_could_misread_the_live_ones_requests(folder, run_calm):
    model = churn_model()
    schema = [model.schema[1], model.schema[0], *model.schema[2:]]
    Model(model.terms(), schema, classes=model.classes).save(folder / "4.calm")
    for flags, words in [
        (["--live", 1, "--canary", 4, "--share", 0.1], "the live one's inputs, in order"),
        (["--live", 7], "no usable version 7"),
        (["--live", 1, "--canary", 2, "--share", 10], "from 0 to 1"),
    ]:
        assert words in run_calm("route", folder, *flags).stderr
    assert not (folder / "route.json").exists()


def test_a_routes_live_version_outlasts_its_file_until_another_is_named(folder, run_calm):
    (folder / "route.json").write_text('{"live": 2}')
    X = churn_table(1)
    with (
        start_worker(folder.parent, "--poll-seconds", "0.05") as worker,
        Client(worker.address, retries=0) as client,
    ):
        (folder / "2.calm").unlink()
        wait_until(lambda: worker.metric("calm_model_problems", model="churn"))
        assert "has no version 2 to be live" in run_calm("route", folder).stderr
        assert client.score_batch("churn", X).version == 2
        assert [line["event"] for line in worker.logs()].count("model kept") == 1
        run_calm("route", folder, "--live", 1)
        wait_until(lambda: [status.version for status in client.list_models()] == [1, 3])
        assert client.score_batch("churn", X).version == 1


def test_a_file_beside_the_models_folder_is_routed_as_version_1(folder, run_calm):
    (folder / "1.calm").rename(folder.with_suffix(".calm"))
    done = run_calm("route", folder, "--live", 1)
    assert (done.returncode, done.stderr) == (0, "")
    with start_worker(folder.parent) as worker, Client(worker.address) as client:
        assert client.score_batch("churn", churn_table(1)).version == 1


def test_serving_one_models_folder_as_a_repository_is_warned_of(folder):
    with start_worker(folder) as worker:
        assert sum("--model-name" in line.get("problem", "") for line in worker.logs()) == 1
