"""Stores of each version, kept as they were written. Never write one again."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import calm_service as calm
from calm_service.feedback.store import Batch
from calm_service.worker.learning import Learning
from calm_service.worker.settings import LearningSettings
from tests.feedback_events import postgres  # noqa: F401
from tests.workers import wait_until

FOLDER = Path(__file__).parent
MODEL = calm.Model.of_logits(calm.StreamingCalibrator(200), source="fixture")
X = {"logit": [1.0, -2.0, 0.5, 0.5], "category": ["DE", "DE", "US", "FR"]}
PROBABILITIES = {
    1: [0.6481953596475369, 0.17069009049410871, 0.5903599539855591, 0.5903599539855591],
    2: [0.723547937874669, 0.17370648444165532, 0.580889123889149, 0.6124810331834133],
}
# All that the store was sent. "a" and "b" are in its snapshot; "c", and the correction of "a"
# from 0, in its log.
SENT = Batch(["a", "b", "c"], [1.0, -2.0, 0.5], [1, 1, 0], ["DE", "DE", "US"], [1, 2, 1])


@pytest.fixture(params=["sqlite", "postgres"])
def backend(request):
    return request.param


@pytest.fixture
def learning(request, tmp_path, backend, version):
    if backend == "sqlite":
        state = str(tmp_path / "state")
        with closing(sqlite3.connect(state)) as connection:
            connection.executescript((FOLDER / f"feedback_v{version}.sql").read_text())
    else:
        state = request.getfixturevalue("postgres").new_database()
        with pytest.importorskip("psycopg").connect(state) as connection:
            connection.execute((FOLDER / f"feedback_v{version}_postgres.sql").read_text())
    with closing(Learning(LearningSettings(state, keep_days=1e6))) as learning:
        learning.attach("churn", 1, MODEL)
        yield learning


@pytest.mark.parametrize("version", [1, 2])
def test_a_store_gives_the_scores_that_it_always_gave(learning):
    frozen = learning.current("churn", MODEL).score_batch(X)
    assert (frozen.calibrator_revision, frozen.probability.tolist()) == (1, PROBABILITIES[1])
    learning.store.release(learning.versions("churn")[0].key)
    learning.refresh()
    latest = learning.current("churn", MODEL).score_batch(X)
    assert (latest.calibrator_revision, latest.probability.tolist()) == (2, PROBABILITIES[2])


@pytest.mark.parametrize("version", [1])
def test_a_store_of_version_1_goes_on_learning(learning):
    store, key = learning.store, learning.versions("churn")[0].key
    assert store.add(key, SENT._replace(labels=[1, 1, 1])) == calm.FeedbackReceipt(0, 1, 2)
    assert store.status(key).tallies[:, :3].tolist() == [[0, 0, 0], [2, 3, 3], [1, 1, 1]]
    store.refit(key, 0)
    wait_until(lambda: store.status(key).revision.number == 3)
    plain = calm.StreamingCalibrator(200)
    plain.fit(SENT.logits, [1, 1, 1], SENT.category, weights=SENT.weights)
    found = store.status(key).revision.calibrator.transform(*X.values())
    np.testing.assert_allclose(found, plain.transform(*X.values()), rtol=1e-6)


@pytest.mark.parametrize("version", [1])
def test_a_store_of_version_1_can_hold_feedback(learning):
    store, key = learning.store, learning.versions("churn")[0].key
    assert store.add(key, Batch(list(map(str, range(99))), [-2] * 99, [1] * 99)).held == 99


@pytest.mark.parametrize("version", [2])
def test_a_store_of_version_2_keeps_its_held_and_waiting_events(learning):
    """It is that of version 1, with four positives that are held, and one event that waits."""
    store, key = learning.store, learning.versions("churn")[0].key
    status = store.status(key)
    assert ([hold.events for hold in status.holds], status.ledger.waiting) == ([4], 1)
    assert status.holds[0].reason.startswith("one class alone: every label is 1")
    assert store.add(key, Batch(["later", "held 0"], [0.0, -6.0], [0, 1])).repeated == 2
    store.accept(key, status.holds[0].number)
    assert store.status(key).tallies[:, 0].sum() == 7
