"""`calm explain`."""

from pathlib import Path
from typing import Annotated

import typer

from calm_service.cli.table_flags import with_table_flags
from calm_service.files.options import TableOptions

app = typer.Typer()


@app.command("explain")
@with_table_flags
def explain(
    model: Annotated[Path, typer.Argument(help="A .calm file.")],
    data: Annotated[str, typer.Argument(help="A table, or - for standard input.")],
    row: Annotated[int, typer.Option(min=1, help="The row, from 1, not counting the header.")] = 1,
    max_features: Annotated[
        int | None, typer.Option(min=1, help="List this many features, and the rest as one.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Print one row's score, as the baseline and each feature's contribution or factor."""
    from calm_service.files.reading import naming_file, read_row
    from calm_service.model import load

    loaded = load(model)
    table = read_row(data, options, loaded.inputs, row - 1)
    with naming_file(data, first_row=row - 1):
        loaded.print_prediction(table, max_features=max_features)
