"""`calm report`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import InputError, quoted
from calm_service.tables.options import TableOptions

if TYPE_CHECKING:
    from calm_service.views.card import ModelCard

app = typer.Typer()


@app.command("report")
@with_table_flags
def report(
    model: Annotated[Path, typer.Argument(help="A .calm file.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    data: Annotated[
        str | None, typer.Argument(help="A table, for drift and, with labels, accuracy.")
    ] = None,
    label: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="The outcomes, if not named as the model's target."),
    ] = None,
    no_label: Annotated[
        bool, typer.Option("--no-label", help="Read no outcomes, and report drift alone.")
    ] = False,
    title: Annotated[str | None, typer.Option(help="The heading, if not the model's name.")] = None,
    *,
    options: TableOptions,
) -> None:
    """Write one HTML page about a model, which works offline."""
    from calm_service.scoring.model import load
    from calm_service.scoring.reporting import write_report
    from calm_service.tables.files import naming_file, read_table

    if output.resolve() in (model.resolve(), data and Path(data).resolve()):
        raise InputError(f"{output} is an input, and the report would replace it")
    if data is None and label is not None:
        raise InputError("--label names a column, but no table was given")
    if no_label and label is not None:
        raise InputError("--label and --no-label contradict each other")
    loaded, title = load(model), title or model.stem
    if data is None:
        write_report(loaded, output, None, None, title)
        return
    if no_label:
        table = read_table(data, options, loaded._card().inputs)
    else:
        table, label = _read(data, options, loaded._card(), label)
    with naming_file(data):
        write_report(loaded, output, table, table[label] if label else None, title, label or "")


def _read(
    data: str, options: TableOptions, card: "ModelCard", label: str | None
) -> tuple[Any, str | None]:
    """The table, and the name of its labels if it has any."""
    import numpy as np

    from calm_service.model.schema import Feature
    from calm_service.tables.coding import encode
    from calm_service.tables.files import read_table

    # Standard input can be read only once, so it cannot be searched for the target first.
    name = label or (card.target if data != "-" else None)
    table, absent = None, ""
    if name is not None:
        target = Feature(name, card.classes)
        try:
            table = read_table(data, options, (*card.inputs, target))
        except InputError as error:
            if label is not None or error.column != name or error.row is not None:
                raise
            absent = f"there is no column {quoted(name)}, so "
        else:
            if label is not None or not np.isnan(encode(table, [target])).all():
                return table, name
            absent = f"{quoted(name)} is missing in every row, so "
    if table is None:
        table = read_table(data, options, card.inputs)
    print(f"warning: {absent}accuracy is left out; name the outcomes with --label", file=sys.stderr)
    return table, None
