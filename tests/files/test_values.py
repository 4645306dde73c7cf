"""A value means one thing in the whole input, and a kept one comes out as it went in."""

import json
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calm_service import Feature, InputError
from calm_service.files.options import TableOptions
from calm_service.files.reading import read_table

AMOUNTS = {
    "$1,200.50": 1200.5,
    "$1,200": 1200,
    "1,200,300": 1200300,
    "1,23,456.00": 123456,
    "1'200.5": 1200.5,
    "(300)": -300,
    "954.7-": -954.7,
    "$ (1,200.00)": -1200,
    "-£5": -5,
    "€-5": -5,
    "−2.5": -2.5,
    "12.5%": 0.125,
    "(7%)": -0.07,
    " $ -   ": 0,
    "1e-3": 0.001,
    "#DIV/0!": None,
    "#N/A": None,
}


def column(lines, name="x", **how):
    Path("in.csv").write_text("x,y\n" + "".join(f"{line},1\n" for line in lines))
    return read_table("in.csv", TableOptions(), **how)[name].to_pylist()


@pytest.mark.parametrize("name", ["in.csv", "in.tsv", "in.jsonl", "in.parquet"])
def test_amounts_are_read_as_a_spreadsheet_means_them(echo, any_blocks, name):
    frame = pl.DataFrame({"amount": list(AMOUNTS), "id": "a"})
    frame.write_csv("in.csv")
    frame.write_csv("in.tsv", separator="\t")
    frame.write_ndjson("in.jsonl")
    frame.write_parquet("in.parquet")
    out, _ = echo(name, keep=["amount"])
    assert (out["score"], out["amount"]) == (list(AMOUNTS.values()), list(AMOUNTS))
    table = read_table(name, TableOptions(), (Feature("amount"),))
    assert table["amount"].to_pylist() == list(AMOUNTS.values())


@pytest.mark.parametrize("cell", ["1,200", "1,2", "5$5", "(-5)", "--5", "$", "1.2.3", "-", "5 5"])
def test_what_is_no_amount_is_not_made_one(echo, cell):
    Path("in.csv").write_text(f'id,amount\na,$5\nb,"{cell}"\n')
    with pytest.raises(InputError, match='row 2: "amount" needs a number'):
        echo("in.csv")


def test_the_decimal_mark_may_be_settled_in_any_block_or_file(echo, any_blocks):
    Path("in").mkdir()
    Path("in/1.csv").write_text("id;amount\n" + "a;1,250\n" * 30)
    Path("in/2.csv").write_text("id;amount\n" + "a;2,250\n" * 30 + "a;0,5\na;(1.000,5 €)\n")
    assert echo("in")[0]["score"] == [1.25] * 30 + [2.25] * 30 + [0.5, -1000.5]


def test_one_odd_cell_does_not_settle_the_decimal_mark(echo, any_blocks):
    Path("in.csv").write_text("id;amount\na;3.5\n" + "a;1.250\n" * 30)
    with pytest.raises(InputError, match=r"row 2: .* two ways"):
        echo("in.csv")
    Path("in.csv").write_text("id;amount\na;3.5\n" + "a;1\n" * 30 + "a;1,5\n" * 30)
    assert echo("in.csv", rejects="bad.csv")[0]["score"] == [1] * 30 + [1.5] * 30


def test_months_do_not_settle_the_decimal_mark(echo):
    Path("in.csv").write_text("month;amount\n" + "10.2024;1.250\n09.2024;2.250\n" * 9)
    with pytest.raises(InputError, match="two ways"):
        read_table("in.csv", TableOptions())
    assert read_table("in.csv", TableOptions(thousands="."))["month"][1].as_py() == "09.2024"


def test_further_marks_of_a_missing_value_hold_in_every_format(echo):
    Path("in.csv").write_text("plan,amount\nNone,-999.0\nplus, - \nplus,999\n")
    pq.write_table(pa.table({"amount": [-999, None, 999]}), "integers.parquet")
    pq.write_table(pa.table({"amount": [-999.0, None, 999.0]}), "floats.parquet")
    marks = ["-999", "-", "none"]
    for name in ("in.csv", "integers.parquet", "floats.parquet"):
        out, _ = echo(name, missing=marks, keep=["amount"])
        assert (out["score"], float(out["amount"][0])) == ([None, None, 999], -999)
    assert read_table("in.csv", TableOptions(missing=marks)).to_pydict() == {
        "plan": [None, "plus", "plus"],
        "amount": [None, None, 999],
    }


