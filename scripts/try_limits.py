"""The manual's limits that take too long for the tests, each at its value and just past it.

    pytest scripts/try_limits.py [-k "not idle"]    # the idle connections take 11 minutes

The other limits are tried in these files under `tests/`:

| limits on                                         | file                          |
|---------------------------------------------------|-------------------------------|
| a model's file                                    | format/test_limits.py         |
| a fit's settings and columns                      | engine/test_limits.py         |
| a rule's features, for contributions              | scoring/test_contributions.py |
| a calibrator's categories                         | calibration/test_base.py      |
| a row's length, and how far a reader looks ahead  | files/test_files.py           |
| SQL's names and PostgreSQL's columns              | export/test_sql.py            |
| gRPC's messages, rows, fields, streams and bytes  | worker/test_limits.py         |
| HTTP's bodies, rows, replies and calls            | worker/test_http_access.py    |
| bundles                                           | worker/test_bundles.py        |
| slow senders and reset streams                    | worker/test_transport.py      |
| a decision's id                                   | worker/test_decision_log.py   |
| a batch of feedback                               | protocol/test_feedback.py     |
| the store's categories                            | feedback/test_feedback.py     |
| JSON, headers, events, imports, flags and reports | test_limits.py                |
"""

import base64
import io
import re
import select
import threading
import time
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import grpc
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter

import calm_service as calm
from calm_service import Curve, FeatureTerms, Interval, Model, ModelTerms, Rule
from calm_service.generated import scoring_pb2 as pb
from tests.capped import capped_python
from tests.format.test_limits import CASES as FILES_PAST_A_LIMIT
from tests.http_calls import ask, connect
from tests.test_limits import (
    RECORDS,
    STEP,
    attempt,
    plain,
    refused_command,
)
from tests.worker.test_limits import SCORE, padded, refusal, usage
from tests.worker.test_transport import connected, frames
from tests.workers import arrow_bytes, start_worker, wait_until

pytestmark = pytest.mark.timeout(900)
PING = 6


def assert_holds_in_a_child(use, most, cause, folder, **caps):
    """Under the caps, `use(most + 1)` is refused and writes nothing, and `use(most)` works."""
    snippet = f"""
        import os, runpy
        from tests.test_limits import attempt
        use = runpy.run_path({__file__!r})[{use.__name__!r}]
        refusal = attempt(use, {most + 1})
        assert {cause!r} in refusal and not os.listdir(), (refusal, os.listdir())
        use({most})
    """
    done = capped_python(snippet, cwd=folder, **caps)
    assert done.returncode == 0, done.stderr


def explain_leaves_on_ten_features(count):
    """Each such leaf needs 11 × 1,024 entries."""
    rules = [Rule({j: Interval(i, i + 1) for j in range(10)}) for i in range(64)]
    terms = [FeatureTerms.unsplit(j, STEP) for j in range(10)]
    for start in range(0, count, 64):
        own = rules[: count - start]
        terms.append(FeatureTerms(len(terms), [STEP] * len(own), own, STEP))
    model = Model(ModelTerms(0, "identity", terms), [f"x{j}" for j in range(len(terms))])
    X = np.zeros((1, len(terms)))
    assert np.allclose(model.contributions(X).sum() + model.baseline, model.predict(X))


def export_features_for_sqlite(count):
    """The query needs one more value than there are features."""
    assert f'"x{count - 1}"' in plain(count).to_sql("rows", "sqlite")


def save_features(count):
    plain(count).save("wide.calm")
    assert calm.load("wide.calm").predict(np.ones((1, count))) == [count]


def save_mebibytes(count):
    """A cut and its value take 16 bytes, and the rest of the file under 1,600."""
    cuts = np.arange((count << 16) - 100)
    plain(curve=Curve(cuts, np.arange(len(cuts) + 1))).save("long.calm")
    assert calm.load("long.calm").predict([[9.5]]) == [10]


