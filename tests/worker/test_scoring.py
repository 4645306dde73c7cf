"""The protocol as a client in another language sees it: through protobuf's own library."""

import json
import shutil
import subprocess

import grpc
import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import json_format
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_model, churn_table, rides_model
from tests.workers import arrow_bytes, score_stub, stream_stub

JSON = {
    "model": "churn",
    "id": "first",
    "contributions": True,
    "reasons": 2,
    "direction": "DIRECTION_DOWN",
    "columns": [
        {"name": "plan", "texts": ["007", "gold", "basic"]},
        {"name": "minutes", "numbers": [260.5, "NaN", 100]},
        {"name": "calls", "integers": [4, 0, 1], "nulls": [2]},
        {"name": "country", "texts": ["NA", "DE", "ignored"], "nulls": [2]},
        {"name": "new", "booleans": [True, False, True]},
    ],
}
SAME = {
    "plan": ["007", "gold", "basic"],
    "minutes": [260.5, None, 100],
    "calls": [4, 0, None],
    "country": ["NA", "DE", None],
}


def request(**changes):
    return json_format.ParseDict(JSON | changes, pb.ScoreRequest())


def assert_answers_the_json(reply):
    local = churn_model().score_batch(SAME, contributions=True, reasons=2, direction="down")
    assert (reply.id, reply.rows, reply.version, reply.digest) == ("first", 3, 1, local.digest)
    assert reply.score == local.score.tolist()
    assert reply.probability == local.probability.tolist()
    assert [reply.classes[i].text for i in reply.class_index] == local.prediction.tolist()
    assert reply.flags == [0, 3, 1]
    assert reply.contributions == local.contributions.T.ravel().tolist()
    assert reply.reason_features == local.reasons.feature.T.ravel().tolist()
    assert reply.reason_regions == local.reasons.region.T.ravel().tolist()
    assert reply.reason_amounts == local.reasons.amount.T.ravel().tolist()
    assert {c.feature: c.count for c in reply.missing} == {"minutes": 1, "calls": 1, "country": 1}
    assert {c.feature: c.count for c in reply.unseen} == {"plan": 1}


def test_plain_columns_get_every_field_of_scores(plain_channel):
    assert_answers_the_json(score_stub(plain_channel)(request()))


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
@pytest.mark.parametrize("method", ["Score", "ScoreStream"])
def test_grpcurl_scores_json_by_reflection(plain_worker, method):
    command = ["grpcurl", "-plaintext", "-d", json.dumps(JSON), plain_worker.address]
    output = subprocess.check_output([*command, f"calm.v1.Scoring/{method}"])
    assert_answers_the_json(json_format.Parse(output, pb.ScoreResponse()))


def test_a_width_matches_columns_by_position(plain_channel):
    values = [{"integers": [8]}, {"numbers": [0.2]}, {"booleans": [True]}, {"texts": ["2.0"]}]
    message = request(model="rides", width=5, columns=[*values, {"texts": ["mist"]}])
    expected = rides_model().decision_function([[8, 0.2, True, 2, "mist"]])
    assert score_stub(plain_channel)(message).score == expected.tolist()


def test_a_request_and_a_reply_over_4_mib_pass_in_one_message(plain_channel):
    table = pa.table(churn_table(200_000))
    table = table.append_column("ignored", pa.array([[{"a": 1}]] * len(table)))
    message = pb.ScoreRequest(model="churn", arrow=arrow_bytes(table), contributions=True)
    reply = score_stub(plain_channel)(message)
    assert min(message.ByteSize(), reply.ByteSize()) > 4 << 20
    assert np.array_equal(reply.score, churn_model().decision_function(table))


def test_a_batch_need_not_be_the_first_field_of_its_message(plain_channel):
    parts = pb.ScoreRequest(model="churn"), pb.ScoreRequest(arrow=arrow_bytes(pa.table(SAME)))
    assert score_stub(plain_channel)(b"".join(p.SerializeToString() for p in parts)).rows == 3


BAD = {
    "not a valid calm.v1.ScoreRequest": b"\xff\xff",
    "needs just one of": request(columns=[]),
    "just one of columns": request(arrow="AAAA"),
    '"b" has 1 values, but "a" has 0': request(
        columns=[{"name": "a"}, {"name": "b", "texts": [""]}]
    ),
    "more than one type": request(columns=[{"texts": ["a"], "numbers": [1]}]),
    'there is no column "minutes"': request(columns=JSON["columns"][2:]),
    "null at row 3": request(columns=[JSON["columns"][0] | {"nulls": [3]}, *JSON["columns"][1:]]),
    "takes 4 columns, but the batch has 5": request(width=5),
    "direction 9": request(direction=9),
    'row 1: "minutes" is missing': request(strict=True),
    "not whole rows": pb.ScoreRequest(model="churn", width=4, float64_rows=bytes(33)),
    "not an Arrow IPC stream": pb.ScoreRequest(model="churn", arrow=b"minutes,calls\n"),
    "damaged": pb.ScoreRequest(model="churn", arrow=arrow_bytes(pa.table(SAME))[:-30]),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_malformed_request_gets_a_status_that_names_the_cause(plain_channel, cause):
    with pytest.raises(grpc.RpcError) as raised:
        score_stub(plain_channel)(BAD[cause])
    assert raised.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert cause in raised.value.details()


def test_a_stream_answers_in_order_and_outlives_bad_batches(plain_channel):
    requests = [request(id="a", strict=True), b"\xff", request(id="c", version=7), request()]
    strict, garbled, absent, good = stream_stub(plain_channel)(iter(requests))
    assert (strict.id, strict.error.code, strict.error.row) == ("a", 3, 1)
    assert strict.error.column == "minutes"
    assert (garbled.error.code, absent.id, absent.error.code) == (3, "c", 5)
    assert_answers_the_json(good)


def test_health_and_reflection_are_the_standard_ones(plain_channel):
    check = health_pb2_grpc.HealthStub(plain_channel).Check
    for service in ("", "calm.v1.Scoring"):
        status = check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    database = ProtoReflectionDescriptorDatabase(plain_channel)
    assert {"calm.v1.Scoring", "grpc.health.v1.Health"} <= set(database.get_services())
    assert database.FindFileContainingSymbol("calm.v1.Scoring").name == "calm/v1/scoring.proto"