def test_one_odd_cell_does_not_change_a_columns_type(echo):
    assert column([750] * 30 + ["0750", "#N/A"])[-2:] == [750, None]
    assert column([90210] * 90 + ["02134", "01002"])[-1] == "01002"
    assert column(["a", "#REF!"]) == ["a", None]
    with pytest.raises(InputError, match=r'row 41: "x" needs a number, but is "lots"'):
        column(["NA"] * 30 + [1] * 10 + ["lots"])
    with pytest.raises(InputError, match=r'row 41: "x" needs true or false, but is "maybe"'):
        column(["true", "false"] * 20 + ["maybe"])


def test_declared_codes_are_text(echo):
    assert column(["3.1", "3.10", "7", "07"], categorical=["x"]) == ["3.1", "3.10", "7", "07"]


def test_a_json_columns_type_does_not_depend_on_its_first_block(echo, any_blocks):
    def kept(*values):
        lines = (json.dumps({"amount": 1, "id": value}) + "\n" for value in values)
        Path("in.jsonl").write_text("".join(lines))
        return echo("in.jsonl", keep=["id"])[0]["id"]

    assert kept(*[None] * 9, 2**60 + 1) == [*[None] * 9, 2**60 + 1]
    assert kept(*[1] * 9, "é") == [*["1"] * 9, "é"]
    assert kept(*[0.5] * 9, 2**60 + 1)[-1] == str(2**60 + 1)
    assert kept(*[1] * 9, 2**70)[-1] == str(2**70)


def test_an_int96_timestamp_keeps_its_year_in_a_unit_that_spark_reads(echo):
    days = [datetime(1, 1, 1), datetime(9999, 12, 31, 23, 59, 59, 999999)]
    table = pa.table({"until": days, "amount": [1, 2]})
    pq.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert echo("in.parquet", keep=["until"])[0]["until"] == days
    assert pq.read_schema("out.parquet").field("until").type == pa.timestamp("us")


@pytest.mark.parametrize("write", ["write_parquet", "write_ipc", "write_ipc_stream"])
def test_polars_widest_integers_are_numbers_and_ids(echo, write):
    ids = {"id": [-(10**37), None, 2**100], "hash": [2**128 - 1, 0, None]}
    types = {"id": pl.Int128, "hash": pl.UInt128, "amount": pl.Int128, "plan": pl.Categorical}
    getattr(pl.DataFrame(ids | {"amount": [-1, 2, None], "plan": ["a"] * 3}, types), write)("in")
    out, _ = echo("in", keep=["id", "hash", "plan"])
    assert (out["score"], out["plan"]) == ([-1, 2, None], ["a"] * 3)
    assert {name: [v and int(v) for v in out[name]] for name in ids} == ids


@pytest.mark.parametrize("name", ["in.parquet", "in.feather"])
def test_pandas_periods_and_its_index_are_kept(echo, any_blocks, name):
    months = pd.PeriodIndex(["2024-03", None, "2024-05"], freq="M")
    index = pd.RangeIndex(100, 106, 2, name="customer")
    frame = pd.DataFrame({"month": months, "band": pd.interval_range(0, 3), "amount": 1}, index)
    getattr(frame, f"to_{name[3:]}")(name)
    keep = ["customer", "month", "band"]
    echo(name, "kept.parquet", keep=keep)
    assert pd.read_parquet("kept.parquet")[keep].equals(frame.reset_index()[keep])
    echo(name, "kept.csv", keep=keep)
    assert Path("kept.csv").read_text().splitlines()[3].startswith('104,"2024-05","(2, 3]"')
    assert read_table(name, TableOptions()).column_names == ["month", "band", "amount"]


def test_a_period_is_its_text_in_a_process_that_has_not_imported_pandas(echo):
    pd.DataFrame({"month": pd.period_range("2024-03", periods=1, freq="M")}).to_parquet("in.pq")
    script = (
        "from calm_service.files.reading import TableOptions, read_table;"
        "print(read_table('in.pq', TableOptions())['month'][0])"
    )
    path = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[2])!r});"
    assert subprocess.check_output([sys.executable, "-c", path + script]) == b"2024-03\n"


def test_money_with_three_decimals_is_settled_by_its_own_column_or_refused(echo):
    Path("in.csv").write_text("rate,amount\n0.5,950 €\n0.25,3.380 €\n")
    with pytest.raises(InputError, match=r'row 2: "amount" is "3.380 €", which can be read in two'):
        echo("in.csv", keep=["rate"])
    assert echo("in.csv", thousands=".")[0]["score"] == [950, 3380]
    Path("in.csv").write_text("amount\n$1.799\n$1.75\n$0.9\n")
    assert echo("in.csv")[0]["score"] == [1.799, 1.75, 0.9]
