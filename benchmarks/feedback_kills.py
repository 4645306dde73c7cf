"""Killing a worker again and again while it takes feedback."""

import itertools
import subprocess
import tempfile
import threading
from pathlib import Path

import numpy as np

import calm_service as calm
from benchmarks.calibration_settings import World
from benchmarks.measure import Figure, report
from calm_service.worker.process import worker_process

TITLE = "Feedback through crashes"
METHOD = (
    "A client streams batches of 1,024 events to a worker on SQLite, which gets SIGKILL at a "
    "random moment and is started again, 50 times. After each start the last acknowledged "
    "batches are sent again, and must be known already; so are the unanswered ones. At the end "
    "the store's count is compared with the number of distinct events, and its slopes with "
    "those of a calibrator that learned each event once, in process."
)


def _batch(number, digest):
    z, y, category, _ = World(number, categories=8).draw(128)
    ids = np.arange(len(z)) + number * len(z)
    return {"digest": digest, "ids": ids, "logits": z, "labels": y, "category": category}


def trial(folder, kills):
    """The events that were acknowledged, lost, and counted twice, and the slopes' largest error."""
    model = calm.Model.of_logits(calm.StreamingCalibrator())
    model.save(folder / "llm.calm")
    flags = folder / "llm.calm", "--state", folder / "state.sqlite", "--refit-seconds", "0"
    rng, acknowledged, lost = np.random.default_rng(0), 0, 0
    for life in range(kills + 1):
        with (
            worker_process(*flags, stderr=subprocess.DEVNULL) as (address, process),
            calm.Client(address, retries=0, timeout=60) as client,
        ):
            lost += max(acknowledged * 1024 - client.calibration_state("llm").overall.events, 0)
            for number in range(max(acknowledged - 4, 0), acknowledged):
                lost += client.feedback("llm", **_batch(number, model.digest)).learned
            # The last worker lives, and is sent more than can have been in flight.
            numbers = (
                itertools.count(acknowledged)
                if life < kills
                else range(acknowledged, acknowledged + 16)
            )
            killer = threading.Timer(rng.uniform(0, 0.4), process.kill)
            try:
                for _ in client.feedback_stream("llm", (_batch(n, model.digest) for n in numbers)):
                    acknowledged += 1
                    if life < kills and killer.ident is None:
                        killer.start()
            except calm.RemoteError:
                killer.join()
                process.wait()
                continue
            while not (state := client.calibration_state("llm")).up_to_date:
                threading.Event().wait(0.05)
    plain = calm.StreamingCalibrator()
    for number in range(acknowledged):
        plain.partial_fit(*World(number, categories=8).draw(128)[:3])
    slopes = [state.categories[str(category)].slope for category in plain.categories_]
    events = acknowledged * 1024
    return events, lost, state.overall.events - events, np.abs(slopes - plain.slopes_).max()


def measure():
    with tempfile.TemporaryDirectory() as folder:
        events, lost, surplus, error = trial(Path(folder), 50)
    limit = {"target": 0, "at_most": True}
    sent = f"{events:,} acknowledged"
    yield Figure("acknowledged events lost", sent, "", lost, **limit, unit="events")
    yield Figure("error in the final count", sent, "", abs(surplus), **limit, unit="events")
    yield Figure("largest error in a slope", "", "learned in process", error, **limit, unit=" ")


if __name__ == "__main__":
    report(__name__)
