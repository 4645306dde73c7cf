"""`calm explain`."""

from pathlib import Path
from typing import Annotated

import typer

from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import InputError
from calm_service.tables.options import TableOptions

app = typer.Typer()


@app.command("explain")
@with_table_flags
def explain(
    model: Annotated[Path, typer.Argument(help="A .calm file.")],
    data: Annotated[str, typer.Argument(help="A table, or - for standard input.")],
    row: Annotated[int, typer.Option(min=1, help="The row, from 1, not counting the header.")] = 1,
    max_features: Annotated[
        int | None, typer.Option(min=1, help="Show only this many terms, and the rest as one.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Print one row's score, term by term."""
    from calm_service.scoring.model import load
    from calm_service.tables.files import naming_file, read_table

    loaded = load(model)
    table = read_table(data, options, loaded._card().inputs)
    with naming_file(data, first_row=row - 1):
        if row > len(table):
            raise InputError(f"there is no row {row}: the rows number {len(table)}")
        loaded.print_prediction(table.slice(row - 1, 1), max_features=max_features)