def save_tables_of_classes(count):
    """Each class has 64 regions and a fallback, over 16,384 merged cuts."""
    rules = [Rule({0: Interval(i, i + 1)}) for i in range(64)]
    curves = [Curve(np.arange(16_384), np.zeros(16_385)), *[Curve.constant(0)] * 63]
    features = [FeatureTerms.unsplit(0, STEP), FeatureTerms(1, curves, rules, Curve.constant(0))]
    terms = [ModelTerms(0, "softmax", features)] * count
    Model(terms, ["a", "b"], classes=list(range(count))).save("classes.calm")
    assert np.allclose(calm.load("classes.calm").predict_proba([[0, 0]]), 1 / count)


def calibrated(classes, categories):
    rng, rows = np.random.default_rng(0), max(5 * categories, 2000)
    logits = rng.normal(0, 2, (rows, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return calm.CategoryCalibrator().fit(logits, labels, np.arange(rows) % categories)


def save_a_calibrator_of_classes(count):
    Model.of_logits(calibrated(count, 1)).save("alone.calm")
    assert len(calm.load("alone.calm").classes) == count


def fit_classes_of_two_rows(count):
    rows = np.arange(2 * count)
    calm.CALMClassifier().fit({"x": rows}, rows // 2)


def fit_dates_as_levels(count):
    days = pd.date_range("2024-01-01", periods=count).strftime("%Y-%m-%d").repeat(10)
    calm.CALMRegressor().fit(pd.DataFrame({"day": days}), np.arange(len(days)))


def fit_an_offset_this_far_from_the_median(distance):
    rows = np.arange(200)
    X = {"x": rows, "base": np.where(rows == 7, -distance, 0.0)}
    calm.CALMClassifier(offset="base").fit(X, rows % 2 == 0)


@pytest.mark.parametrize(
    ("use", "most", "cause"),
    [
        (explain_leaves_on_ten_features, 744, "over the limit of 8388608; ask for term values"),
        (export_features_for_sqlite, 1999, "SQLite allows 2000"),
        (save_features, 65_536, "65536 features"),
        (save_mebibytes, 64, "size limit of 64 MiB"),
        (save_tables_of_classes, 31, "over the limit of 33554432"),
        (save_a_calibrator_of_classes, 256, "at most 256 classes"),
        (fit_classes_of_two_rows, 50, "51 classes"),
        (fit_dates_as_levels, 50, '"day"'),
        (fit_an_offset_this_far_from_the_median, 30, "row 7"),
    ],
)
def test_a_limit_of_the_library_holds_to_the_unit(tmp_path, use, most, cause):
    assert_holds_in_a_child(use, most, cause, tmp_path, megabytes=2000, cpu_seconds=120)


@pytest.mark.parametrize(("classes", "most"), [(10, 167_771), (1000, 15)])
def test_one_category_too_many_for_the_classes_is_refused(classes, most):
    """Only the refusal is tried, since a fit that is just within takes minutes."""
    snippet = f"from scripts.try_limits import calibrated; calibrated({classes}, {most + 1})"
    done = capped_python(snippet, megabytes=1000)
    assert f"at most {most:,} categories, but there are {most + 1:,}" in done.stderr


@pytest.mark.parametrize("cause", FILES_PAST_A_LIMIT)
def test_a_file_of_version_1_has_the_same_limits(tmp_path, cause):
    data = FILES_PAST_A_LIMIT[cause]()
    (tmp_path / "big.calm").write_bytes(data[:8] + (1).to_bytes(4, "little") + data[12:])
    assert cause in refused_command(tmp_path, "export", "big.calm", "-o", "card.csv", megabytes=300)


def workbook(cells):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for place, value in cells.items():
            sheet.write(place, value)
    return data


def workbook_of_2_gib():
    data = workbook({"A1": "x0", "A2": 1})
    with zipfile.ZipFile(data, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        room = (2 << 30) + 1 - sum(member.file_size for member in archive.infolist())
        with archive.open("xl/media/image1.bmp", "w", force_zip64=True) as picture:
            for start in range(0, room, 1 << 24):
                picture.write(bytes(min(room - start, 1 << 24)))
    return data.getvalue()


def table_with_too_large_an_original():
    table = plain().to_table().to_pandas()
    packed = base64.b64encode(zlib.compress(b"\n" + plain().to_bytes().ljust((64 << 20) + 1)))
    table.loc[table.term == "(original)", "band"] = f"data {packed.decode()}"
    return table.to_csv(index=False).encode()


@pytest.mark.parametrize(
    ("command", "make", "cause"),
    [
        ("score one.calm big.xlsx -o out.csv", workbook_of_2_gib, "over 2,147,483,648 bytes"),
        ("import big.xlsx -o out.calm", workbook_of_2_gib, "over 2,147,483,648 bytes"),
        ("import big.csv -o out.calm", table_with_too_large_an_original, "size limit of 64 MiB"),
    ],
)
def test_a_file_just_past_a_limit_is_refused(tmp_path, command, make, cause):
    plain().save(tmp_path / "one.calm")
    (tmp_path / re.search(r"big\.\w+", command)[0]).write_bytes(make())
    assert cause in refused_command(tmp_path, *command.split())


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    plain().save(folder / "one.calm")
    plain(16).save(folder / "sixteen.calm")
    Model.of_logits(calm.StreamingCalibrator()).save(folder / "learner.calm")
    return folder


@pytest.fixture
def worker(models, tmp_path):
    """With the default limits, which bound its memory by twice the bytes in flight."""
    with start_worker(models, "--state", tmp_path / "state") as worker:
        before = usage(worker.process.pid)
        yield worker
        assert all(usage(worker.process.pid) - before < [512 << 20, 30])


def rows_of_one_number(count):
    return pb.ScoreRequest(model="one", width=1, float32_rows=bytes(4 * count)).SerializeToString()


def padded_message(size):
    return padded(rows_of_one_number(1), size)


def compressed_rows_of_16_numbers(count):
    table = pa.table({f"x{j}": np.zeros(count) for j in range(16)})
    request = pb.ScoreRequest(model="sixteen", arrow=arrow_bytes(table, compression="zstd"))
    return request.SerializeToString()


@pytest.mark.parametrize(
    ("make", "most", "cause"),
    [
        (padded_message, 16 << 20, "max_message_bytes, which is 16,777,216"),
        # At 18 bytes a row, the reply meets its limit before the rows meet theirs.
        (rows_of_one_number, (16 << 20) // 18, "the reply is 16,777,224 bytes"),
        # The stream's headers take the room of 20 rows.
        (compressed_rows_of_16_numbers, (1 << 19) - 20, "decoded batch .* the limit is 67,108,864"),
    ],
)
def test_a_default_limit_on_a_request_holds_to_the_unit(worker, make, most, cause):
    with grpc.insecure_channel(worker.address, [("grpc.max_receive_message_length", -1)]) as link:
        with pytest.raises(grpc.RpcError, match=f"(?s)RESOURCE_EXHAUSTED.*{cause}"):
            link.unary_unary(SCORE)(make(most + 1))
        assert pb.ScoreResponse.FromString(link.unary_unary(SCORE)(make(most))).rows


def test_a_batch_past_the_default_limit_on_rows_is_told_so(worker):
    cause = refusal(worker, SCORE, rows_of_one_number((1 << 20) + 1))
    assert "1,048,577 rows, and the limit is 1,048,576" in cause


def test_1024_streams_are_open_at_once_and_no_more(worker):
    def opened():
        return channel.stream_stream(f"{SCORE}Stream")(iter(done.wait, True))

    done = threading.Event()
    with grpc.insecure_channel(worker.address) as channel:
        try:
            streams = [opened() for _ in range(1024)]
            wait_until(lambda: worker.metric("calm_open_streams") == 1024)
            assert re.search("1,?024 streams open", opened().details())
        finally:
            done.set()
        assert {stream.code() for stream in streams} == {grpc.StatusCode.OK}


@pytest.mark.parametrize(
    ("column", "most", "cause"),
    [("ids", 131_072, "131,072 events"), ("category", 10_000, "10000 categories")],
)
def test_a_batch_of_feedback_is_stored_whole_or_not_at_all(worker, column, most, cause):
    def send(count):
        rng = np.random.default_rng(0)
        logits = rng.normal(size=count)
        batch = {"ids": range(count), "category": np.zeros(count, int)} | {column: range(count)}
        batch |= {"logits": logits, "labels": rng.logistic(size=count) < logits}
        return client.feedback("learner", digest=client.describe("learner").digest, **batch)

    with calm.Client(worker.address) as client:
        assert cause in attempt(send, most + 1)
        assert send(most).learned == most


@pytest.mark.parametrize("end", [0, 1], ids=["least", "most"])
def test_a_worker_serves_with_its_flags_at_the_ends_of_their_ranges(models, tmp_path, end):
    ranges = {
        "workers": (1, 1024),
        "feedback-window": (1, 2**31 - 1),
        "label-window": ("0", "3650d"),
        "drift-window": ("0", "3650d"),
        "refit-seconds": (0, 86_400),
        "poll-seconds": (0.01, 86_400),
        "max-message-bytes": (1 << 16, 2**31 - 1),
        "max-rows": (1, 2**31 - 1),
        "max-decoded-bytes": (1 << 16, 2**31 - 1),
        "max-streams": (1, 1 << 20),
        "max-bytes-in-flight": (1 << 20, 1 << 50),
        "grace-seconds": (0, 86_400),
        "max-connection-age-seconds": (0, 86_400),
    }
    flags = [f"--{name}={ends[end]}" for name, ends in ranges.items()]
    with start_worker(models, "--state", tmp_path / "state", *flags) as worker:
        with calm.Client(worker.address) as client:
            assert client.score_batch("one", np.ones((3, 1))).score.tolist() == [1] * 3
            event = {"ids": [1], "logits": [1], "labels": [1], "category": ["a"], "decided_at": [0]}
            digest = client.describe("learner").digest
            assert client.feedback("learner", digest=digest, **event).learned == 1
        assert usage(worker.process.pid)[0] < 1e9
    assert worker.process.returncode == 0


def stalled_body(worker):
    with closing(connect(worker.address)) as connection:
        connection.request("POST", RECORDS, b"{", {"Content-Length": "2"})
        assert connection.getresponse().status == 408


def endless_body(worker):
    """It arrives at twice the least pace."""
    with closing(connect(worker.address)) as connection:
        connection.request("POST", RECORDS, b"{", {"Content-Length": str(16 << 20)})
        while not select.select([connection.sock], [], [], 1)[0]:
            connection.send(b" " * 13_000)
        assert connection.getresponse().status == 408


def unanswered_ping(worker):
    with connected(worker) as connection:
        connection.settimeout(200)
        kinds = []
        with suppress(ConnectionResetError):
            kinds.extend(kind for kind, _, _ in frames(connection))
        assert PING in kinds


def idle_http(worker):
    with closing(connect(worker.address, timeout=700)) as connection:
        assert ask(connection, "/v2").status == 200
        assert connection.sock.recv(1) == b""


def test_idle_and_slow_connections_end_when_their_time_is_up(models, tmp_path):
    def lateness(wait):
        started = time.monotonic()
        wait(worker)
        return time.monotonic() - started - allowed[wait]

    allowed = {stalled_body: 10, unanswered_ping: 120, endless_body: 300, idle_http: 600}
    flags = "--state", tmp_path / "state", "--max-connection-age-seconds", 0
    with start_worker(models, *flags) as worker, ThreadPoolExecutor(len(allowed)) as threads:
        late = list(threads.map(lateness, allowed))
        assert all(-1 < seconds < 30 for seconds in late), late
        assert worker.metric("calm_bytes_in_flight") == 0


def test_a_table_of_too_many_features_is_refused_before_they_are_typed(tmp_path):
    columns = range(65_538)
    rows = [[f"x{j}" for j in columns], *([str(row)] * len(columns) for row in range(20))]
    (tmp_path / "wide.csv").write_text("\n".join(map(",".join, rows)))
    command = "fit", "wide.csv", "--target", "x0", "-o", "wide.calm"
    line = refused_command(tmp_path, *command, megabytes=1500)
    assert "wide.csv: a model has at most 65,536 features, not 65,537" in line
