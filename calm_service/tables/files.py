"""Reading table files: the one way in for every command."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.model.schema import Schema
from calm_service.tables.blocks import Block, Selection
from calm_service.tables.columnar_readers import read_arrow, read_parquet
from calm_service.tables.columns import folded, match_names
from calm_service.tables.csv_reader import read_csv
from calm_service.tables.json_reader import read_json_lines
from calm_service.tables.number_marks import as_written
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import (
    EXTENSIONS,
    STANDARD_STREAM,
    UNSUPPORTED,
    Location,
    Source,
    find_sources,
    split_name,
)
from calm_service.tables.text_arrays import is_text, text_array

_READERS = {"csv": read_csv, "jsonl": read_json_lines, "parquet": read_parquet, "arrow": read_arrow}


class FileError(InputError):
    """An `InputError` whose message names the file, and counts its data rows from 1."""

    def __init__(self, reason: str, row: int | None, column: str | None, file: str = "") -> None:
        super().__init__(reason, row, column)
        self.args = (f"{file}: {reason}" if row is None else f"{file}, row {row + 1}: {reason}",)
        self.file = file

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.reason, self.row, self.column, self.file)


@contextmanager
def naming_file(file: Location, first_row: int = 0) -> Iterator[None]:
    """Make an `InputError` about a table, which starts at the file's `first_row`, name the file."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        name = "standard input" if file == STANDARD_STREAM else os.fspath(file)
        row = None if error.row is None else first_row + error.row
        raise FileError(error.reason, row, error.column, name) from None


def format_of(source: Source, options: TableOptions) -> str:
    extension = split_name(source.path)[1]
    if extension in UNSUPPORTED and not options.format:
        raise FileError(f"{extension} files are not read: save it as CSV", None, None, source.name)
    return options.format or EXTENSIONS.get(extension, "csv")


def read_blocks(source: Source, options: TableOptions, selection: Selection) -> Iterator[Block]:
    """A file's selected columns, untyped, in blocks of a few megabytes."""
    read = _READERS[format_of(source, options)]
    blocks = read(source, options, replace(selection, partition=tuple(source.partition)))
    first_row = 0
    while True:
        with naming_file(source.name, first_row):
            try:
                block = next(blocks, None)
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"the file cannot be read: {error}") from None
        if block is None:
            return
        yield replace(
            block, cells=_with_partition(block.cells, source, selection), first_row=first_row
        )
        first_row += len(block.cells)


def _with_partition(cells: pa.Table, source: Source, selection: Selection) -> pa.Table:
    keys = list(source.partition)
    names = [name for name in selection.wanted if name not in cells.column_names]
    if selection.others:
        held = set(map(folded, [*cells.column_names, *names]))
        names += [key for key in keys if folded(key) not in held]
    for name in names:
        (index,) = match_names(keys, [name])
        value = text_array([source.partition[keys[index]]])[0]
        cells = cells.append_column(name, pa.repeat(value, len(cells)))
    return cells


def _numeric_names(schema: Schema) -> list[str]:
    return [f.name for f in schema if f.kind in ("number", "numeric_level")]


def word_names(schema: Schema, names: Sequence[str]) -> tuple[str, ...]:
    """Those of `names` that are not numeric features."""
    return tuple(sorted(set(names).difference(_numeric_names(schema))))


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
    all but `drop`. A column of a text file that is no feature has its type inferred, and may
    mix numbers with other text only if it is in `categorical`.
    """
    features = tuple(feature.name for feature in schema or ())
    words = word_names(schema or (), (*features, *drop))
    selection = Selection(features, (*extra, *categorical, *drop), schema is None, words)
    written, plain = list[pa.Table](), list[pa.Table]()
    starts, untyped, rows = {}, set[str](), 0
    for source in find_sources(path):
        starts[rows] = source.name
        is_typed = format_of(source, options) in ("parquet", "arrow")
        for block in read_blocks(source, options, selection):
            for row, broken in block.broken.items():
                raise FileError(broken.reason, block.first_row + row, None, source.name)
            names = [name for name in block.cells.column_names if name not in drop]
            untyped.update(n for n in names if not is_typed or n in source.partition)
            # JSON's types may change from line to line, so it is typed as CSV is.
            text = pa.schema((name, pa.string()) for name in names)
            for tables, table in ((written, block.cells), (plain, block.plain)):
                tables.append(table.select(names) if is_typed else table.select(names).cast(text))
            rows += len(block.cells)
    with naming_file(path):
        cells, numbers_plain = _joined(written), _joined(plain)
    try:
        return _typed(cells, numbers_plain, schema or (), untyped.difference(features), categorical)
    except InputError as error:
        start = max(start for start in starts if start <= (error.row or 0))
        with naming_file(starts[start], -start):
            raise as_written(error, cells, numbers_plain) from None


def read_row(path: Location, options: TableOptions, schema: Schema, row: int) -> pa.Table:
    """One row of what `read_table` gives. No other row need be sound, and later ones go unread."""
    features = tuple(feature.name for feature in schema)
    selection, passed = Selection(features, words=word_names(schema, features)), 0
    for source in find_sources(path):
        for block in read_blocks(source, options, selection):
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
    if any(set(table.column_names) != set(tables[0].column_names) for table in tables):
        raise InputError("the files do not all have the same columns")
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"a column changes its type: {error}") from None


def _typed(
    cells: pa.Table, plain: pa.Table, schema: Schema, untyped: set[str], categorical: Sequence[str]
) -> pa.Table:
    from calm_service.tables.text_typing import as_numbers, inferred

    numbers, columns = _numeric_names(schema), {}
    for name, column in zip(cells.column_names, cells.columns, strict=True):
        if is_text(column.type) and name in numbers:
            column = as_numbers(name, plain[name])
        elif is_text(column.type) and name in untyped:
            column = inferred(name, column, plain[name], may_mix=name in categorical)
        columns[name] = column
    return pa.table(columns)
