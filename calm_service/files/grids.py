"""A CSV file or a workbook as its bare cells, each in the place where a spreadsheet shows it."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from calm_service.errors import InputError
from calm_service.files.csv_layout import find_layout, row_reader
from calm_service.files.csv_reader import HEAD_LINES
from calm_service.files.file_errors import reading_from
from calm_service.files.options import TableOptions
from calm_service.files.sources import WORKBOOKS, Location, Source, find_sources, split_name
from calm_service.files.text_lines import ROW_LIMIT, open_text
from calm_service.files.workbook_reader import check_formulas, open_workbook, worksheets


def read_grids(
    path: Location, options: TableOptions, header: Sequence[str], derived: bytes = b""
) -> dict[str, list[list[Any]]]:
    """Each sheet's rows, by its name. A CSV file is one sheet, whose name is empty.

    `header` are names in the CSV file's header, which settle its separator. A formula that matches
    the pattern `derived` needs no saved value.
    """
    source, *others = find_sources(path)
    with reading_from(source):
        if others:
            raise InputError("one file is needed, not several")
        return _grids(source, options, header, derived)


def _grids(
    source: Source, options: TableOptions, header: Sequence[str], derived: bytes
) -> dict[str, list[list[Any]]]:
    if options.format == "xlsx" or (not options.format and split_name(source.name)[1] in WORKBOOKS):
        with open_workbook(source) as (book, data):
            for place in range(len(book.sheet_names)):
                check_formulas(data, place, derived)
            sheets = (book.get_sheet_by_name(each.name) for each in worksheets(book))
            return {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    with open_text(source, options.encoding) as file:
        text = "".join(iter(file.block, "")).removeprefix("\ufeff")
    lines = io.StringIO(text, newline="").readlines()
    csv.field_size_limit(max(csv.field_size_limit(), 2 * ROW_LIMIT))
    try:
        layout = find_layout(lines[:HEAD_LINES], options, header)
        return {"": list(row_reader(lines, layout.separator, layout.spaced))}
    except csv.Error as error:
        raise InputError(f"it cannot be read as CSV: {error}") from None
