"""The trials of a worker, over HTTP. The tests run short forms."""

import gzip
import http.client
import itertools
import json
import random
import re
import select
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.growth import GROWTH_METHOD, growth
from benchmarks.measure import Figure, report
from benchmarks.trials import CHURN, TABLE, served, variant
from calm_service import Model
from calm_service.protocol.limits import WorkerLimits
from fuzz.driver import spoiled
from tests.http_calls import ask, call, connect
from tests.workers import Worker, start_worker, wait_until

TITLE = "A worker under trial, over HTTP"
METHOD = f"""The same small classifier is called with JSON over HTTP/1.1. Every answer is compared
with the scores that the model named in it gives in process. A caller tries again only after its
connection breaks or the status is 503, and in the swap trial never. Under overload, 72 callers each
send 10,000 rows and 11 MB of spaces, compressed. A bomb is 1 GiB of spaces, compressed to 1 MB.
{GROWTH_METHOD}"""

_SCORE, _INFER = "/v1/models/churn/score", "/v2/models/churn/infer"
_RECORDS = TABLE.to_pylist()
_GZIP = {"Content-Encoding": "gzip"}


def measure() -> Iterator[Figure]:
    yield swaps(200)
    yield from signals()
    yield from overload(seconds=5)
    yield from idle_connections()
    yield from bombs()
    yield malformed(30_000)
    yield soak(seconds=45)


def _is_ready(worker: Worker) -> bool:
    return call(worker, "/v2/health/ready").status == 200


def _resident(worker: Worker) -> int:
    return psutil.Process(worker.process.pid).memory_info().rss


def _peak(worker: Worker) -> int:
    """The most that the worker has had resident since the last call of this."""
    process = Path(f"/proc/{worker.process.pid}")
    kibibytes = re.search(r"VmHWM:\s*(\d+)", (process / "status").read_text())[1]
    (process / "clear_refs").write_text("5")
    return 1024 * int(kibibytes)


def _under_callers(
    address: str, callers: int, models: list[Model], disturb: Callable[[], None], retries: int
) -> tuple[int, int]:
    """Run `disturb` under load. Gives the calls made, and those not answered rightly."""
    expected = {model.digest: model.decision_function(TABLE).tolist() for model in models}
    done, answered = threading.Event(), [0] * callers

    def is_right(connection: http.client.HTTPConnection, start: int) -> bool:
        for _ in range(retries + 1):
            try:
                reply = ask(connection, _SCORE, {"rows": _RECORDS[start : start + 32]})
            except (OSError, http.client.HTTPException):
                connection.close()
            else:
                if reply.status == 200:
                    scores = [row["score"] for row in reply.json()["rows"]]
                    return scores == expected[reply.json()["digest"]][start : start + 32]
                if reply.status != 503:
                    break
            time.sleep(0.1)
        return False

    def caller(index: int) -> int:
        with closing(connect(address)) as connection:
            wrong = 0
            while not done.is_set():
                wrong += not is_right(connection, answered[index] % 4000)
                answered[index] += 1
        return wrong

    def wait_for_progress() -> None:
        before = list(answered)
        wait_until(lambda: min(np.subtract(answered, before)) > 8 or any(r.done() for r in runs))

    with ThreadPoolExecutor(callers) as threads:
        runs = [threads.submit(caller, index) for index in range(callers)]
        try:
            wait_for_progress()
            disturb()
            wait_for_progress()
        finally:
            done.set()
    return sum(answered), sum(run.result() for run in runs)


def swaps(count: int) -> Figure:
    models = [variant(number) for number in range(3)]
    with served("--poll-seconds", 0.01) as (worker, path):

        def swap() -> None:
            for model in itertools.islice(itertools.cycle(models), count):
                path.write_bytes(model.to_bytes())
                wait_until(
                    lambda m=model: m.digest.encode() in call(worker, "/v1/models/churn").body
                )

        sent, wrong = _under_callers(worker.address, 8, [CHURN, *models], swap, retries=0)
    name = f"{count} swaps under 8 callers"
    return Figure(name, f"{sent:,} calls", "", wrong, 0, True, "failed or mixed")


def signals() -> Iterator[Figure]:
    with served() as (first, path), ExitStack() as stack:
        workers = [first]

        def replace(how: signal.Signals, status: int) -> None:
            workers[-1].process.send_signal(how)
            if (ended := workers[-1].process.wait(60)) != status:
                raise RuntimeError(f"the worker ended with status {ended}")
            workers.append(stack.enter_context(start_worker(path, "--listen", first.address)))

        for how, status in ((signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 0)):
            disturb = partial(replace, how, status)
            sent, wrong = _under_callers(first.address, 4, [CHURN], disturb, retries=600)
            yield Figure(f"{how.name}, under load", f"{sent:,} calls", "", wrong, 0, True, "lost")


