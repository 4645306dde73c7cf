import socket

import grpc
import pytest

from calm_service import AsyncClient, CalmError, Client
from calm_service.cli.remote import Credentials

TOKEN = "0123456789abcdef"


@pytest.fixture
def opened(monkeypatch):
    """Stands in for gRPC, so that nothing is looked up or connected to. It holds the options."""
    options = {}

    def open_channel(*arguments):
        options.update(arguments[-1])
        raise ConnectionAbortedError

    for library in (grpc, grpc.aio):
        monkeypatch.setattr(library, "insecure_channel", open_channel)
        monkeypatch.setattr(library, "secure_channel", open_channel)
    return options


@pytest.mark.parametrize("kind", [Client, AsyncClient])
@pytest.mark.parametrize(
    "address",
    [
        "calm.invalid:50051",
        "dns:///calm.invalid:50051",
        "192.0.2.1:50051",
        "[2001:db8::1]:50051",
        "localhost.invalid:50051",
        "127.0.0.1.invalid:50051",
        "dns://192.0.2.1/localhost:50051",
        "ipv4:127.0.0.1:50051,192.0.2.1:50051",
    ],
)
def test_a_token_is_not_sent_in_clear_beyond_loopback_unless_told(opened, kind, address):
    with pytest.raises(CalmError, match=r"in clear.*insecure") as raised:
        kind(address, token=TOKEN)
    assert TOKEN not in str(raised.value)
    kind(address, token=TOKEN, insecure=True)
    kind(address, token=TOKEN, tls=True)
    kind(address)


@pytest.mark.parametrize(
    "address",
    ["127.0.0.2:1", "LocalHost:1", "[::1]:1", "dns:///localhost:1", "ipv6:[::1]:1", "unix:/a/b"],
)
def test_loopback_takes_a_token_and_no_proxy(opened, address):
    with pytest.raises(ConnectionAbortedError):
        Client(address, token=TOKEN).info()
    assert opened["grpc.enable_http_proxy"] == 0


def test_another_machine_keeps_its_proxy_and_is_looked_up_again_within_the_retries(opened):
    with pytest.raises(ConnectionAbortedError):
        Client("calm.invalid:50051").info()
    assert opened["grpc.enable_http_proxy"] == 1
    assert opened["grpc.dns_min_time_between_resolutions_ms"] <= 1000


def test_a_command_needs_a_flag_or_a_variable_to_send_a_token_in_clear(opened, monkeypatch):
    monkeypatch.setenv("CALM_TOKEN", TOKEN)
    with pytest.raises(CalmError, match="--insecure"):
        Credentials().connect("calm.invalid:50051")
    Credentials(insecure=True).connect("calm.invalid:50051")
    monkeypatch.setenv("CALM_INSECURE", "1")
    Credentials().connect("calm.invalid:50051")


@pytest.mark.parametrize("address", ["u:hunter2@127.0.0.1:1", "https://u:hunter2@127.0.0.1:1"])
def test_a_password_in_an_address_is_refused_and_not_repeated(opened, address):
    with pytest.raises(CalmError, match="HOST:PORT") as raised:
        Client(address)
    assert "hunter2" not in str(raised.value)


def test_a_call_to_a_local_worker_does_not_go_through_a_proxy(worker, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("grpc_proxy", "no_proxy", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        with Client(worker.address, timeout=10) as client:
            assert client.list_models()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
