"""`calm diff`."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from calm_service.cli.study_flags import StudyFlags, with_study_flags
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import InputError
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.analysis.movement import Movement
    from calm_service.analysis.paired import HeadToHead
    from calm_service.scoring.predictor import Predictor

app = typer.Typer()


@app.command("diff")
@with_table_flags
@with_study_flags
def diff(
    old: Annotated[Path, typer.Argument(help="The .calm file in use.")],
    new: Annotated[Path, typer.Argument(help="The .calm file to replace it.")],
    data: Annotated[str | None, typer.Argument(help="A table to score with both.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    flags: StudyFlags,
    options: TableOptions,
) -> None:
    """Print what changed between two models, how far the scores move, and which fits better."""
    from calm_service.analysis.changes import find_changes
    from calm_service.analysis.paired import HeadToHead, predict_alike
    from calm_service.model import load
    from calm_service.render.comparison import comparison_json, comparison_text
    from calm_service.render.estimates import as_json as plain
    from calm_service.render.head_to_head import head_to_head_sections

    before, after = load(old).predictor, load(new).predictor
    changes, movement, results = find_changes(before, after), None, HeadToHead(None, None)
    if data is None:
        flags.check_without_table()
    elif flags.by and flags.cutoff is None:
        raise InputError("--by divides the swaps, which need a --cutoff")
    else:
        if flags.label is None and not predict_alike(before, after):
            flags = replace(flags, no_label=True)
        try:
            movement, results = _measure(before, after, data, flags, options)
        except InputError as error:
            # Nobody asked for these labels, so a fault in them does not stop the comparison.
            if flags.label or not error.column or error.column != after.definition.target:
                raise
            movement, results = _measure(
                before, after, data, replace(flags, no_label=True), options
            )
            warnings.warn(f"the losses are left out: {error}", stacklevel=1)
    if as_json:
        losses = results.losses and plain(results.losses) | {"better": results.losses.better}
        figures = {"losses": losses, "swaps": plain(results.swaps)}
        print(json.dumps(comparison_json(changes, movement) | figures, indent=2))
    else:
        print(comparison_text(changes, movement, head_to_head_sections(results, after.definition)))


def _measure(
    old: "Predictor", new: "Predictor", data: str, flags: StudyFlags, options: TableOptions
) -> tuple["Movement", "HeadToHead"]:
    from calm_service.analysis.movement import measure_movement, shared_inputs
    from calm_service.analysis.paired import compare_on
    from calm_service.files.reading import naming_file

    table, study, _ = flags.read(data, options, shared_inputs(old, new), new.definition)
    with naming_file(data):
        movement = measure_movement(old, new, table, study.checked_weights())
        return movement, compare_on(old, new, table, study)
