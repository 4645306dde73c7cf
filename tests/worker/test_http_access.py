"""Who may make which HTTP call, the limits on them, and the description that lists them."""

import http.client
import json
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest
from openapi_spec_validator import validate

from tests.http_calls import ask, call, connect
from tests.render.browser import chromium
from tests.worker.test_security import issue
from tests.workers import start_worker, wait_until

TOKENS = {right: f"{right}-0123456789abcdef" for right in ("score", "feedback", "admin")}
SCORE, UNLOAD = "/v1/models/churn/score", "/v2/repository/models/churn/unload"
ROW = {"minutes": 260.5, "calls": 4, "plan": "basic", "country": "DE"}
TENSOR = {"name": "input", "datatype": "BYTES", "shape": [1, 4], "data": list(ROW.values())}
BODIES = {"score": {"rows": [ROW]}, "infer": {"inputs": [TENSOR]}}


@pytest.fixture(scope="module")
def calls(plain_worker):
    """The path and the body of every call that the description lists, with each unload first."""
    listed = []
    for path, item in call(plain_worker, "/openapi.json").json()["paths"].items():
        if "/rides/" not in path:
            body = BODIES.get(path.rsplit("/")[-1], b"") if "post" in item else None
            listed.append((path.format(model="churn", version=1), body))
    return sorted(listed, key=lambda each: (not each[0].endswith("load"), "/unload" not in each[0]))


def test_the_description_is_valid_and_types_each_models_records(plain_worker):
    api = call(plain_worker, "/openapi.json").json()
    validate(api)
    content = api["paths"]["/v1/models/rides/score"]["post"]["requestBody"]["content"]
    record = content["application/json"]["schema"]["properties"]["rows"]["items"]
    kinds = [record["properties"][name]["type"][0] for name in record["required"]]
    assert kinds == ["number", "number", "boolean", "number", "string"]


def test_each_call_needs_its_own_right_and_probes_need_none(models, calls, tmp_path):
    (tmp_path / "tokens").write_text("\n".join(f"{t} {right}" for right, t in TOKENS.items()))
    assert len(calls) > 20
    with start_worker(models, "--tokens-file", tmp_path / "tokens") as worker:
        for path, body in calls:
            needed = "admin" if path.endswith("load") else "score"
            for right, token in [(None, None), (None, "x" * 20), *TOKENS.items()]:
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                reply = call(worker, path, body, headers)
                is_allowed = right == needed or "/health/" in path
                assert reply.status == (200 if is_allowed else 403 if right else 401), (path, right)
                assert (reply.status == 401) == (reply.headers["WWW-Authenticate"] == "Bearer")
        # A gateway passes on its caller's Origin and Host, and a page cannot forge the token.
        headers = {"Authorization": f"Bearer {TOKENS['score']}", "Origin": "null", "Host": "a.test"}
        assert call(worker, SCORE, BODIES["score"], headers).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://page.test"},
        {"Origin": "null"},
        {"Origin": "http://localhost:3000"},
        {"Host": "page.test:50051"},
        {"Host": "127.0.0.1.page.test"},
        {"Host": "localhost.page.test:50051"},
        {"Host": "page.test", "Origin": "http://page.test", "Content-Type": "application/grpc"},
    ],
    ids=str,
)
def test_what_a_web_page_would_send_reaches_only_the_probes(plain_worker, calls, headers):
    for path, body in calls:
        assert call(plain_worker, path, body, headers).status == (
            200 if "/health/" in path else 403
        )


def test_grpc_is_not_served_over_the_http_that_a_page_can_speak(plain_worker):
    path = "/inference.GRPCInferenceService/RepositoryModelUnload"
    call(plain_worker, path, b"\0\0\0\0\x07\x12\x05churn", {"Content-Type": "application/grpc"})
    assert call(plain_worker, "/v2/models/churn/ready").status == 200


@pytest.mark.parametrize(
    "kind", ["text/plain", "multipart/form-data; boundary=x", "application/x-www-form-urlencoded"]
)
def test_a_form_without_an_origin_cannot_unload_a_model(plain_worker, kind):
    assert call(plain_worker, UNLOAD, b"", {"Content-Type": kind}).status == 403
    assert call(plain_worker, UNLOAD, b"a=b", {"Content-Type": kind}).status in (400, 403)
    assert call(plain_worker, SCORE, BODIES["score"], {"Content-Type": kind}).status == 200


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "a.localhost", "[::1]:8", "10.0.0.7"])
def test_loopback_answers_to_any_name_that_dns_has_no_say_in(plain_worker, host):
    assert call(plain_worker, SCORE, BODIES["score"], {"Host": host}).status == 200


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_a_page_in_a_real_browser_neither_scores_nor_unloads(plain_worker, tmp_path):
    def denied():
        return plain_worker.metric("calm_errors_total", code="PERMISSION_DENIED")

    before, port = denied(), plain_worker.address.split(":")[1]
    (tmp_path / "page.html").write_text("<title>A page</title>")
    # The browser may look up no name but the worker's own address.
    rules = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with chromium("chromium", tmp_path / "profile", rules) as page:
        page.open(tmp_path / "page.html", 800)
        for path, body in ((SCORE, json.dumps(BODIES["score"])), (UNLOAD, None)):
            how = json.dumps({"method": "POST", "mode": "no-cors", "body": body})
            page.evaluate(f"fetch('http://127.0.0.1:{port}{path}', {how}).then(() => 0)")
    assert denied() == before + 2
    assert call(plain_worker, "/v2/models/churn/ready").status == 200


