"""Folders, Delta tables and workbooks are read as their writers meant."""

import gzip
import json
import sys
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from deltalake import DeltaTable, write_deltalake

from calm_service import CalmError, InputError
from calm_service.files import workbook_reader
from calm_service.files.options import TableOptions
from calm_service.files.reading import read_table


def put(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, list):
        pq.write_table(pa.table({"amount": content}), name)
    else:
        Path(name).write_bytes(content)


def test_markers_empty_parts_and_parts_with_no_extension_do_not_stop_a_job(echo):
    put("in/day=1/000000_0", [1])
    put("in/day=1/000001_0", b'{"amount": 2}\n')
    put("in/day=1/000002_0", b"amount\n3\n")
    put("in/day=1_$folder$")
    put("in/part-0.json", b"\n")
    put("in/part-1.json.gz", gzip.compress(b""))
    put("in/~$book.xlsx", b"Excel's lock")
    assert echo("in")[0]["score"] == [1, 2, 3]
    assert echo("in", "out/")[1].files == 3
    with pytest.raises(InputError, match="the file is empty"):
        echo("in/part-0.json")


def test_a_json_part_may_lack_a_key_of_another_but_not_have_another_in_its_place(echo):
    put("in/0.json", b'{"id": "a"}\n')
    put("in/1.json", b'{"id": "b", "amount": 2}\n')
    assert echo("in")[0]["score"] == [None, 2]
    assert read_table("in", TableOptions())["amount"].to_pylist() == [None, 2]
    put("in/0.json", b'{"id": "a", "euros": 1}\n')
    with pytest.raises(InputError, match='no column "amount"'):
        echo("in")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
        ("delete_delta_0000002_0000002_0000/bucket_00000", "Hive ACID"),
    ],
)
def test_no_way_in_passes_over_a_tables_log(echo, log, kind):
    parts = ["lake/table/data/day=1/0.parquet", "lake/table/data/day=1/1.parquet"]
    for name in parts:
        put(name, [1])
    put(f"lake/table/{log}", b"{}")
    for input in ("lake", "lake/table", "lake/table/data/day=1", "lake/**/*.parquet", parts):
        with pytest.raises(InputError, match=kind):
            echo(input)


def test_files_that_databricks_replaced_or_never_finished_are_passed_over(echo):
    for transaction in (1, 2, 3):
        put(f"in/part-0-tid-{transaction}-a.parquet", [transaction])
        put(f"in/_started_{transaction}")
    put("in/_committed_1", b'{"added": ["part-0-tid-1-a.parquet"], "removed": []}')
    put("in/_committed_2", json.dumps({"removed": ["part-0-tid-1-a.parquet"]}).encode())
    assert echo("in")[0]["score"] == [2]


@pytest.mark.parametrize("features", [{}, {"delta.enableDeletionVectors": "true"}])
def test_a_delta_table_is_read_through_its_log(echo, features):
    rows = pa.table({"amount": [1, 2, 3], "day": [1, 1, 2]})
    write_deltalake("table", rows, partition_by=["day"], configuration=features)
    echo("table", "out/")
    DeltaTable("table").delete("amount = 2")
    more = pa.table({"amount": [4], "day": [3], "note": ["new"]})
    write_deltalake("table", more, mode="append", schema_mode="merge")
    out, _ = echo("table", keep=["day", "note"])
    found = sorted(zip(out["score"], out["day"], out["note"], strict=True))
    assert found == [(1, 1, None), (3, 2, None), (4, 3, "new")]
    echo("table", "out/")
    assert sorted(pq.read_table("out")["score"].to_pylist()) == [1, 3, 4]
    with pytest.raises(InputError, match="input's folder"):
        echo("table", "table/scores.csv")


def test_a_delta_table_names_its_extra(echo, monkeypatch):
    write_deltalake("table", pa.table({"amount": [1]}))
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(CalmError, match=r"\[delta\]"):
        echo("table")


