"""`POST /v1/models/NAME/score`, against `Model.score_batch`."""

import gzip
import json
import math
import re
import shutil
import subprocess
import zlib
from pathlib import Path

import jsonschema
import numpy as np
import pytest

from calm_service import (
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    Model,
    ModelTerms,
    StreamingCalibrator,
)
from calm_service.data.coding import encode
from calm_service.definition.wording import FALLBACK_WORDS, describe_rule
from tests.http_calls import call
from tests.models import (
    churn_model,
    churn_table,
    random_model,
    random_rows,
    rides_model,
    rides_table,
)
from tests.workers import start_worker

ODD_NAME = 'é "x" %2F'
ROW = {"minutes": 260.5, "calls": 4, "plan": "basic", "country": "DE"}


def _line(name, link="identity", **fields):
    """The score is the input itself."""
    line = Curve([0.0, 1.0], [0.0, 1.0], "linear", slopes=(1.0, 1.0))
    return Model(ModelTerms(0.0, link, [FeatureTerms.unsplit(0, line)]), [Feature(name)], **fields)


def _many_classes(classes):
    churn = churn_model()

    def terms(k):
        calls = FeatureTerms.unsplit(1, Curve([1.5, 2.5], np.roll([1.1, -0.3, 0.2], k)))
        return ModelTerms(0.1 * k, "softmax", [f if f.feature != 1 else calls for f in features])

    features = churn.terms().features
    model = Model([terms(k) for k in range(3)], churn.schema, classes=classes)
    return model.fitted_on(encode(churn_table(), churn.schema))


def _segmented():
    model, table = churn_model(), churn_table()
    labels = np.random.default_rng(0).random(len(table)) < 0.4
    calibrator = StreamingCalibrator().fit(model.decision_function(table), labels, table.segment)
    return model.with_calibrator(calibrator, by="segment")


MODELS = {
    "churn": churn_model(),
    "rides": rides_model(),
    "segmented": _segmented(),
    "grouped": churn_model().with_reason_groups({"Use": ["minutes", "calls"]}),
    "kinds": _many_classes(("a", 'b"', "c")),
    "grades": _many_classes((1, 2, 5)),
    "claims": _line("minutes", "log", exposure="calls"),
    "random": random_model(3),
    ODD_NAME: _line('a\n"é\\'),
}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    folder = tmp_path_factory.mktemp("records")
    for name, model in MODELS.items():
        model.save(folder / f"{name}.calm")
    with start_worker(folder) as started:
        yield started


def score(worker, rows, model="churn", **options):
    return call(worker, f"/v1/models/{model}/score", {"rows": rows, **options})


def expected_records(model, scores):
    """The records that `scores` should come as, worked out in the plainest way."""

    def amount(value):
        if np.ndim(value) == 0:
            return float(value)
        return dict(zip(map(str, model.classes), value.tolist(), strict=True))

    def region(name, index):
        if name not in model.feature_names:
            return None
        leaves = model.definition.terms[0].features[model.feature_names.index(name)].leaves
        rules = [describe_rule(leaf.rule, model.schema, model.summary) for leaf in leaves] or [
            "always"
        ]
        return [*rules, FALLBACK_WORDS][index]

    for i, flags in enumerate(scores.flags):
        record = {"prediction": scores.prediction.tolist()[i], "score": amount(scores.score[i])}
        record["flags"] = ["missing"] * bool(flags & 1) + ["unseen"] * bool(flags & 2)
        if scores.probability is not None:
            record["probability"] = amount(scores.probability[i])
        if (reasons := scores.reasons) is not None:
            record["reasons"] = [
                {"feature": (n := model.reason_names[j]), "region": region(n, r), "amount": a}
                | ({"factor": pytest.approx(np.exp(a), rel=1e-15)} if model.link == "log" else {})
                for j, r, a in zip(
                    reasons.feature[i], reasons.region[i], reasons.amount[i], strict=True
                )
                if j >= 0
            ]
        for key, names in (
            ("contributions", model.feature_names),
            ("term_values", model.term_names),
        ):
            if (values := getattr(scores, key)) is not None:
                record[key] = dict(zip(names, map(amount, values[i]), strict=True))
        yield record


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("random", ODD_NAME)])
@pytest.mark.parametrize("explained", [False, True])
def test_records_hold_what_the_model_gives_in_process_under_its_names(worker, name, explained):
    model, rows = MODELS[name], (rides_table if name == "rides" else churn_table)(700)
    rows = rows.to_dict("records")
    rows[1] |= {"hr": None, "minutes": None}
    rows[2] |= {"weather": "snow", "plan": "gold", "segment": "new"}
    options = {
        "reasons": min(3, len(model.reason_names)),
        "contributions": True,
        "term_values": True,
    }
    options = options if explained else {}
    reply, scores = (
        score(worker, rows, name, **options, id="é"),
        model.score_batch(columns_of(rows), **options),
    )
    assert reply.json() == {
        "model": name,
        "version": 1,
        "digest": model.digest,
        "calibrator_revision": 0,
        "id": "é",
        "rows": list(expected_records(model, scores)),
        "missing": scores.missing,
        "unseen": scores.unseen,
    }
    api = call(worker, "/openapi.json").json()
    first = reply.json() | {"rows": reply.json()["rows"][:3]}
    jsonschema.validate(first, api | {"$ref": "#/components/schemas/ScoreResponse"})


