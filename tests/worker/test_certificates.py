"""TLS with certificates as the `openssl` command makes them."""

import http.client
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from calm_service import Client, RemoteError
from tests.http_calls import ask
from tests.workers import start_worker

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")

RSA, P256 = "-newkey rsa:2048", "-newkey ec -pkeyopt ec_paramgen_curve:P-256"
WELCOME = ["plain", "plain-rsa", "chained", "marked", "pinned"]
REFUSED = ["stranger", "impostor", "expired", "for-servers", "from-a-client", "unpinned"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openssl")

    def openssl(command):
        subprocess.run(["openssl", *command.split()], cwd=folder, check=True, capture_output=True)

    def self_signed(name, key=P256, subject=None):
        pair = f"-keyout {name}.key -out {name}.pem"
        openssl(f"req -x509 -nodes {key} -subj /CN={subject or name} {pair}")

    def signed(name, by, key=P256, days=1, extension=None, subject=None):
        """Without an extension, OpenSSL before 3.2 makes a certificate of version 1."""
        openssl(f"req -nodes {key} -subj /CN={subject or name} -keyout {name}.key -out request")
        command = f"x509 -req -in request -CA {by}.pem -CAkey {by}.key -set_serial 7 -days {days}"
        if extension:
            (folder / "extension").write_text(extension)
            command += " -extfile extension"
        openssl(f"{command} -out {name}.pem")

    def join(name, *parts):
        texts = [(folder / f"{part}.pem").read_text() for part in parts]
        (folder / f"{name}.pem").write_text("".join(texts))

    self_signed("ca", RSA)
    signed("server", "ca", subject="localhost")
    self_signed("lone-server", subject="localhost")
    signed("plain", "ca")
    signed("plain-rsa", "ca", RSA)
    signed("marked", "ca", extension="basicConstraints=critical,CA:TRUE")
    signed("middle", "ca", extension="basicConstraints=critical,CA:TRUE")
    signed("chained", "middle")
    join("chained", "chained", "middle")
    self_signed("pinned")
    join("trusted", "ca", "pinned")

    self_signed("other-ca")
    signed("stranger", "other-ca")
    self_signed("namesake", RSA, subject="ca")
    signed("impostor", "namesake")
    signed("expired", "ca", days=-1)
    signed("for-servers", "ca", extension="extendedKeyUsage=serverAuth")
    signed("from-a-client", "plain")
    join("from-a-client", "from-a-client", "plain")
    self_signed("unpinned", subject="pinned")
    return folder


def serve(models, files, name, *flags):
    pair = "--tls-cert", files / f"{name}.pem", "--tls-key", files / f"{name}.key"
    return start_worker(models, *pair, *flags)


def by_name(worker):
    return worker.address.replace("127.0.0.1", "localhost")


@pytest.fixture(scope="module")
def address(models, files):
    with serve(models, files, "server", "--tls-client-ca", files / "trusted.pem") as worker:
        yield by_name(worker)


def over_grpc(address, files, name):
    pair = {"cert": files / f"{name}.pem", "key": files / f"{name}.key"}
    with Client(address, ca=files / "ca.pem", retries=0, **pair) as client:
        return [model.name for model in client.list_models()]


def over_https(address, files, name, version):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.maximum_version = version
    context.load_verify_locations(files / "ca.pem")
    context.load_cert_chain(files / f"{name}.pem", files / f"{name}.key")
    with closing(http.client.HTTPSConnection(address, context=context, timeout=60)) as connection:
        return ask(connection, "/v1/models").status


@pytest.mark.parametrize("name", WELCOME)
def test_a_trusted_client_is_served_whatever_its_certificates_form(address, files, name):
    assert "churn" in over_grpc(address, files, name)
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        assert over_https(address, files, name, version) == 200


@pytest.mark.parametrize("name", REFUSED)
def test_no_form_of_certificate_gets_round_a_check(address, files, name):
    with pytest.raises(RemoteError, match="UNAVAILABLE"):
        over_grpc(address, files, name)
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        with pytest.raises(OSError):
            over_https(address, files, name, version)


def test_a_self_signed_certificate_serves_those_who_trust_it(models, files):
    with (
        serve(models, files, "lone-server") as worker,
        Client(by_name(worker), ca=files / "lone-server.pem", retries=0) as client,
    ):
        assert client.describe("churn").name == "churn"
