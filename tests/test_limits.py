"""The manual's limits that no other test tries, each at its value and just past it.

`scripts/try_limits.py` has the slow ones, and says where the rest are tried.
"""

import gzip
import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import calm_service as calm
from calm_service import Curve, FeatureTerms, Model, ModelTerms
from calm_service.cli import build_app
from calm_service.cli.durations import seconds
from calm_service.worker.security import read_tokens
from tests.capped import capped_calm
from tests.http_calls import call
from tests.worker.test_limits import padded, refusal, usage
from tests.workers import start_worker

STEP = Curve([0.5], [-1, 1])
RECORDS, TENSORS = "/v1/models/one/score", "/v2/models/one/infer"
DECODED = 1 << 20


def plain(features=1, curve=STEP, pairs=()):
    terms = [FeatureTerms.unsplit(j, curve) for j in range(features)]
    return Model(ModelTerms(0, "identity", terms, pairs), [f"x{j}" for j in range(features)])


def refused_command(folder, *arguments, **caps):
    """The one line with which a command fails, having left its folder as it was."""
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    done = capped_calm(*arguments, cwd=folder, **caps)
    assert done.returncode == 1 and "Traceback" not in done.stderr, done.stderr
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == before
    return done.stderr.splitlines()[-1]


def attempt(use, size):
    """The refusal of `use(size)`, or nothing."""
    try:
        use(size)
    except calm.CalmError as error:
        return str(error)
    return ""


def import_regions(count):
    rules = [f"x0 >= {i} and < {i + 1}" for i in range(count)] + ["otherwise"]
    rows = [row for row in plain(2).to_table().to_pylist() if row["term"] != "(original)"]
    bands = [row for row in rows if row["term"] == "x1"]
    rows = [row for row in rows if row not in bands]
    rows += [band | {"rule": rule} for rule in rules for band in bands]
    Model.from_table({name: [row[name] for row in rows] for name in rows[0]}).save("out.calm")


def wait_days(count):
    seconds(f"{count}d")


def shorten_a_token_from_20_characters(count):
    Path("tokens").write_text("x" * (20 - count) + " score")
    read_tokens(Path("tokens"))


def read_a_header_on_line(line):
    Path("rows.csv").write_text("A title\n" * (line - 1) + "x0,x1\n1,2\n")
    assert calm.score_files(plain(2), "rows.csv", "out.csv").rows == 1


@pytest.mark.filterwarnings("ignore:the table has no .original. rows")
@pytest.mark.parametrize(
    ("use", "most", "cause"),
    [
        (import_regions, 64, 'of "rule": a feature has at most 64 regions'),
        (wait_days, 3650, "up to ten years"),
        (shorten_a_token_from_20_characters, 4, "a token needs at least 16"),
        (read_a_header_on_line, 100, '"x0"'),
    ],
)
def test_a_small_limit_holds_to_the_unit(tmp_path, monkeypatch, use, most, cause):
    monkeypatch.chdir(tmp_path)
    assert cause in attempt(use, most + 1)
    assert not list(tmp_path.glob("*out.*"))
    use(most)


def test_a_job_that_meets_too_long_a_row_keeps_its_earlier_output(tmp_path):
    plain().save(tmp_path / "one.calm")
    (tmp_path / "rows.csv").write_text("x0,note\n1,short\n2," + "x" * ((16 << 20) - 2) + "\n")
    (tmp_path / "scores.csv").write_text("prediction,score,flags\n1,1,0\n")
    cause = refused_command(tmp_path, "score", "one.calm", "rows.csv", "-o", "scores.csv")
    assert re.search(r"rows\.csv.* longer than the limit of 16,777,216 characters", cause)


def ranged_flags(command, *words):
    """The words of each flag whose help gives a range, with the nearest values outside it."""
    for name, inner in getattr(command, "commands", {}).items():
        yield from ranged_flags(inner, *words, name)
    for entry in re.split(r"\n  (?=-)", run(*words, "--help").output):
        if found := re.search(r"([\d.]+)<=x<=([\d.]+)]|x>=([\d.]+)]", entry):
            flag = re.search(r"--[\w-]+", entry)[0]
            for end, beyond in zip(found.groups(), (-1, 1, -1), strict=True):
                if end:
                    yield (
                        *words,
                        flag,
                        float(end) + beyond / 1000 if "." in end else int(end) + beyond,
                    )


def run(*words):
    return CliRunner().invoke(build_app(*words[:1]), words)


def test_a_flag_just_outside_the_range_in_its_help_is_refused_by_name():
    cases = list(ranged_flags(typer.main.get_command(build_app())))
    assert {("serve", "--workers", 1025), ("fit", "--holdout", 0.901)} < set(cases)
    for *words, flag, value in cases:
        ended = run(*words, f"{flag}={value}")
        assert ended.exit_code == 2 and f"Invalid value for '{flag}'" in ended.output


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    plain().save(folder / "one.calm")
    Model.of_logits(calm.StreamingCalibrator()).save(folder / "learner.calm")
    with start_worker(folder, "--max-decoded-bytes", DECODED) as worker:
        yield worker


def http_refusal(worker, *request):
    """Its status and cause, or `None` if it is served. Either way it costs the worker little."""
    before, reply = usage(worker.process.pid), call(worker, *request)
    assert all(usage(worker.process.pid) - before < [100e6, 10])
    return None if reply.status == 200 else f"{reply.status}: {reply.body.decode()}"


