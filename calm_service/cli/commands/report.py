"""`calm report`."""

import json
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from calm_service.cli.outputs import check_no_table, check_output
from calm_service.cli.study_flags import StudyFlags, with_study_flags
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import InputError, InputWarning, printable
from calm_service.files.options import TableOptions

app = typer.Typer()


@app.command("report")
@with_table_flags
@with_study_flags
def report(
    model: Annotated[Path, typer.Argument(help="A .calm file.")],
    data: Annotated[
        str | None, typer.Argument(help="A table, for drift and, with labels, accuracy.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The .html or .json file to write.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    reasons: Annotated[
        int, typer.Option(metavar="K", min=0, help="How many reasons a row is given.")
    ] = 4,
    title: Annotated[str | None, typer.Option(help="The heading, if not the model's name.")] = None,
    *,
    flags: StudyFlags,
    options: TableOptions,
) -> None:
    """Write a model's validation report: one HTML page that works offline, or JSON."""
    from calm_service.analysis.profile import ModelProfile
    from calm_service.analysis.validation import validate
    from calm_service.files.reading import naming_file
    from calm_service.model import load
    from calm_service.render.numbers import by_column
    from calm_service.render.report.page import write_validation
    from calm_service.render.report.record import report_json

    if output is None and not as_json:
        raise InputError("name the file to write with -o, or ask for --json")
    if output is not None:
        check_output(output, model, data)
        if not _is_a_report(output):
            check_no_table(output)
    profile, validation = ModelProfile(load(model).predictor), None
    if data is None:
        flags.check_without_table()
    else:
        table, study, absent = flags.read(
            data, options, profile.predictor.inputs, profile.definition
        )
        with naming_file(data):
            validation = validate(profile, table, replace(study, reasons=reasons))
        if study.y is None and not flags.no_label:
            cause = f"{absent}, so " if absent else ""
            warnings.warn(
                f"{cause}accuracy is left out; name the outcomes with --label", stacklevel=1
            )
    if output is not None:
        write_validation(profile, validation, output, title or model.stem)
        print(printable(f"Wrote {output}."), file=sys.stderr)
    if as_json:
        print(json.dumps(report_json(profile, validation), indent=2))
    # A level that is spelled another way would otherwise show only to one who reads the page.
    if validation and (unseen := validation.scored.unseen):
        message = f"levels that the model has not seen took a default: {by_column(unseen)}"
        warnings.warn(message, InputWarning, stacklevel=1)


def _is_a_report(path: Path) -> bool:
    """A `.json` file may be a table, which is never replaced, or an earlier run's report."""
    from calm_service.render.report.record import FIRST_KEY

    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"".join(file.read(64).split()).startswith(f'{{"{FIRST_KEY}":'.encode())
