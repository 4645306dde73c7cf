import csv
import gzip
import json
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import calm_service
from calm_service import CalmError, Curve, FeatureTerms, InputError, Model, ModelTerms, score_files
from calm_service.files import columnar_readers, text_lines
from calm_service.files.options import TableOptions
from calm_service.files.reading import read_table
from tests.models import churn_model, churn_table, rides_model, rides_table
from tests.offline.many_classes import three_plans

MODEL = churn_model()
HEADER = "id,minutes,calls,plan,country\n"
BAD = HEADER + "a,1,1,plus,DE\nb,lots,1,plus,DE\n\nc,1,1\nd,,1,plus,DE\ne,1,,gold,DE\nf,9,,007,NA\n"


@pytest.fixture(autouse=True)
def small_blocks_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", 2000)
    monkeypatch.setattr(columnar_readers, "_BLOCK_ROWS", 64)


def rows_of(name):
    with open(name, newline="") as file:  # noqa: PTH123
        return list(csv.DictReader(file))


SAVERS = {
    "csv": lambda frame, name: frame.to_csv(name, index=False),
    "csv.gz": lambda frame, name: frame.to_csv(name, index=False, sep=";", decimal=","),
    "tsv": lambda frame, name: frame.to_csv(name, index=False, sep="\t"),
    "parquet": lambda frame, name: frame.astype({"plan": "category"}).to_parquet(name),
    "arrow": lambda frame, name: frame.to_feather(name),
    "jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}


@pytest.mark.parametrize("written", SAVERS)
@pytest.mark.parametrize("read", SAVERS)
def test_any_format_gives_the_models_scores_in_order_in_any_format(read, written):
    frame = churn_table(500).assign(id=[f"{i:04}" for i in range(500)])
    frame.loc[3, "minutes"], frame.loc[400, "country"] = np.nan, "FR"
    SAVERS[read](frame, f"in.{read}")
    summary = score_files(MODEL, f"in.{read}", f"out.{written}", keep=["id", "plan"])

    expected, actual = MODEL.score_batch(frame), read_table(f"out.{written}", TableOptions())
    assert actual.to_pydict() == {
        "id": frame["id"].tolist(),
        "plan": frame["plan"].tolist(),
        **{
            n: getattr(expected, n).tolist()
            for n in ("prediction", "score", "probability", "flags")
        },
    }
    assert (summary.rows, summary.missing, summary.unseen) == (500, {"minutes": 1}, {"country": 1})


def test_contributions_terms_and_reasons_get_named_columns():
    model, frame = rides_model(), rides_table(300)
    frame.to_csv("in.csv", index=False)
    options = {"contributions": True, "term_values": True, "reasons": 3, "direction": "down"}
    score_files(model, "in.csv", "out.parquet", **options)
    out, expected = pd.read_parquet("out.parquet"), model.score_batch(frame, **options)
    assert "probability" not in out
    for prefix, values in (
        ("contribution", expected.contributions),
        ("term", expected.term_values),
    ):
        assert np.array_equal(out[[f"{prefix}_{name}" for name in model.feature_names]], values)
    third = out[["reason_3_feature", "reason_3_region", "reason_3_amount"]]
    feature, amount = expected.reasons.feature[:, 2], expected.reasons.amount[:, 2]
    filled = feature >= 0
    assert 0 < filled.sum() < 300 and np.array_equal(third.notna().T, [filled] * 3)
    assert np.array_equal(third.iloc[filled, 0], np.array(model.reason_names)[feature[filled]])
    assert np.array_equal(third.iloc[filled, 2], amount[filled])
    by_hour = out["reason_1_feature"] == "hr"
    assert set(out["reason_1_region"][by_hour & frame["workingday"]]) == {"workingday is yes"}
    assert set(out["reason_1_region"][~by_hour].dropna()) == {"always"}


def test_a_group_of_reasons_has_its_name_and_no_region():
    model = MODEL.with_reason_groups({"Use": ["minutes", "calls"]})
    churn_table().to_csv("in.csv")
    score_files(model, "in.csv", "out.csv", reasons=1, direction="either")
    found = {(row["reason_1_feature"], bool(row["reason_1_region"])) for row in rows_of("out.csv")}
    assert ("Use", False) in found and found <= {("Use", False), ("plan", True), ("country", True)}


def test_each_of_many_classes_gets_its_columns():
    model, frame = three_plans(), churn_table(50)
    frame.to_csv("in.csv")
    score_files(model, "in.csv", "out.parquet", contributions=True)
    out, expected = pd.read_parquet("out.parquet"), model.score_batch(frame, contributions=True)
    assert out["prediction"].tolist() == expected.prediction.tolist()
    assert set(out["prediction"]) == set(model.classes)
    for name, values in [
        ("score", expected.score),
        ("probability", expected.probability),
        ("contribution_calls", expected.contributions[:, 1]),
    ]:
        assert np.array_equal(out[[f"{name}_{label}" for label in model.classes]], values)


def test_a_log_link_predicts_for_the_exposure_and_rejects_a_bad_one(tmp_path):
    terms = ModelTerms(0, "log", [FeatureTerms.unsplit(0, Curve([0.5], [0, 1]))])
    (tmp_path / "in.csv").write_text("x;years\n0;2,5\n1;0,5\n1;-1\n")
    score_files(Model(terms, ["x"], exposure="years"), "in.csv", "out.parquet", rejects="bad.csv")
    out = pd.read_parquet("out.parquet")
    assert out["score"].tolist() == [0, 1]
    assert out["prediction"].tolist() == pytest.approx([2.5, np.e / 2])
    assert [row["reject_column"] for row in rows_of("bad.csv")] == ["years"]


@pytest.mark.parametrize("classes", [(0, 1), (False, True), (-1.5, 2.5)])
def test_class_labels_keep_their_type(classes):
    model = Model(MODEL.terms(), MODEL.schema, classes=classes)
    churn_table().to_parquet("in.parquet")
    score_files(model, "in.parquet", "out.parquet")
    assert pq.read_table("out.parquet")["prediction"].combine_chunks() == pa.array(
        model.predict(churn_table())
    )


def test_the_calibrators_own_column_is_read_too():
    frame = churn_table(400)
    logits, labels = MODEL.decision_function(frame), (frame["segment"] == "retail").to_numpy()
    calibrator = calm_service.CategoryCalibrator().fit(logits, labels, frame["segment"])
    model = MODEL.with_calibrator(calibrator, by="segment")
    frame.to_csv("in.csv", index=False)
    score_files(model, "in.csv", "out.parquet")
    probability = pd.read_parquet("out.parquet")["probability"]
    assert np.array_equal(probability, model.predict_proba(frame)[:, 1])
    assert not np.allclose(probability, MODEL.predict_proba(frame)[:, 1])


def test_a_kept_feature_is_as_the_file_wrote_it(tmp_path):
    (tmp_path / "in.csv").write_text("Minutes;calls;plan;country\n01,50;1;007;NA\n")
    score_files(MODEL, "in.csv", "out.csv", keep=["Minutes", "country"])
    (row,) = rows_of("out.csv")
    assert (row["Minutes"], row["country"], row["flags"]) == ("01,50", "NA", "0")


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.arrow"])
def test_no_rows_give_the_columns_alone(tmp_path, name):
    (tmp_path / "in.csv").write_text(HEADER)
    assert score_files(MODEL, "in.csv", name, keep=["id"]).rows == 0
    columns = ["id", "prediction", "score", "probability", "flags"]
    assert read_table(name, TableOptions()).to_pydict() == {name: [] for name in columns}


def test_a_bad_row_stops_the_job_and_leaves_the_old_output(tmp_path):
    (tmp_path / "in.csv").write_text(HEADER + "a,1,1,plus,DE\n" * 900 + BAD.removeprefix(HEADER))
    (tmp_path / "out.csv").write_text("prediction,flags")
    with pytest.raises(
        InputError, match=r'^in.csv, row 902: "minutes" needs a number, but is "lots"'
    ):
        score_files(MODEL, "in.csv", "out.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "prediction,flags"


@pytest.mark.parametrize(
    ("strict", "good", "bad"), [(False, "adef", [2, 3]), (True, "af", [2, 3, 4, 5])]
)
def test_rows_in_are_rows_out_plus_rejects(tmp_path, strict, good, bad):
    (tmp_path / "in.csv").write_text(BAD)
    summary = score_files(MODEL, "in.csv", "out.csv", keep=["id"], rejects="bad.csv", strict=strict)
    rejects = rows_of("bad.csv")
    assert [row["id"] for row in rows_of("out.csv")] == list(good)
    assert [int(row["reject_row"]) for row in rejects] == bad
    assert (summary.rows, summary.rejected, summary.blank_rows) == (len(good), len(bad), 1)
    assert (summary.left_out, summary.rejected_by["minutes"]) == ({"blank rows": 1}, 1 + strict)
    first = [rejects[0][name] for name in ("reject_file", "reject_column", "minutes", "id")]
    assert first == ["in.csv", "minutes", "lots", "b"]
    assert "needs a number" in rejects[0]["reject_reason"]
    assert rejects[1]["reject_text"] == "c,1,1"
    details = [f"reject_{name}" for name in ("file", "row", "column", "reason", "text")]
    assert list(rejects[0]) == [*details, *MODEL.input_names, "id"]


def test_a_json_line_that_is_no_object_is_rejected(tmp_path):
    good = json.dumps({"minutes": 1, "calls": 1, "plan": "plus", "country": "DE"}) + "\n"
    (tmp_path / "in.jsonl").write_text(good * 100 + good[:20] + "\n[]\n" + good)
    assert score_files(MODEL, "in.jsonl", "out.csv", rejects="bad.csv").rows == 101
    assert [row["reject_row"] for row in rows_of("bad.csv")] == ["101", "102"]


def test_bytes_that_are_not_text_are_named():
    damaged = pa.array([b"plus", b"\xff"])
    table = pa.table(churn_table(2).drop(columns="plan")).append_column("raw", damaged)
    pq.write_table(table.append_column("plan", damaged.view(pa.string())), "in.parquet")
    assert score_files(MODEL, "in.parquet", "out.csv", rejects="bad.csv").rows == 1
    assert rows_of("bad.csv")[0]["plan"] == "\\xff"
    pq.write_table(table.append_column("plan", pa.array(["plus"] * 2)), "in.parquet")
    with pytest.raises(InputError, match='"raw" is not text'):
        score_files(MODEL, "in.parquet", "out.csv", keep=["raw"])


@pytest.mark.parametrize("written", ["csv", "parquet", "arrow", "jsonl"])
def test_the_text_views_that_polars_writes_can_be_kept_and_rejected(written):
    import polars as pl

    frame = pl.from_pandas(churn_table(3)).with_columns(pl.col("plan").cast(pl.Categorical))
    frame.with_columns(calls=pl.Series(["1", "lots", "3"])).write_ipc("in.arrow")
    score_files(MODEL, "in.arrow", f"out.{written}", keep=["plan", "country"], rejects="bad.csv")
    out = read_table(f"out.{written}", TableOptions()).select(["plan", "country"])
    assert out.to_pydict() == frame[[0, 2], ["plan", "country"]].to_dict(as_series=False)


def test_kept_times_and_identifiers_are_spelled_in_full_and_alike_in_csv_and_json(tmp_path):
    key = uuid.UUID(int=7)
    kept = {
        "at": pa.array([1700000000123456789], pa.timestamp("ns", "Europe/Oslo")),
        "time": pa.array([1], pa.time64("ns")),
        "never": pa.array([3_000_000], pa.date32()),
        "key": pa.array([key.bytes], pa.uuid()),
    }
    pa.feather.write_feather(pa.table(churn_table(1).to_dict("list") | kept), "in.arrow")
    for name in ("out.csv", "out.jsonl"):
        score_files(MODEL, "in.arrow", name, keep=list(kept))
    spelled = ["2023-11-14 23:13:20.123456789+0100", "00:00:00.000000001", "10183-09-21", str(key)]
    for row in (rows_of("out.csv")[0], json.loads((tmp_path / "out.jsonl").read_text())):
        assert [row[name] for name in kept] == spelled


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_kept_type_that_the_output_cannot_hold_is_named(name):
    wait = pa.array([(1, 2, 3)], pa.month_day_nano_interval())
    pa.feather.write_feather(pa.table(churn_table(1)).append_column("wait", wait), "in.arrow")
    with pytest.raises(CalmError, match="month_day_nano_interval"):
        score_files(MODEL, "in.arrow", name, keep=["wait"])


@pytest.mark.parametrize("name", ["out.arrows", "out.arrow.zst"])
def test_arrow_that_cannot_be_read_from_its_end_is_written_as_a_stream(name):
    churn_table(3).to_parquet("in.parquet")
    score_files(MODEL, "in.parquet", name)
    assert len(pa.ipc.open_stream(pa.input_stream(name)).read_all()) == 3


def test_text_that_a_spreadsheet_would_run_gets_an_apostrophe():
    risky = ["=1+1", "+SUM(A1)", "-2+3", "@x", "\tx", " =x", "-A1", "-1+cmd|' /C calc'!A0"]
    harmless = ["-5", "+1.5e3", "-1,5", "a=b", 'two\nlines, "quoted"', ""]
    harmless += ["-12ab", "-Xk3_q", "+49 000 0000", "+1 (555) 010-0000 x12", "-$5.00", "-"]
    frame = churn_table(20).assign(**{"=note": pd.Categorical(risky + harmless), "n": -1})
    frame.to_parquet("in.parquet")
    summary = score_files(MODEL, "in.parquet", "out.csv", keep=["=note", "n"])
    assert [row["'=note"] for row in rows_of("out.csv")] == ["'" + v for v in risky] + harmless
    assert summary.escaped == len(risky) + 1
    assert score_files(MODEL, "in.parquet", "out.csv", keep=["=note"], verbatim=True).escaped == 0
    assert [row["=note"] for row in rows_of("out.csv")] == risky + harmless


@pytest.mark.parametrize(
    ("source", "output", "options", "message"),
    [
        ("data/in.csv", "data/in.csv", {}, "overwrite an input"),
        ("data/in.csv", "link.csv", {}, "overwrite an input"),
        ("data/in.csv", "data", {}, "overwrite an input"),
        ("data/in.csv", "model.calm", {}, "overwrite an input"),
        ("data/in.csv", "out.csv", {"rejects": "data/in.csv"}, "overwrite an input"),
        ("data/in.csv", "out.csv", {"rejects": "./out.csv"}, "a file each"),
        ("data/in.csv", "precious.csv", {}, "precious.csv holds no scores"),
        ("data/in.csv", "precious.csv", {"output_format": "parquet"}, "holds no scores"),
        ("data/in.csv", "precious.parquet", {}, "precious.parquet holds no scores"),
        ("data/in.csv", "scores.csv", {"rejects": "precious.csv"}, "precious.csv holds no rejects"),
        ("data/in.csv", "out/", {"rejects": "scores.csv"}, "scores.csv holds no rejects"),
        ("data", "data/scored", {}, "input's folder"),
        ("data/*.csv", "data/out.csv", {}, "input's pattern"),
        ("**/in.csv", "scored/", {}, "input's pattern"),
        ("data/*.csv", "out.csv", {"rejects": "data/bad.csv"}, "input's pattern"),
        ("data/in.csv", "out.xlsx", {}, "not written"),
        ("data/in.csv", "out.csv", {"keep": ["Score"]}, "score column's name"),
        ("data/in.csv", "out.csv", {"keep": ["nope"]}, 'in.csv: there is no column "nope"'),
        ("data/in.csv", "out.csv", {"reasons": 5}, "from 0 to 4"),
        ("data/in.csv", "out.csv", {"reasons": 1, "direction": "left"}, "left"),
        ("data/in.csv", "out.csv", {"direction": "down"}, "no reasons"),
        (["data", "data/../data/in.csv"], "out.csv", {}, "in.csv is given twice"),
        (["data", "-"], "out.csv", {}, "one of several"),
        ([], "out.csv", {}, "needs a path"),
        (churn_table(1).values, "out.csv", {}, "needs a path"),
        ("data/in.csv", "out.csv", {"output_format": "xml"}, "--output-format"),
        ("data/in.csv", "/dev/full", {}, "/dev/full cannot be written: No space left"),
    ],
)
def test_a_job_that_cannot_be_done_changes_nothing(tmp_path, source, output, options, message):
    (tmp_path / "data").mkdir()
    churn_table().to_csv("data/in.csv", index=False)
    (tmp_path / "link.csv").symlink_to("data/in.csv")
    MODEL.save("model.calm")
    (tmp_path / "precious.csv").write_bytes("1,café\n".encode("latin-1"))
    (tmp_path / "scores.csv").write_text("prediction,score,flags\n")
    churn_table(1).to_parquet("precious.parquet")

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = contents()
    with pytest.raises(CalmError, match=message):
        score_files("model.calm", source, output, **options)
    assert contents() == before


def test_results_stay_unless_their_input_has_a_new_one(tmp_path):
    for name in ("monday/a", "monday/b", "tuesday/a", "tuesday/d"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        churn_table(3).to_csv(f"{name}.csv", index=False)

    def counts(day, **options):
        summary = score_files(MODEL, day, "out/", **options)
        return summary.removed_files, summary.other_files

    assert counts("monday") == (0, 0)
    with pytest.raises(InputError, match=r"out/a.csv holds the results of .*monday/a.csv"):
        counts("tuesday")
    assert counts("tuesday/d.csv") == (0, 2)
    (tmp_path / "monday/b.csv").unlink()
    assert counts("monday/*.csv") == (0, 2)
    assert counts("monday", output_format="jsonl") == (1, 2)
    assert sorted(path.name for path in tmp_path.glob("out/*.*")) == ["a.jsonl", "b.csv", "d.csv"]


@pytest.mark.parametrize("output", ["out.csv", "out/"])
def test_a_job_that_rejects_every_row_fails_and_leaves_only_its_rejects(tmp_path, output):
    (tmp_path / "in.csv").write_text(HEADER + "a,lots,1,plus,DE\n" * 2)
    with pytest.raises(InputError, match='every row was rejected, for "minutes": bad'):
        score_files(MODEL, "in.csv", output, rejects="bad.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "in.csv"]
    assert len(rows_of("bad.csv")) == 2


def test_an_output_is_not_put_where_a_link_in_the_input_leads(tmp_path):
    for name in ("in", "elsewhere"):
        (tmp_path / name).mkdir()
    churn_table(3).to_csv("elsewhere/a.csv")
    (tmp_path / "in/more").symlink_to("../elsewhere")
    with pytest.raises(InputError, match="input's folder"):
        score_files(MODEL, "in", "elsewhere/out.csv")


@pytest.mark.parametrize("rows", ["", BAD.removeprefix(HEADER)], ids=["none", "some"])
@pytest.mark.parametrize(
    ("extension", "format"),
    [*((name, None) for name in (*SAVERS, "jsonl.gz", "arrow.zst")), ("csv", "parquet")],
)
def test_empty_files_and_earlier_results_and_rejects_are_replaced(
    tmp_path, extension, format, rows
):
    (tmp_path / "in.csv").write_text(HEADER + rows)
    out, bad = tmp_path / f"out.{extension}", tmp_path / f"bad.{extension}"
    out.touch()
    bad.touch()
    for _ in range(2):
        summary = score_files(MODEL, "in.csv", out, rejects=bad, output_format=format)
        assert summary.rejected == (2 if rows else 0)


@pytest.mark.parametrize("version", [1, 2])
def test_an_input_that_is_compressed_in_place_keeps_one_result(tmp_path, version):
    (tmp_path / "in").mkdir()
    churn_table(3).to_csv(plain := tmp_path / "in/a.csv")
    score_files(MODEL, "in", "out")
    manifest = json.loads((path := tmp_path / "out/_SUCCESS").read_text())
    assert not {"passed_over", "kept_results"} & manifest["files"]["a.csv"]["summary"].keys()
    if version == 1:
        del manifest["files"]["a.csv"]["input"]
        path.write_text(json.dumps(manifest | {"version": 1}))
    (tmp_path / "in/a.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    with pytest.raises(InputError, match=r"in/a.csv and in/a.csv.gz seem to be one table"):
        score_files(MODEL, "in", "out")
    plain.unlink()
    assert score_files(MODEL, "in", "out").removed_files == 1
    assert [path.name for path in tmp_path.glob("out/a*")] == ["a.csv.gz"]