def test_https_is_served_on_the_same_port_and_needs_the_clients_certificate(models, tmp_path):
    authority = issue(tmp_path, "ca")
    for name in ("server", "client"):
        issue(tmp_path, name, authority)
    flags = {"cert": "server.pem", "key": "server.key", "client-ca": "ca.pem"}
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(tmp_path / "ca.pem")
    with start_worker(models, *(f"--tls-{k}={tmp_path / v}" for k, v in flags.items())) as worker:

        def status(**headers):
            with closing(http.client.HTTPSConnection(worker.address, context=context)) as secure:
                return ask(secure, SCORE, BODIES["score"], headers).status

        with pytest.raises(OSError):
            status()
        context.load_cert_chain(tmp_path / "client.pem", tmp_path / "client.key")
        assert [status(), status(Host="calm.test")] == [200, 200]
        # A browser presents its certificate on any page's behalf.
        assert status(Origin="https://page.test") == 403


def test_kserves_probes_are_answered_and_a_worker_without_models_is_not_ready(tmp_path, models):
    probes = ["/", "/v2/health/live", "/v2/health/ready", "/v2/models/m/ready", "/v1/models/m"]
    with start_worker(tmp_path, "--poll-seconds", 0.02) as worker:
        assert [call(worker, path).status for path in probes] == [200, 200, 503, 404, 404]
        shutil.copy(models / "churn.calm", tmp_path / "m.calm")
        wait_until(lambda: {call(worker, path).status for path in probes} == {200})
        assert call(worker, "/v2/health/ready").json() == {"ready": True}
        assert call(worker, "/v1/models").json() == {"models": ["m"]}
        model = call(worker, "/v1/models/m").json()
        assert model["ready"] and model["classes"] == ["no", "yes"]
        assert model["features"][0]["regions"][0] == "plan is basic"


def test_a_wrong_path_or_method_is_told_so_in_json_and_the_next_call_works(plain_worker):
    with closing(connect(plain_worker.address)) as connection:
        absent, wrong = ask(connection, "/v2/secret", b"{}"), ask(connection, SCORE)
        assert (absent.status, absent.json()["code"]) == (404, "NOT_FOUND")
        assert (wrong.status, wrong.headers["Allow"]) == (405, "POST") and wrong.json()["error"]
        head, whole = ask(connection, "/v2", method="HEAD"), ask(connection, "/v2?x=1")
        assert (head.body, int(head.headers["Content-Length"])) == (b"", len(whole.body))
    assert "secret" not in plain_worker.http("/metrics")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(
    ("path", "size", "code"),
    [("/absent", 2, "NOT_FOUND"), (SCORE, 17 << 20, "RESOURCE_EXHAUSTED")],
)
def test_curl_hears_a_refusal_of_an_unread_body_over_http2(plain_worker, path, size, code):
    command = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "--data-binary", "@-"]
    for _ in range(10):
        url = plain_worker.address + path
        reply = subprocess.check_output([*command, url], input=b" " * size, timeout=60)
        assert json.loads(reply)["code"] == code


def test_each_limit_holds_at_its_value_and_refuses_just_past_it(models):
    limits = "--max-rows", 100, "--max-message-bytes", 70_000, "--max-streams", 1
    with start_worker(models, *limits) as worker:

        def told(body):
            # The last call may keep the only place for a moment after its caller has the reply.
            reply = wait_until(lambda: (got := call(worker, SCORE, body)).status != 429 and got)
            return reply.status, reply.json().get("error", "")

        assert told({"rows": [ROW] * 100}) == (200, "")
        cause = "the batch is 101 rows, and the limit is 100: send smaller batches"
        assert told({"rows": [ROW] * 101}) == (413, cause)
        status, cause = told({"rows": [ROW] * 100, "reasons": 4, "contributions": True})
        assert status == 413 and cause.startswith("the reply is")
        one = json.dumps(BODIES["score"]).encode()
        assert told(one.ljust(70_000)) == (200, "")
        # The caller is still sending when it is refused, and must hear why all the same.
        for size in (70_001, 8 << 20):
            status, cause = told(one.ljust(size))
            assert status == 413 and "max_message_bytes" in cause

        def refused_beside_an_unfinished_call():
            # The unfinished call may itself be the one that finds the place taken.
            with closing(connect(worker.address)) as unfinished:
                unfinished.request("POST", SCORE, b"{", {"Content-Length": "2"})
                assert call(worker, "/v2/health/ready").status == 200
                return (reply := call(worker, SCORE, one)).status == 429 and reply

        busy = wait_until(refused_beside_an_unfinished_call)
        assert busy.json()["retryable"] and busy.headers["Retry-After"] == "1"
        wait_until(lambda: told(one) == (200, ""))
