"""`calm export` and `calm import`, with LibreOffice between them."""

import csv
import re
import shutil
import subprocess
import zipfile
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

from calm_service import InputError, load
from calm_service.cli.commands import export, import_
from calm_service.errors import CalmError
from tests.export.cards import awkward_model, awkward_rows, loans_model, loans_table
from tests.models import random_model_with_pairs
from tests.targets import calibrated_models

MODELS = {
    "loans": loans_model(),
    "awkward": awkward_model(),
    "counts": awkward_model("log", exposure="years"),
    "calibrated": calibrated_models()["claims"],
    "classes": random_model_with_pairs(4, ("1", "2", "TRUE")),
}
CSV = "Text - txt - csv (StarCalc)"


def calm(command, *args):
    return CliRunner().invoke(command.app, list(map(str, args)), catch_exceptions=False)


def imported(path, *flags):
    calm(import_, path, "-o", path.with_suffix(".calm"), *flags)
    return load(path.with_suffix(".calm"))


def rewritten(source, target, change, **dialect):
    with source.open(encoding="utf-8-sig", newline="") as file:
        rows = change(list(csv.reader(file)))
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows(rows)
    return target


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    for name, model in MODELS.items():
        model.save(folder / "model.calm")
        points = ["--points", "600,50,20"] * (model.link == "logit")
        calm(export, folder / "model.calm", "-o", folder / f"{name}.csv", *points)
        calm(export, folder / "model.calm", "-o", folder / f"{name}_book.xlsx", *points)

    def bands_alone(rows):
        return [row for row in rows if row[0] not in ("(original)", "(digest)")]

    rewritten(folder / "awkward.csv", folder / "alone.csv", bands_alone)
    return folder


@pytest.fixture(scope="module")
def resaved(exported, tmp_path_factory):
    """Every table as LibreOffice saves it again, in English and in German."""
    if not shutil.which("soffice"):
        pytest.skip("LibreOffice is not installed")
    folder = tmp_path_factory.mktemp("resaved")
    tables = sorted(exported.glob("*.csv"))
    books = sorted(exported.glob("*.xlsx"))

    def convert(name, to, files, *flags):
        command = [
            "soffice",
            f"-env:UserInstallation={(folder / 'profile').as_uri()}",
            "--headless",
        ]
        command += [*flags, "--convert-to", to, "--outdir", folder / name, *files]
        subprocess.run(command, check=True, capture_output=True)

    convert("books", "xlsx", [*books, *tables])
    # It is told to look for dates and other special numbers, as Excel always does.
    convert(
        "english", f"csv:{CSV}:44,34,76", tables, f"--infilter={CSV}:44,34,76,1,,1033,false,true"
    )
    convert(
        "german", f"csv:{CSV}:59,34,76", tables, f"--infilter={CSV}:44,34,76,1,,1031,false,true"
    )
    return folder


@pytest.mark.parametrize(
    ("name", "path"),
    [
        *product(MODELS, ["books/{}_book.xlsx", "english/{}.csv", "german/{}.csv"]),
        *product(["loans", "classes"], ["books/{}.xlsx"]),
    ],
)
def test_a_table_that_libreoffice_saved_again_is_the_same_file(resaved, name, path):
    assert imported(resaved / path.format(name)).to_bytes() == MODELS[name].to_bytes()


def test_letters_that_it_read_in_another_encoding_are_refused(resaved):
    """Left to itself, LibreOffice 7.4 takes a CSV file for Latin-1. Later ones may not."""
    try:
        assert imported(resaved / "books/awkward.xlsx").to_bytes() == MODELS["awkward"].to_bytes()
    except InputError as error:
        assert "open the CSV file as UTF-8" in str(error)


@pytest.mark.parametrize("path", ["english/alone.csv", "german/alone.csv"])
def test_its_bands_alone_give_the_same_scores(resaved, path):
    model, X = imported(resaved / path), awkward_rows(MODELS["awkward"])
    expected = MODELS["awkward"].score_batch(X).score
    assert_allclose(model.score_batch(X).score, expected, rtol=0, atol=1e-12)


def test_a_workbook_has_no_formula_but_its_own(exported):
    with zipfile.ZipFile(exported / "counts_book.xlsx") as book:
        sheets = b"".join(book.read(n) for n in book.namelist() if "worksheets/sheet" in n)
    assert sheets.count(b"<f>") == sheets.count(b"<f>EXP(D") > 50
    for path in exported.glob("*.csv"):
        for row in csv.reader(path.read_text("utf-8-sig").splitlines()):
            assert all(cell[0] not in "=+@'-" or float(cell) < 0 for cell in row if cell)


