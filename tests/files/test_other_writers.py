"""One random table, as each of four libraries writes it in each format, gives one result."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from calm_service import score_files
from calm_service.files import columnar_readers, text_lines
from tests.models import churn_model, churn_table

NOTES = ["plain", "é, ü", 'a "b"', "two\nlines", "-12ab", "+49 30 1", "007", "1e5", "a\\b", "NA"]


def pandas(method, **options):
    def write(table, name):
        frame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        getattr(frame, method)(name, **options)

    return write


def polars(method, **options):
    return lambda table, name: getattr(pl.from_arrow(table), method)(name, **options)


def duck(options):
    return lambda table, name: duckdb.from_arrow(table).query(
        "t", f"copy t to '{name}' ({options})"
    )


def stream(table, name):
    with pa.ipc.new_stream(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


WRITERS = {
    "pandas.csv": pandas("to_csv", index=False),
    "pandas-german.csv.gz": pandas("to_csv", sep=";", decimal=","),
    "pandas.jsonl": pandas("to_json", orient="records", lines=True),
    "pandas.parquet": pandas("to_parquet", row_group_size=11),
    "pandas.feather": pandas("to_feather"),
    "pandas.xlsx": pandas("to_excel", index=False, engine="xlsxwriter"),
    "polars.csv": polars("write_csv"),
    "polars.jsonl": polars("write_ndjson"),
    "polars.parquet": polars("write_parquet", row_group_size=11),
    "polars.arrow": polars("write_ipc"),
    "polars.arrows": polars("write_ipc_stream"),
    "polars.xlsx": polars("write_excel"),
    "polars.delta": polars("write_delta"),
    "duckdb.csv": duck("format csv"),
    "duckdb.tsv": duck("format csv, delimiter '\t'"),
    "duckdb.json": duck("format json"),
    "duckdb.parquet": duck("format parquet"),
    "pyarrow.csv": pyarrow.csv.write_csv,
    "pyarrow.parquet": lambda table, name: pq.write_table(table, name, row_group_size=11),
    "pyarrow.feather": pyarrow.feather.write_feather,
    "pyarrow.arrows": stream,
}


def random_table(rng):
    rows = int(rng.integers(40, 120))
    frame = churn_table(1000).sample(rows, random_state=rng).round(3)
    columns = {name: frame[name].tolist() for name in ("minutes", "calls", "plan", "country")}
    columns["note"] = rng.choice(NOTES, rows).tolist()
    columns["large"] = (2**62 + rng.integers(1000, size=rows)).tolist()
    for values in columns.values():
        start = rng.integers(2) * rng.integers(rows)  # A long gap, which may open the table.
        for row in [*range(start, min(start + 25, rows)), *rng.integers(rows, size=3)]:
            values[row] = None
    return pa.table({"id": [f"{i:04}" for i in range(rows)], **columns})


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", WRITERS)
def test_every_writer_gives_the_same_scores_and_kept_columns(tmp_path, monkeypatch, name, seed):
    rng = np.random.default_rng(seed)
    table, model = random_table(rng), churn_model()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text_lines, "BLOCK_CHARACTERS", int(rng.integers(200, 900)))
    monkeypatch.setattr(columnar_readers, "_BLOCK_ROWS", int(rng.integers(3, 20)))
    Path("in").mkdir()
    cuts = [0, *np.sort(rng.choice(np.arange(1, len(table)), 2, replace=False)), len(table)]
    for part in range(3):
        WRITERS[name](table[cuts[part] : cuts[part + 1]], f"in/{part}-{name}")
    # A workbook's writers round large numbers to floats, as pandas 2 does in JSON.
    rounds = name.endswith("xlsx") or (name == "pandas.jsonl" and pd.__version__ < "3")
    keep = ["id", "note", "plan"] + ([] if rounds else ["large"])
    score_files(model, "in", "out.parquet", keep=keep)

    def spelled(column):  # CSV has no types, and no null.
        return ["" if value is None else str(value) for value in column.to_pylist()]

    out, expected = pq.read_table("out.parquet"), model.score_batch(table)
    assert out["score"].to_pylist() == expected.score.tolist()
    assert out["flags"].to_pylist() == expected.flags.tolist()
    assert [spelled(out[column]) for column in keep] == [spelled(table[column]) for column in keep]
