import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tests.workers import start_worker


def test_a_watcher_hears_of_the_stop_though_another_has_left(models):
    with (
        start_worker(models, "--drain-delay-seconds", 600) as worker,
        grpc.insecure_channel(worker.address) as channel,
    ):
        health, request = HealthStub(channel), HealthCheckRequest(service="calm.v1.Scoring")
        try:
            leaving, staying = health.Watch(request), health.Watch(request, timeout=60)
            assert next(leaving).status == next(staying).status == HealthCheckResponse.SERVING
            leaving.cancel()
            assert health.Check(request).status == HealthCheckResponse.SERVING
            worker.process.terminate()
            assert next(staying).status == HealthCheckResponse.NOT_SERVING
            assert next(health.Watch(request)).status == HealthCheckResponse.NOT_SERVING
            assert health.Check(request).status == HealthCheckResponse.NOT_SERVING
        finally:
            worker.process.kill()


def test_an_unknown_service_is_answered_as_the_protocol_says(plain_channel):
    health, request = HealthStub(plain_channel), HealthCheckRequest(service="absent")
    assert next(health.Watch(request)).status == HealthCheckResponse.SERVICE_UNKNOWN
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(request)
