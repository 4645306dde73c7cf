"""`calm score` against merely reading and writing the same files.

It also times release 1.0.0 beside this checkout. Given the folder of any earlier, built checkout as
its argument, it times only that.
"""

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
from benchmarks.measure import HEADER, Figure, paired, report
from benchmarks.peers import cached_peer
from benchmarks.release import release_checkout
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


# Prints the seconds of processor and of clock that a job takes, once it has warmed up.
TIMED = """
import sys, time, calm_service
model, small, large, output = sys.argv[1:]
calm_service.score_files(model, small, output)
processor, clock = time.process_time(), time.perf_counter()
calm_service.score_files(model, large, output)
print(time.process_time() - processor, time.perf_counter() - clock)
"""
FITTED = "from calm_service.cli import main; main()"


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
        against = f"pyarrow: {rate(rows, theirs)}"
        yield Figure(job, speed, against, 100 * theirs / ours, 90, unit="%")
        if (name, extension) == ("bike", "parquet"):
            ours, theirs = paired(scoring, partial(copying, tuned=True), repeats=3)
            against = f"pyarrow with our writer's settings: {rate(rows, theirs)}"
            yield Figure(job, rate(rows, ours), against, 100 * theirs / ours, 90, unit="%")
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
        yield from beside(release_checkout(), Path(folder))


def run_in(checkout: Path, script: str, *arguments: object) -> list[bytes]:
    command = [sys.executable, "-c", script, *map(str, arguments)]
    printed = subprocess.check_output(
        command, cwd=checkout, env=os.environ | {"PYTHONPATH": str(checkout)}
    )
    return printed.split()


def beside(earlier: Path, folder: Path, repeats: int = 5) -> Iterator[Figure]:
    """Both checkouts score the same files with a model that the earlier one fits, in turn.

    Other work on the machine only ever adds time, so the least of the repeats counts.
    """
    checkouts = (Path(__file__).resolve().parents[1], earlier.resolve())
    for name in ("bike", "adult"):
        model, piece = folder / f"{name}.calm", resampled(name, PIECE // 5)
        data = load_table(name, complete=True)
        data.X.assign(y=data.y).sample(3000, random_state=0).to_parquet(folder / "fit.parquet")
        flags = ("--target", "y", "--holdout", 0, "-o", model)
        run_in(checkouts[1], FITTED, "fit", folder / "fit.parquet", *flags)
        for extension, pieces in (("parquet", 10), ("csv", 5)):
            label = f"{name.title()}, {'CSV' if extension == 'csv' else 'Parquet'}"
            small = write(folder / f"small.{extension}", iter([piece] * pieces))
            large = write(folder / f"large.{extension}", iter([piece] * pieces * 10))
            job = (model, small, large, folder / f"out.{extension}")
            runs = [[run_in(each, TIMED, *job) for each in checkouts] for _ in range(repeats)]
            for index, clock in enumerate(("processor time", "time")):
                ours, theirs = (min(float(r[i][index]) for r in runs) for i in (0, 1))
                times = f"{ours:.2f} s", f"earlier: {theirs:.2f} s"
                yield Figure(f"{label}, {clock}", *times, ours / theirs, 1.05, at_most=True)
            low, high = (peak_megabytes(model, source, "-o", job[3]) for source in (small, large))
            sizes = f"{high:.0f} MB", f"a tenth of the rows: {low:.0f} MB"
            yield Figure(f"{label}, peak memory", *sizes, high / low, 1.2, at_most=True)


if __name__ == "__main__" and len(sys.argv) > 1:
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        for figure in beside(Path(sys.argv[1]), Path(scratch)):
            print(figure.row(), flush=True)
elif __name__ == "__main__":
    report(__name__)
