import asyncio
import resource
import shutil
import signal
import subprocess
from contextlib import ExitStack

import duckdb
import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calm_service import AsyncClient, Client, InputError, RemoteError, StreamingCalibrator
from calm_service.decisions import search
from calm_service.decisions.layout import LogFile
from calm_service.errors import CalmError
from calm_service.generated import inference_pb2
from calm_service.generated import scoring_pb2 as pb
from tests.feedback_events import postgres  # noqa: F401
from tests.http_calls import call
from tests.models import (
    churn_model,
    churn_table,
    random_model_with_pairs,
    random_rows,
    rides_model,
    rides_table,
)
from tests.workers import score_stub, start_worker, wait_until

RECORD = {"minutes": 210.5, "calls": 3, "plan": "plus", "country": "US", "segment": "retail"}


def learner():
    return churn_model().with_calibrator(StreamingCalibrator(), by="segment")


def with_ids(prefix, rows=200, seed=0):
    return churn_table(rows, seed).assign(ref=[f"{prefix}{row}" for row in range(rows)])


def outcomes(scores):
    return (np.random.default_rng(1).random(len(scores)) < scores.probability).astype(int)


def logged(folder, prefix=""):
    """The rows whose ids start so, in the order of their files."""
    files = sorted(folder.rglob("*.parquet"))
    rows = pd.concat([pq.read_table(path).to_pandas() for path in files] or [pd.DataFrame()])
    return rows[rows.calm_id.str.startswith(prefix, na=False)] if prefix and files else rows


def once_logged(folder, prefix, rows):
    wait_until(lambda: len(logged(folder, prefix)) >= rows)
    return logged(folder, prefix)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """A worker, its client and its log."""
    folder = tmp_path_factory.mktemp("decisions")
    (folder / "models").mkdir()
    many = random_model_with_pairs(3, classes=("a", "b", "c"))
    for name, model in {"churn": learner(), "rides": rides_model(), "many": many}.items():
        model.save(folder / "models" / f"{name}.calm")
    flags = ["--decision-log", folder / "log", "--state", folder / "state", "--refit-seconds", "0"]
    with start_worker(folder / "models", *flags) as worker, Client(worker.address) as client:
        yield worker, client, folder / "log"


def test_the_log_holds_each_rows_id_origin_inputs_outputs_and_reasons(served):
    worker, client, log = served
    X, before = with_ids("whole-"), pd.Timestamp.now("UTC")
    X.loc[:2, "minutes"], X.loc[3:5, "plan"], X.loc[6, "plan"] = np.nan, "invented", None
    scores = client.score_batch("churn", X, id_column="ref", reasons=2)
    rows = once_logged(log / "churn", "whole-", 200).reset_index()
    assert list(rows.calm_id) == list(X.ref)
    assert rows.calm_time.between(before, pd.Timestamp.now("UTC")).all()
    origin = rows[["calm_model", "calm_version", "calm_digest", "calm_revision"]].drop_duplicates()
    assert origin.to_numpy().tolist() == [["churn", 1, scores.digest, scores.calibrator_revision]]
    pd.testing.assert_frame_equal(rows[list(RECORD)], X[list(RECORD)], check_dtype=False)
    for name in ("score", "probability", "prediction", "flags"):
        assert list(rows[f"calm_{name}"]) == list(getattr(scores, name))
    names = np.array([*churn_model().reason_names, None])
    assert [[r["name"] for r in row] for row in rows.calm_reasons] == names[
        scores.reasons.feature
    ].tolist()
    assert [
        [r["amount"] for r in row] for row in rows.calm_reasons
    ] == scores.reasons.amount.tolist()
    query = f"SELECT sum(calls) FROM '{log}/churn/*/*.parquet' WHERE calm_id LIKE 'whole-%'"
    assert duckdb.sql(query).fetchall() == [(X.calls.sum(),)]
    wait_until(lambda: worker.metric("calm_decisions_logged_total", model="churn") >= 200)