def overload(seconds: float) -> Iterator[Figure]:
    """Batches that are cheap to send and large to answer, beside callers that never read."""
    in_flight, callers, deaf_callers = WorkerLimits().max_bytes_in_flight, 64, 8
    body = json.dumps({"rows": _RECORDS[:1] * 10_000, "reasons": 4}).encode()
    body = gzip.compress(body.ljust(12_000_000))
    with served() as (worker, _), ExitStack() as stack:
        idle, statuses, slowest, end = _resident(worker), Counter(), 0.0, time.time() + seconds
        _peak(worker)
        for _ in range(deaf_callers):
            stack.enter_context(closing(connect(worker.address))).request(
                "POST", _SCORE, body, _GZIP
            )

        def caller() -> Counter[int]:
            with closing(connect(worker.address)) as connection:
                # The last reply counts too: on a slow machine it may be the only one.
                answered = Counter([ask(connection, _SCORE, body, _GZIP).status])
                while time.time() < end:
                    answered[ask(connection, _SCORE, body, _GZIP).status] += 1
                return answered

        threads = stack.enter_context(ThreadPoolExecutor(callers))
        runs = [threads.submit(caller) for _ in range(callers)]
        while time.time() < end:
            started = time.perf_counter()
            if call(worker, _SCORE, {"rows": _RECORDS[:1]}).status != 200 or not _is_ready(worker):
                raise RuntimeError("an overloaded worker refused a single row or a probe")
            slowest = max(slowest, time.perf_counter() - started)
            time.sleep(0.05)
        statuses = sum((run.result() for run in runs), statuses)
        grown = _peak(worker) - idle
    if 429 not in statuses or not set(statuses) <= {200, 429}:
        raise RuntimeError(f"an overloaded worker answered {statuses}")
    load = f"{statuses[200]:,} of {statuses.total():,} served"
    yield Figure(
        "overload: memory over idle", load, "", grown / 1e6, 2 * in_flight / 1e6, True, "MB"
    )
    yield Figure("overload: the slowest row and probe", "", "", slowest * 1e3, unit="ms")


def idle_connections(count: int = 600) -> Iterator[Figure]:
    """A third of them say nothing, a third stop within their headers, and a third in their body."""
    head = f"POST {_SCORE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000\r\n".encode()
    with served() as (worker, _), ExitStack() as stack:
        host, port = worker.address.split(":")
        poller, started = select.poll(), time.monotonic()
        for sent in itertools.islice(itertools.cycle([b"", head, head + b"\r\n{"]), count):
            stalled = stack.enter_context(socket.create_connection((host, int(port))))
            stalled.sendall(sent)
            poller.register(stalled, select.POLLIN)
        answers = [_is_ready(worker), call(worker, _SCORE, {"rows": _RECORDS}).status == 200]
        name, asked = f"{count} stalled connections", "a probe, a batch"
        yield Figure(name, asked, "", answers.count(False), 0, True, "not served")
        wait_until(lambda: len(poller.poll(0)) == count, 90)
        yield Figure(
            "until all are refused or closed", "", "", time.monotonic() - started, unit="s"
        )


def bombs() -> Iterator[Figure]:
    compressed = gzip.compress(b" " * (1 << 20)) * 1024
    nested = b'{"rows": ' + b"[" * (15 << 20)
    with served() as (worker, _):
        for name, body, headers, status in (
            ("a compressed bomb", compressed, _GZIP, 413),
            ("15 million nested lists", nested, {}, 400),
        ):
            _peak(worker)
            idle, started = _resident(worker), time.perf_counter()
            if (reply := call(worker, _SCORE, body, headers)).status != status:
                raise RuntimeError(f"{name} got {reply}")
            took, grown = time.perf_counter() - started, (_peak(worker) - idle) / 1e6
            allowed = 2 * (WorkerLimits().max_message_bytes + len(body)) / 1e6
            refused = f"refused in {took * 1e3:.0f} ms"
            yield Figure(f"{name}: memory over idle", refused, "", grown, allowed, True, "MB")


def _requests() -> list[tuple[str, bytes, dict[str, str]]]:
    """One of each form, well formed."""
    table = TABLE[:3].select(CHURN.input_names).to_pydict()
    tensors = [{"name": n, "datatype": "BYTES", "shape": [3], "data": v} for n, v in table.items()]
    matrix = {"name": "input", "datatype": "FP64", "shape": [1, 4]}
    head = json.dumps({"inputs": [matrix | {"parameters": {"binary_data_size": 32}}]}).encode()
    records = json.dumps({"rows": _RECORDS[:3], "reasons": 2, "strict": True}).encode()
    return [
        (_SCORE, records, {}),
        (_SCORE, gzip.compress(records, mtime=0), _GZIP),
        (_INFER, json.dumps({"inputs": tensors, "parameters": {"reasons": 2}}).encode(), {}),
        (_INFER, head + bytes(32), {"Inference-Header-Content-Length": str(len(head))}),
    ]


def malformed(count: int) -> Figure:
    rng, named, requests = random.Random(0), Counter(), _requests()
    with served() as (worker, _), closing(connect(worker.address)) as connection:
        while named.total() < count:
            path, body, headers = rng.choice(requests)
            if (reply := ask(connection, path, spoiled(body, rng), headers)).status != 200:
                named[reply.status in (400, 413) and bool(reply.json()["error"])] += 1
    return Figure(
        "malformed requests", f"{count:,} refused", "", named[False], 0, True, "without a cause"
    )


def soak(seconds: float) -> Figure:
    """Each round has new connections: good requests, bad ones, and one that is abandoned."""
    large, requests = json.dumps({"rows": _RECORDS, "contributions": True}).encode(), _requests()
    with served() as (worker, path):
        # The worker's first measurement of drift imports what it needs.
        wait_until(lambda: call(worker, _SCORE, large) and worker.metric("calm_drift_rows"))

        def one_round(turn: int) -> None:
            with closing(connect(worker.address)) as connection:
                for url, body, headers in [*requests, (_SCORE, large, {})]:
                    statuses = [ask(connection, url, b, headers).status for b in (body, body[:-1])]
                    if statuses != [200, 400]:
                        raise RuntimeError(f"{url} answered {statuses}")
                connection.request("POST", _SCORE, large)
            if turn % 10 == 0:
                variant(turn).save(path)
                worker.http("/metrics")

        return growth(worker, one_round, seconds)


if __name__ == "__main__":
    report(__name__)
