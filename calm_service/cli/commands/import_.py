"""`calm import`."""

import sys
import warnings
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from calm_service.cli.table_flags import with_table_flags
from calm_service.errors import CalmError, InputWarning, ModelError, printable
from calm_service.extras import needs_extra
from calm_service.tables.options import TableOptions

app = typer.Typer()


@app.command("import")
@with_table_flags
def import_(
    source: Annotated[Path, Argument(metavar="PICKLE", help="Written by pickle or joblib.")],
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The .calm file.")],
    trust: Annotated[
        bool, Option("--trust", help="Allow unpickling, which runs any code in the file.")
    ] = False,
    check_on: Annotated[
        str | None, Option(metavar="DATA", help="Also compare with the original on this table.")
    ] = None,
    *,
    options: TableOptions,
) -> None:
    """Turn a model fitted with calm-additive or interpret into a .calm file."""
    if not trust:
        raise CalmError(f"reading {source} runs any code in it: add --trust if you know its maker")
    if output.exists() and output.samefile(source):
        raise CalmError(f"{output} is the pickle itself: name another output")

    from calm_service.importers import checked_on, read_original
    from calm_service.importers.booleans import zero_one_features
    from calm_service.tables.files import naming_file, read_table

    original = read_original(_unpickled(source))
    model, checked = original.model, ""
    if check_on is not None:
        # These are left for the file to type, since they may have been booleans.
        open_ended = zero_one_features(model)
        typed = tuple(feature for feature in model.schema if feature.name not in open_ended)
        table = read_table(check_on, options, typed, extra=open_ended)
        with naming_file(check_on), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("ignore")
            warnings.simplefilter("always", InputWarning)
            model = checked_on(original, table)
        for warning in caught:
            print(f"warning: {warning.message}", file=sys.stderr)
        checked = f" It agrees with the original on {check_on}."
    model.save(output)
    size = f"{len(model.schema)} features, K={model.n_conditional_interactions}"
    print(printable(f"Wrote {output}: {size}.{checked}"), file=sys.stderr)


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
