import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from calm_service import Client, Model
from calm_service.analysis.drift import measure_drift
from calm_service.analysis.score_drift import score_drift
from calm_service.data.coding import encode
from calm_service.scoring.predictor import Predictor
from calm_service.worker.recent_rows import RecentRows
from tests.models import churn_model, churn_table
from tests.workers import start_worker, wait_until


def trained():
    model = churn_model()
    return model.fitted_on(encode(churn_table(20_000), model.schema))


def test_drift_shows_in_the_metrics_and_the_command(tmp_path, run_calm):
    trained().save(tmp_path / "churn.calm")
    X = churn_table(500, seed=1)
    X["minutes"] *= 1.6
    with start_worker(tmp_path) as worker, Client(worker.address) as client:
        client.score_batch("churn", X)
        (found,) = client.drift("churn")
        assert found.rows == 500
        for name, expected in measure_drift(trained().predictor, X).features.items():
            assert found.features[name].index == pytest.approx(expected.index)
            assert (expected.index > 0.25) == (name == "minutes")
        index = wait_until(lambda: worker.metric("calm_feature_drift", feature="minutes"))
        assert index == pytest.approx(found.features["minutes"].index)
        assert wait_until(lambda: worker.metric("calm_score_drift", reference="training")) > 0.25

        # Far more rows than are kept: the many large batches must outweigh the few small ones.
        for _ in range(4):
            client.score_batch("churn", X)
        client.score_batch("churn", churn_table(200_000, seed=2).assign(plan="plus"))
        lines = run_calm("drift", "churn", "--remote", worker.address).stdout.splitlines()
        assert [line.split()[-1] for line in lines if "large shift" in line] == ["score)", "plan"]
        assert not any("shift" in line for line in lines if "minutes" in line)


def test_rows_that_were_sampled_at_different_rates_become_one_uniform_sample():
    recent = RecentRows(3600)
    for kind, rows, weight in [(0, 3000, 1.0), (1, 3000, 3.0), (2, 4000, 2.0)]:
        recent.add(pa.table({"kind": np.full(rows, kind)}), np.full(rows, weight))
    kinds = recent.table()["kind"].to_numpy()
    assert len(kinds) == 4096
    np.testing.assert_allclose(np.bincount(kinds) / 4096, [0.15, 0.45, 0.4], atol=0.04)


def test_rows_are_forgotten_once_the_window_has_passed():
    recent, start = RecentRows(0.3), time.monotonic()
    recent.add(pa.table({"kind": [1]}), np.ones(1))
    wait_until(lambda: recent.table() is None)
    assert time.monotonic() - start >= 0.3


def test_the_training_scores_are_saved_and_are_estimated_where_a_file_lacks_them():
    model = Model.from_bytes(trained().to_bytes())
    assert score_drift(model.predictor, churn_table(20_000)).index == pytest.approx(0, abs=1e-12)
    older = Predictor(replace(model.definition, summary=replace(model.summary, scores=())))
    usual = score_drift(older, churn_table(5000, seed=1))
    assert usual.is_estimate and usual.index < 0.1
    assert score_drift(older, churn_table(5000).assign(calls=9)).index > 0.25
