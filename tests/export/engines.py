"""The real engines, each as a function from a model and an Arrow table to the scored columns."""

import sqlite3
import tempfile
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.onnx_export import onnx_session
from calm_service.offline.scorer import Scorer
from calm_service.scoring.scores import Options

_POSTGRES_TYPES = {"double": "float8", "float": "float4", "string": "text", "bool": "bool"}


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _columns(cursor):
    names, rows = [column[0] for column in cursor.description], cursor.fetchall()
    return {name: [row[i] for row in rows] for i, name in enumerate(names)}


def _rows(table):
    return zip(*(column.to_pylist() for column in table.columns), strict=True)


class Engine:
    def score(self, model, table, **options):
        self.load(table.append_column("row_number", pa.array(range(len(table)), pa.int64())))
        columns = self.run(model.to_sql("applicants", self.dialect, **options))
        order = np.argsort(columns.pop("row_number"))
        return {name: [values[i] for i in order] for name, values in columns.items()}


class DuckDb(Engine):
    dialect = "duckdb"

    def __init__(self):
        import duckdb

        self.connection = duckdb.connect(config={"threads": 1})

    def load(self, table):
        self.connection.register("source", table)
        self.connection.execute("CREATE OR REPLACE TABLE applicants AS FROM source")

    def run(self, query):
        return _columns(self.connection.execute(query))


class Sqlite(Engine):
    dialect = "sqlite"

    def __init__(self, encoding="UTF-8"):
        self.connection = sqlite3.connect(":memory:")
        self.connection.execute(f"PRAGMA encoding = '{encoding}'")

    def load(self, table):
        self.connection.execute("DROP TABLE IF EXISTS applicants")
        names = ", ".join(f"{_quoted(name)} COLLATE NOCASE" for name in table.column_names)
        self.connection.execute(f"CREATE TABLE applicants ({names})")
        plain = (type(None), int, float, str)
        rows = ([v if isinstance(v, plain) else str(v) for v in row] for row in _rows(table))
        marks = ", ".join("?" * table.num_columns)
        self.connection.executemany(f"INSERT INTO applicants VALUES ({marks})", rows)

    def run(self, query):
        with closing(self.connection.execute(query)) as cursor:
            return _columns(cursor)


class PostgreSql(Engine):
    dialect = "postgresql"

    def __init__(self, url):
        import psycopg

        self.connection = psycopg.connect(url, autocommit=True)

    def load(self, table):
        fields = ", ".join(f"{_quoted(f.name)} {self._type(f.type)}" for f in table.schema)
        self.connection.execute("DROP TABLE IF EXISTS applicants CASCADE")
        self.connection.execute(f"CREATE TABLE applicants ({fields})")
        with self.connection.cursor().copy("COPY applicants FROM STDIN") as copy:
            for row in _rows(table):
                copy.write_row(row)

    def _type(self, kind):
        if pa.types.is_decimal(kind) or pa.types.is_date(kind):
            return "numeric" if pa.types.is_decimal(kind) else "date"
        return "int8" if pa.types.is_integer(kind) else _POSTGRES_TYPES[str(kind)]

    def run(self, query):
        return _columns(self.connection.execute(query))


class Spark(Engine):
    dialect = "spark"

    def __init__(self, session, folder):
        self.session, self._folder = session, folder

    def load(self, table):
        # A table in the driver's memory would be scored there, with no code generated.
        path = f"{tempfile.mkdtemp(dir=self._folder)}/rows.parquet"
        pq.write_table(table, path)
        empty = self.session.createDataFrame(table.schema.empty_table())
        self.session.read.schema(empty.schema).parquet(path).createOrReplaceTempView("applicants")

    def run(self, query):
        return self.session.sql(query).toArrow().to_pydict()


def run_onnx(model, table, missing_text="", **options):
    feeds = {
        f.name: np.array(table[f.name].fill_null(missing_text).to_pylist(), object)
        if f.kind == "text"
        else np.array(table[f.name].to_pylist(), np.float64)
        for f in model.inputs
    }
    session = onnx_session(model.to_onnx(missing_text=missing_text, **options))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def assert_same(found, expected, name):
    if any(isinstance(value, float) for value in expected):
        assert [v is None for v in found] == [v is None for v in expected], name
        floats = (np.array(values, np.float64) for values in (found, expected))
        np.testing.assert_allclose(*floats, rtol=1e-9, atol=1e-9, err_msg=name)
    else:
        assert found == expected, name


def check_sql(engine, model, table, reasons=0, direction="up"):
    """The query gives the table's columns, and then what a scored file would have."""
    scorer = Scorer.local(model, Options(reasons=reasons, direction=direction))
    expected = scorer.columns(scorer.score(table))
    found = engine.score(model, table, reasons=reasons, direction=direction)
    assert list(found) == [*table.column_names, *expected]
    for name, column in expected.items():
        assert_same(found[name], column.to_pylist(), name)


def check_onnx(model, table, **options):
    scores, found = model.score_batch(table), run_onnx(model, table, **options)
    names = ["prediction", "score", *["probability"] * (model.classes is not None), "flags"]
    assert list(found) == names
    for name, values in found.items():
        expected = getattr(scores, name)
        assert values.shape == expected.shape
        assert values.dtype == (object if expected.dtype.kind == "U" else expected.dtype)
        assert_same(values.ravel().tolist(), expected.ravel().tolist(), name)
