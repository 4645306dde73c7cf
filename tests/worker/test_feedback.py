import asyncio
import json
import sqlite3
import sys
import time
import warnings
from contextlib import ExitStack, closing, contextmanager

import grpc
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import calm_service as calm
from benchmarks.feedback_kills import full_disk, killed_worker, stopped_postgres
from calm_service.cli.commands.calibration import app
from calm_service.generated import feedback_pb2 as pb
from tests.feedback_events import events, postgres  # noqa: F401
from tests.models import churn_model, churn_table
from tests.workers import start_worker, wait_until

TABLE = churn_table()
LEARNER = churn_model().with_calibrator(calm.StreamingCalibrator(), by="country")
DIGEST = LEARNER.digest
POSITIVES = {
    "ids": range(500),
    "logits": np.full(500, -1),
    "labels": np.ones(500),
    "category": "US",
}
NAMES = [
    "learns",
    "frozen",
    "streamed",
    "refused",
    "commands",
    "async",
    "corrected",
    "mistaken",
    "new",
    "held",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for name in NAMES:
        LEARNER.save(folder / f"{name}.calm")
    churn_model().save(folder / "fixed.calm")
    for name in ("swapped", "refiled"):
        calm.Model.of_logits(calm.StreamingCalibrator(), source="old").save(folder / f"{name}.calm")
    return folder


@pytest.fixture(scope="module")
def worker(folder, tmp_path_factory):
    state = tmp_path_factory.mktemp("state") / "state.sqlite"
    with start_worker(folder, "--state", state, "--refit-seconds", "0") as worker:
        yield worker


@pytest.fixture
def client(worker):
    with calm.Client(worker.address, timeout=60) as client:
        yield client


def settled(client, name, table=TABLE):
    """Scores by the revision that takes in all the feedback so far."""
    wait_until(lambda: client.calibration_state(name).up_to_date)
    revision = client.calibration_state(name).served_revision
    wait_until(lambda: client.score_batch(name, table).calibrator_revision == revision)
    return client.score_batch(name, table)


def learned_in_process(*seeds):
    calibrator = calm.StreamingCalibrator()
    for seed in seeds:
        calibrator.partial_fit(*list(events(seed).values())[1:])
    return churn_model().with_calibrator(calibrator, "country").score_batch(TABLE).probability


@contextmanager
def refused_with(code, match):
    with pytest.raises(calm.RemoteError, match=match) as refusal:
        yield
    assert refusal.value.code == grpc.StatusCode[code]


def test_labels_sent_back_with_raw_scores_correct_their_category(client, worker):
    table = churn_table(6000)
    before = client.score_batch("learns", table)
    assert before.calibrator_revision == 0
    truth = 1 / (1 + np.exp(-before.score - 2 * (table.country == "NA")))
    labels = np.random.default_rng(0).random(len(table)) < truth
    receipt = client.feedback(
        "learns",
        digest=before.digest,
        ids=table.index,
        logits=before.score,
        labels=labels,
        category=table.country,
    )
    assert receipt == calm.FeedbackReceipt(6000, 0, 0)
    after = settled(client, "learns", table)
    np.testing.assert_array_equal(after.score, before.score)
    assert np.abs(after.probability - truth).mean() < 0.02
    namibia = client.calibration_state("learns").categories["NA"]
    rows = table.country == "NA"
    assert (namibia.events, namibia.positives) == (rows.sum(), labels[rows].sum())
    assert namibia.bias == pytest.approx(2, abs=0.3)
    assert client.score_batch("refused", TABLE).calibrator_revision == 0
    loss = pytest.approx(client.calibration_state("learns").overall.log_loss_before)
    wait_until(
        lambda: worker.metric("calm_calibration_log_loss", model="learns", stage="before") == loss
    )


def test_a_stream_is_learned_in_order_and_no_batch_mixes_revisions(client):
    batches = [events(seed) | {"digest": DIGEST} for seed in [*range(40), 0]]
    receipts, replies = [], []
    for receipt in client.feedback_stream("streamed", batches):
        receipts.append(receipt)
        replies.append(client.score_batch("streamed", TABLE))
    assert receipts == [calm.FeedbackReceipt(300, 0, 0)] * 40 + [calm.FeedbackReceipt(0, 0, 300)]
    replies.append(settled(client, "streamed"))
    np.testing.assert_allclose(replies[-1].probability, learned_in_process(*range(40)), rtol=1e-6)
    for scores in replies:
        then = client.export_calibration("streamed", revision=scores.calibrator_revision)
        np.testing.assert_array_equal(then.score_batch(TABLE).probability, scores.probability)


def test_a_chargeback_corrects_its_event(client):
    batch = events(1)
    client.feedback("corrected", digest=DIGEST, **batch | {"labels": np.zeros(300)})
    receipt = client.feedback("corrected", digest=DIGEST, **batch)
    assert receipt == calm.FeedbackReceipt(0, batch["labels"].sum(), 300 - batch["labels"].sum())
    np.testing.assert_allclose(
        settled(client, "corrected").probability, learned_in_process(1), 1e-6
    )


def test_a_freeze_holds_while_learning_goes_on_and_through_a_reload(client, worker, folder):
    client.feedback("frozen", digest=DIGEST, **events(1))
    first = settled(client, "frozen")
    assert client.freeze_calibration("frozen").frozen
    client.feedback("frozen", digest=DIGEST, **events(2))
    np.testing.assert_array_equal(settled(client, "frozen").probability, first.probability)

    def loads():
        return sum(e["event"] == "model loaded" and e["model"] == "frozen" for e in worker.logs())

    LEARNER.save(folder / "frozen.calm")
    wait_until(lambda: loads() == 2)
    assert client.score_batch("frozen", TABLE).calibrator_revision == 1

    client.freeze_calibration("frozen", revision=0)
    assert client.score_batch("frozen", TABLE).calibrator_revision == 0
    client.release_calibration("frozen")
    released = client.score_batch("frozen", TABLE)
    np.testing.assert_allclose(released.probability, learned_in_process(1, 2), rtol=1e-6)
    assert client.reset_calibration("frozen").overall.events == 0
    reset = client.score_batch("frozen", TABLE)
    assert reset.calibrator_revision == 3
    np.testing.assert_array_equal(reset.probability, LEARNER.score_batch(TABLE).probability)


LOGITS = {"logit": np.array([0.5, 0.5]), "category": np.array([7, 8])}
WRONG = {
    "ids": np.arange(200),
    "logits": np.zeros(200),
    "labels": np.arange(200) >= 20,
    "category": 7,
}


def test_late_labels_for_a_retired_model_are_kept_and_change_no_other(client, folder):
    old = client.score_batch("swapped", LOGITS)
    calm.Model.of_logits(calm.StreamingCalibrator(), source="new").save(folder / "swapped.calm")
    wait_until(lambda: client.score_batch("swapped", LOGITS).digest != old.digest)
    client.feedback("swapped", digest=old.digest, **WRONG)
    wait_until(lambda: client.calibration_state("swapped", digest=old.digest).up_to_date)
    np.testing.assert_array_equal(settled(client, "swapped", LOGITS).probability, old.probability)
    exported = client.export_calibration("swapped", digest=old.digest).score_batch(LOGITS)
    assert exported.probability[0] > 0.85

    calm.Model.of_logits(calm.StreamingCalibrator(), source="old").save(folder / "swapped.calm")
    wait_until(lambda: client.score_batch("swapped", LOGITS).digest == old.digest)
    assert client.score_batch("swapped", LOGITS).probability[0] == exported.probability[0]


def test_a_file_with_a_new_calibrator_takes_effect(client, folder):
    client.feedback("refiled", digest=client.score_batch("refiled", LOGITS).digest, **WRONG)
    assert settled(client, "refiled", LOGITS).probability[0] > 0.85
    refitted = calm.StreamingCalibrator().fit(np.zeros(200), np.arange(200) < 2, 7)
    calm.Model.of_logits(refitted, source="old").save(folder / "refiled.calm")
    wait_until(lambda: client.score_batch("refiled", LOGITS).probability[0] < 0.05)
    assert client.calibration_state("refiled").overall.events == 0


def test_what_cannot_be_learned_is_refused_with_its_cause(client, worker):
    good = {"digest": DIGEST, "ids": ["a", "b"], "logits": [0, 1], "labels": [0, 1]}
    for change, message in [
        ({"labels": [0, 2]}, 'row 1: event "b": a label must be from 0 to 1'),
        ({"logits": [np.nan, 1]}, 'row 0: event "a": a logit must be a finite number'),
        ({"ids": pd.Series([1, None])}, "row 1: .*an id must have"),
        ({"category": ["DE"]}, "2 logits, but 1 categories"),
        ({"digest": ""}, "needs the digest"),
    ]:
        with pytest.raises(calm.InputError, match=message):
            client.feedback("refused", **good | change)
    with pytest.raises(calm.InputError, match='event "b"'):
        list(client.feedback_stream("refused", [good | {"labels": [0, 2]}, good]))
    with refused_with("NOT_FOUND", "digest"):
        client.feedback("refused", **good | {"digest": "0" * 64})
    with refused_with("NOT_FOUND", "no model named"):
        client.calibration_state("absent")
    with refused_with("NOT_FOUND", "no revision 9"):
        client.freeze_calibration("refused", revision=9)
    for digest in (DIGEST, "0" * 64):
        with refused_with("FAILED_PRECONDITION", "StreamingCalibrator"):
            client.feedback("fixed", **good | {"digest": digest})
    with grpc.insecure_channel(worker.address) as channel:
        for change, message in [
            ({"weights": [1]}, '2 ids, but 1 of "weights"'),
            ({"ids": ["a"] * (2**17 + 1)}, "131,072 events, but this has 131,073"),
        ]:
            request = pb.FeedbackRequest(model="refused", **good | change).SerializeToString()
            with pytest.raises(grpc.RpcError, match=message):
                channel.unary_unary("/calm.v1.Calibration/Feedback")(request)
    assert client.calibration_state("refused").overall.events == 0


def test_the_asyncio_client_has_the_same_calls(client, worker):
    async def use():
        async def batches():
            for seed in (1, 2):
                yield events(seed) | {"digest": DIGEST}

        async with calm.AsyncClient(worker.address, timeout=60) as other:
            assert (await other.freeze_calibration("async")).frozen
            assert await other.feedback(
                "async", digest=DIGEST, **events(1)
            ) == calm.FeedbackReceipt(300, 0, 0)
            assert [r.learned async for r in other.feedback_stream("async", batches())] == [0, 300]
            assert (await other.calibration_state("async")).overall.events == 600
            await other.feedback("async", digest=DIGEST, **POSITIVES)
            assert (await other.discard_feedback("async")).held == 0
            assert (await other.accept_feedback("async")).overall.events == 600
            assert (await other.export_calibration("async")).calibrator_revision == 0
            assert not (await other.release_calibration("async")).frozen
            assert (await other.reset_calibration("async")).overall.events == 0

    asyncio.run(use())


def test_an_operator_has_a_command_for_each_call(client, worker, tmp_path, run_calm):
    def command(name, *flags):
        words = ["calibration", name, "commands", "--remote", worker.address, *map(str, flags)]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    client.feedback("commands", digest=DIGEST, **events(1))
    scores = settled(client, "commands")
    table = run_calm("calibration", "status", "commands", "--remote", worker.address).stdout
    slope = client.calibration_state("commands").categories["US"].slope
    (row,) = (line.split() for line in table.splitlines() if line.startswith("  US"))
    assert (row[1], row[4]) == ("100", f"{slope:.3f}")
    assert command("freeze", "--revision", 0) == "revision 0, frozen; the latest is 1\n"
    assert json.loads(command("status", "--json"))["served_revision"] == 0
    command("export", "--revision", 1, "-o", tmp_path / "then.calm")
    then = calm.load(tmp_path / "then.calm").score_batch(TABLE)
    np.testing.assert_array_equal(then.probability, scores.probability)
    assert command("release") == "revision 1, the latest\n"
    assert command("reset") == "revision 2, the latest\n"


def test_no_acknowledged_event_is_lost_or_counted_twice_through_sigkill(tmp_path):
    acknowledged, *errors = killed_worker(tmp_path, kills=3)
    assert acknowledged > 16 * 1024
    assert errors == [0, 0, 0]


@pytest.mark.skipif(sys.platform != "linux", reason="another process's limits are set by prlimit")
def test_no_acknowledged_event_is_lost_or_counted_twice_through_a_full_disk(tmp_path):
    refusals, *errors = full_disk(tmp_path, times=2)
    assert refusals >= 2
    assert errors == [0, 0]


def test_no_acknowledged_event_is_lost_or_counted_twice_when_postgresql_stops(postgres, tmp_path):  # noqa: F811
    refusals, *errors = stopped_postgres(tmp_path, postgres, times=1)
    assert refusals >= 1
    assert errors == [0, 0]


def test_scoring_does_not_wait_for_a_store_that_is_locked(tmp_path):
    LEARNER.save(tmp_path / "churn.calm")
    flags = tmp_path / "churn.calm", "--state", tmp_path / "state", "--workers", "2"
    with start_worker(*flags) as worker, calm.Client(worker.address, retries=0) as client:
        with closing(sqlite3.connect(tmp_path / "state", 60)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            with refused_with("UNAVAILABLE", "feedback store"):
                client.feedback("churn", digest=DIGEST, **events(1), timeout=60)
            assert client.score_batch("churn", TABLE).calibrator_revision == 0
        wait_until(lambda: any("not being updated" in e["event"] for e in worker.logs()))
        # A thread that still waits for the lock has the store taken for stuck a moment longer.
        with calm.Client(worker.address, retries=20, timeout=60) as patient:
            assert patient.feedback("churn", digest=DIGEST, **events(1)).learned == 300


def test_two_workers_on_one_postgresql_agree_and_outlast_its_crash(postgres, tmp_path):  # noqa: F811
    LEARNER.save(tmp_path / "churn.calm")
    flags = tmp_path / "churn.calm", "--state", postgres.new_database(), "--refit-seconds", "0"
    with (
        start_worker(*flags) as one,
        start_worker(*flags) as other,
        calm.Client(one.address, retries=0, timeout=60) as first,
        calm.Client(other.address, timeout=60, retries=100) as second,
    ):
        batches = [events(seed) | {"digest": DIGEST} for seed in range(10)]
        streams = first.feedback_stream("churn", batches), second.feedback_stream("churn", batches)
        assert sum(a.learned + b.learned for a, b in zip(*streams, strict=True)) == 3000
        before = settled(first, "churn")
        np.testing.assert_array_equal(settled(second, "churn").probability, before.probability)

        postgres.stop()
        try:
            with refused_with("UNAVAILABLE", "feedback store"):
                first.feedback("churn", digest=DIGEST, **events(10))
            during = first.score_batch("churn", TABLE)
            np.testing.assert_array_equal(during.probability, before.probability)
        finally:
            postgres.start()

        assert second.feedback("churn", digest=DIGEST, **events(10)).learned == 300
        after = settled(second, "churn")
        np.testing.assert_allclose(after.probability, learned_in_process(*range(11)), rtol=1e-6)
        wait_until(
            lambda: (first.score_batch("churn", TABLE).probability == after.probability).all()
        )


def test_probabilities_sent_as_logits_are_warned_of(client):
    scores = client.score_batch("mistaken", churn_table(200))
    sent = {"digest": DIGEST, "ids": range(200), "labels": np.arange(200) % 2, "category": ""}
    with warnings.catch_warnings(action="error"):
        with pytest.raises(calm.InputWarning, match=r"is Scores\.score"):
            client.feedback("mistaken", logits=scores.probability, **sent)
        assert client.feedback("mistaken", logits=scores.score, **sent).learned == 200


def test_the_refusal_of_a_shortened_digest_gives_the_whole_one(client):
    with refused_with("NOT_FOUND", f"the live version's is {DIGEST}"):
        client.calibration_state("learns", digest=DIGEST[:12])


def test_categories_that_are_no_levels_of_the_feature_are_learned_with_a_warning(client):
    sent = {"digest": DIGEST, "logits": np.zeros(200), "labels": np.arange(200) % 3 == 0}
    with warnings.catch_warnings(action="error"):
        client.feedback("new", ids=range(200), category=[" us", "", "NA", "DE"] * 50, **sent)
    with pytest.warns(calm.InputWarning, match='"country" has no level "Atlantis", "7":'):
        category = ["US", "Atlantis", "7", "Atlantis"] * 50
        client.feedback("new", ids=range(200, 400), category=category, **sent)
    assert client.calibration_state("new").categories["Atlantis"].events == 100
    with pytest.warns(calm.InputWarning, match='by "country", but no category was sent'):
        assert client.feedback("new", ids=range(400, 600), **sent).learned == 200


def test_a_worker_that_starts_without_its_store_serves_its_last_revision_and_warns(
    postgres,  # noqa: F811
    tmp_path,
):
    LEARNER.save(tmp_path / "churn.calm")
    flags = tmp_path / "churn.calm", "--state", postgres.new_database(), "--refit-seconds", "0"
    with start_worker(*flags) as worker, calm.Client(worker.address) as client:
        client.feedback("churn", digest=DIGEST, **events(1))
        frozen = settled(client, "churn")
        client.freeze_calibration("churn")
    with ExitStack() as stack:
        postgres.stop()
        try:
            worker = stack.enter_context(start_worker(*flags))
            client = stack.enter_context(calm.Client(worker.address, retries=0))
            with pytest.warns(RuntimeWarning, match="feedback store has not answered"):
                during = client.score_batch("churn", TABLE)
            assert during.calibrator_revision == frozen.calibrator_revision == 1
            np.testing.assert_array_equal(during.probability, frozen.probability)
            with refused_with("UNAVAILABLE", "feedback store has not answered"):
                client.score_batch("churn", TABLE, strict=True)
        finally:
            postgres.start()
        wait_until(lambda: any("updated again" in e["event"] for e in worker.logs()))
        scores = client.score_batch("churn", TABLE, strict=True)
        np.testing.assert_array_equal(scores.probability, frozen.probability)


def test_a_worker_with_neither_its_store_nor_a_copy_is_not_ready_until_it_is_back(
    postgres,  # noqa: F811
    tmp_path,
):
    LEARNER.save(tmp_path / "churn.calm")
    flags = tmp_path / "churn.calm", "--state", postgres.new_database()
    with ExitStack() as stack:
        postgres.stop()
        try:
            worker = stack.enter_context(start_worker(*flags))
            client = stack.enter_context(calm.Client(worker.address, retries=0))
            with pytest.raises(OSError, match="503"):
                worker.http("/ready")
            with pytest.raises(calm.RemoteError, match="revision to serve is not known"):
                client.score_batch("churn", TABLE)
        finally:
            postgres.start()
        wait_until(lambda: worker.metric("calm_model_problems") == 0)
        assert client.score_batch("churn", TABLE, strict=True).calibrator_revision == 0


def test_a_hold_shows_in_the_receipt_the_metric_the_log_and_the_status(client, worker):
    def command(name, *flags):
        words = ["calibration", name, "held", "--remote", worker.address, *map(str, flags)]
        return CliRunner().invoke(app, words, catch_exceptions=False).stdout

    def logged(event):
        return [e for e in worker.logs() if e["event"] == event and e["model"] == "held"]

    client.feedback("held", digest=DIGEST, **events(1))
    before = settled(client, "held").probability
    receipt = client.feedback("held", digest=DIGEST, **POSITIVES)
    assert (receipt.learned, receipt.held) == (0, 500)
    assert receipt.hold_reason.startswith("one class alone: every label is 1, where the served")
    np.testing.assert_array_equal(settled(client, "held").probability, before)
    wait_until(lambda: worker.metric("calm_feedback_held_events", model="held") == 500)
    assert wait_until(lambda: logged("feedback is held"))[0]["reasons"] == [receipt.hold_reason]
    assert receipt.hold_reason in command("status")
    (hold,) = json.loads(command("status", "--json"))["holds"]

    with pytest.raises(calm.InputError, match="there is no hold 99"):
        command("discard", "--hold", 99)
    assert command("discard", "--hold", hold["number"]).startswith("events still held: 0")
    wait_until(lambda: logged("no feedback is held"))
    assert client.feedback("held", digest=DIGEST, **POSITIVES).held == 500
    command("accept")
    assert client.calibration_state("held").overall.events == 800
    assert settled(client, "held").probability.mean() > before.mean() + 0.05


def test_with_a_label_window_only_old_decisions_are_learned(tmp_path):
    LEARNER.save(tmp_path / "churn.calm")
    flags = tmp_path / "churn.calm", "--state", tmp_path / "state", "--label-window", "30d"
    with start_worker(*flags) as worker, calm.Client(worker.address) as client:

        def send(seed, **time):
            return client.feedback("churn", digest=DIGEST, **events(seed), **time)

        assert send(1, decided_at="2020-01-31") == calm.FeedbackReceipt(300, 0, 0)
        assert send(2, decided_at=pd.Timestamp.now("UTC") - pd.Timedelta("29D")).waiting == 300
        with pytest.warns(calm.InputWarning, match="no decided_at was sent"):
            assert send(3).waiting == 300
        with pytest.raises(calm.InputError, match="must be in the past, in seconds"):
            send(4, decided_at=time.time() * 1000)
        send(4, decided_at=time.time() - 30 * 86_400 + 1)
        wait_until(lambda: client.calibration_state("churn").overall.events == 600)
        wait_until(lambda: worker.metric("calm_feedback_waiting_events") == 600)
        assert client.calibration_state("churn").waiting == 600
