import itertools
import os
import signal
import socket
import struct
import sys
import threading
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from typer.main import get_command
from typer.testing import CliRunner

from calm_service import Client, RemoteError
from calm_service.cli.commands import serve
from calm_service.generated import scoring_pb2 as pb
from tests.models import churn_model, churn_table
from tests.workers import score_stub, start_worker, stream_stub, wait_until

ONE_ROW = pb.ScoreRequest(model="churn", width=4, float32_rows=bytes(16))


def test_every_flag_has_an_environment_variable():
    for parameter in get_command(serve.app).params:
        if "completion" not in parameter.name:
            assert parameter.envvar == f"CALM_{parameter.name.upper()}"


def test_a_port_that_another_worker_has_is_a_clear_error(run_calm, models, plain_worker):
    ended = run_calm("serve", models, "--listen", plain_worker.address)
    assert ended.returncode == 1
    assert (
        ended.stderr == f"error: cannot listen on {plain_worker.address}: Address already in use\n"
    )


def test_a_later_grpc_server_cannot_join_the_port(plain_worker):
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


def test_a_worker_whose_model_is_bad_never_becomes_ready(run_calm, tmp_path):
    (tmp_path / "m.calm").write_text("junk")
    ended = run_calm("serve", tmp_path / "m.calm", "--listen", "127.0.0.1:0")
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


def test_threads_share_the_connections_and_their_metrics_add_up(models):
    with start_worker(models, "--workers", 3) as worker, ExitStack() as stack:
        clients = [stack.enter_context(Client(worker.address)) for _ in range(6)]
        for client in clients:
            client.score_batch("churn", churn_table(3))
            client.score_batch("churn", churn_table(5000))
        assert clients[0].info().workers == 3
        assert worker.metric("calm_rows_total") == 6 * 5003
        assert worker.metric("calm_model_version", model="churn") == 1
        assert not psutil.Process(worker.process.pid).children()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux pins a process")
def test_by_default_there_is_a_thread_for_each_core_that_the_process_may_use(models):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        with start_worker(models) as worker, Client(worker.address) as client:
            assert client.info().workers == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_a_worker_is_ready_only_while_it_has_a_model_to_serve(tmp_path):
    with start_worker(tmp_path) as worker, grpc.insecure_channel(worker.address) as channel:
        request = health_pb2.HealthCheckRequest()
        watch = health_pb2_grpc.HealthStub(channel).Watch(request, timeout=60)
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING
        with pytest.raises(urllib.error.HTTPError, match="503"):
            worker.http("/ready")
        assert worker.http("/live") == "200 OK"
        churn_model().save(tmp_path / "churn.calm")
        assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
        assert worker.http("/ready") == "200 OK"
        (tmp_path / "churn.calm").unlink()
        assert next(watch).status == health_pb2.HealthCheckResponse.NOT_SERVING


HOLD_THE_GIL = """
import ctypes, pathlib, signal

def hold(*_):
    pathlib.Path(__file__).with_name("stuck").touch()
    while True:
        ctypes.PyDLL(None).sleep(1000)

signal.signal(signal.SIGUSR1, hold)
"""


def test_a_stuck_interpreter_delays_nothing_that_scoring_needs(models, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(HOLD_THE_GIL)
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    with (
        start_worker(models, env={"PYTHONPATH": path, "TMPDIR": str(tmp_path)}) as worker,
        Client(worker.address, retries=0) as client,
    ):
        try:
            worker.process.send_signal(signal.SIGUSR1)
            wait_until((tmp_path / "stuck").exists)
            with pytest.raises(RemoteError, match=r"(?i)deadline"):
                client.calibration_state("churn", timeout=0.5)
            assert len(client.list_models()) == 2
            batches = [churn_table(1), churn_table(20_000)]
            assert [len(s) for s in client.score_stream("churn", batches, reasons=2)] == [1, 20_000]
            assert worker.metric("calm_rows_total") == 20_001
        finally:
            worker.process.kill()


def test_the_private_socket_is_closed_to_other_users_and_gone_after_a_stop(models):
    with start_worker(models) as worker:
        sockets = psutil.Process(worker.process.pid).net_connections("unix")
        (folder,) = {Path(each.laddr).parent for each in sockets if each.laddr}
        assert folder.stat().st_mode & 0o777 == 0o700
        worker.process.terminate()
        assert worker.process.wait(60) == 0
    assert not folder.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives each thread a priority")
def test_the_pool_and_python_give_way_to_the_threads_that_serve_connections(plain_worker):
    def niceness(name):
        tasks = Path(f"/proc/{plain_worker.process.pid}/task").iterdir()
        named = (task for task in tasks if (task / "comm").read_text().strip() == name)
        return {os.getpriority(os.PRIO_PROCESS, int(task.name)) for task in named}

    ours = os.nice(0)
    assert niceness("calm-serve") == {ours}
    assert niceness("calm-pool") == niceness("calm-bulk") == {min(ours + 5, 19)}
    assert psutil.Process(plain_worker.process.pid).nice() == min(ours + 5, 19)