@pytest.mark.parametrize("name", ["loans", "counts"])
def test_only_its_own_formulas_may_be_saved_without_their_values(exported, tmp_path, name):
    def saved_by_a_library(formula):
        with (
            zipfile.ZipFile(exported / f"{name}_book.xlsx") as book,
            zipfile.ZipFile(tmp_path / "book.xlsx", "w") as copy,
        ):
            for part in book.namelist():
                bare = re.sub(rb"</f><v>[^<]*</v>", b"</f><v/>", book.read(part))
                copy.writestr(part, re.sub(rb"<f>([^<]*)</f>", formula, bare, count=1))
        return tmp_path / "book.xlsx"

    assert imported(saved_by_a_library(rb"<f>\1</f>")).digest == MODELS[name].digest
    with pytest.raises(InputError, match=r"the formula in E\d+ has no saved value"):
        imported(saved_by_a_library(b"<f>-10-5</f>"))


def test_semicolons_decimal_commas_a_title_and_empty_rows_change_nothing(exported, tmp_path):
    def continental(rows):
        rows = [[*row[:3], *(cell.replace(".", ",") for cell in row[3:])] for row in rows]
        return [["Scorecard"], [], *rows[:5], [""] * 6, *rows[5:]]

    path = rewritten(exported / "loans.csv", tmp_path / "card.csv", continental, delimiter=";")
    assert imported(path).to_bytes() == MODELS["loans"].to_bytes()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("< 25,0.6,", "< 25,O.6,", 'card.csv: cell D3: it needs a number, but is "O.6"'),
        ("< 25,0.6,", '< 25,"1,250",', 'cell D3: "1,250" can be read in two ways'),
        ("< 25,0.6,", "< 25,0,7,", "cell D3: the row has more cells"),
        ("< 25,", "< 20,", "cell C4: there is a gap after cell C3"),
        ("term,", "trem,", 'no row names the columns "term" and "band"'),
    ],
)
def test_a_slip_names_its_cell_and_nothing_is_written(exported, tmp_path, old, new, message):
    text = (exported / "loans.csv").read_text("utf-8")
    (tmp_path / "card.csv").write_text(text.replace(old, new, 1), "utf-8")
    with pytest.raises(InputError, match=message):
        imported(tmp_path / "card.csv")
    assert not (tmp_path / "card.calm").exists()


def test_an_import_prints_just_the_edit_and_measures_on_rows_if_given(exported, tmp_path):
    text = (exported / "loans.csv").read_text("utf-8")
    (tmp_path / "card.csv").write_text(text.replace("< 25,0.6,", "< 25,0.35,"), "utf-8")
    loans_table(300).assign(w=2).to_csv(tmp_path / "rows.csv")
    flags = ["-o", tmp_path / "new.calm", "--data", tmp_path / "rows.csv", "--weight", "w"]
    printed = calm(import_, tmp_path / "card.csv", *flags).stdout
    assert "age" in printed and "0.25" in printed
    assert not any(name in printed for name in ("late ", "plan", "debt"))
    assert "on 300 rows" in load(tmp_path / "new.calm").provenance.settings["edits"]


def test_flags_that_do_not_go_with_the_file_are_refused(exported, tmp_path):
    with pytest.raises(CalmError, match="must end in one of"):
        calm(export, exported / "model.calm", "-o", tmp_path / "card.pdf")
    with pytest.raises(CalmError, match="--points takes three numbers"):
        calm(export, exported / "model.calm", "-o", tmp_path / "card.csv", "--points", "600;50")
    with pytest.raises(CalmError, match="are for a pickle"):
        imported(exported / "loans.csv", "--offset", "base")
    assert not list(tmp_path.iterdir())


def test_the_command_writes_sql_and_onnx_as_the_methods_do(tmp_path):
    model, path = MODELS["loans"], tmp_path / "model.calm"
    model.save(path)
    flags = ["--table", "risk.loans", "--dialect", "sqlite", "--reasons", 2, "--prefix", "é_"]
    calm(export, path, "-o", tmp_path / "m.sql", *flags)
    query = model.to_sql("risk.loans", "sqlite", reasons=2, prefix="é_")
    assert (tmp_path / "m.sql").read_text("utf-8") == query
    with pytest.raises(CalmError, match="give --table"):
        calm(export, path, "-o", tmp_path / "m.sql")
    with pytest.raises(CalmError, match=r"--reasons does not go with a \.onnx file"):
        calm(export, path, "-o", tmp_path / "m.onnx", "--reasons", 2)
    pytest.importorskip("onnx")
    calm(export, path, "-o", tmp_path / "m.onnx", "--missing-text", "?")
    assert (tmp_path / "m.onnx").read_bytes() == model.to_onnx(missing_text="?").SerializeToString()


def test_a_query_gives_the_points(tmp_path):
    duckdb, model, loans = pytest.importorskip("duckdb"), MODELS["loans"], loans_table(50)
    model.save(tmp_path / "m.calm")
    calm(
        export,
        tmp_path / "m.calm",
        "-o",
        tmp_path / "m.sql",
        "--table",
        "loans",
        "--points",
        "600,50,20",
    )
    scored = duckdb.connect().register("loans", loans).sql((tmp_path / "m.sql").read_text()).df()
    good, bad = model.predict_proba(loans).T
    assert_allclose(scored.points, 600 + 20 * np.log2(good / bad / 50))
