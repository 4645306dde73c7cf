"""A workbook's sheet, spelled as CSV, so that titles, headers and totals follow the same rules."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from calm_service.data.columns import folded
from calm_service.errors import InputError, quoted
from calm_service.files.blocks import Block, Selection
from calm_service.files.csv_reader import HEAD_LINES, read_text_table
from calm_service.files.options import TableOptions
from calm_service.files.sources import Source
from calm_service.files.text_lines import TextLines

UNPACKED_LIMIT = 2 << 30
"""A sheet is held in memory whole."""
_UNSAVED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?: s="\d+")?(?: t="n")?><f>([^<]*)</f>(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(source: Source, options: TableOptions, selection: Selection) -> Iterator[Block]:
    with open_workbook(source) as (book, data):
        sheet = _chosen(book, options.sheet, selection)
        check_formulas(data, book.sheet_names.index(sheet.name))
    lines = io.StringIO(newline="")
    writer = csv.writer(lines, quoting=csv.QUOTE_ALL)
    for row in sheet.iter_rows():
        cells = [_spelled(value, options.decimal or ".") for value in row]
        writer.writerow(cells if any(cells) else ())
    size = lines.tell()

    def opener() -> nullcontext[TextLines]:
        lines.seek(0)
        return nullcontext(TextLines(lines, size))

    yield from read_text_table(opener, replace(options, separator=","), selection, True)


@contextmanager
def open_workbook(source: Source) -> Iterator[tuple[Any, io.BytesIO]]:
    """calamine's workbook and the file's bytes. Damage found in the block is an `InputError`."""
    import python_calamine as calamine

    with source.open() as stream:
        data = io.BytesIO(stream.read())
    try:
        _check_size(data)
        yield calamine.load_workbook(data), data
    except (calamine.CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"the workbook cannot be read: {error}") from None


def worksheets(book: Any) -> list[Any]:
    """The descriptions of the sheets that hold cells, and not a chart or macros."""
    import python_calamine as calamine

    return [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]


def _check_size(data: io.BytesIO) -> None:
    if zipfile.is_zipfile(data):
        with zipfile.ZipFile(data) as archive:
            if sum(member.file_size for member in archive.infolist()) > UNPACKED_LIMIT:
                raise InputError(f"the workbook unpacks to over {UNPACKED_LIMIT:,} bytes: use CSV")
    data.seek(0)


def check_formulas(data: io.BytesIO, place: int, spared: bytes = b"") -> None:
    """Libraries such as openpyxl save a formula without its value, which would read as empty.

    That does no harm to a formula that matches the pattern `spared`.
    """
    if zipfile.is_zipfile(data):
        with zipfile.ZipFile(data) as archive, suppress(KeyError):
            each = _UNSAVED_FORMULA.finditer(archive.read(f"xl/worksheets/sheet{place + 1}.xml"))
            if found := next((one for one in each if not re.fullmatch(spared, one[2])), None):
                raise InputError(
                    f"the formula in {found[1].decode()} has no saved value: "
                    "open the workbook in a spreadsheet, and save it"
                )


def _chosen(book: Any, name: str | None, selection: Selection) -> Any:
    """The sheet that was asked for, else the one visible sheet that names most wanted columns."""
    import python_calamine as calamine

    every = worksheets(book)
    if name is not None:
        names = {str(i): sheet.name for i, sheet in enumerate(every, 1)}
        names |= {folded(sheet.name): sheet.name for sheet in every}
        if folded(str(name)) not in names:
            listed = ", ".join(quoted(sheet.name) for sheet in every)
            raise InputError(f"there is no sheet {quoted(name)}; the sheets are {listed}")
        every = [sheet for sheet in every if sheet.name == names[folded(str(name))]]
    else:
        every = [sheet for sheet in every if sheet.visible == calamine.SheetVisibleEnum.Visible]
    wanted, best, most = set(map(folded, selection.wanted)), list[Any](), 0
    for sheet in (book.get_sheet_by_name(each.name) for each in every):
        if sheet.height:
            rows = islice(sheet.iter_rows(), HEAD_LINES)
            named = max(len(wanted & {folded(_spelled(v, ".")) for v in row}) for row in rows)
            if named >= most:
                best, most = [*best, sheet] if named == most else [sheet], named
    if len(best) > 1:
        listed = ", ".join(quoted(sheet.name) for sheet in best)
        raise InputError(f"the table could be on any of the sheets {listed}: give --sheet")
    if not best:
        raise InputError("the file is empty" if name is None else f"{quoted(name)} is empty")
    return best[0]


def _spelled(value: object, decimal: str) -> str:
    """calamine gives an error value as empty text, and every number as a float."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else repr(value).replace(".", decimal)
    return str(value).lower() if isinstance(value, bool) else str(value)