def test_every_protocol_and_client_can_name_its_column_of_ids(served):
    worker, client, log = served

    def record(name):
        return RECORD | {"Ref": f"by-{name}"}

    def table(name):
        return {key: [value] for key, value in record(name).items()}

    def tensors(name, fill):
        kinds = {key: "BYTES" if type(v) is str else "FP64" for key, v in record(name).items()}
        return [
            {"name": key, "shape": [1], "datatype": kinds[key]} | fill(value)
            for key, value in record(name).items()
        ]

    def contents(value):
        is_text = type(value) is str
        return {
            "contents": {"bytes_contents": [value.encode()]}
            if is_text
            else {"fp64_contents": [value]}
        }

    async def asynchronously():
        async with AsyncClient(worker.address) as other:
            await other.score_batch("churn", table("async"), id_column="ref")

    asyncio.run(asynchronously())
    list(client.score_stream("churn", [table("stream")], id_column="ref"))
    body = {"rows": [record("records")], "id_column": "ref"}
    assert call(worker, "/v1/models/churn/score", body).status == 200
    body = {"inputs": tensors("rest", lambda v: {"data": [v]}), "parameters": {"id_column": "ref"}}
    assert call(worker, "/v2/models/churn/infer", body).status == 200
    with grpc.insecure_channel(worker.address) as channel:
        columns = [{"name": k, "texts": [str(v)]} for k, v in record("lists").items()]
        score_stub(channel)(pb.ScoreRequest(model="churn", columns=columns, id_column="ref"))
        request = inference_pb2.ModelInferRequest(
            model_name="churn",
            inputs=tensors("infer", contents),
            parameters={"id_column": {"string_param": "ref"}},
        )
        channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(
            request.SerializeToString()
        )
    rows = once_logged(log / "churn", "by-", 6)
    ways = ["async", "infer", "lists", "records", "rest", "stream"]
    assert sorted(rows.calm_id) == [f"by-{way}" for way in ways]
    assert rows[list(RECORD)].drop_duplicates().to_dict("records") == [RECORD]


@pytest.mark.parametrize(
    ("bad", "words"), [(None, "is missing"), (0.5, "exact integer"), ("x" * 129, "128 characters")]
)
def test_an_id_that_feedback_could_not_name_is_refused_with_its_row(served, bad, words):
    X = churn_table(2).assign(ref=[1.0 if bad == 0.5 else "fine", bad])
    with pytest.raises(InputError, match=words) as raised:
        served[1].score_batch("churn", X, id_column="ref")
    assert (raised.value.row, raised.value.column) == (1, "ref")


def test_an_id_and_a_label_teach_what_the_whole_event_would(served):
    _, client, _ = served
    client.reset_calibration("churn")
    X = churn_table(400).assign(ref=range(400))
    scores = client.score_batch("churn", X, id_column="ref")
    labels = outcomes(scores)
    assert client.feedback("churn", ids=X.ref[::-1], labels=labels[::-1]).learned == 400
    by_id = client.calibration_state("churn").categories
    client.reset_calibration("churn")
    whole = {"digest": scores.digest, "logits": scores.score, "category": X.segment}
    client.feedback("churn", ids=X.ref, labels=labels, **whole)
    for name, expected in client.calibration_state("churn").categories.items():
        assert (by_id[name].events, by_id[name].positives) == (expected.events, expected.positives)
        assert by_id[name].log_loss_before == pytest.approx(expected.log_loss_before)
    with pytest.raises(InputError, match='no decision of "churn" for "never"') as raised:
        client.feedback("churn", ids=["0", "never"], labels=[1 - labels[0], 1])
    assert raised.value.row == 1
    assert client.feedback("churn", ids=[0], labels=labels[:1]).repeated == 1


def test_calm_feedback_sends_a_file_whose_labels_are_the_models_classes(served, run_calm, tmp_path):
    worker, client, _ = served
    X = with_ids("00", 300)
    labels = np.array(["No", "YES"])[outcomes(client.score_batch("churn", X, id_column="ref"))]
    table = pd.DataFrame({"ID": [*X.ref, "lost"], "label": [*labels, "no"]})
    table.to_csv(tmp_path / "labels.csv", sep=";", index=False)
    words = ["feedback", "churn", "labels.csv", "--remote", worker.address, "--skip-unknown"]
    done = run_calm(*words, cwd=tmp_path)
    assert done.stdout.startswith("300 learned, 0 corrected"), done.stderr
    assert '"lost": left out' in done.stderr
    (tmp_path / "labels.csv").write_text("id,label\n001,no\n002,maybe\n")
    assert 'row 2: "label" must be "no" or "yes"' in run_calm(*words, cwd=tmp_path).stderr
    (tmp_path / "labels.csv").write_text("id,label\n001,yes\n002,no\n001,no\n")
    assert 'row 3: the id "001" has another label' in run_calm(*words, cwd=tmp_path).stderr


