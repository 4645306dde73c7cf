"""The flags of every command that reads a table."""

import csv
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from calm_service.tables.options import FORMATS, TableOptions

# A field of TableOptions: its type on the command line, its value's placeholder, and its help.
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "separator": (str | None, "CHAR", "What separates cells, such as ';' or tab."),
    "decimal": (str | None, "CHAR", "The decimal mark: '.' or ','."),
    "thousands": (str | None, "CHAR", "The mark between thousands, such as ',' or space."),
    "encoding": (str, "NAME", "The text's encoding, such as latin-1 or utf-16."),
    "names": (str | None, "A,B", "The columns' names, for a file with no header."),
    "no_header": (bool, None, "There is no header: name the columns column1, column2, ..."),
    "skip": (int | None, "N", "How many lines stand above the table."),
    "format": (str | None, "NAME", f"One of {', '.join(FORMATS)}, if not as the extension says."),
}


def name_list(text: str | None) -> tuple[str, ...]:
    """The names in `A,B`. One that holds a comma goes in double quotes."""
    names = next(csv.reader((text or "").splitlines(), skipinitialspace=True), [])
    return tuple(name.strip() for name in names if name.strip())


def with_table_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `options: TableOptions` parameter by a flag for each field."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        given = {field: arguments.pop(field) for field in _FLAGS}
        given["names"] = name_list(given["names"])
        command(**arguments, options=TableOptions(**given))

    parameters = [p for p in inspect.signature(command).parameters.values() if p.name != "options"]
    for field, (kind, metavar, text) in _FLAGS.items():
        flag = typer.Option("--" + field.replace("_", "-"), metavar=metavar, help=text)
        default = None if field == "names" else getattr(TableOptions, field)
        parameters.append(
            inspect.Parameter(
                field,
                inspect.Parameter.KEYWORD_ONLY,
                default=default,
                annotation=Annotated[kind, flag],
            )
        )
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
