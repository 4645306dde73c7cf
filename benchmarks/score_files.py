"""`calm score` against merely reading and writing the same files."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import calm_service as calm
from benchmarks.measure import Figure, paired, report
from benchmarks.peers import cached_peer
from benchmarks.tables import load_table

TITLE = "Scoring files"
METHOD = (
    "The models are calm-additive's default fits, imported, and the rows are resampled from their "
    "tables. pyarrow streams the same columns with its own threads, and writes real scores; "
    "unlike `calm score`, it does not wait for the disk. By default it tries a dictionary for "
    "every Parquet column, and we do so for none of floats. Bike's rates are medians of three "
    "runs; Adult's and pandas's are of one. Memory is the whole process's peak. Start-up is timed "
    "with cached bytecode."
)
ROWS = {"parquet": 20_000_000, "csv": 5_000_000}
PIECE = 500_000
CALM = [sys.executable, "-m", "calm_service", "score"]

# A child's peak starts from its parent's size, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def resampled(name: str, rows: int) -> pa.Table:
    """Rows of a real table, with plain numbers and text."""
    table = pa.Table.from_pandas(load_table(name, complete=True).X, preserve_index=False)
    plain = [c.cast(getattr(c.type, "value_type", c.type)) for c in table.columns]
    picks = np.random.default_rng(0).integers(len(table), size=rows)
    return pa.table(plain, table.column_names).take(picks)


def write(path: Path, tables: Iterator[pa.Table], **options: object) -> Path:
    first = next(tables)
    kind = pq.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
    with kind(path, first.schema, **options) as writer:
        writer.write(first)
        for table in tables:
            writer.write(table)
    return path


def pyarrow_alone(
    source: Path, output: Path, schema: pa.Schema, result: pa.Table, tuned: bool = False
) -> None:
    if source.suffix == ".parquet":
        batches = pq.ParquetFile(source).iter_batches(columns=schema.names)
        repeating = [field.name for field in result.schema if field.type != pa.float64()]
        options = {"use_dictionary": repeating if tuned else True}
    else:
        typed = pyarrow.csv.ConvertOptions(include_columns=schema.names, column_types=schema)
        batches = pyarrow.csv.open_csv(source, convert_options=typed)
        options = {"write_options": pyarrow.csv.WriteOptions(quoting_style="none")}
    write(output, (result.slice(0, len(batch)) for batch in batches), **options)


def pandas_seconds(name: str, source: Path, output: Path) -> float:
    estimator, types = cached_peer(name).estimator, load_table(name, complete=True).X.dtypes
    start = time.perf_counter()
    score = estimator.predict_score(pd.read_csv(source).astype(types))
    pd.DataFrame({"prediction": score, "score": score, "flags": 0}).to_csv(output, index=False)
    return time.perf_counter() - start


def peak_megabytes(*arguments: object) -> float:
    command = [sys.executable, "-c", PEAK, *CALM, *map(str, arguments)]
    return int(subprocess.check_output(command)) * 1024 / 1e6


def rate(rows: int, seconds: float) -> str:
    return f"{rows / seconds / 1e6:.2f} M rows/s"


def table_figures(name: str, folder: Path) -> Iterator[Figure]:
    model, piece = folder / f"{name}.calm", resampled(name, PIECE)
    calm.import_model(cached_peer(name).estimator).save(model)
    scored = folder / "scored.parquet"
    calm.score_files(model, write(folder / "piece.parquet", iter([piece])), scored)
    result = pq.read_table(scored).combine_chunks()
    for extension, rows in ROWS.items():
        label = f"{name.title()}, {'CSV' if extension == 'csv' else 'Parquet'}"
        large = write(folder / f"large.{extension}", iter([piece] * (rows // PIECE)))
        small = write(folder / f"small.{extension}", iter([piece] * (rows // PIECE // 10)))
        output = folder / f"out.{extension}"
        scoring = partial(calm.score_files, model, large, output)
        copying = partial(pyarrow_alone, large, output, piece.schema, result)
        ours, theirs = paired(scoring, copying, repeats=3 if name == "bike" else 1)
        job, speed = f"{label}, {rows // 10**6}M rows", rate(rows, ours)
        target = 75 if extension == "csv" else 80
        against = f"pyarrow: {rate(rows, theirs)}"
        yield Figure(job, speed, against, 100 * theirs / ours, target, unit="%")
        if (name, extension) == ("bike", "parquet"):
            ours, theirs = paired(scoring, partial(copying, tuned=True), repeats=3)
            against = f"pyarrow with our writer's settings: {rate(rows, theirs)}"
            yield Figure(job, rate(rows, ours), against, 100 * theirs / ours, target, unit="%")
        if (name, extension) == ("bike", "csv"):
            theirs = pandas_seconds(name, large, output)
            against = f"pandas with calm-additive: {rate(rows, theirs)}"
            yield Figure(job, speed, against, theirs / ours, 5)
        low, high = (peak_megabytes(model, source, "-o", output) for source in (small, large))
        size = f"{high:.0f} MB"
        yield Figure(f"{label}, peak memory", size, "", high, 500, at_most=True, unit="MB")
        against = f"a tenth of the rows: {low:.0f} MB"
        yield Figure(f"{label}, its growth", size, against, high / low, 1.2, at_most=True)


def start_figure(name: str, folder: Path) -> Figure:
    source = write(folder / "ten.csv", iter([resampled(name, 10)]))
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | cache)
    ours, theirs = paired(
        partial(run, [*CALM, folder / f"{name}.calm", source, "-o", folder / "out.csv"]),
        partial(run, [sys.executable, "-c", "import numpy, pyarrow.csv"]),
        repeats=11,
    )
    job, against = f"{name.title()}, ten rows, whole process", f"the imports alone: {theirs:.3f} s"
    return Figure(job, f"{ours:.3f} s", against, ours, 1.5 * theirs + 0.15, at_most=True, unit="s")


def measure() -> Iterable[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        for name in ("bike", "adult"):
            yield from table_figures(name, Path(folder))
            yield start_figure(name, Path(folder))


if __name__ == "__main__":
    report(__name__)
