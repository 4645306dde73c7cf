import datetime
import ipaddress
from dataclasses import fields

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from calm_service import CalmError, Client, InputError, RemoteError
from calm_service.worker.security import check_security, read_tokens
from calm_service.worker.settings import Settings
from tests.models import churn_table
from tests.workers import start_worker

TOKENS = {right: f"{right}-0123456789abcdef" for right in ("score", "feedback", "admin")}
HEALTH = {"Check", "List", "Watch", "ServerLive", "ServerReady"}
FEEDBACK = {"Feedback", "FeedbackStream"}
ADMIN = {"GetState", "Freeze", "Release", "Accept", "Discard", "Reset", "Export"}
ADMIN |= {"RepositoryModelLoad", "RepositoryModelUnload"}


def issue(folder, name, issuer=None):
    """Write NAME.pem and NAME.key. Without an issuer it is a certificate authority."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    issuer_name, issuer_key = issuer or (subject, key)
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    loopback = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(
            issuer_name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([loopback]), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, pkcs8, serialization.NoEncryption())
    )
    return subject, key


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("secrets")
    authority = issue(folder, "ca")
    issue(folder, "server", authority)
    issue(folder, "client", authority)
    issue(folder, "stranger", issue(folder, "other-ca"))
    lines = [f"{token} {right}" for right, token in TOKENS.items()]
    (folder / "tokens").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def guarded(models, files):
    with start_worker(models, "--tokens-file", files / "tokens", "--log-level", "debug") as worker:
        yield worker


@pytest.fixture(scope="module")
def methods(plain_worker):
    """Every method of every service that a worker lists."""
    with grpc.insecure_channel(plain_worker.address) as channel:
        database = ProtoReflectionDescriptorDatabase(channel)
        pool = DescriptorPool(database)
        services = map(pool.FindServiceByName, database.get_services())
        return [f"/{s.full_name}/{method.name}" for s in services for method in s.methods]


def status(channel, path, authorization=None):
    metadata = [("authorization", authorization)] if authorization else None
    call = channel.stream_stream(path)(iter([b""]), metadata=metadata, timeout=60)
    try:
        next(call)
    except grpc.RpcError as error:
        return error.code().name
    call.cancel()
    return "OK"


def test_every_method_but_health_needs_a_token_with_its_right(guarded, methods):
    assert len(methods) >= 8
    with grpc.insecure_channel(guarded.address) as channel:
        for path in [*methods, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"]:
            name = path.rpartition("/")[2]
            for authorization in (None, "Bearer wrong-0123456789abcdef", TOKENS["score"]):
                expected = "OK" if name in HEALTH else "UNAUTHENTICATED"
                assert status(channel, path, authorization) == expected, path
            needed = "admin" if name in ADMIN else "feedback" if name in FEEDBACK else "score"
            for right, token in TOKENS.items():
                code = status(channel, path, f"bearer {token}")
                assert code != "UNAUTHENTICATED"
                assert (code == "PERMISSION_DENIED") == (name not in HEALTH and right != needed), (
                    path
                )


def test_logs_hold_neither_tokens_nor_feature_values(guarded):
    with Client(guarded.address, token=TOKENS["score"]) as client:
        client.score_batch("churn", churn_table(1).assign(plan="private"))
        with pytest.raises(InputError, match="private"):
            client.score_batch("churn", churn_table(1).assign(calls="private"))
    with pytest.raises(RemoteError), Client(guarded.address, token="x0123456789abcdef") as client:
        client.info()
    written = str(guarded.logs()) + guarded.http("/metrics")
    assert "request refused" in written and "UNAUTHENTICATED" in written
    assert "private" not in written and "0123456789abcdef" not in written


def test_tls_serves_only_those_who_speak_it_and_trust_the_worker(models, files):
    flags = ["--tls-cert", files / "server.pem", "--tls-key", files / "server.key"]
    with start_worker(models, *flags, "--tokens-file", files / "tokens") as worker:
        with Client(worker.address, ca=files / "ca.pem", token=TOKENS["score"]) as client:
            assert len(next(client.score_stream("churn", [churn_table(2)]))) == 2
        for options in ({}, {"tls": True}, {"ca": files / "other-ca.pem"}):
            with (
                Client(worker.address, token=TOKENS["score"], retries=0, **options) as client,
                pytest.raises(RemoteError, match=r"(?s)UNAVAILABLE.*check that tls"),
            ):
                client.info()


def test_mutual_tls_refuses_an_absent_or_untrusted_certificate(models, files, methods):
    def channel_of(name):
        pems = ["ca.pem", *([f"{name}.key", f"{name}.pem"] if name else [])]
        credentials = grpc.ssl_channel_credentials(*((files / p).read_bytes() for p in pems))
        return grpc.secure_channel(worker.address, credentials)

    flags = ["--tls-cert", files / "server.pem", "--tls-key", files / "server.key"]
    with start_worker(models, *flags, "--tls-client-ca", files / "ca.pem") as worker:
        pair = {"cert": files / "client.pem", "key": files / "client.key"}
        with Client(worker.address, ca=files / "ca.pem", **pair) as client:
            assert len(client.score_batch("churn", churn_table(2))) == 2
        with channel_of("client") as channel:
            assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status
        for name in (None, "stranger"):
            with channel_of(name) as channel:
                assert {status(channel, path) for path in methods} == {"UNAVAILABLE"}
        assert worker.logs()


def test_pem_files_may_be_saved_as_on_windows(models, files, tmp_path):
    flags = []
    for flag, name in {"cert": "server.pem", "key": "server.key", "client-ca": "ca.pem"}.items():
        (tmp_path / name).write_text((files / name).read_text(), "utf-8-sig", newline="\r\n")
        flags += [f"--tls-{flag}", tmp_path / name]
    pems = {"ca": files / "ca.pem", "cert": files / "client.pem", "key": files / "client.key"}
    with start_worker(models, *flags) as worker, Client(worker.address, **pems) as client:
        assert len(client.score_batch("churn", churn_table(2))) == 2


def check(files, listen, insecure=False, metrics=None, **named):
    unset = dict.fromkeys(field.name for field in fields(Settings))
    given = {flag: files / name for flag, name in named.items()}
    given |= {"listen": listen, "insecure": insecure, "metrics_listen": metrics}
    check_security(Settings(**unset | given))


@pytest.mark.parametrize("listen", ["0.0.0.0:1", "[::]:1"])
def test_listening_beyond_loopback_takes_tls_and_authentication_or_insecure(files, listen):
    tls = {"tls_cert": "server.pem", "tls_key": "server.key"}
    for too_little in ({}, tls, {"tokens": "tokens"}):
        with pytest.raises(CalmError, match="or else --insecure"):
            check(files, listen, **too_little)
    with pytest.raises(CalmError, match="or else --insecure"):
        check(files, "127.0.0.1:1", metrics=listen)
    check(files, listen, insecure=True)
    check(files, listen, tokens="tokens", **tls)
    check(files, listen, tls_client_ca="ca.pem", **tls)


@pytest.mark.parametrize(
    ("named", "cause"),
    [
        ({"tls_cert": "server.pem"}, "needs both"),
        ({"tls_client_ca": "ca.pem"}, "needs both"),
        ({"tls_cert": "server.pem", "tls_key": "client.key"}, "not a PEM certificate and its key"),
        ({"tls_cert": "ca.pem", "tls_key": "ca.key", "tls_client_ca": "tokens"}, "holds no PEM"),
    ],
)
def test_faulty_tls_files_are_named(files, named, cause):
    with pytest.raises(CalmError, match=cause):
        check(files, "127.0.0.1:1", **named)


def test_a_token_file_may_be_saved_as_people_do(tmp_path):
    text = "\ufeff# team\r\n\r\n  0123456789abcdef\tScore, admin  # ops\r\n"
    (tmp_path / "tokens").write_bytes(text.encode())
    assert read_tokens(tmp_path / "tokens") == {"0123456789abcdef": ["score", "admin"]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# none", "holds no token"),
        ("score 0123456789abcdef", "line 1: the token comes first"),
        ("0123 score", "line 1: a token needs at least 16"),
        ("\n0123456789abcdef", "line 2: follow the token"),
        ("0123456789abcdef scores", "line 1: follow the token"),
        ("0123456789abcdef score\n0123456789abcdef admin", "line 2: this token is on an earlier"),
    ],
)
def test_a_faulty_token_file_is_refused_without_quoting_it(tmp_path, text, cause):
    (tmp_path / "tokens").write_text(text)
    with pytest.raises(CalmError, match=cause) as raised:
        read_tokens(tmp_path / "tokens")
    assert "0123" not in str(raised.value).removeprefix(str(tmp_path))


def test_a_token_that_is_given_for_its_files_path_is_not_repeated(models, run_calm):
    for words in (["drift", "churn", "--token-file"], ["serve", models, "--tokens-file"]):
        done = run_calm(*words, TOKENS["admin"])
        assert f"{words[-1]} cannot be read" in done.stderr
        assert TOKENS["admin"] not in done.stdout + done.stderr
