"""Which versions of a route learn from a label, and when their losses are compared."""

from dataclasses import replace

import numpy as np
import pytest

from calm_service import Client, InputError, InputWarning, Model, StreamingCalibrator
from calm_service.worker.routes import ROUTE_FILE, Route
from tests.models import churn_model, churn_table
from tests.workers import start_worker, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*held")

MODEL = churn_model()
OTHER = Model(
    replace(MODEL.terms(), intercept=MODEL.intercept + 0.3), MODEL.schema, classes=MODEL.classes
)
X = churn_table(600).assign(ref=range(600))
LABELS = (np.random.default_rng(0).random(600) < MODEL.score_batch(X).probability).astype(int)
POSITIVES = {"ids": X.ref[LABELS == 1], "labels": LABELS[LABELS == 1]}


@pytest.fixture
def serve(tmp_path):
    """Serves `MODEL` as the live version, with a streaming calibrator, and a shadow."""
    (folder := tmp_path / "models" / "churn").mkdir(parents=True)
    (folder / ROUTE_FILE).write_text(Route(live=1, shadow=2).text())
    MODEL.with_calibrator(StreamingCalibrator(), "segment").save(folder / "1.calm")

    def serve(shadow, *flags):
        shadow.with_calibrator(StreamingCalibrator(5000), "segment").save(folder / "2.calm")
        places = "--decision-log", tmp_path / "log", "--state", tmp_path / "state"
        return start_worker(folder.parent, *places, "--refit-seconds", "0", *flags)

    return serve


def test_every_version_that_scored_an_id_learns_its_label_and_no_default(serve):
    flags = "--label-window", "4s", "--unlabelled", "0"
    with serve(OTHER, *flags) as worker, Client(worker.address) as client:
        for version in (1, 2):
            client.score_batch("churn", X, id_column="ref", version=version)
        wait_until(lambda: worker.metric("calm_decisions_logged_total") == 1200)
        receipt = vars(client.feedback("churn", **POSITIVES))
        assert sum(n for n in receipt.values() if isinstance(n, int)) == LABELS.sum()
        for digest in (MODEL.digest, OTHER.digest):

            def totals(digest=digest):
                state = client.calibration_state("churn", digest=digest)
                # Positives that come after their window are corrections, which may be held.
                return state.overall.events, state.overall.positives + state.held

            wait_until(lambda: totals() == (600, LABELS.sum()))


def test_a_recalibrated_shadow_learns_beside_the_live_version(serve):
    with serve(MODEL) as worker, Client(worker.address) as client:
        scores = client.score_batch("churn", X, id_column="ref")
        whole = {"logits": scores.score[:300], "category": X.segment[:300], "digest": scores.digest}
        client.feedback("churn", ids=X.ref[:300], labels=LABELS[:300], **whole)
        client.feedback("churn", ids=X.ref[300:], labels=LABELS[300:])
        state = client.calibration_state("churn")
        assert (state.half_life, state.overall.events) == (None, 600)
        live = StreamingCalibrator().partial_fit(scores.score, LABELS, X.segment)
        expected = live.transform(scores.score, X.segment)
        assert np.abs(expected - scores.probability).max() > 0.001

        def gap(version):
            return np.abs(client.score_batch("churn", X, version=version).probability - expected)

        wait_until(lambda: max(gap(1).max(), gap(2).max()) < 0.0003)


def test_held_and_discarded_labels_are_no_ground_for_comparing_versions(serve):
    with serve(OTHER) as worker, Client(worker.address) as client:
        client.score_batch("churn", X, id_column="ref")
        wrong = X.assign(ref=X.ref + 1000)
        client.score_batch("churn", wrong, id_column="ref")
        assert client.feedback("churn", ids=wrong.ref, labels=1 - LABELS).held == 600
        assert client.calibration_state("churn").held == 600
        client.freeze_calibration("churn")
        assert client.discard_feedback("churn").held == 0
        first = np.where(X.ref < 5, 1 - LABELS, LABELS)
        client.feedback("churn", ids=X.ref, labels=first)
        client.feedback("churn", ids=X.ref[:5], labels=LABELS[:5])
        chances = MODEL.score_batch(X).probability
        loss = pytest.approx(-np.log(np.where(LABELS, chances, 1 - chances)).mean())
        wait_until(lambda: worker.metric("calm_route_log_loss", role="live") == loss)
        assert worker.metric("calm_route_labels") == 600


def test_labels_by_id_are_refused_where_the_live_version_has_other_classes(
    serve, run_calm, tmp_path
):
    flipped = Model(OTHER.terms(), MODEL.schema, classes=MODEL.classes[::-1])
    table = X[["ref"]].assign(label=np.array(MODEL.classes)[LABELS])
    table.to_csv(tmp_path / "labels.csv", index=False)
    with serve(flipped) as worker, Client(worker.address) as client:
        client.score_batch("churn", X[:300], id_column="ref")
        (tmp_path / "models" / "churn" / ROUTE_FILE).unlink()
        event = "the live version has other classes"
        (line,) = wait_until(lambda: [line for line in worker.logs() if line["event"] == event])
        assert (line["was"], line["now"]) == (["no", "yes"], ["yes", "no"])
        client.score_batch("churn", X[300:], id_column="ref")

        words = ["feedback", "churn", "labels.csv", "--id", "ref", "--remote", worker.address]
        assert "row 1: version 1 decided with the classes" in run_calm(*words, cwd=tmp_path).stderr
        with pytest.raises(InputError, match="logits and digest"):
            client.feedback("churn", ids=X.ref, labels=LABELS)
        assert client.calibration_state("churn").overall.events == 0
        with pytest.warns(InputWarning, match="left out"):
            receipt = client.feedback("churn", ids=X.ref, labels=1 - LABELS, skip_unknown=True)
        assert receipt.learned + receipt.held == 300
        old = client.calibration_state("churn", digest=MODEL.digest)
        assert old.overall.events + old.held == 0
