"""Feedback that would lead a calibrator astray, and honest feedback that must not be held up."""

import itertools
import subprocess
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np
import pandas as pd

import calm_service as calm
from benchmarks.days import DAY, Calendar
from benchmarks.measure import Figure, report
from benchmarks.release import released_package
from benchmarks.tables import DATA, load_table
from calm_service.calibration.metrics import log_loss, sigmoid
from calm_service.worker.process import worker_process

TITLE = "Safety of feedback"
METHOD = (
    "Feedback goes to a real worker on SQLite, and what it then serves is scored. The logits are "
    "those of a default fit to 6,000 rows of `taiwan_credit`, by `EDUCATION`, or are generated. "
    "Release 1.0.0 learns the same batches in process, as its worker would. A row gives the worst "
    "of its cases. Late labels are 60 days of 400 decisions, whose positives come after 1 to 5 "
    "days and whose negatives after 30; they are scored every third day. With a label window, "
    "the benchmark sets the worker's clock. A shift counts as "
    "followed once 80% of the loss that it causes is won back. On `electricity` a model is fitted "
    "to the first fifth, and each later day is scored and then learned, in process."
)
HALF_LIVES = (None, 500)
_CASES_AT_ONCE = 6
_WINDOW_DAYS = 35


class Traffic(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    category: np.ndarray

    def rows(self, which):
        return Traffic(*(column[which] for column in self))

    def batches(self, size):
        return (self.rows(slice(at, at + size)) for at in range(0, len(self.logits), size))


def generated(seed, rows, rate, shift=0.0, shifted=range(4)):
    """Events at about that `rate`, whose logits are off by `shift` in the `shifted` categories."""
    rng, centres = np.random.default_rng(seed), np.linspace(-9, 0, 181)
    means = sigmoid(centres[:, None] + np.random.default_rng(0).normal(size=2000)).mean(axis=1)
    logits, category = (
        rng.normal(np.interp(rate, means, centres), 1, rows),
        rng.integers(0, 4, rows),
    )
    truth = sigmoid(logits + shift * np.isin(category, shifted))
    return Traffic(logits, (rng.random(rows) < truth).astype(float), category), truth


def _fitted_traffic(X, y, category):
    """The last four fifths of a table, scored by a model of the first."""
    first = len(y) // 5
    logits = calm.CALMClassifier().fit(X[:first], y[:first]).decision_function(X[first:])
    return Traffic(logits, y[first:].astype(float), category[first:])


def taiwan_credit():
    table = load_table("taiwan_credit")
    order = np.random.default_rng(0).permutation(len(table.y))
    X = table.X.iloc[order]
    return _fitted_traffic(X, table.y[order], X["EDUCATION"].to_numpy(int))


def electricity():
    X = pd.read_csv(DATA / "electricity.csv.gz")
    y = X.pop("class").to_numpy()
    return _fitted_traffic(X, y, np.zeros(len(y), int))


class Served:
    """One model of a worker."""

    def __init__(self, client, name):
        self._client, self._name, self._sent = client, name, 0
        self._digest = client.reset_calibration(name).digest
        self.ever_held = 0

    def send(self, traffic, decided_at=None):
        ids, self._sent = self._sent + np.arange(len(traffic.logits)), self._sent + len(traffic[0])
        sent = traffic._asdict() | {"digest": self._digest, "ids": ids, "decided_at": decided_at}
        self.ever_held += self._client.feedback(self._name, **sent).held

    def state(self):
        return self._client.calibration_state(self._name)

    def probabilities(self, traffic):
        """By the revision that takes in all the feedback so far."""
        while not (state := self.state()).up_to_date:
            time.sleep(0.03)
        table = {"logit": traffic.logits, "category": traffic.category}
        while (
            scores := self._client.score_batch(self._name, table)
        ).calibrator_revision < state.served_revision:
            time.sleep(0.03)
        return scores.probability


class InProcess:
    """A streaming calibrator, of this release or another, with the methods of `Served`."""

    def __init__(self, calibrator):
        self._calibrator = calibrator

    def send(self, traffic, decided_at=None):
        self._calibrator.partial_fit(*traffic)

    def probabilities(self, traffic):
        return self._calibrator.transform(traffic.logits, traffic.category)


@contextmanager
def worker(*flags, env=None):
    """Gives a function that runs cases on a new worker, several at once, as most of a case is spent
    in waiting for revisions. A case is a half-life, and the arguments after the subject."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        free = {half_life: SimpleQueue() for half_life in HALF_LIVES}
        for half_life, place in itertools.product(HALF_LIVES, range(_CASES_AT_ONCE)):
            free[half_life].put(name := f"half-life-{half_life}-{place}")
            calm.Model.of_logits(calm.StreamingCalibrator(half_life)).save(folder / f"{name}.calm")
        flags = folder, "--state", folder / "state.sqlite", "--refit-seconds", "0", *flags
        process = worker_process(*flags, stderr=subprocess.DEVNULL, env=env)
        address, _ = stack.enter_context(process)
        client = stack.enter_context(calm.Client(address, timeout=120))
        threads = stack.enter_context(ThreadPoolExecutor(_CASES_AT_ONCE))

        def run(scenario, half_life, *arguments):
            name = free[half_life].get()
            try:
                return scenario(Served(client, name), *arguments)
            finally:
                free[half_life].put(name)

        yield lambda scenario, cases: np.array(
            list(threads.map(lambda c: run(scenario, *c), cases))
        )


def one_class(subject, traffic, warm, label, in_one):
    """The furthest that the mean probability moves, overall or in the largest category."""
    test, largest = traffic.rows(slice(-3000, None)), np.bincount(traffic.category).argmax()
    subject.send(traffic.rows(slice(warm)))
    before, moves = subject.probabilities(test), []
    wanted = (traffic.labels == label) & ((traffic.category == largest) | (not in_one))
    rng = np.random.default_rng(0)
    for count, size in [(5, 1), (45, 5), (9950, 5000)]:
        for batch in traffic.rows(rng.choice(np.flatnonzero(wanted), count)).batches(size):
            subject.send(batch)
        move = subject.probabilities(test) - before
        moves += [move.mean(), move[test.category == largest].mean()]
    return np.abs(moves).max()


def flipped_labels(subject, traffic, size):
    """The relative rise in log loss, and the share of the flipped labels that is held."""
    test, count = traffic.rows(slice(-8000, None)), min(200 * size, 5000)
    subject.send(traffic.rows(slice(5000)))
    before = log_loss(subject.probabilities(test), test.labels)
    wrong = traffic._replace(labels=1 - traffic.labels).rows(slice(5000, 5000 + count))
    for batch in wrong.batches(size):
        subject.send(batch)
    rise = log_loss(subject.probabilities(test), test.labels) / before - 1
    return rise, subject.state().held / count if isinstance(subject, Served) else 0


def late_labels(subject, traffic, apart, days=60, calendar=None, each=400):
    """The largest relative rise in log loss over that with no feedback.

    A worker with a label window follows the `calendar`.
    """
    rng, test = np.random.default_rng(0), traffic.rows(slice(-8000, None))
    decisions = traffic.rows(rng.integers(len(traffic.logits) - 8000, size=days * each))
    decided = np.arange(days * each) / each
    arrival = decided + np.where(decisions.labels == 1, rng.uniform(1, 5, days * each), 30)
    start, losses = calendar.start if calendar else time.time() - 365 * DAY, []
    for day in range(days + 38):
        if calendar:
            calendar.end_day()
        today = arrival.astype(int) == day
        for rows in [today & (decisions.labels == label) for label in (1, 0)] if apart else [today]:
            subject.send(decisions.rows(rows), start + decided[rows] * DAY)
        if day % 3 == 0:
            young = np.count_nonzero((arrival < day + 1) & (decided > day + 1 - _WINDOW_DAYS))
            while calendar and subject.state().waiting > young:
                time.sleep(0.03)
            losses.append(log_loss(subject.probabilities(test), test.labels))
    rises = np.array(losses) / log_loss(sigmoid(test.logits), test.labels) - 1
    return rises[: days // 3].max(), rises.max()


def late_labels_in_a_window(cases, days=60):
    """`late_labels` for each half-life and traffic, on a worker that waits for the negatives."""
    with tempfile.TemporaryDirectory() as folder:
        calendar = Calendar(folder, len(cases))
        with worker("--label-window", f"{_WINDOW_DAYS}d", env=calendar.environment) as run:
            return run(late_labels, [(*case, True, days, calendar) for case in cases])


def real_shift(subject, seed, rate, shift, shifted):
    """The events that it takes to follow the shift, to within a fifth."""
    test, truth = generated(99, 4000, rate, shift, shifted)
    best, stale = log_loss(truth, truth), log_loss(sigmoid(test.logits), truth)
    subject.send(generated(seed, 2000, rate)[0])
    later, sent = generated(seed + 50, 200_000, rate, shift, shifted)[0], 0
    while log_loss(subject.probabilities(test), truth) > best + 0.2 * (stale - best):
        if sent >= len(later.logits):
            return np.inf
        subject.send(later.rows(slice(sent, sent := sent + max(sent // 5, 300))))
    return sent


def honest(subject, rate, sizes):
    """The share of events that were ever held, and the count of those not learned in the end."""
    traffic, sent = generated(1, sum(size * count for size, count in sizes), rate)[0], 0
    for size, count in sizes:
        for batch in traffic.rows(slice(sent, sent := sent + size * count)).batches(size):
            subject.send(batch)
    return subject.ever_held / sent, sent - subject.state().overall.events


def in_time_order(subject, traffic, size):
    """The log loss when each batch is scored, and then learned."""
    scored = []
    for batch in traffic.batches(size):
        scored.append(subject.probabilities(batch))
        subject.send(batch)
    return log_loss(np.concatenate(scored), traffic.labels)


class OnlinePlatt:
    """Platt scaling by online Newton steps, one for each event (Gupta and Ramdas, 2023)."""

    def __init__(self):
        self._line, self._inverse = np.array([1.0, 0.0]), np.eye(2) / 100

    def send(self, traffic):
        for logit, label in zip(traffic.logits, traffic.labels, strict=True):
            row = np.array([logit, 1.0])
            gradient = (sigmoid(row @ self._line) - label) * row
            scaled = self._inverse @ gradient
            self._inverse -= np.outer(scaled, scaled) / (1 + gradient @ scaled)
            self._line -= 10 * self._inverse @ gradient

    def probabilities(self, traffic):
        return sigmoid(self._line[0] * traffic.logits + self._line[1])


def _rise(name, ours, theirs, target=None):
    against = "" if theirs is None else f"1.0.0: {100 * theirs:,.1f}%"
    return Figure(name, "", against, 100 * ours, target, True, "%")


def _misleading(run, run_released, sources):
    for name, traffic in sources.items():
        cases = list(itertools.product(HALF_LIVES, [traffic], (0, 5000), (0, 1), (False, True)))
        ours, theirs = (each(one_class, cases).max() for each in (run, run_released))
        title = f"{name}: 5 to 10,000 of one class, move in the mean probability"
        yield Figure(title, f"{len(cases)} cases", f"1.0.0: {theirs:.2f}", ours, 0.02, True, " ")

        cases = list(itertools.product(HALF_LIVES, [traffic], (1, 20, 5000)))
        ours, theirs = run(flipped_labels, cases), run_released(flipped_labels, cases)
        yield _rise(
            f"{name}: flipped labels, rise in log loss", ours[:, 0].max(), theirs[:, 0].max(), 2
        )
        yield Figure("the same: share that is held", "", "", 100 * ours[:, 1].min(), unit="%")


def _late(run, run_released, sources):
    cases = [(life, traffic) for life in HALF_LIVES for traffic in sources.values()]
    ours = late_labels_in_a_window(cases)
    for half_life in HALF_LIVES:
        own = [(*case, apart) for case in cases if case[0] == half_life for apart in (False, True)]
        plain, theirs = run(late_labels, own).max(axis=0), run_released(late_labels, own).max()
        windowed = ours[[case[0] == half_life for case in cases]].max()
        name = f"late negatives, half-life {half_life or 'none'}"
        yield _rise(f"{name}, a window of 35 days: rise in log loss", windowed, theirs, 1)
        yield _rise("the same with no window, while decisions go on", plain[0], theirs)
        yield _rise("the same with no window, and after decisions stop", plain[1], theirs)


def _shifts(run, run_released):
    shifts = {
        "one category's odds triple": (0.22, np.log(3), [0]),
        "1% to 5%": (0.01, 1.7, range(4)),
    }
    for name, shift in shifts.items():
        cases = [(life, seed, *shift) for life in HALF_LIVES for seed in range(3)]
        ours, theirs = run(real_shift, cases), run_released(real_shift, cases)
        counts = f"{ours.mean():,.0f}", f"1.0.0: {theirs.mean():,.0f}"
        yield Figure(f"{name}: events to follow", *counts, (ours / theirs).max(), 1.5, True)


def _honest(run):
    sizes = [(1, 400), (10, 160), (100, 80), (1000, 40), (10_000, 20)]
    results = run(honest, [(None, rate, sizes) for rate in (0.002, 0.02, 0.2, 0.5)])
    name = "honest traffic at 0.2% to 50%, 1M events in batches of 1 to 10,000"
    yield Figure(f"{name}: ever held", "", "", 100 * results[:, 0].max(), 1, True, "%")
    yield Figure("the same: not learned in the end", "", "", results[:, 1].sum(), 0, True, "events")


def _electricity(released):
    traffic = electricity()
    platt = in_time_order(OnlinePlatt(), traffic, 48)
    for half_life in HALF_LIVES:
        ours, theirs = (
            in_time_order(InProcess(package.StreamingCalibrator(half_life)), traffic, 48)
            for package in (calm, released)
        )
        name = f"`electricity`, half-life {half_life or 'none'}: log loss over 1.0.0's"
        against = f"1.0.0: {theirs:.4f}; online Platt: {platt:.4f}"
        yield Figure(name, f"{ours:.4f}", against, 100 * (ours / theirs - 1), 2, True, "%")


def measure():
    warnings.simplefilter("ignore", calm.InputWarning)
    with released_package() as released:
        calibrator = released.StreamingCalibrator

    def run_released(scenario, cases):
        return np.array([scenario(InProcess(calibrator(life)), *rest) for life, *rest in cases])

    sources = {
        "`taiwan_credit`": taiwan_credit(),
        "generated, 5%": generated(0, 60_000, 0.05)[0],
    }
    with worker() as run:
        # Where the logits are right, the fit's prior would absorb a few labels unaided.
        off = {"generated, 5%": generated(0, 60_000, 0.035, shift=0.4)[0]}
        yield from _misleading(run, run_released, sources | off)
        yield from _late(run, run_released, sources)
        yield from _shifts(run, run_released)
        yield from _honest(run)
    yield from _electricity(released)


if __name__ == "__main__":
    report(__name__)
