"""Calibrated models of counts and of many classes, by every road into one worker."""

import asyncio
from dataclasses import replace

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tritonclient.grpc as triton
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

from calm_service import AsyncClient, CalmError, Client, Model, score_files
from calm_service.cli.commands import replay, route
from calm_service.generated import scoring_pb2 as pb
from calm_service.offline.scorer import Scorer
from calm_service.scoring.scores import Options
from tests.http_calls import call
from tests.targets import calibrated_models, claims_model, plans_model, targets_table
from tests.workers import (
    arrow_bytes,
    assert_same_scores,
    score_stub,
    start_worker,
    stream_stub,
    wait_until,
)

NAMES = ("claims", "plans", "exams", "yes_or_no")
EVERYTHING = {"contributions": True, "term_values": True, "reasons": 2}
X = targets_table(30, seed=1)
X.loc[0, "segment"], X.loc[1, "years"], X.loc[2, "minutes"] = "public", 0, np.nan
SHADOWS = {"claims": claims_model, "plans": plans_model}


def run(command, *arguments):
    return CliRunner().invoke(command.app, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Version 2 of each model is live, and the uncalibrated version 1 of some is its shadow."""
    folder = tmp_path_factory.mktemp("targets")
    for name, model in calibrated_models().items():
        (versions := folder / "models" / name).mkdir(parents=True)
        model.save(versions / "2.calm")
        if name in SHADOWS:
            SHADOWS[name]().save(versions / "1.calm")
            run(route, versions, "--live", 2, "--shadow", 1)
    return folder


@pytest.fixture(scope="module")
def worker(folder):
    with start_worker(folder / "models", "--decision-log", folder / "log") as worker:
        yield worker


@pytest.fixture(scope="module")
def client(worker):
    with Client(worker.address) as client:
        yield client


@pytest.mark.parametrize("name", NAMES)
def test_both_clients_get_what_the_model_gives_in_process(worker, client, name):
    async def streamed():
        async with AsyncClient(worker.address) as client:
            return [scores async for scores in client.score_stream(name, [X, X], **EVERYTHING)]

    expected = calibrated_models()[name].score_batch(X, **EVERYTHING)
    for scores in (client.score_batch(name, X, **EVERYTHING), *asyncio.run(streamed())):
        assert_same_scores(scores, expected)


@pytest.mark.parametrize("name", NAMES)
def test_the_inference_protocol_gives_the_same_over_grpc_and_http(worker, name):
    model, tensors, inputs = calibrated_models()[name], [], []
    for column in model.input_names:
        is_text = not pd.api.types.is_numeric_dtype(X[column])
        kind, values = ("BYTES", object) if is_text else ("FP64", float)
        values = X[column].to_numpy(values)
        tensors.append(triton.InferInput(column, [30], kind).set_data_from_numpy(values))
        inputs.append({"name": column, "shape": [30], "datatype": kind, "data": values.tolist()})
    with triton.InferenceServerClient(worker.address) as theirs:
        result = theirs.infer(name, tensors)
    outputs = call(worker, f"/v2/models/{name}/infer", {"inputs": inputs}).json()["outputs"]
    by_http = {each["name"]: np.reshape(each["data"], each["shape"]) for each in outputs}
    expected = model.score_batch(X)
    for output in ("prediction", "score", *(["probability"] if model.classes else [])):
        wanted = getattr(expected, output)
        assert_array_equal(result.as_numpy(output).astype(wanted.dtype), wanted, strict=True)
        assert by_http[output].tolist() == wanted.tolist()


@pytest.mark.parametrize("name", NAMES)
def test_records_have_the_calibrated_prediction_and_a_log_links_factors(worker, name):
    model, body = calibrated_models()[name], {"rows": X.to_dict("records"), "reasons": 1}
    rows = call(worker, f"/v1/models/{name}/score", body).json()["rows"]
    expected = model.score_batch(X)
    assert [row["prediction"] for row in rows] == expected.prediction.tolist()
    reasons = pd.DataFrame([reason for row in rows for reason in row["reasons"]])
    if model.classes:
        probabilities = pd.DataFrame([row["probability"] for row in rows])
        assert_array_equal(probabilities[list(model.classes)], expected.probability)
        assert "factor" not in reasons
    else:
        assert_allclose(reasons.factor, np.exp(reasons.amount), rtol=1e-15)


@pytest.mark.parametrize("name", NAMES)
def test_a_client_of_release_1_gets_an_error_and_no_score(worker, name):
    """That release sends no edition, and takes a regressor's score for its prediction."""
    request = pb.ScoreRequest(model=name, arrow=arrow_bytes(pa.table(X)))
    with grpc.insecure_channel(worker.address) as channel:
        with pytest.raises(grpc.RpcError, match="would misread: upgrade calm-service"):
            score_stub(channel)(request)
        (reply,) = stream_stub(channel)(iter([request]))
    assert "would misread" in reply.error.message and not reply.score


@pytest.mark.parametrize(
    ("name", "faults"),
    [("claims", {"years": -1, "base": None}), ("plans", {}), ("exams", {"A": None, "D": None})],
)
def test_a_remote_job_writes_and_rejects_what_a_local_one_does(client, tmp_path, name, faults):
    rows = X.copy()
    for row, (column, value) in enumerate(faults.items(), 5):
        rows.loc[row, column] = value
    rows.to_csv(tmp_path / "in.csv", index=False)
    for where, model, asked in (("here", calibrated_models()[name], None), ("there", name, client)):
        files = {"output": tmp_path / f"{where}.csv", "rejects": tmp_path / f"{where}_bad.csv"}
        done = score_files(model, tmp_path / "in.csv", **files, reasons=1, client=asked)
        assert done.rejected_by == dict.fromkeys(faults, 1)
    for file in ("{}.csv", "{}_bad.csv"):
        here, there = ((tmp_path / file.format(where)).read_text() for where in ("here", "there"))
        assert here == there
    out = pd.read_csv(tmp_path / "here.csv")
    assert ("reason_1_factor" in out) == (name == "claims")
    if name == "claims":
        assert_allclose(out.reason_1_factor, np.exp(out.reason_1_amount))


def test_a_remote_job_stops_if_the_factors_change_under_it(client):
    scorer, described = Scorer.remote(client, "claims", Options()), client.describe("claims")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Client, "describe", lambda *_, **__: replace(described, checksum="another"))
        with pytest.raises(CalmError, match="changed during the job"):
            scorer.score(pa.table(X))