def nested(depth):
    lists = depth - 3
    return RECORDS, b'{"rows": [{"x0": 1, "note": ' + b"[" * lists + b"]" * lists + b"}]}"


def fields(count):
    return RECORDS, {"rows": [{f"x{j}": 1 for j in range(count)}]}


def tensors(count):
    tensor = {"datatype": "BOOL", "shape": [1], "data": [True]}
    return TENSORS, {"inputs": [tensor | {"name": f"x{j}"} for j in range(count)]}


def records(count):
    return RECORDS, {"rows": [{"x0": 1}] * count}


def inflated(size):
    body = gzip.compress(b'{"rows": [{"x0": 1}]}'.ljust(size), 1)
    return RECORDS, body, {"Content-Encoding": "gzip"}


def question(size):
    return "/v2/repository/index", b"{}".ljust(size)


@pytest.mark.parametrize(
    ("make", "most", "cause"),
    [
        (nested, 64, "400: .*nests more than 64"),
        (fields, 65_536, "400: .*at most 65536 fields"),
        (tensors, 65_536, "400: .*65536"),
        # A record counts as 8 bytes, and the 11 of its text.
        (records, DECODED // 19, "413: .*the decoded batch is 1,048,591 bytes"),
        (inflated, 16 << 20, "413: .*max_message_bytes, which is 16,777,216"),
        (question, 64 << 10, "413: .*65,537 bytes, and the limit is 65,536"),
    ],
)
def test_a_limit_over_http_holds_to_the_unit(worker, make, most, cause):
    assert re.search(cause, http_refusal(worker, *make(most + 1)))
    assert http_refusal(worker, *make(most)) is None


@pytest.mark.parametrize("path", ["/calm.v1.Scoring/ListModels", "/grpc.health.v1.Health/Check"])
def test_a_question_over_grpc_has_at_most_64_kib(worker, path):
    assert re.search("EXHAUSTED: .*65,536", refusal(worker, path, padded(b"", (64 << 10) + 1)))
    assert refusal(worker, path, padded(b"", 64 << 10)) is None


def test_headers_have_at_most_16_kib(worker):
    def ask(size):
        headers = {"note": "x" * size}
        over_grpc = refusal(worker, "/calm.v1.Scoring/ListModels", b"", metadata=[*headers.items()])
        return over_grpc, http_refusal(worker, "/v2", None, headers)

    assert all("431" in cause for cause in ask(16 << 10))
    # The client's own headers take some of the room.
    assert ask(15 << 10) == (None, None)


@pytest.mark.parametrize(
    ("field", "within", "past", "cause"),
    [
        ("ids", "é" * 128, "é" * 129, "1 to 128 characters"),
        ("category", "é" * 1000, "é" * 1001, "over 1000 characters"),
        ("weights", 1e9, 1e9 + 1, "from 0 to 1e9"),
        ("decided_at", 86_400 - 60, 86_400 + 60, "in the past"),
    ],
    ids=["id", "category", "weight", "time"],
)
def test_one_event_past_a_limit_keeps_its_whole_batch_out(worker, field, within, past, cause):
    def send(last):
        batch = {"ids": [f"{field} 1", f"{field} 2"], "logits": [-1, 1], "labels": [0, 1]}
        batch |= {"category": ["a", "a"], "weights": [1, 1], "decided_at": [0, 0]}
        batch[field][1] = last
        batch["decided_at"] = time.time() + np.array(batch["decided_at"])
        return client.feedback("learner", digest=client.describe("learner").digest, **batch)

    with calm.Client(worker.address) as client:
        assert cause in attempt(send, past)
        assert send(within).learned == 2


def test_a_report_leaves_out_what_is_past_its_limits(tmp_path):
    levels = [f"level-{i:03}" for i in range(201)]
    terms = [FeatureTerms.unsplit(j, STEP) for j in range(12)]
    terms.append(FeatureTerms.unsplit(12, Curve(range(201), range(201), "levels")))
    axis = Curve([0.5], [0, 1], missing=0)
    pairs = [calm.PairTerm((i, j), (axis, axis), np.eye(2)) for i in range(12) for j in range(i)]
    schema = [*(calm.Feature(f"x{j}") for j in range(12)), calm.Feature("shop", levels)]
    model = Model(ModelTerms(0, "identity", terms, pairs[:61]), schema)
    rows = np.arange(2010)
    X = {f"x{j}": rows % 2 for j in range(12)} | {"shop": np.take(levels, rows % 201)}
    by = {str(count): np.take(levels, rows % count) for count in (60, 61, 62)}

    model.save_report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "Not drawn: 1 smaller table." in page
    assert len(set(re.findall(r"level-\d+", page))) == 200
    model.save_report(tmp_path / "report.json", X, model.predict(X), by=by)
    report = json.loads((tmp_path / "report.json").read_text())
    # Past each limit, the rarest values are one further group.
    assert {name: len(groups) for name, groups in report["by"].items()} == {
        "60": 60,
        "61": 61,
        "62": 61,
    }
    assert [len(curve["groups"]) for curve in report["curves"] if curve["feature"] == "shop"] == [
        31
    ]
