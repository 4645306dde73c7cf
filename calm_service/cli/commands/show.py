"""`calm show`."""

import json
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command("show")
def show(
    model: Annotated[Path, typer.Argument(help="A .calm file.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, with every level and category.")
    ] = False,
    max_features: Annotated[
        int | None, typer.Option(min=1, help="List only this many features.")
    ] = None,
) -> None:
    """Print a model's features by importance, its regions, pairs and calibrator."""
    from calm_service.model import load
    from calm_service.render.summary import summary_json

    loaded = load(model)
    if as_json:
        print(json.dumps(summary_json(loaded.predictor), indent=2))
    else:
        loaded.print_summary(max_features=max_features)
