"""JSON Lines. The keys of all lines are the columns, and all of a column's values type it."""

import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from calm_service.data.columns import folded
from calm_service.data.text_arrays import text_array
from calm_service.errors import InputError, quoted
from calm_service.files.blocks import BLANK, Block, BrokenRow, Selection
from calm_service.files.options import TableOptions
from calm_service.files.sources import Source
from calm_service.files.text_lines import open_text

Kinds = dict[str, set[str]]
"""For each key, the kinds of value that it has."""

_EXACT = 2**53
_TYPES = {
    frozenset[str](): pa.null(),
    frozenset(["boolean"]): pa.bool_(),
    frozenset(["integer"]): pa.int64(),
    frozenset(["long"]): pa.int64(),
    frozenset(["integer", "long"]): pa.int64(),
    frozenset(["fraction"]): pa.float64(),
    frozenset(["integer", "fraction"]): pa.float64(),
}


def survey_json(source: Source, options: TableOptions) -> Kinds:
    """A first pass over a whole file."""
    kinds = Kinds()
    with open_text(source, options.encoding) as file:
        while text := file.block().removeprefix("\ufeff"):
            _add(kinds, _kinds(text))
    return kinds


def read_json_lines(
    source: Source, options: TableOptions, selection: Selection, survey: Callable[[], Kinds]
) -> Iterator[Block]:
    """`survey` is called only if the first block cannot tell all that is needed."""
    with open_text(source, options.encoding) as file:
        text = file.block().removeprefix("\ufeff")
        kinds = _kinds(text)
        is_enough = set(map(folded, selection.inputs)) <= set(map(folded, kinds))
        if source.is_repeatable and (selection.others or selection.extra or not is_enough):
            kinds = survey()
        if not kinds:
            broken = _parsed(text)[1]
            raise (
                InputError(broken[0].reason, 0) if 0 in broken else InputError("the file is empty")
            )
        keys = list(kinds)
        picked = {name: keys[index] for name, index in selection.pick(keys).items()}
        while True:
            schema = pa.schema({key: _type(kinds[key]) for key in picked.values()}.items())
            if selection.others and not source.is_repeatable:
                _check_no_new_key(text, kinds)
            block = _regular(text, schema, picked) or _careful(text, kinds, picked)
            yield replace(block, progress=file.progress)
            if not (text := file.block()):
                return


def _add(kinds: Kinds, more: Kinds) -> None:
    """A key that is spelled otherwise on later lines is the same column."""
    earlier = {folded(key): key for key in kinds if key not in more}
    for key, found in more.items():
        kinds.setdefault(key if key in kinds else earlier.get(folded(key), key), set()).update(
            found
        )


def _check_no_new_key(text: str, kinds: Kinds) -> None:
    known = set(map(folded, kinds))
    for key in _kinds(text):
        if folded(key) not in known:
            raise InputError(f"the key {quoted(key)} comes too late for a pipe: give a file")


def _kinds(text: str) -> Kinds:
    table = _table(text, pyarrow.json.ParseOptions())
    if table is not None and len(set(map(folded, table.column_names))) == table.num_columns:
        named = {pa.null(): set(), pa.bool_(): {"boolean"}, pa.float64(): {"fraction"}}
        kinds = {field.name: set(named.get(field.type, {"text"})) for field in table.schema}
        for field in table.schema:
            if field.type == pa.int64():
                kinds[field.name] = {"long" if _is_inexact(table[field.name]) else "integer"}
        return kinds
    kinds = Kinds()
    for record in _parsed(text)[0]:
        if record.keys() <= kinds.keys():
            for key, value in record.items():
                kinds[key] |= _kind(value)
        else:
            _add(kinds, {key: _kind(value) for key, value in record.items()})
    return kinds


def _kind(value: object) -> set[str]:
    if type(value) is int and -(2**63) <= value < 2**63:
        return {"integer" if abs(value) < _EXACT else "long"}
    named = {bool: {"boolean"}, float: {"fraction"}, type(None): set()}
    return named.get(type(value), {"text"})


def _type(kinds: set[str]) -> pa.DataType:
    """Numbers or booleans as such; anything else, and any mixture, as text."""
    return _TYPES.get(frozenset(kinds), pa.string())


def _is_inexact(numbers: pa.ChunkedArray) -> bool:
    """Whether any is too large for a float to hold every integer near it."""
    values = (np.asarray(chunk.drop_null(), np.float64) for chunk in numbers.chunks)
    return any((np.abs(each) >= _EXACT).any() for each in values)


def _table(text: str, parsing: pyarrow.json.ParseOptions) -> pa.Table | None:
    """The rows of `text`, if every line is one object, and pyarrow reads each value exactly."""
    data = text.removesuffix("\n").encode()
    lines = data.count(b"\n") + 1
    if not data.startswith(b"{") or data.count(b"\n{") != lines - 1 or b"[" * 64 in data:
        return None
    try:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = pyarrow.json.read_json(pa.BufferReader(data), reading, parsing)
    except pa.ArrowException:
        return None
    floats = (column for column in table.columns if column.type == pa.float64())
    return table if len(table) == lines and not any(map(_is_inexact, floats)) else None


def _regular(text: str, schema: pa.Schema, picked: dict[str, str]) -> Block | None:
    parsing = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    if (table := _table(text, parsing)) is None:
        return None
    # pyarrow reads a key in another case, or padded, as absent.
    for key in (key for key in schema.names if table[key].null_count):
        if set(re.findall(rf'(?i)"( *{re.escape(key.strip())} *)"\s*:', text)) - {key}:
            return None
    return Block(table.select(list(picked.values())).rename_columns(list(picked)))


def _careful(text: str, kinds: Kinds, picked: dict[str, str]) -> Block:
    """Adds to `kinds` what the file was not surveyed for."""
    records, broken, blank = _parsed(text)
    columns = {}
    for name, key in picked.items():
        values = [_value(record, key, picked) for record in records]
        kinds[key] = kinds[key].union(*map(_kind, values))
        if (kind := _type(kinds[key])) == pa.string():
            values = [v if v is None or isinstance(v, str) else _spelled(v) for v in values]
        columns[name] = text_array(values) if kind == pa.string() else pa.array(values, kind)
    return Block(pa.table(columns), broken, Counter({BLANK: blank}))


def _spelled(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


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


def _value(record: dict[str, Any], key: str, picked: dict[str, str]) -> Any:
    """The value under `key`, else under its only other spelling that is no other column."""
    if key in record:
        return record[key]
    alike = [k for k in record if folded(k) == folded(key) and k not in picked.values()]
    return record[alike[0]] if len(alike) == 1 else None
