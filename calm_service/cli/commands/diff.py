"""`calm diff`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from calm_service.cli.table_flags import with_table_flags
from calm_service.tables.options import TableOptions

app = typer.Typer()


@app.command("diff")
@with_table_flags
def diff(
    old: Annotated[Path, typer.Argument(help="The .calm file in use.")],
    new: Annotated[Path, typer.Argument(help="The .calm file to replace it.")],
    data: Annotated[str | None, typer.Argument(help="A table to score with both.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    options: TableOptions,
) -> None:
    """Print which inputs, regions and curves changed, and how far the scores move."""
    from calm_service.scoring.comparing import measure_movement, shared_inputs
    from calm_service.scoring.model import load
    from calm_service.tables.files import naming_file, read_table
    from calm_service.views.changes import find_changes
    from calm_service.views.comparison import comparison_sections
    from calm_service.views.document import as_text

    models = load(old), load(new)
    cards = [model._card() for model in models]
    changes, movement = find_changes(*cards), None
    if data is not None:
        table = read_table(data, options, shared_inputs(*cards))
        with naming_file(data):
            movement = measure_movement(*models, table)
    if as_json:
        print(json.dumps({**asdict(changes), "movement": movement and asdict(movement)}, indent=2))
    else:
        print(as_text(comparison_sections(changes, movement)))