def test_floats_are_exact_both_ways_and_any_name_stays_text(worker):
    model, rng = MODELS[ODD_NAME], np.random.default_rng(0)
    values = np.frombuffer(rng.bytes(8 * 5000))
    values = [*values[np.isfinite(values)].tolist(), 5e-324, 1.7976931348623157e308, 0.1, 2**53 + 2]
    rows = [{model.input_names[0]: value} for value in values]
    reply = score(worker, rows, "%C3%A9%20%22x%22%20%252F", contributions=True).json()
    scores = model.score_batch(columns_of(rows), contributions=True)
    assert np.array([row["score"] for row in reply["rows"]]).tobytes() == scores.score.tobytes()
    assert reply["rows"] == list(expected_records(model, scores))


def test_values_at_each_cut_and_pythons_nan_and_infinity_score_as_in_process(worker):
    model = MODELS["random"]
    X = random_rows(model)
    rows = [dict(zip(model.input_names, row, strict=True)) for row in X.tolist()]
    got = [row["score"] for row in score(worker, rows, "random").json()["rows"]]
    assert np.array(got).tobytes() == model.score_batch(X).score.tobytes()


def test_a_prediction_past_the_largest_float_is_still_json(worker):
    (row,) = score(worker, [{"minutes": 1e6, "calls": 1}], "claims").json()["rows"]
    assert row["prediction"] == math.inf


def test_a_row_scores_the_same_whatever_the_types_and_order_of_its_neighbours(worker):
    rows = [
        {"hr": 8, "temp": 0.5, "workingday": True, "season": 1, "weather": "mist"},
        {"weather": " RAIN", "season": "2", "workingday": "no", "temp": "0.25", "hr": 17.5},
        {"HR ": True, "temp": None, "workingday": 1, "season": 3.0, "weather": 7, "x": {"y": [1]}},
        {"hr": 10**30, "temp": "NA", "workingday": None, "season": 2**60 + 1, "weather": False},
    ]
    alone = [score(worker, [row], "rides").json()["rows"][0] for row in rows]
    assert [row["flags"] for row in alone] == [[], [], ["missing", "unseen"], ["missing", "unseen"]]
    assert score(worker, rows, "rides").json()["rows"] == alone
    assert score(worker, rows[::-1], "rides").json()["rows"] == alone[::-1]


@pytest.mark.parametrize(
    ("change", "options"),
    [
        ({"minutes": "warm"}, {}),
        ({"minutes": None}, {"strict": True}),
        ({"plan": "gold"}, {"strict": True}),
        ({"plan": 5}, {"strict": True}),
        ({}, {"reasons": 5}),
        ({}, {"direction": "down"}),
        ({}, {"reasons": 1, "direction": "sideways"}),
    ],
)
def test_an_error_has_the_words_row_and_column_that_it_has_in_process(worker, change, options):
    rows = [ROW, ROW | change]
    with pytest.raises(InputError) as raised:
        MODELS["churn"].score_batch(columns_of(rows), **options)
    reply, local = score(worker, rows, **options), raised.value
    assert (reply.status, reply.json()["code"]) == (400, "INVALID_ARGUMENT")
    told = [reply.json().get(key) for key in ("error", "row", "column")]
    assert told == [str(local), local.row, local.column]


