"""Writing tables, block by block, in each output format."""

import csv
import io
import json
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv

from calm_service.data.text_arrays import text_array
from calm_service.errors import InputError, quoted
from calm_service.files.formulas import defused
from calm_service.files.pandas_columns import is_span, span_text
from calm_service.files.sources import split_name

_GROUP_ROWS = 1 << 17
_GROUP_BYTES = 1 << 24


@dataclass(frozen=True)
class Form:
    """How a file is written."""

    format: str
    compression: str | None = None
    extension: str = ""
    verbatim: bool = False

    @classmethod
    def of(cls, name: str, format: str, verbatim: bool) -> "Form":
        _, extension, compression = split_name(name)
        if compression and format == "parquet":
            raise InputError(f"{name}: Parquet is compressed already, so end its name in .parquet")
        return cls(format, compression, extension, verbatim)


class TableWriter:
    def __init__(self, sink: Any, form: Form, closing: ExitStack) -> None:
        self.escaped = 0
        """How many cells got an apostrophe."""
        self._sink = sink
        self._form = form
        self._closing = closing
        self._started = False

    def write(self, table: pa.Table) -> None:
        if not self._started:
            self._started = True
            self._start(pa.schema([field.with_nullable(True) for field in table.schema]))
        if len(table):
            self._write(table)

    def _start(self, schema: pa.Schema) -> None:
        pass

    def _write(self, table: pa.Table) -> None:
        raise NotImplementedError


class _CsvWriter(TableWriter):
    def _start(self, schema: pa.Schema) -> None:
        self._separator = "\t" if self._form.extension == ".tsv" else ","
        header = io.StringIO()
        names = self._safe(text_array(schema.names)).to_pylist()
        csv.writer(header, delimiter=self._separator).writerow(names)
        self._sink.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")

    def _write(self, table: pa.Table) -> None:
        for batch in _spelled(table, _is_number).to_batches():
            batch = pa.record_batch(list(map(self._safe, batch.columns)), batch.schema.names)
            try:
                text = self._text(batch, "none")
            except pa.ArrowInvalid:  # A cell holds a separator, a quote or a line end.
                text = self._text(batch, "needed")
            self._sink.write(text)

    def _text(self, batch: pa.RecordBatch, quoting: str) -> pa.Buffer:
        options = pyarrow.csv.WriteOptions(
            include_header=False, delimiter=self._separator, quoting_style=quoting
        )
        text = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, text, options)
        return text.getvalue()

    def _safe(self, column: pa.Array) -> pa.Array:
        if column.type == pa.string() and not self._form.verbatim:
            column, count = defused(column)
            self.escaped += count
        return column


class _JsonLinesWriter(TableWriter):
    def _write(self, table: pa.Table) -> None:
        encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
        for batch in _spelled(table, _is_json).to_batches(4096):
            rows = (encode(_without_nan(row)) + "\n" for row in batch.to_pylist())
            self._sink.write("".join(rows).encode())


class _ParquetWriter(TableWriter):
    def _start(self, schema: pa.Schema) -> None:
        from pyarrow import parquet

        # Scores hardly repeat, so a dictionary of them is time lost.
        repeating = [field.name for field in schema if not pa.types.is_floating(field.type)]
        file = parquet.ParquetWriter(self._sink, schema, use_dictionary=repeating)
        self._file = self._closing.enter_context(file)
        self._group = self._empty = pa.Table.from_batches([], schema)
        self._closing.callback(self._end_group)

    def _write(self, table: pa.Table) -> None:
        self._group = pa.concat_tables([self._group, _conformed(table, self._empty.schema)])
        if len(self._group) >= _GROUP_ROWS or self._group.get_total_buffer_size() >= _GROUP_BYTES:
            self._end_group()

    def _end_group(self) -> None:
        group, self._group = self._group, self._empty
        if len(group):
            self._file.write_table(group)


class _ArrowWriter(TableWriter):
    def _start(self, schema: pa.Schema) -> None:
        # The file format allows one dictionary a column, and blocks may each bring their own.
        self._schema = pa.schema(
            [
                f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f
                for f in schema
            ]
        )
        # The file format is read from its end, which a compressed file does not allow.
        is_stream = self._form.extension == ".arrows" or self._form.compression
        new = pa.ipc.new_stream if is_stream else pa.ipc.new_file
        self._file = self._closing.enter_context(new(self._sink, self._schema))

    def _write(self, table: pa.Table) -> None:
        self._file.write_table(_conformed(table, self._schema))


_WRITERS = {
    "csv": _CsvWriter,
    "jsonl": _JsonLinesWriter,
    "parquet": _ParquetWriter,
    "arrow": _ArrowWriter,
}


@contextmanager
def open_writer(file: Path | int, form: Form) -> Iterator[TableWriter]:
    """A writer to a path, or to an open file descriptor, which it closes."""
    with ExitStack() as closing:
        # pyarrow's own file needs neither the GIL nor a copy, but does not work on a pipe.
        opened = os.fdopen(file, "wb") if isinstance(file, int) else pa.OSFile(str(file), "wb")
        sink = closing.enter_context(opened)
        if form.compression:
            sink = closing.enter_context(pa.CompressedOutputStream(sink, form.compression))
        yield _WRITERS[form.format](sink, form, closing)


def common_schema(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """For each column, a type that holds what each of several files gave it, else the first."""

    def common(fields: Sequence[pa.Field]) -> pa.Field:
        alone = [pa.schema([field]) for field in fields]
        try:
            return pa.unify_schemas(alone, promote_options="permissive")[0]
        except pa.ArrowException:
            return fields[0]

    return pa.schema(map(common, zip(*schemas, strict=True)))


def _conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """`table` in the types that the file began with, if that changes no value."""
    columns = []
    for column, field in zip(table.columns, schema, strict=True):
        if column.type != field.type and (column := _cast(column, field.type)) is None:
            raise InputError(
                f"{quoted(field.name)} is {table[field.name].type} here, "
                f"but was {field.type} in earlier rows"
            )
        columns.append(column)
    return pa.Table.from_arrays(columns, schema=schema)


def _cast(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        cast = column.cast(kind)
        is_plain = column.type in (kind, pa.null())
        return cast if is_plain or cast.cast(column.type).equals(column) else None
    except pa.ArrowException:
        return None


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_())


def _is_json(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return _is_number(kind) or bool(pa.types.is_nested(kind))


def _spelled(table: pa.Table, is_held: Callable[[pa.DataType], bool]) -> pa.Table:
    """`table`, with text in the place of each type that a format does not hold."""
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if is_held(field.type) or field.type == pa.string():
            continue
        try:
            if is_span(field.type):
                column = span_text(column)
            elif isinstance(field.type, pa.BaseExtensionType):  # A cast gives a UUID's bytes.
                column = text_array([v if v is None else str(v) for v in column.to_pylist()])
            table = table.set_column(index, field.name, column.cast(pa.string()))
        except pa.ArrowException:
            reason = f"{quoted(field.name)} is not text, but {field.type}: write Parquet"
            raise InputError(reason) from None
    return table


def _without_nan(value: Any) -> Any:
    """JSON has no NaN and no infinity."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
