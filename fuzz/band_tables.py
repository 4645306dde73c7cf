"""Fuzzes the import of a table of bands: `python -m fuzz.band_tables --seconds 600`.

A CSV file is either refused, or it gives a model that is exported and imported again unchanged.
Where the file's rows are those of an export, in any order, the model is the exported one. And each
value in a plain band is what the model reads there, by a twin that knows only the notation.
"""

import csv
import io
import math
import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np

from calm_service import InputError, Model
from calm_service.export.table.cells import NEEDED, lines_of_sheets
from calm_service.export.table.reading import ImportedTable
from calm_service.files.grids import read_grids
from calm_service.files.options import TableOptions
from fuzz.driver import Fuzzer, cause
from tests.export.cards import awkward_model, loans_model
from tests.models import churn_model, random_model_with_pairs, rides_model

ODD = [
    *("", " ", "0", "-0", "1e308", "-1e308", "1e999", "5e-324", "nan", "1,5", "1.250", "9" * 30),
    *("any", "missing", "unseen", "other", "otherwise", "always", "at 1", "slope below", "is 1"),
    *("is yes", "is ''", "is '\\u{d800}'", "> 1.7976931348623157e308", "is 1.7976931348623157e308"),
    *("(link)", "(feature)", "(intercept)", "(offset)", "(points)", "log", "softmax", "category"),
    *("x0 & x1 #2", "x0 & x0", "x0 is nothing", "x0 is known", "decreasing number", "\x00", "`"),
]
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_RANGE = re.compile(r">= (-?[0-9]+\.?[0-9]*)( and < .*)?")


def rows_of(model: Model, points: tuple[float, ...] | None = None) -> list[list[str]]:
    table = model.to_table(points=points)
    cells = (row.values() for row in table.to_pylist())
    return [table.column_names, *(["" if c is None else str(c) for c in row] for row in cells)]


MODELS = [
    *(loans_model(), rides_model(), churn_model(), awkward_model("log", exposure="years")),
    *(random_model_with_pairs(11), random_model_with_pairs(21, ("a", "b", "c"))),
]
TABLES = [rows_of(m, (600, 50, 20) if i == 2 else None) for i, m in enumerate(MODELS)]


def generate(rng: random.Random) -> bytes:
    header, *rows = map(list, rng.choice(TABLES))
    if rng.random() < 0.4:
        rows = [row for row in rows if row[0] != "(original)"]
    for _ in range(rng.choice([0, 1, 1, 1, 2, 4])):
        spoil(rows, rng)
    if rng.random() < 0.2:
        rng.shuffle(rows)
    text = io.StringIO()
    csv.writer(text, delimiter=rng.choice(",;\t")).writerows([header, *rows])
    return text.getvalue().encode()


def spoil(rows: list[list[str]], rng: random.Random) -> None:
    row, how = rng.choice(rows), rng.random()
    column = rng.randrange(len(row))
    old = row[column]
    if how < 0.1:
        rows.remove(row)
    elif how < 0.15:
        rows.append(list(row))
    elif how < 0.35:
        row[column] = rng.choice(rows)[column]
    elif how < 0.55:
        row[column] = rng.choice(ODD)
    elif how < 0.65:
        at = rng.randrange(len(old) + 1)
        row[column] = old[:at] + rng.choice(["", *"0.,-<=' e"]) + old[at + rng.randrange(2) :]
    elif how < 0.75:
        new = rng.choice(ODD)
        for other in rows:
            other[column] = new if other[column] == old else other[column]
    elif number := _NUMBER.search(old):
        # An edge is moved in every cell that has it, as a careful user would.
        new = rng.choice([str(round(float(number[0]) + rng.gauss(0, 1), 2)), rng.choice(ODD)])
        for other in rows:
            if other[0] == row[0]:
                other[column] = _NUMBER.sub(
                    lambda m: new if m[0] == number[0] else m[0], other[column]
                )


def check(data: bytes) -> str:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "table.csv")
        path.write_bytes(data)
        grids = {"": []}
        try:
            grids = read_grids(path, TableOptions(), NEEDED)
            table = ImportedTable(lines_of_sheets(grids), lambda f: Model.from_bytes(f).predictor)
            model = Model.from_table(table)
        except InputError as error:
            assert sorted(grids[""]) not in map(sorted, TABLES)
            return cause(re.sub(r"cell \w+|'.*'", "_", str(error).replace(str(path), "_")))
        assert Model.from_table(model.to_table()).to_bytes() == model.to_bytes()
    for original, rows in zip(MODELS, TABLES, strict=True):
        if sorted(rows) == sorted(grids[""]):
            assert model.to_bytes() == original.to_bytes()
            return "imported, as exported"
    check_values(model, *grids[""])
    return "imported, edited" if table.original else "imported, with no original"


def check_values(model: Model, header: list[str], *rows: list[str]) -> None:
    if header[:4] != ["term", "rule", "band", "value"] or {"points", "factor"} & set(header):
        return
    for term, rule, band, value, *_ in (row for row in rows if len(row) > 3):
        if term in model.feature_names and not rule and _NUMBER.fullmatch(value):
            curve = model.terms().features[model.feature_names.index(term)].fallback
            if (span := _RANGE.fullmatch(band)) and float(
                span[1]
            ) not in curve.special + curve.unseen:
                read = curve(np.array([float(span[1])]))[0]
                assert math.isclose(read, float(value), rel_tol=1e-9, abs_tol=1e-9)


FUZZER = Fuzzer(generate, check)

if __name__ == "__main__":
    FUZZER.main()
