import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import calm_service as calm
from calm_service import CalmError
from calm_service.feedback import database as feedback_database
from calm_service.feedback.errors import NotStored, StoreUnavailable, StoreUnusable
from calm_service.feedback.ledger import LedgerKey
from calm_service.feedback.store import Batch
from calm_service.format.calibrators import to_message
from calm_service.worker.learning import Learning
from calm_service.worker.settings import LearningSettings
from tests.models import churn_model
from tests.workers import start_worker, wait_until


@pytest.fixture
def learning(tmp_path, monkeypatch):
    monkeypatch.setattr(feedback_database, "PATIENCE_SECONDS", 2)
    with closing(Learning(LearningSettings(str(tmp_path / "state"), refit_seconds=0))) as learning:
        yield learning


def flag_model():
    curve = calm.Curve([0, 1], [0, 0], "levels")
    terms = calm.ModelTerms(0.0, "logit", (calm.FeatureTerms(0, (curve,), (), curve),))
    model = calm.Model(terms, [calm.Feature("member", (False, True))], classes=(0, 1))
    return model.with_calibrator(calm.StreamingCalibrator(), "member")


def taught(learning):
    learning.attach("flag", 1, model := flag_model())
    labels = [0, 1] * 6 + [1, 0] * 94
    batch = Batch(list(map(str, range(200))), [0] * 200, labels, ["TRUE", "0"] * 100)
    learning.store.add(LedgerKey("flag", model.digest), batch)
    wait_until(lambda: learning.current("flag", model).calibrator_revision)
    return learning.current("flag", model)


def test_no_store_is_made_for_models_that_do_not_learn(learning, tmp_path):
    learning.attach("churn", 1, model := churn_model())
    with pytest.raises(NotStored):
        learning.store.status(LedgerKey("churn", model.digest))
    assert learning.current("churn", model) is model
    assert not list(tmp_path.iterdir())


def test_feedback_names_a_features_levels_in_any_spelling(learning):
    member, stranger = taught(learning).predict_proba({"member": [1, 0]})[:, 1]
    assert member > 0.9 > 0.1 > stranger


def test_a_file_that_is_loaded_again_while_the_store_is_down_keeps_its_revision(learning, tmp_path):
    taught(learning)
    with closing(sqlite3.connect(tmp_path / "state", 60)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        learning.attach("flag", 1, again := flag_model())
        assert learning.current("flag", again).calibrator_revision == 1
        assert not learning.warning("flag", again)


def test_a_store_that_cannot_be_used_is_a_bad_load(learning, tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(StoreUnusable, match="state: unable to open"):
        learning.attach("flag", 1, flag_model())


def test_calls_give_up_behind_one_that_hangs(learning):
    refusal = pytest.raises(StoreUnavailable, match="not answering")
    with ThreadPoolExecutor() as threads, learning.store._database.reading(), refusal:
        threads.submit(learning.store.ledgers).result()


def test_after_a_restore_a_revision_is_read_again_though_its_number_is_the_same(learning, tmp_path):
    served = taught(learning)
    restored = to_message(
        calm.CategoryCalibrator().fit([0] * 99, [1] + [0] * 98)
    ).SerializeToString()
    with closing(sqlite3.connect(tmp_path / "state", 60)) as other, other:
        other.execute("UPDATE calm_revisions SET calibrator = ? WHERE number = 1", [restored])
    wait_until(lambda: learning.store.close() or learning.versions("flag")[0].current is not served)
    assert learning.versions("flag")[0].current.predict_proba({"member": [1]})[0, 1] < 0.1


def test_a_worker_whose_state_is_in_no_folder_does_not_start(tmp_path):
    churn_model().save(path := tmp_path / "churn.calm")
    with (
        pytest.raises(CalmError, match="did not start") as raised,
        start_worker(path, "--state", tmp_path / "no" / "x.db"),
    ):
        pass
    assert "does not exist" in raised.value.__notes__[0]


def test_feedback_builds_on_the_calibrator_that_the_file_started_from(learning):
    earlier = calm.CategoryCalibrator().fit([0] * 1000, [1] + [0] * 9 + [0, 0, 0, 0, 1] * 198)
    start = calm.StreamingCalibrator().start_from(earlier)
    learning.attach("flag", 1, model := flag_model().with_calibrator(start, "member"))
    learning.store.add(LedgerKey("flag", model.digest), Batch(["a"], [0], [0], ["true"]))
    wait_until(lambda: learning.current("flag", model).calibrator_revision)
    served = learning.current("flag", model).predict_proba({"member": [1, 0]})[:, 1]
    assert served == pytest.approx([0.2, 0.2], abs=0.02)


def test_the_log_says_when_a_new_calibrator_sets_feedback_aside(learning, caplog):
    taught(learning)
    assert not caplog.messages
    learning.attach("flag", 2, flag_model().with_calibrator(calm.StreamingCalibrator(9), "member"))
    assert caplog.messages == ["calibration starts afresh"]
    assert caplog.records[0].fields["events_set_aside"] == 200
