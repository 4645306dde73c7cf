"""The flags of every command that reads a table."""

import csv
from typing import Annotated

from typer import Option

from calm_service.cli.flag_groups import flag_group
from calm_service.files.options import InputFormat, TableOptions


def name_list(given: str | list[str] | None) -> tuple[str, ...]:
    """The names in `A,B`, or in each of several such. One with a comma goes in double quotes."""
    text = given if isinstance(given, str) else "\n".join(given or ())
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def _options(
    *,
    separator: Annotated[
        str | None, Option(metavar="CHAR", help="What separates cells, such as ';' or tab.")
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar="CHAR", help="The decimal mark: '.' or ','.")
    ] = None,
    thousands: Annotated[
        str | None, Option(metavar="CHAR", help="The mark between thousands, such as ',' or space.")
    ] = None,
    encoding: Annotated[
        str, Option(metavar="NAME", help="The text's encoding, such as latin-1 or utf-16.")
    ] = "utf-8",
    names: Annotated[
        str | None, Option(metavar="A,B", help="The columns' names, for a file with no header.")
    ] = None,
    no_header: Annotated[
        bool, Option("--no-header", help="There is no header: name the columns column1, ...")
    ] = False,
    skip: Annotated[
        int | None, Option(metavar="N", help="How many lines stand above the table.")
    ] = None,
    format: Annotated[InputFormat | None, Option(help="If not as the extension says.")] = None,
    missing: Annotated[
        list[str] | None, Option(metavar="A,B", help="Further marks of a missing value.")
    ] = None,
    sheet: Annotated[
        str | None, Option(metavar="NAME", help="A workbook's sheet, by name or number.")
    ] = None,
) -> TableOptions:
    given, marks = name_list(names), name_list(missing)
    return TableOptions(
        separator, decimal, thousands, encoding, given, no_header, skip, format, marks, sheet
    )


with_table_flags = flag_group("options", _options)
"""Gives these flags to a command, in the place of its parameter `options: TableOptions`."""