def test_a_field_that_one_record_lacks_is_refused_with_its_row(worker):
    lacking = {key: value for key, value in ROW.items() if key != "country"}
    with pytest.raises(InputError) as raised:
        MODELS["churn"].score_batch(columns_of([lacking]))
    error = score(worker, [ROW, lacking]).json()
    assert (error["error"], error["row"], error["column"]) == (
        f"row 1: {raised.value}",
        1,
        "country",
    )


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", 'such as {"rows"'),
        ([ROW], 'such as {"rows"'),
        (ROW, 'has the field "minutes", which is none of rows, '),
        ({"rows": [ROW], "strikt": True}, 'has the field "strikt"'),
        ({"rows": ROW}, '"rows" must be a list, but is an object'),
        ({"rows": [[1, 2, 3, 4]]}, "row 0: a record must be an object, but is a list"),
        ({"rows": [ROW | {"calls": [1]}]}, 'row 0: "calls" holds a list'),
        ({"rows": [ROW], "reasons": -1}, '"reasons" must be a count, but is -1'),
        ({"rows": [ROW], "strict": "no"}, '"strict" must be true or false, but is "no"'),
        ({"reasons": 1}, 'has no "rows"'),
        (b'{"rows": [], "rows": []}', 'has "rows" twice'),
        (
            b'{"rows": [{"calls": 1, "calls": 2, "minutes": 1, "plan": "", "country": ""}]}',
            '"calls" is given twice',
        ),
        (b"{'rows': []}", "needs a name in double quotes at byte 1"),
        (b'{"rows": [{"calls": 01}]}', "needs a comma or } at byte 21"),
        (b'{"rows": []} {}', "needs its end at byte 13"),
        (b'{"rows": [{"plan": "\xe9"}]}', "not UTF-8 text, at byte 20"),
        (b'{"rows": [{"x": ' + b"[" * 62 + b"]" * 62 + b"}]}", "nests more than 64"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(worker, body, cause):
    reply = call(worker, "/v1/models/churn/score", body)
    assert reply.status == 400 and cause in reply.json()["error"]


def test_no_rows_a_byte_order_mark_and_null_options_are_taken(worker):
    assert score(worker, [], reasons=2, contributions=True).json()["rows"] == []
    body = json.dumps({"rows": [ROW], "reasons": None, "id": None}, indent="\t").encode("utf-8-sig")
    assert call(worker, "/v1/models/churn/score", body).body == score(worker, [ROW]).body


def test_an_option_in_the_query_and_kserves_first_protocol_are_shown_the_way(worker):
    for path, status, cause in (
        ("/v1/models/churn/score?strict=true", 400, "options go in the body"),
        ("/v2/models/churn/infer?strict=true", 400, "options go in the body"),
        ("/v1/models/churn:predict", 404, "/v1/models/NAME/score"),
    ):
        reply = call(worker, path, {"rows": [ROW]})
        assert reply.status == status and cause in reply.json()["error"]


def test_a_version_is_pinned_in_the_path(worker):
    assert score(worker, [ROW], "churn/versions/1").json()["version"] == 1
    statuses = [
        score(worker, [ROW], m).status for m in ("churn/versions/2", "churn/versions/x", "x")
    ]
    assert statuses == [404, 400, 404]


@pytest.mark.parametrize(("encoding", "codec"), [("gzip", gzip), ("deflate", zlib)])
def test_a_request_and_its_reply_may_be_compressed(worker, encoding, codec):
    body, path = json.dumps({"rows": [ROW] * 2000}).encode(), "/v1/models/churn/score"
    headers = {"Content-Encoding": encoding, "Accept-Encoding": f"br, {encoding};q=0.5"}
    reply = call(worker, path, codec.compress(body), headers)
    assert reply.headers["Content-Encoding"] == encoding
    plain = call(worker, path, body, {"Accept-Encoding": f"{encoding};q=0"})
    assert codec.decompress(reply.body) == plain.body
    assert call(worker, path, body, headers).status == 400
    assert call(worker, path, body, {"Content-Encoding": "br"}).status == 415


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize("flags", ["", "--http1.0", "--http2", "--http2-prior-knowledge"])
def test_the_manuals_curl_command_gets_the_answer_that_it_shows(worker, flags):
    page = (Path(__file__).parents[2] / "docs" / "http.md").read_text()
    command, shown = re.search(r"\$ (curl .*?}')\n(.*?)```", page, re.DOTALL).groups()
    command = f"{command.replace('127.0.0.1:50051', worker.address)} --noproxy '*' {flags}"
    answer = json.loads(subprocess.check_output(command, shell=True, timeout=60))
    assert answer["rows"] == json.loads(shown)["rows"] and answer.keys() == json.loads(shown).keys()
