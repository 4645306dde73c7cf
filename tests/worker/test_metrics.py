import queue
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from calm_service import Client, InputError, RemoteError
from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_table, rides_table
from tests.workers import score_stub, start_worker


def test_metrics_count_what_was_scored_and_take_no_label_from_a_request(models):
    with start_worker(models) as worker, Client(worker.address) as client:
        X = churn_table(100)
        X.loc[:4, "minutes"], X.loc[:6, "plan"] = np.nan, "invented"
        chances = client.score_batch("churn", X).probability
        rides = np.concatenate(
            [s.score for s in client.score_stream("rides", [rides_table(20_000)])]
        )
        with pytest.raises(RemoteError):
            client.describe("invented")
        with pytest.raises(InputError):
            client.score_batch("churn", X, strict=True)

        assert worker.metric("calm_rows_total", model="churn") == 100
        assert worker.metric("calm_batches_total") == worker.metric("calm_batch_seconds_count") == 2
        assert 0 < worker.metric("calm_batch_seconds_sum") < 60
        assert worker.metric("calm_missing_values_total", model="churn", feature="minutes") == 5
        assert worker.metric("calm_unseen_values_total", model="churn", feature="plan") == 7
        for code in ("NOT_FOUND", "INVALID_ARGUMENT"):
            assert worker.metric("calm_errors_total", code=code) == 1
        assert worker.metric("calm_probability_bucket", le="0.3") == (chances <= 0.3).sum()
        assert worker.metric("calm_probability_sum") == pytest.approx(chances.sum())
        assert worker.metric("calm_score_bucket", le="+Inf") == 20_000
        assert worker.metric("calm_score_count") == 20_000
        assert worker.metric("calm_score_sum") == pytest.approx(rides.sum(), rel=0.2)
        share = worker.metric("calm_score_bucket", le="200.0") / 20_000
        assert share == pytest.approx((rides <= 200).mean(), abs=0.15)
        assert "invented" not in worker.http("/metrics")


def test_each_request_is_a_span_under_the_callers_and_holds_no_value(models):
    spans = queue.SimpleQueue()

    class Collector(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            for span in request.resource_spans[0].scope_spans[0].spans:
                spans.put(span)
            return trace_service_pb2.ExportTraceServiceResponse()

    collector = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Collector(), collector)
    endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
    collector.start()
    parent = [("traceparent", f"00-{'ab' * 16}-{'cd' * 8}-01")]
    with (
        start_worker(models, "--otlp-endpoint", endpoint) as worker,
        grpc.insecure_channel(worker.address) as channel,
    ):
        good = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16))
        score_stub(channel)(good, metadata=parent)
        bad = pb.ScoreRequest(model="churn", width=4, columns=[{"texts": ["private"]}] * 4)
        with pytest.raises(grpc.RpcError, match="private"):
            score_stub(channel)(bad)
    scored, refused = spans.get(timeout=60), spans.get(timeout=60)
    collector.stop(None)
    assert scored.name == "calm.v1.Scoring/Score"
    assert (scored.trace_id.hex(), scored.parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert refused.status.code == refused.status.STATUS_CODE_ERROR
    assert {a.key: a.value.string_value for a in refused.attributes} == {
        "rpc.system.name": "grpc",
        "rpc.method": "calm.v1.Scoring/Score",
        "rpc.response.status_code": "INVALID_ARGUMENT",
        "error.type": "INVALID_ARGUMENT",
    }
    assert scored.start_time_unix_nano < scored.end_time_unix_nano <= refused.start_time_unix_nano
    assert "private" not in str(refused)
