"""Check SQL and ONNX against the Predictor, on more and larger models than the tests have time for.

    python -m scripts.sweep_exports [--seeds 100] [--tables adult bike] [--engines duckdb onnx]

Each real table gives a default fit and a default EBM with its pairs, which score the table's rows,
rows at every cut, and rows with missing and unseen values.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack

import pandas as pd
import pyarrow as pa

from benchmarks.clusters import local_spark
from benchmarks.importing import default_ebm, rows_at_cuts, rows_with_gaps
from benchmarks.postgres import running_postgres
from benchmarks.tables import load_table
from calm_service import CALMClassifier, CALMRegressor, import_model
from tests.export import engines, sql_checks
from tests.export.cases import random_case

ENGINES = ("onnx", "duckdb", "sqlite", "postgresql", "spark")


def started(name, stack):
    if name == "postgresql":
        return engines.PostgreSql(stack.enter_context(running_postgres()).new_database())
    if name == "spark":
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        return engines.Spark(stack.enter_context(local_spark()), folder)
    return engines.DuckDb() if name == "duckdb" else engines.Sqlite()


def real_cases(name):
    table = load_table(name)
    estimator = CALMClassifier if table.task == "classification" else CALMRegressor
    models = {"fit": estimator().fit(table.X, table.y).to_model()}
    models["EBM"] = import_model(default_ebm(name))
    for kind, model in models.items():
        parts = table.X[:2000], rows_at_cuts(model, table.X), rows_with_gaps(table.X)
        rows = pd.concat([part.astype(object) for part in parts])
        columns = {column: pa.array(rows[column], from_pandas=True) for column in rows}
        yield f"{name}, {kind}", model, pa.table(columns)


def timed(title, check, *arguments):
    start = time.perf_counter()
    check(*arguments)
    print(f"{title}: equal, {time.perf_counter() - start:.1f} s", flush=True)


def sweep(name, seeds, cases):
    if name == "onnx":
        timed(
            f"onnx, {seeds} seeds",
            lambda: [engines.check_onnx(*random_case(s)) for s in range(seeds)],
        )
        for title, model, rows in cases:
            timed(f"onnx, {title}", engines.check_onnx, model, rows)
        return
    with ExitStack() as stack:
        engine, check = started(name, stack), sql_checks.check_random_model
        timed(f"{name}, awkward text", sql_checks.check_awkward_text, engine)
        timed(f"{name}, column types", sql_checks.check_column_types, engine)
        timed(f"{name}, refused rows", sql_checks.check_refused_rows, engine)
        timed(f"{name}, {seeds} seeds", lambda: [check(engine, seed) for seed in range(seeds)])
        for title, model, rows in cases:
            for reasons in (0, 3):
                words = f"{name}, {title}, {len(rows)} rows, {reasons} reasons"
                timed(words, engines.check_sql, engine, model, rows, reasons)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=100)
    parser.add_argument("--tables", nargs="*", default=["adult", "bike"])
    parser.add_argument("--engines", nargs="+", default=ENGINES, choices=ENGINES)
    arguments = parser.parse_args()
    cases = [case for name in arguments.tables for case in real_cases(name)]
    for name in arguments.engines:
        sweep(name, arguments.seeds, cases)


if __name__ == "__main__":
    main()
