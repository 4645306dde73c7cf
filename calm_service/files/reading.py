"""Reading a whole table, or one row of it, with its columns typed."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from calm_service.data.text_arrays import is_text, null_where
from calm_service.definition.inputs import check_table_width
from calm_service.definition.schema import Schema
from calm_service.errors import InputError
from calm_service.files.addresses import shown
from calm_service.files.blocks import BLANK, Selection
from calm_service.files.file_errors import FileError, naming_file
from calm_service.files.number_marks import as_written
from calm_service.files.options import TableOptions
from calm_service.files.sources import Location, find_sources, list_sources
from calm_service.files.table_input import TYPED_FORMATS, TableInput, format_of

__all__ = ["naming_file", "read_row", "read_table"]


def _numeric_names(schema: Schema) -> list[str]:
    return [f.name for f in schema if f.kind in ("number", "numeric_level")]


def read_table(
    path: Location,
    options: TableOptions,
    schema: Schema | None = None,
    *,
    extra: Sequence[str] = (),
    categorical: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> pa.Table:
    """A whole file, glob or folder. Columns that are asked for come back under the names given.

    With a `schema`, those are its features, typed by it, and then `extra`. Without one they are
    all but `drop`. A column of a text file that is no feature has its type inferred, and is text
    if it is in `categorical`. `extra` are outcomes, so with them a row that holds nothing at all
    is left out. A warning counts all that was left out.
    """
    selection = Selection.of_features(schema or (), (*categorical, *drop))
    selection = replace(selection, extra=(*extra, *selection.extra), others=schema is None)
    sources, passed = list_sources(path)
    for source in passed:
        warnings.warn(f"{source.name} is {source.fault}, and was passed over", stacklevel=2)
    input = TableInput(sources, options, selection)
    written, plain = list[pa.Table](), list[pa.Table]()
    starts, untyped, left_out, rows = {}, set[str](), Counter[str](), 0
    for source in input.sources:
        starts[rows] = source.name
        is_typed = format_of(source, options) in TYPED_FORMATS
        for block in input.blocks(source):
            for row, broken in block.broken.items():
                raise FileError(broken.reason, block.first_row + row, None, source.name)
            names = [name for name in block.cells.column_names if name not in drop]
            # Typing so many columns takes half a minute, so this comes first.
            if schema is None:
                with naming_file(source.name):
                    check_table_width(len({*names} - {*extra}))
            untyped.update(n for n in names if not is_typed or n in source.partition)
            # JSON's types may change from file to file, so it is typed as CSV is.
            text = pa.schema((name, pa.string()) for name in names)
            for tables, table in ((written, block.cells), (plain, block.plain)):
                tables.append(table.select(names) if is_typed else table.select(names).cast(text))
            left_out += block.left_out
            rows += len(block.cells)
    with naming_file(path):
        cells, meant = _joined(written), _joined(plain)
    try:
        table = _typed(cells, meant, schema or (), untyped - set(selection.inputs), categorical)
    except InputError as error:
        start = max(start for start in starts if start <= (error.row or 0))
        with naming_file(starts[start], -start):
            raise as_written(error, cells, meant) from None
    if extra:
        table = _without_empty_rows(table, cells)
        left_out += Counter({BLANK: rows - len(table)})
    for cause, count in left_out.items():
        warnings.warn(f"{shown(path)}: {cause} left out: {count:,}", stacklevel=2)
    return table


def read_row(path: Location, options: TableOptions, schema: Schema, row: int) -> pa.Table:
    """One row of what `read_table` gives. No other row need be sound, and later ones go unread."""
    input, passed = TableInput(find_sources(path), options, Selection.of_features(schema)), 0
    for source in input.sources:
        for block in input.blocks(source):
            at = row - passed
            if at < len(block.cells):
                cells, plain = block.cells.slice(at, 1), block.plain.slice(at, 1)
                with naming_file(source.name, block.first_row + at):
                    if at in block.broken:
                        raise InputError(block.broken[at].reason, 0)
                    try:
                        return _typed(cells, plain, schema, set(), ())
                    except InputError as error:
                        raise as_written(error, cells, plain) from None
            passed += len(block.cells)
    with naming_file(path):
        raise InputError(f"there is no row {row + 1}: the last is row {passed}")


def _joined(tables: list[pa.Table]) -> pa.Table:
    names = tables[0].column_names
    if any(set(table.column_names) != set(names) for table in tables):
        raise InputError("the files do not all have the same columns")
    return pa.table({name: _joined_column([t.select([name]) for t in tables]) for name in names})


def _joined_column(parts: list[pa.Table]) -> pa.ChunkedArray:
    """In a type that holds every file's values, which may have to be text."""
    try:
        return pa.concat_tables(parts, promote_options="permissive").column(0)
    except pa.ArrowException as error:
        try:
            text = pa.schema([(parts[0].column_names[0], pa.string())])
            return pa.concat_tables(part.cast(text) for part in parts).column(0)
        except pa.ArrowException:
            raise InputError(f"a column changes its type: {error}") from None


def _typed(
    cells: pa.Table, plain: pa.Table, schema: Schema, untyped: set[str], categorical: Sequence[str]
) -> pa.Table:
    from calm_service.files.text_typing import as_numbers, inferred

    numbers, columns = _numeric_names(schema), {}
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if not is_text(column.type):
            column = plain[name]
        elif name in numbers:
            column = as_numbers(name, plain[name])
        else:
            column = null_where(plain[name].is_null(), column)
            if name in untyped:
                column = inferred(name, column, plain[name], is_code=name in categorical)
        columns[name] = column
    return pa.table(columns)


def _without_empty_rows(table: pa.Table, cells: pa.Table) -> pa.Table:
    from pyarrow import compute

    is_empty = np.ones(len(cells), bool)
    for column in cells.columns:
        if is_text(column.type):
            column = compute.match_substring_regex(column, r"^\s*$")
            is_empty &= np.asarray(column.fill_null(True))
        else:
            is_empty &= np.asarray(column.is_null())
        if not is_empty.any():
            return table
    return table.filter(~is_empty)