def test_a_replay_confirms_every_revision_and_finds_one_changed_bit(served, run_calm, tmp_path):
    worker, client, log = served
    X = with_ids("replay-")
    first = client.score_batch("churn", X, id_column="ref", reasons=3, direction="either")
    client.feedback("churn", ids=X.ref, labels=outcomes(first))
    X.loc[:3, "plan"], X.loc[4:6, "segment"], X.loc[7, "country"] = "new", None, " de"
    wait_until(
        lambda: client.score_batch("churn", X).calibrator_revision > first.calibrator_revision
    )
    rides = rides_table().astype({"temp": "float32"})
    rides.loc[:3, "season"] = 9
    client.score_batch("rides", rides, reasons=1)
    many = random_model_with_pairs(3, classes=("a", "b", "c"))
    client.score_batch("many", random_rows(many), reasons=1)
    wait_until(
        lambda: worker.metric("calm_decisions_logged_total") == worker.metric("calm_rows_total")
    )
    done = run_calm("replay", log)
    assert done.stdout.count("confirmed bit for bit") == 3, done.stdout + done.stderr
    assert f"churn, version 1: {len(logged(log / 'churn')):,} decisions" in done.stdout

    shutil.copytree(log / "rides", tmp_path / "rides")
    (path,) = (tmp_path / "rides").rglob("*.parquet")
    table, metadata = pq.read_table(path), pq.read_metadata(path).metadata
    scores = table["calm_score"].to_numpy().copy()
    scores[5] = np.nextafter(scores[5], np.inf)
    table = table.set_column(table.column_names.index("calm_score"), "calm_score", pa.array(scores))
    pq.write_table(table.replace_schema_metadata(metadata), path)
    done = run_calm("replay", tmp_path)
    assert done.stdout.endswith("row 6: differs in calm_score\n")
    assert (done.returncode, done.stderr) == (
        1,
        "error: 1 of 200 decisions differ from their replay\n",
    )


def test_another_model_and_the_report_read_the_log(served, run_calm, tmp_path):
    _, client, log = served
    X = with_ids("other-")
    client.score_batch("churn", X, id_column="ref")
    once_logged(log / "churn", "other-", 200)
    churn_model().save(tmp_path / "plain.calm")
    done = run_calm(
        "replay", log / "churn", "--model", "plain.calm", "-o", "both.parquet", cwd=tmp_path
    )
    assert "would have had another class" in done.stdout, done.stderr
    both = pd.read_parquet(tmp_path / "both.parquet").set_index("calm_id").loc[X.ref]
    assert list(both.other_probability) == list(churn_model().score_batch(X).probability)
    done = run_calm(
        "report", "plain.calm", log / "churn", "--no-label", "-o", "r.html", cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    assert f"Drift in {len(logged(log / 'churn')):,} rows" in (tmp_path / "r.html").read_text()


def test_a_full_disk_stops_scoring_and_loses_no_decision(models, tmp_path):
    with (
        start_worker(models, "--decision-log", tmp_path) as worker,
        Client(worker.address, retries=0) as client,
    ):
        client.score_batch("churn", churn_table(10))
        wait_until(lambda: len(logged(tmp_path)) == 10)
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (20_000, -1))
        client.score_batch("churn", churn_table(30_000))
        wait_until(lambda: worker.metric("calm_decision_log_failing"))
        wait_until(lambda: call(worker, "/v2/health/ready").status != 200)
        with pytest.raises(RemoteError, match="the decision log cannot be written"):
            client.score_batch("churn", churn_table(1))
        assert len(logged(tmp_path)) == 10
        resource.prlimit(worker.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        wait_until(lambda: not worker.metric("calm_decision_log_failing"))
        wait_until(lambda: call(worker, "/v2/health/ready").status == 200)
        client.score_batch("churn", churn_table(5))
        worker.process.terminate()
        assert worker.process.wait(60) == 0
        assert "the decision log cannot be written" in [line["event"] for line in worker.logs()]
    assert len(logged(tmp_path)) == 30_015


def test_a_killed_worker_leaves_whole_files_with_all_but_its_last_decisions(models, tmp_path):
    with (
        start_worker(models, "--decision-log", tmp_path) as worker,
        Client(worker.address, retries=0) as client,
    ):
        X, sent = churn_table(5000), 0
        while worker.metric("calm_decisions_logged_total") < 150_000:
            client.score_batch("churn", X.assign(ref=range(sent, sent + 5000)), id_column="ref")
            sent += 5000
        worker.process.kill()
        worker.process.wait()
    ids = logged(tmp_path).calm_id.astype(int)
    assert len(ids) >= 150_000
    assert sorted(ids) == list(range(len(ids)))


@pytest.mark.parametrize("replicas", [1, 2], ids=["sqlite", "postgres"])
def test_a_decision_with_no_label_at_the_windows_end_is_a_negative_once(
    replicas, tmp_path, request
):
    learner().save(tmp_path / "churn.calm")
    state = request.getfixturevalue("postgres").new_database() if replicas > 1 else tmp_path / "db"
    flags = ["--decision-log", tmp_path / "log", "--label-window", "4s", "--unlabelled", "0"]
    with ExitStack() as stack:
        clients = []
        for _ in range(replicas):
            worker = stack.enter_context(
                start_worker(tmp_path / "churn.calm", "--state", state, *flags)
            )
            clients.append(stack.enter_context(Client(worker.address)))
        X = with_ids("", 600)
        labels = outcomes(clients[0].score_batch("churn", X, id_column="ref"))
        # Nobody could label these.
        clients[0].score_batch("churn", X)
        clients[-1].feedback("churn", ids=X.ref[labels == 1], labels=labels[labels == 1])

        def settled():
            state = clients[-1].calibration_state("churn")
            return state.overall.events >= 600 and not state.waiting and state.overall

        overall = wait_until(settled)
        assert (overall.events, overall.positives) == (600, labels.sum())


def test_a_model_of_many_classes_says_that_it_takes_no_feedback(served):
    _, client, _ = served
    with pytest.raises(RemoteError, match=r"does not learn from feedback: .* for two classes"):
        client.feedback("many", ids=["a"], labels=[1])


def test_a_full_index_takes_new_files_once_old_days_are_deleted(served, tmp_path, monkeypatch):
    _, client, log = served
    client.score_batch("churn", with_ids("indexed-"), id_column="ref")
    once_logged(log / "churn", "indexed-", 200)
    file = search.DecisionIndex(log).find("churn", ["indexed-0"], 0)[0].file.path
    old, new = (tmp_path / "churn" / day / file.name for day in ("2020-01-01", "2020-01-02"))
    monkeypatch.setattr(search, "_MOST_INDEXED_IDS", 1)
    index = search.DecisionIndex(tmp_path)
    for path in (old, new):
        shutil.rmtree(old.parent, ignore_errors=True)
        path.parent.mkdir(parents=True)
        shutil.copy(file, path)
        assert index.find("churn", ["indexed-0"], 0)

    monkeypatch.setattr(LogFile, "read", lambda *_: pytest.fail("an indexed file was read"))
    assert index.find("churn", ["never decided"], 0) == []


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN], ids=["plain", "nohup"])
def test_a_hangup_loses_no_decision(models, tmp_path, inherited):
    with ExitStack() as stack:
        stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, inherited))
        worker = stack.enter_context(start_worker(models, "--decision-log", tmp_path))
        stack.enter_context(Client(worker.address)).score_batch("churn", churn_table(10))
        worker.process.send_signal(signal.SIGHUP)
        if inherited == signal.SIG_IGN:
            with pytest.raises(subprocess.TimeoutExpired):
                worker.process.wait(1)
            assert "stopping" not in [line["event"] for line in worker.logs()]
            worker.process.terminate()
        assert worker.process.wait(60) == 0
    assert len(logged(tmp_path)) == 10


