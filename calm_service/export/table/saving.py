"""A model's table as a CSV file, or as a workbook that a person can read and print."""

import csv
import io
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from calm_service.errors import ModelError, quoted
from calm_service.export.table.points import PointScale
from calm_service.export.table.words import spelled_level, spelled_name
from calm_service.export.table.writing import BandRow, BandTable

_MOST_ROWS = (1 << 20) - 10
_LONGEST_CELL = 32_767
_WIDEST = {"term": 40, "rule": 60}
_USUAL_WIDTH = 44
_SCORES = {
    "identity": "The values add up to the prediction",
    "log": "The factors multiply to the prediction",
    "logit": "The values add up to the log-odds",
    "softmax": "Each class's values add up to its score, and the highest score wins",
}


def save_csv(table: BandTable, path: Path) -> None:
    arrow, text = table.to_arrow(), io.StringIO()
    writer = csv.writer(text)
    writer.writerow(arrow.column_names)
    for row in zip(*arrow.to_pydict().values(), strict=True):
        writer.writerow(_plain_number(cell) if isinstance(cell, float) else cell for cell in row)
    # Excel needs the byte order mark to read UTF-8, and ASCII is safest without one.
    path.write_bytes(text.getvalue().encode("ascii" if text.getvalue().isascii() else "utf-8-sig"))


def _plain_number(value: float) -> str:
    """LibreOffice keeps three digits of a number that has an exponent. And where the decimal mark
    is a comma, it reads 0.125 as 125, but leaves 0.1250 alone."""
    text = np.format_float_positional(value, trim="-")
    return text + "0" if text[-4:-3] == "." else text


def save_workbook(table: BandTable, path: Path) -> None:
    import xlsxwriter

    if len(table.bands) > _MOST_ROWS:
        raise ModelError(f"a sheet cannot hold {len(table.bands):,} bands: simplify, or export CSV")
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"in_memory": True}) as book:
        target = table.definition.target
        _bands_sheet(book, table, f"Model of {target}" if target else "Model")
        sheet = book.add_worksheet("Settings")
        notes = ["How the bands are read. A feature's value is its place among the inputs."]
        _fill(book, sheet, "Settings", notes, _plain_columns(table.settings), table.settings)
        sheet = book.add_worksheet("Original")
        notes = ["The model that was exported. Importing compares the bands with it."]
        _fill(book, sheet, "Original", notes, _plain_columns(table.original), [])
        sheet.hide()


def _plain_columns(rows: Sequence[BandRow]) -> dict[str, list[Any]]:
    return {
        name: [getattr(row, name) or None for row in rows]
        for name in ("term", "rule", "band", "value")
    }


def _bands_sheet(book: Any, table: BandTable, title: str) -> None:
    definition, scale = table.definition, table.scale
    sum_ = _SCORES[definition.link]
    if definition.link == "logit" and definition.classes:
        sum_ += f" of {spelled_level(definition.classes[1])}"
    if definition.inputs.offset is not None:
        offset = spelled_name(definition.inputs.offset)
        sum_ += f", times exp({offset})" if definition.link == "log" else f", plus {offset}"
    if definition.inputs.exposure is not None:
        sum_ += f", times {spelled_name(definition.inputs.exposure)}"
    notes = [f"A row takes the intercept, and one band of each term. {sum_}."]
    if isinstance(scale, PointScale):
        notes.append(
            f"{scale.base:g} points stand for odds of {scale.odds:g} to 1 against, "
            f"and {scale.double:g} more double those odds."
        )
    if table.is_calibrated and definition.link == "log":
        notes.append("A row also takes one (calibrator) factor, from the last rows.")
    elif table.is_calibrated:
        notes.append(
            "That sum is then calibrated: times the slope, plus the bias, in the last rows."
        )
    notes.append("Edit values, bands or rules, save, and run calm import on this file.")
    sheet = book.add_worksheet("Bands")
    _fill(book, sheet, title, notes, table.columns(table.bands, True), table.bands, table)


def _fill(
    book: Any,
    sheet: Any,
    title: str,
    notes: Sequence[str],
    columns: dict[str, list[Any]],
    rows: Sequence[BandRow],
    table: BandTable | None = None,
) -> None:
    """Every text is written as text, so that none of it can become a formula."""

    @cache
    def style(name: str, starts: int) -> Any:
        """`starts` is 2 in a term's first row, and 1 in the first row of another of its curves."""
        look: dict[str, Any] = {"valign": "top", "top": (0, 4, 1)[starts], "top_color": "#808080"}
        if name in number_formats:
            return book.add_format(look | {"num_format": number_formats[name] + "_)"})
        look |= {"num_format": "@", "text_wrap": bool(rows), "bold": name == "term" and starts == 2}
        is_repeat = name in ("term", "class", "rule") and starts < (2 if name == "term" else 1)
        return book.add_format(look | {"font_color": "#8C8C8C" if is_repeat else "#000000"})

    largest = max(map(abs, columns["value"]), default=0) if table else 0
    decimals = int(np.clip(4 - np.floor(np.log10(largest or 1)), 2, 12))
    number_formats = {
        "value": "0." + "0" * decimals if table else "0",
        "points": "0.0",
        "factor": "0.000",
    }
    number_formats |= {"share": "0.0%", "estimated share": "0.0%"}
    top, names = len(notes) + 2, list(columns)
    sheet.write_string(0, 0, title[:200], book.add_format({"bold": True, "font_size": 14}))
    for place, note in enumerate(notes, 1):
        sheet.write_string(place, 0, note[:1000])
    curves = [(row.term, row.label, row.rule if table else "") for row in rows]
    starts = [
        2 if now[0] != before[0] else int(now != before)
        for before, now in zip([("",), *curves], curves, strict=False)
    ]
    for place, (name, cells) in enumerate(columns.items()):
        is_number = name in number_formats
        look = {"bold": True, "bg_color": "#1F3864", "font_color": "white"}
        sheet.write_string(
            top, place, name, book.add_format(look | {"align": "right" if is_number else "left"})
        )
        longest = max((len(cell) for cell in cells if isinstance(cell, str)), default=9)
        width = min(max(longest, len(name)) * 1.1 + 3, _WIDEST.get(name, _USUAL_WIDTH))
        sheet.set_column(place, place, width)
        for i, cell in enumerate(cells):
            at = top + 1 + i, place
            own = style(name, starts[i] if rows else 0)
            if cell is None:
                sheet.write_blank(*at, None, own)
            elif isinstance(cell, str):
                if len(cell.encode("utf-16-le")) > 2 * _LONGEST_CELL:
                    raise ModelError(f"a workbook's cell cannot hold {quoted(cell)}: export CSV")
                sheet.write_string(*at, cell, own)
            elif table and table.scale and name == table.scale.column:
                value = f"{chr(ord('A') + names.index('value'))}{at[0] + 1}"
                sheet.write_formula(*at, table.scale.formula(value, rows[i].of), own, cell)
            else:
                sheet.write_number(*at, cell, own)
        if name.endswith("share"):
            bar = {"type": "data_bar", "bar_color": "#BDD0EE", "bar_solid": True}
            bar |= {"min_type": "num", "min_value": 0, "max_type": "num", "max_value": 1}
            sheet.conditional_format(top + 1, place, top + len(cells), place, bar)
    sheet.freeze_panes(top + 1, 0)
    sheet.hide_gridlines(2)
    sheet.repeat_rows(top)
    sheet.fit_to_pages(1, 0)
