"""Killing a worker, filling its disk and stopping its database, while it takes feedback."""

import itertools
import resource
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import calm_service as calm
from benchmarks.calibration_settings import World
from benchmarks.measure import Figure, report
from benchmarks.postgres import running_postgres
from calm_service.worker.process import worker_process

TITLE = "Feedback through crashes"
METHOD = (
    "A client streams batches of 1,024 events to a worker with a label window. Of every four "
    "batches, one has flipped labels and is held, and one is too recent and waits. On SQLite, the "
    "worker gets SIGKILL at a random moment and is started again, 50 times. After each start the "
    "last acknowledged batches are sent again, and must be known already; so are the unanswered "
    "ones. In a second trial no file of the worker's may grow, for a while, 5 times. In a third, "
    "PostgreSQL crashes 5 times under two replicas. At the end the store's counts are compared "
    "with the numbers of distinct events, and in the first trial its slopes with those of a "
    "calibrator that learned each honest event once, in process."
)
MODEL = calm.Model.of_logits(calm.StreamingCalibrator())
SIZE = 1024
FATES = ("learned", "held", "learned", "waiting")


def _rows(number):
    world = World(0, categories=8)
    world.rng = np.random.default_rng(number)
    return world.draw(SIZE // 8)[:3]


def _batch(number):
    (z, y, category), fate = _rows(number), FATES[number % 4]
    return {
        "digest": MODEL.digest,
        "ids": np.arange(SIZE) + number * SIZE,
        "logits": z,
        "labels": 1 - y if fate == "held" else y,
        "category": category,
        "decided_at": time.time() if fate == "waiting" else 0,
    }


def _worker(folder, state):
    MODEL.save(folder / "llm.calm")
    flags = "--state", state, "--refit-seconds", "0", "--label-window", "1d"
    return worker_process(folder / "llm.calm", *flags, stderr=subprocess.DEVNULL)


def _shortfalls(client, numbers):
    """For each fate, how many fewer events the store has than those batches hold."""
    state = client.calibration_state("llm")
    stored = {"learned": state.overall.events, "held": state.held, "waiting": state.waiting}
    fates = [FATES[number % 4] for number in numbers]
    return np.array([SIZE * fates.count(fate) - count for fate, count in stored.items()])


def _errors(client, numbers):
    """The events that were lost, and those that were counted twice."""
    shortfalls = _shortfalls(client, numbers)
    return int(shortfalls.clip(0).sum()), int((-shortfalls).clip(0).sum())


def _send(client, number):
    """Send a batch until it is acknowledged, and give the number of refusals."""
    for refusals in range(2000):
        try:
            client.feedback("llm", **_batch(number))
            return refusals
        except calm.RemoteError:
            time.sleep(0.05)
    raise TimeoutError("the store did not come back")


def killed_worker(folder, kills):
    """The events that were acknowledged, lost, and counted twice, and the slopes' largest error."""
    rng, acknowledged, lost = np.random.default_rng(0), 0, 0
    for life in range(kills + 1):
        with (
            _worker(folder, folder / "state.sqlite") as (address, process),
            calm.Client(address, retries=0, timeout=60) as client,
        ):
            lost += _errors(client, range(acknowledged))[0]
            for number in range(max(acknowledged - 4, 0), acknowledged):
                lost += SIZE - client.feedback("llm", **_batch(number)).repeated
            # The last worker lives, and is sent more than can have been in flight.
            numbers = (
                itertools.count(acknowledged)
                if life < kills
                else range(acknowledged, acknowledged + 16)
            )
            killer = threading.Timer(rng.uniform(0, 0.4), process.kill)
            try:
                for _ in client.feedback_stream("llm", map(_batch, numbers)):
                    acknowledged += 1
                    if life < kills and killer.ident is None:
                        killer.start()
            except calm.RemoteError:
                killer.join()
                process.wait()
                continue
            while not (state := client.calibration_state("llm")).up_to_date:
                time.sleep(0.05)
            missing, doubled = _errors(client, range(acknowledged))
    plain = calm.StreamingCalibrator()
    for number in range(0, acknowledged, 2):
        plain.partial_fit(*_rows(number))
    slopes = [state.categories[str(category)].slope for category in plain.categories_]
    return acknowledged * SIZE, lost + missing, doubled, np.abs(slopes - plain.slopes_).max()


def full_disk(folder, times):
    """The batches that were refused, and the events that were lost and counted twice.

    A limit on the size of the worker's files stands for the full disk: writes fail part way.
    """
    numbers, refusals, state = itertools.count(), 0, folder / "state.sqlite"
    with (
        _worker(folder, state) as (address, process),
        calm.Client(address, retries=0, timeout=60) as client,
    ):
        most = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)[1]
        for turn in range(times):
            room = Path(f"{state}-wal").stat().st_size + 700_000 + 150_000 * turn
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, most))
            for number in numbers:
                try:
                    client.feedback("llm", **_batch(number))
                except calm.RemoteError:
                    break
            resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most, most))
            refusals += 1 + _send(client, number)
        return refusals, *_errors(client, range(number + 1))


def stopped_postgres(folder, postgres, times):
    """As `full_disk`, with a sender for each of two replicas."""
    state, done, numbers, sent = postgres.new_database(), threading.Event(), itertools.count(), []

    def send_until_done(client):
        refusals = 0
        while not done.is_set():
            refusals += _send(client, number := next(numbers))
            sent.append(number)
        return refusals

    def wait_for_progress():
        enough = len(sent) + 8
        while len(sent) < enough and not any(sender.done() for sender in senders):
            time.sleep(0.01)

    with ExitStack() as stack:
        addresses = [stack.enter_context(_worker(folder, state))[0] for _ in range(2)]
        clients = [stack.enter_context(calm.Client(a, retries=0, timeout=60)) for a in addresses]
        threads = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        senders = [threads.submit(send_until_done, client) for client in clients]
        for _ in range(times):
            wait_for_progress()
            postgres.stop()
            postgres.start()
        wait_for_progress()
        done.set()
        return sum(sender.result() for sender in senders), *_errors(clients[0], sent)


def _figures(fault, size, lost, doubled):
    limit = {"target": 0, "at_most": True, "unit": "events"}
    yield Figure(f"{fault}: acknowledged events lost", size, "", lost, **limit)
    yield Figure(f"{fault}: events counted twice", size, "", doubled, **limit)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        events, *errors, slope = killed_worker(Path(folder), 50)
    yield from _figures("SIGKILL", f"{events:,} acknowledged", *errors)
    yield Figure("SIGKILL: largest error in a slope", "", "in process", slope, 0, True, " ")
    with tempfile.TemporaryDirectory() as folder, running_postgres() as postgres:
        refusals, *errors = full_disk(Path(folder), 5)
        yield from _figures("a full disk", f"{refusals} refusals", *errors)
        refusals, *errors = stopped_postgres(Path(folder), postgres, 5)
        yield from _figures("PostgreSQL stopped", f"{refusals} refusals", *errors)


if __name__ == "__main__":
    report(__name__)