@pytest.mark.parametrize("is_replaced", [False, True], ids=["deleted", "replaced"])
def test_feedback_is_refused_once_the_stores_file_is_gone(tmp_path, is_replaced):
    learner().save(tmp_path / "churn.calm")
    flags = ["--decision-log", tmp_path / "log", "--state", tmp_path / "state"]
    with (
        start_worker(tmp_path / "churn.calm", *flags) as worker,
        Client(worker.address, retries=0) as client,
    ):
        X = with_ids("")
        labels = outcomes(client.score_batch("churn", X, id_column="ref"))
        for path in tmp_path.glob("state*"):
            path.unlink()
        if is_replaced:
            (tmp_path / "state").touch()
        with pytest.raises(RemoteError, match="store is unavailable") as raised:
            client.feedback("churn", ids=X.ref, labels=labels)
        assert raised.value.code == grpc.StatusCode.UNAVAILABLE
        assert "deleted or replaced" in worker.log_file.read_text()
        client.score_batch("churn", X)


def test_a_damaged_file_is_named_with_its_remedy(served, run_calm):
    _, client, log = served
    client.score_batch("churn", with_ids("damaged-"), id_column="ref")
    once_logged(log / "churn", "damaged-", 200)
    whole = next((log / "churn").rglob("*.parquet"))
    data, path = whole.read_bytes(), whole.with_stem("235959.999999-damaged")
    try:
        for damaged in (data[: len(data) // 2], data[:4] + bytes(100) + data[104:]):
            path.write_bytes(damaged)
            assert "is damaged: restore it" in run_calm("replay", path).stderr
            with pytest.raises(CalmError, match="is damaged: restore it"):
                client.feedback("churn", ids=["damaged-0"], labels=[0])
    finally:
        path.unlink()
    client.feedback("churn", ids=["damaged-0"], labels=[0])
