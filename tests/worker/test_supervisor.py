import itertools
import os
import signal
import socket
import struct
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from typer.main import get_command
from typer.testing import CliRunner

from calm_service import Client
from calm_service.cli.commands import serve
from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_table
from tests.workers import score_stub, start_worker, stream_stub, wait_until

ONE_ROW = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16))


def serving_pids(worker):
    return {entry["pid"] for entry in worker.logs() if entry["event"] == "model loaded"}


def test_every_flag_has_an_environment_variable():
    for parameter in get_command(serve.app).params:
        if "completion" not in parameter.name:
            assert parameter.envvar == f"CALM_{parameter.name.upper()}"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_port_that_another_worker_has_is_a_clear_error(run_calm, models, plain_worker, workers):
    ended = run_calm("serve", models, "--listen", plain_worker.address, "--workers", workers)
    assert ended.returncode == 1
    assert (
        ended.stderr == f"error: cannot listen on {plain_worker.address}: Address already in use\n"
    )


def test_a_later_grpc_server_cannot_join_the_port_of_one_process(plain_worker):
    with ThreadPoolExecutor(1) as threads, pytest.raises(RuntimeError, match="Failed to bind"):
        grpc.server(threads).add_insecure_port(plain_worker.address)


@pytest.mark.parametrize(
    "flag", ["--max-streams", "--max-rows", "--max-bytes-in-flight", "--grace-seconds"]
)
def test_a_flag_too_large_to_hold_is_refused_by_name(flag):
    ended = CliRunner().invoke(serve.app, ["models", flag, str(1 << 64)])
    assert ended.exit_code == 2 and flag.rpartition("-")[2] in ended.output


def test_a_probe_that_resets_its_connection_leaves_the_log_json(models):
    with start_worker(models) as worker:
        (address,) = (e["address"] for e in worker.logs() if e["event"] == "serving metrics")
        with socket.create_connection(("127.0.0.1", address.split(":")[1])) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        assert worker.http("/live") == "200 OK"
        worker.process.terminate()
        worker.process.wait(60)
        assert worker.logs()[-1]["event"] == "stopped"


def test_a_taken_metrics_port_is_a_clear_error(run_calm, models):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        ended = run_calm("serve", models, "--listen", "127.0.0.1:0", "--metrics-listen", address)
    assert ended.stderr == f"error: cannot listen on {address}: Address already in use\n"


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_whose_model_is_bad_never_becomes_ready(run_calm, tmp_path, workers):
    (tmp_path / "m.calm").write_text("junk")
    ended = run_calm("serve", tmp_path / "m.calm", "--listen", "127.0.0.1:0", "--workers", workers)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.endswith("m.calm cannot be loaded: it is not a .calm file\n")


def test_sigterm_turns_health_off_finishes_what_was_accepted_and_exits_0(models):
    flags = ["--drain-delay-seconds", 2, "--grace-seconds", 200]
    options = [("grpc.max_receive_message_length", -1), ("grpc.http2.bdp_probe", 0)]
    done = threading.Event()
    with (
        start_worker(models, *flags) as worker,
        grpc.insecure_channel(worker.address, options) as channel,
    ):
        assert worker.http("/ready") == "200 OK"
        watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        idle = stream_stub(channel)(iter(done.wait, True))
        large = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16 * 500_000))
        unread = stream_stub(channel)(itertools.chain([large], iter(done.wait, True)))
        wait_until(lambda: worker.metric("calm_rows_total") == 500_000)

        worker.process.terminate()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert score_stub(channel)(ONE_ROW).rows == 1
        with pytest.raises(urllib.error.HTTPError, match="503"):
            worker.http("/ready")
        assert idle.code() == grpc.StatusCode.UNAVAILABLE
        assert next(unread).rows == 500_000
        assert worker.process.wait(60) == 0
        done.set()
        assert {entry["level"] for entry in worker.logs()} == {"info"}


def test_a_client_that_never_reads_cannot_outlast_the_grace_period(models):
    large = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16 * 500_000))
    with (
        start_worker(models, "--grace-seconds", 0.5) as worker,
        grpc.insecure_channel(worker.address) as channel,
    ):
        stalled = stream_stub(channel)(iter([large] * 9))
        wait_until(lambda: worker.metric("calm_rows_total"))
        worker.process.terminate()
        assert worker.process.wait(60) == 0
        stalled.cancel()


def test_processes_share_the_port_and_their_metrics_and_a_dead_one_is_replaced(models):
    def score_on_new_connections():
        for _ in range(20):
            with Client(worker.address) as client:
                client.score_batch("churn", churn_table(3))

    with start_worker(models, "--workers", 2) as worker:
        score_on_new_connections()
        wait_until(lambda: worker.metric("calm_rows_total") == 60)
        os.kill(min(serving_pids(worker)), signal.SIGKILL)
        score_on_new_connections()
        wait_until(lambda: len(serving_pids(worker)) == 3)
        wait_until(lambda: worker.metric("calm_rows_total") == 120)
        assert worker.metric("calm_restarts_total") == 1
        assert worker.metric("calm_model_version", model="churn") == 1
        worker.process.terminate()
        assert worker.process.wait(60) == 0
        assert not any(map(psutil.pid_exists, serving_pids(worker)))


def test_processes_stop_when_their_supervisor_is_killed(models, tmp_path):
    with start_worker(models, "--workers", 2, env={"TMPDIR": str(tmp_path)}) as worker:
        children = [psutil.Process(pid) for pid in serving_pids(worker)]
        worker.process.kill()
        wait_until(lambda: not any(map(is_alive, children)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