def workbook(**sheets):
    with xlsxwriter.Workbook("in.xlsx", {"default_date_format": "d.m.yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index + 1, 1, row)


def test_a_workbook_follows_the_rules_of_any_table(echo):
    rows = [["007", date(2024, 1, 2), 0.1 + 0.2], [12, None, "$5"], [], ['a "b"', True, "#N/A"]]
    loans = [["Loans"], ["id", "day", "Amount"], *rows, ["Total", None, 5.3]]
    workbook(Notes=[["Read me"]], Loans=loans)
    out, summary = echo("in.xlsx", keep=["id", "day"])
    assert (out["id"], out["day"]) == (["007", "12", 'a "b"'], ["2024-01-02", "", "true"])
    assert out["score"] == [0.3, 5, None]
    assert summary.left_out == {"lines above the header": 1, "blank rows": 1, "rows of totals": 1}


def test_a_sheet_is_picked_where_several_could_hold_the_table(echo):
    workbook(May=[["amount"], [1]], June=[["amount"], [2]])
    with pytest.raises(InputError, match='"May", "June": give --sheet'):
        echo("in.xlsx")
    assert (
        echo("in.xlsx", sheet="june")[0]["score"] == echo("in.xlsx", sheet="2")[0]["score"] == [2]
    )
    with pytest.raises(InputError, match='there is no sheet "July"'):
        echo("in.xlsx", sheet="July")


def test_a_workbook_that_is_damaged_or_too_large_is_refused(echo, monkeypatch):
    workbook(May=[["amount"], [1]])
    put("cut.xlsx", Path("in.xlsx").read_bytes()[:-40])
    with pytest.raises(InputError, match=r"cut\.xlsx: the workbook cannot be read"):
        echo("cut.xlsx")
    monkeypatch.setattr(workbook_reader, "UNPACKED_LIMIT", 1000)
    with pytest.raises(InputError, match="unpacks to over 1,000 bytes"):
        echo("in.xlsx")


def test_a_formula_that_was_saved_without_its_value_is_refused(echo):
    with xlsxwriter.Workbook("in.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["amount", 1])
        sheet.write_formula(2, 0, "=A2*2", None, "")
    with pytest.raises(InputError, match="the formula in A3 has no saved value"):
        echo("in.xlsx")


def test_an_output_folder_keeps_a_table_that_is_no_result(echo):
    for month in ("jan", "feb"):
        put(f"{month}/a.csv", b"amount\n1\n")
    with pytest.raises(InputError, match=r"feb/a\.csv holds no scores"):
        echo("jan", "feb")
    assert Path("feb/a.csv").read_text() == "amount\n1\n"


def test_unfinished_files_backups_and_failed_deliveries_are_passed_over_by_name(echo):
    ends = (".part", ".TMP", ".bak", ".filepart", ".crdownload", "~", "._COPYING_")
    unfinished = [*(f"in/b.csv{end}" for end in ends), "in/~$x.xlsx"]
    read = ["in/a.csv", "in/part-00000", "in/0.part", "in/kind=x.tmp/0.csv"]
    for name in (*unfinished, *read, "in/old.bak/a.csv"):
        put(name, b"amount\n1\n")
    put("in/c.csv")
    put("in/done")
    Path("in/d.csv").symlink_to("nowhere")
    summary = echo("in")[1]
    failed = {"in/c.csv": "empty", "in/d.csv": "a broken link"}
    copies = dict.fromkeys([*unfinished, "in/old.bak"], "unfinished or a backup")
    assert (summary.rows, summary.passed_over) == (len(read), copies | failed)
    with pytest.warns(UserWarning, match=r"in/c.csv is empty, and was passed over"):
        read_table("in/[ac].csv", TableOptions())
    assert echo("in/b.csv.part")[1].rows == echo("in/*.part")[1].rows - 1 == 1
    with pytest.raises(InputError, match="is unfinished or a backup, and there is no other file"):
        echo("in/b*")
    with pytest.raises(InputError, match=r"in/b.csv.part is unfinished or a backup: leave it out"):
        echo(["in/a.csv", "in/b.csv.part"])


def test_an_empty_file_that_is_named_is_refused_unless_it_is_a_marker(echo):
    put("a.csv", b"amount\n1\n")
    put("b.csv")
    put("_SUCCESS")
    assert echo(["a.csv", "_SUCCESS"])[1].rows == 1
    with pytest.raises(InputError, match=r"^b.csv: the file is empty"):
        echo(["a.csv", "b.csv"])


def test_a_glob_picks_one_partition_and_keeps_its_key(echo):
    for day in (27, 28):
        put(f"events/day=2026-12-{day}/0.parquet", [day])
    assert echo("events/day=2026-12-2[8]", keep=["day"])[0]["day"] == ["2026-12-28"]


def test_packed_bytes_are_not_blamed_on_the_encoding(echo):
    put("gzip.csv", gzip.compress(b"amount\n1\n"))
    put("parquet.csv", [1])
    for name in ("gzip.csv", "parquet.csv"):
        with pytest.raises(InputError, match=f"{name}: it is compressed or Parquet"):
            echo(name)


def test_a_workbooks_boolean_is_a_number_where_one_is_needed(echo):
    workbook(May=[["amount", "paid"], [True, True], [False, False], [2.5, True]])
    out, _ = echo("in.xlsx", keep=["amount"])
    assert (out["score"], out["amount"]) == ([1, 0, 2.5], ["true", "false", "2.5"])
