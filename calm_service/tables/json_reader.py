"""JSON Lines. The first block's keys are the columns, and its values type them."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.json

from calm_service.errors import InputError, quoted
from calm_service.tables.blocks import Block, BrokenRow, Selection
from calm_service.tables.columns import folded
from calm_service.tables.options import TableOptions
from calm_service.tables.sources import Source
from calm_service.tables.text_arrays import text_array
from calm_service.tables.text_lines import open_text


def read_json_lines(source: Source, options: TableOptions, selection: Selection) -> Iterator[Block]:
    with open_text(source, options.encoding) as file:
        records, broken, blank = _parsed(file.block().removeprefix("\ufeff"))
        keys = list(dict.fromkeys(key for record in records for key in record))
        if not keys:
            raise InputError(broken[0].reason, 0) if broken else InputError("the file is empty")
        picked = {name: keys[index] for name, index in selection.pick(keys).items()}
        first = _table(records, picked, ())
        yield Block(first, broken, blank, progress=file.progress)
        schema = pa.schema({key: first[name].type for name, key in picked.items()}.items())
        while text := file.block():
            block = _regular(text, schema, picked) or _careful(text, first.schema, picked)
            yield replace(block, progress=file.progress)


def _regular(text: str, schema: pa.Schema, picked: dict[str, str]) -> Block | None:
    """The rows of `text`, if every line is one object whose values have the types expected."""
    data = text.rstrip().encode()
    lines = data.count(b"\n") + 1
    if not data.startswith(b"{") or data.count(b"\n{") != lines - 1:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    if len(table) != lines:
        return None
    # pyarrow reads a key in another case, or padded, as absent.
    for key in (key for key in schema.names if table[key].null_count):
        if set(re.findall(rf'(?i)"( *{re.escape(key.strip())} *)"\s*:', text)) - {key}:
            return None
    return Block(table.select(list(picked.values())).rename_columns(list(picked)))


def _careful(text: str, schema: pa.Schema, picked: dict[str, str]) -> Block:
    records, broken, blank = _parsed(text)
    texts = tuple(field.name for field in schema if field.type == pa.string())
    return Block(_table(records, picked, texts), broken, blank)


def _parsed(text: str) -> tuple[list[dict[str, Any]], dict[int, BrokenRow], int]:
    records: list[dict[str, Any]] = []
    broken, blank = {}, 0
    for line in map(str.strip, io.StringIO(text, newline="")):
        if not line:
            blank += 1
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            reason = f"each line needs one JSON object, but this is {quoted(line)}"
            reason += line.startswith("[") * "; from pandas, write it with lines=True"
            broken[len(records)], record = BrokenRow(reason, line), {}
        records.append(record)
    return records, broken, blank


def _table(
    records: list[dict[str, Any]], picked: dict[str, str], texts: tuple[str, ...]
) -> pa.Table:
    return pa.table(
        {
            name: _column([_value(record, key, picked) for record in records], name in texts)
            for name, key in picked.items()
        }
    )


def _value(record: dict[str, Any], key: str, picked: dict[str, str]) -> Any:
    """The value under `key`, else under its only other spelling that is no other column."""
    if key in record:
        return record[key]
    alike = [k for k in record if folded(k) == folded(key) and k not in picked.values()]
    return record[alike[0]] if len(alike) == 1 else None


def _column(values: list[Any], as_text: bool) -> pa.Array:
    """Numbers or booleans as such; anything else, and any mixture, as text."""
    kinds = set(map(type, values)) - {type(None)}
    if not as_text and kinds in ({bool}, {int}, {float}, {int, float}):
        try:
            return pa.array(values)
        except (OverflowError, pa.ArrowInvalid):
            pass
    return text_array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
