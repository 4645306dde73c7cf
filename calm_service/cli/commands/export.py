"""`calm export`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_output
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import CalmError, printable, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.export.table.writing import BandTable
    from calm_service.model import Model

app = typer.Typer()

# The flags that each kind of file takes.
_OF_A_TABLE = ("points", "data", "weight")
_FLAGS = {
    ".csv": _OF_A_TABLE,
    ".xlsx": _OF_A_TABLE,
    ".sql": ("table", "dialect", "reasons", "direction", "prefix", "points"),
    ".onnx": ("prefix", "missing_text"),
}


@app.command("export")
@with_table_flags
def export(
    model: Annotated[Path, Argument(help="A .calm file.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="A .csv, .xlsx, .sql or .onnx file.")
    ],
    points: Annotated[
        str | None,
        Option(metavar="600,50,20", help="Add points: 600 at odds of 50 to 1, 20 to double them."),
    ] = None,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Rows whose share in each band is counted."),
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of those rows' weights.")
    ] = None,
    table: Annotated[
        str | None, Option(metavar="NAME", help="The table or view that the SQL reads.")
    ] = None,
    dialect: Annotated[
        Literal["duckdb", "postgresql", "sqlite", "spark"] | None,
        Option(help="The engine that runs the SQL; else duckdb."),
    ] = None,
    reasons: Annotated[
        int | None, Option(metavar="K", min=0, help="Add each row's K largest contributions.")
    ] = None,
    direction: Annotated[
        Literal["up", "down", "either"] | None,
        Option(help="Which way the reasons push the score; else up."),
    ] = None,
    prefix: Annotated[
        str | None, Option(metavar="TEXT", help="Put before the names of SQL's or ONNX's outputs.")
    ] = None,
    missing_text: Annotated[
        str | None, Option(metavar="TEXT", help="What stands for a null in ONNX's text inputs.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Write a model as a table of bands, a SQL query or an ONNX graph."""
    from calm_service.format.file import atomic_write
    from calm_service.model import load

    kind = output.suffix.lower()
    if kind not in _FLAGS:
        raise CalmError(f"{output} must end in one of {', '.join(_FLAGS)}")
    flags: dict[str, Any] = {"points": _scale(points), "data": data, "weight": weight}
    flags |= {"table": table, "dialect": dialect, "reasons": reasons, "direction": direction}
    flags |= {"prefix": prefix, "missing_text": missing_text}
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if name not in _FLAGS[kind]:
            raise CalmError(f"--{name.replace('_', '-')} does not go with a {kind} file")
    if kind == ".sql" and table is None:
        raise CalmError("a query needs the name of the table that it reads: give --table")
    check_output(output, model, data)
    loaded = load(model)
    with atomic_write(output) as temporary:
        if kind == ".sql":
            temporary.write_bytes(loaded.to_sql(**given).encode())
        elif kind == ".onnx":
            temporary.write_bytes(loaded.to_onnx(**given).SerializeToString())
        else:
            from calm_service.export.table.saving import save_csv, save_workbook

            bands = _band_table(loaded, flags["points"], data, weight, options)
            (save_csv if kind == ".csv" else save_workbook)(bands, temporary)
    print(printable(f"Wrote {output}."), file=sys.stderr)


def _band_table(
    model: "Model",
    scale: list[float] | None,
    data: str | None,
    weight: str | None,
    options: TableOptions,
) -> "BandTable":
    from calm_service.cli.weighted_rows import read_weighted_rows
    from calm_service.export.table.writing import BandTable
    from calm_service.files.file_errors import naming_file

    X, weights = read_weighted_rows(data, options, model.schema, weight)
    with naming_file(data or ""):
        return BandTable.of(model.predictor, model.to_bytes(), X, weights, scale)


def _scale(points: str | None) -> list[float] | None:
    try:
        return None if points is None else [float(number) for number in points.split(",")]
    except ValueError:
        raise CalmError(
            f"--points takes three numbers, like 600,50,20, not {quoted(points)}"
        ) from None