@pytest.mark.parametrize("name", NAMES)
def test_the_log_holds_the_calibrated_decisions_and_a_replay_confirms_them(client, folder, name):
    def logged():
        tables = [pq.read_table(path) for path in (folder / "log" / name).rglob("*.parquet")]
        rows = [row for table in tables for row in table.to_pylist() if row["calm_id"]]
        return len(rows) == 30 and rows

    scores = client.score_batch(name, X.assign(ref=range(30)), id_column="ref", reasons=2)
    rows = wait_until(logged)
    assert [row["calm_prediction"] for row in rows] == scores.prediction.tolist()
    if scores.probability is not None:
        assert [row["calm_probability"] for row in rows] == scores.probability.tolist()
    assert "decisions confirmed bit for bit" in run(replay, folder / "log" / name)
    if name in SHADOWS:
        other = folder / "models" / name / "1.calm"
        assert "would have moved by 0." in run(replay, folder / "log" / name, "--model", other)


@pytest.mark.parametrize("name", SHADOWS)
def test_a_shadow_is_compared_on_predictions_or_probabilities(worker, client, name):
    client.score_batch(name, X)
    live, shadow = (model.score_batch(X) for model in (calibrated_models()[name], SHADOWS[name]()))
    part = "prediction" if name == "claims" else "probability"
    gap = np.abs(getattr(live, part) - getattr(shadow, part)).mean()
    measured = wait_until(lambda: worker.metric("calm_route_difference", model=name))
    assert measured == pytest.approx(gap, rel=0.3)


def test_a_route_cannot_mix_links(tmp_path):
    claims = claims_model()
    claims.save(tmp_path / "1.calm")
    Model(replace(claims.terms(), link="identity"), claims.schema).save(tmp_path / "2.calm")
    with pytest.raises(CalmError, match="another link"):
        run(route, tmp_path, "--live", 1, "--canary", 2, "--share", 0.1)


@pytest.mark.parametrize("name", ["claims", "plans"])
def test_feedback_says_that_it_is_for_two_classes(client, name):
    digest = calibrated_models()[name].digest
    with pytest.raises(CalmError, match="two classes"):
        client.feedback(name, digest=digest, ids=["a"], logits=[0.1], labels=[3])
    with pytest.raises(CalmError, match="two classes"):
        client.feedback(name, ids=["a"], labels=[1])
    with pytest.raises(CalmError, match="two classes"):
        client.feedback(name, digest=digest, ids=["a"], logits=[[0.1, 0.2, 0.3]], labels=[1])
