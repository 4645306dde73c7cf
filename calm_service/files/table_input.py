"""An input of one or more files, as blocks whose values mean one thing throughout.

Every reader's rows pass through here, for every command.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import pyarrow as pa

from calm_service.data.columns import folded, match_names
from calm_service.data.text_arrays import is_text, null_where, text_array
from calm_service.errors import InputError
from calm_service.files.blocks import Block, Selection
from calm_service.files.cell_values import (
    MISSING_MARKS,
    boolean_numbers,
    plain_numbers,
    without_marks,
)
from calm_service.files.columnar_readers import read_arrow, read_parquet
from calm_service.files.csv_reader import read_csv
from calm_service.files.delta_reader import read_delta
from calm_service.files.file_errors import naming_file, reading_from
from calm_service.files.json_reader import Kinds, read_json_lines, survey_json
from calm_service.files.number_marks import (
    OTHER_MARK,
    Votes,
    has_mark,
    refuse_doubtful,
    refuse_doubtful_money,
)
from calm_service.files.options import TableOptions
from calm_service.files.pandas_columns import is_span, span_text
from calm_service.files.sources import Source
from calm_service.files.workbook_reader import read_workbook

TYPED_FORMATS = ("parquet", "arrow", "delta")
_READERS = {
    "csv": read_csv,
    "parquet": read_parquet,
    "arrow": read_arrow,
    "delta": read_delta,
    "xlsx": read_workbook,
}


def format_of(source: Source, options: TableOptions) -> str:
    with reading_from(source):
        format = options.format if options.format and not source.is_delta else source.format
        if options.sheet is not None and format != "xlsx":
            raise InputError("--sheet is for a workbook, and this is none")
        return format


class TableInput:
    def __init__(
        self, sources: Sequence[Source], options: TableOptions, selection: Selection
    ) -> None:
        self.sources, self.options, self.selection = sources, options, selection
        self._surveyed: dict[str, Kinds] = {}

    def blocks(self, source: Source) -> Iterator[Block]:
        """One file's selected columns, untyped, in blocks of a few megabytes."""
        options, first_row = self.options, 0
        given = options.decimal or OTHER_MARK.get(options.thousands or "")
        settled, is_surveyed = given, False
        for block in self._as_written(source):
            numeric, decimal = self._numeric(block), given
            if block.separator is None:  # The numbers of JSON and of Parquet have no other mark.
                decimal = "."
            elif block.separator != "," and not given and any(map(has_mark, numeric.columns)):
                if not source.is_repeatable:
                    settled = settled or Votes.of([numeric]).decimal
                elif not is_surveyed:
                    settled, is_surveyed = self._decimal_of(source, block, first_row), True
                if (decimal := settled) is None:
                    with naming_file(source.name, first_row):
                        refuse_doubtful(numeric)
            written = dict(zip(numeric.column_names, numeric.columns, strict=True))
            meant = {
                name: plain_numbers(column, decimal or ".", options.thousands)
                for name, column in written.items()
            }
            if not given and decimal != ",":
                rewritten = [name for name, column in written.items() if meant[name] is not column]
                with naming_file(source.name, first_row):
                    refuse_doubtful_money(numeric.select(rewritten))
            if format_of(source, options) == "xlsx":
                meant |= {n: boolean_numbers(meant[n]) for n in self.selection.inputs if n in meant}
            for feature in self.selection.verbatim if block.separator else ():
                if feature.name in block.cells.column_names:
                    levels = {folded(str(level)) for level in feature.levels or ()}
                    marks = [mark for mark in MISSING_MARKS if folded(mark) not in levels]
                    meant[feature.name] = without_marks(block.cells[feature.name], marks)
            cells = _with_partition(block.cells, source, self.selection)
            with reading_from(source):
                meant = self._meant(cells, meant)
            yield replace(block, cells=cells, meant=meant, first_row=first_row)
            first_row += len(cells)

    def _as_written(self, source: Source) -> Iterator[Block]:
        selection = replace(self.selection, partition=tuple(source.partition))
        if (format := format_of(source, self.options)) == "jsonl":
            survey = partial(self._kinds, source)
            blocks = read_json_lines(source, self.options, selection, survey)
        else:
            blocks = _READERS[format](source, self.options, selection)
        with reading_from(source):
            yield from blocks

    def _numeric(self, block: Block) -> pa.Table:
        """The text columns that may hold numbers."""
        fields = (field for field in block.cells.schema if field.name not in self.selection.words)
        return block.cells.select([field.name for field in fields if is_text(field.type)])

    def _meant(
        self, cells: pa.Table, numbers: dict[str, pa.ChunkedArray]
    ) -> dict[str, pa.ChunkedArray]:
        meant = dict(numbers)
        for field in cells.schema:
            if is_span(field.type):
                meant[field.name] = span_text(cells[field.name])
        for name in cells.column_names if self.options.missing else ():
            # A mark is as the file has it, before any number is rewritten.
            marked = without_marks(cells[name], self.options.missing)
            if marked.null_count > cells[name].null_count:
                meant[name] = null_where(marked.is_null(), meant.get(name, marked))
        return meant

    def _decimal_of(self, source: Source, block: Block, first_row: int) -> str | None:
        """The mark that the file's numbers settle or, failing that, those of all the files."""
        votes = Votes.of([self._numeric(block)])
        if not votes.is_certain and (first_row or block.progress < 1):
            votes = Votes.of(map(self._numeric, self._as_written(source)))
        return votes.decimal or (self._shared_decimal if len(self.sources) > 1 else None)

    @cached_property
    def _shared_decimal(self) -> str | None:
        blocks = (block for source in self._rereadable("csv") for block in self._as_written(source))
        return Votes.of(self._numeric(block) for block in blocks if block.separator != ",").decimal

    def _survey(self, source: Source) -> Kinds:
        if source.place not in self._surveyed:
            with reading_from(source):
                self._surveyed[source.place] = survey_json(source, self.options)
        return self._surveyed[source.place]

    @cached_property
    def _key_sets(self) -> list[Kinds]:
        """One survey for each set of keys that a JSON file of the input has."""
        surveys = map(self._survey, self._rereadable("jsonl"))
        return list({frozenset(kinds): kinds for kinds in surveys}.values())

    def _kinds(self, source: Source) -> Kinds:
        """A JSON file's keys. Spark writes none for a null, so a part may lack another's."""
        kinds = own = self._survey(source)
        held = set(map(folded, [*own, *source.partition]))
        if self.selection.others or not held.issuperset(map(folded, self.selection.wanted)):
            for other in self._key_sets:
                kinds = other | kinds if own.keys() < other.keys() else kinds
        return {key: set(found) for key, found in kinds.items()}

    def _rereadable(self, format: str) -> Iterator[Source]:
        return (s for s in self.sources if s.is_repeatable and format_of(s, self.options) == format)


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
