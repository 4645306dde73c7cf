"""`calm import`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from calm_service.cli.outputs import check_no_table, check_output
from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import CalmError, InputWarning, ModelError, printable
from calm_service.extras import needs_extra
from calm_service.files.addresses import shown
from calm_service.files.options import TableOptions

app = typer.Typer()


@app.command("import")
@with_table_flags
def import_(
    source: Annotated[
        Path, Argument(metavar="FILE", help="A table of calm export, or a pickled model.")
    ],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .calm file.")],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Rows to summarize a table's model on.")
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="The column of those rows' weights.")
    ] = None,
    trust: Annotated[
        bool, Option("--trust", help="Allow unpickling, which runs any code in the file.")
    ] = False,
    check_on: Annotated[
        str | None, Option(metavar="DATA", help="Also compare with the original on this table.")
    ] = None,
    offset: Annotated[
        str | None, Option(metavar="COLUMN", help="The input that holds an EBM's init_score.")
    ] = None,
    exposure: Annotated[
        str | None, Option(metavar="COLUMN", help="The input whose log is an EBM's init_score.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Turn an edited table, or a model of calm-additive or interpret, into a .calm file."""
    from calm_service.files.sources import EXTENSIONS, WORKBOOKS, split_name

    extension = split_name(source.name)[1]
    if extension in WORKBOOKS or EXTENSIONS.get(extension) == "csv":
        if check_on or offset or exposure:
            raise CalmError("--check-on, --offset and --exposure are for a pickle, not a table")
        check_output(output, source, data)
        check_no_table(output)
        _import_table(source, output, data, weight, options)
        return
    if data or weight:
        raise CalmError("--data and --weight are for a .csv or .xlsx table, not a pickle")
    if not trust:
        raise CalmError(f"reading {source} runs any code in it: add --trust if you know its maker")
    check_output(output, source, check_on)
    check_no_table(output)

    from calm_service.files.reading import naming_file, read_table
    from calm_service.importers import checked_on, read_original, unchecked
    from calm_service.importers.booleans import zero_one_features

    fitted = _unpickled(source)
    original = read_original(fitted, offset, exposure)
    model, checked = original.model, ""
    if check_on is None:
        model = unchecked(original)
    else:
        # These are left for the file to type, since they may have been booleans.
        open_ended = zero_one_features(model)
        typed = tuple(feature for feature in model.inputs if feature.name not in open_ended)
        table = read_table(check_on, options, typed, extra=open_ended)
        with naming_file(check_on), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", InputWarning)
            model = checked_on(original, table)
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
        checked = f" It agrees with the original on {shown(check_on)}."
    model.save(output)
    size = f"{len(model.schema)} features, K={model.n_conditional_interactions}"
    print(printable(f"Wrote {output}: {size}.{checked}"), file=sys.stderr)
    if hasattr(fitted, "eval_terms") and not (offset or exposure):
        print(
            "An EBM does not record an init_score. If it had one, give --offset or --exposure.",
            file=sys.stderr,
        )


def _import_table(
    source: Path, output: Path, data: str | None, weight: str | None, options: TableOptions
) -> None:
    from calm_service.analysis.changes import find_changes
    from calm_service.cli.weighted_rows import read_weighted_rows, weight_like_the_fit
    from calm_service.export.table.cells import NEEDED, lines_of_sheets
    from calm_service.export.table.points import DERIVED
    from calm_service.export.table.reading import ImportedTable
    from calm_service.files.file_errors import naming_file
    from calm_service.files.grids import read_grids
    from calm_service.model import Model
    from calm_service.render.comparison import comparison_text

    sheets = read_grids(source, options, NEEDED, DERIVED)
    with naming_file(source):
        lines = lines_of_sheets(sheets)
        table = ImportedTable(lines, lambda file: Model.from_bytes(file).predictor, options.decimal)
    if data and table.original:
        weight = weight_like_the_fit(table.original.definition, weight)
    X, weights = read_weighted_rows(data, options, table.definition.schema, weight)
    with naming_file(data or source):
        model = Model.from_table(table, X, weights=weights)
    model.save(output)
    if table.original is not None:
        print(comparison_text(find_changes(table.original, model.predictor), None))
    size = f"{len(model.schema)} features, K={model.n_conditional_interactions}"
    print(printable(f"Wrote {output}: {size}."), file=sys.stderr)
    if table.original and table.original.digest != model.digest and model.summary and not data:
        print(
            "What the edit does to its summary is estimated: --data measures it.", file=sys.stderr
        )


def _unpickled(path: Path) -> Any:
    with needs_extra("fit"):
        import joblib

    with path.open("rb") as file:
        try:
            return joblib.load(file)
        except ModuleNotFoundError as error:
            raise ModelError(f"{path} needs {error.name}, which is not installed") from None
        except Exception as error:  # Unpickling can raise anything.
            raise ModelError(f"{path} cannot be unpickled: {error!r}") from None
