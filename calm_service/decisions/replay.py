"""Scoring a decision log again."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute

from calm_service.decisions import layout
from calm_service.decisions.layout import LogFile
from calm_service.decisions.tables import output_columns
from calm_service.model import Model


def differing_rows(file: LogFile, table: pa.Table) -> dict[str, NDArray[Any]]:
    """For each output column, which rows of the file's `table` differ from a replay in any bit."""
    differing: dict[str, NDArray[Any]] = {}
    for (revision, reasons, direction), places in _alike(table):
        model, rows = file.model(revision), table.take(places)
        inputs = layout.inputs_of(rows, model.input_names)
        scores = model.score_batch(inputs, reasons=reasons, direction=direction)
        for name, again in output_columns(scores, model).items():
            marks = differing.setdefault(name, np.zeros(len(table), bool))
            marks[places] = _differs(rows[name].combine_chunks(), again)
    return differing


def rescored(file: LogFile, table: pa.Table, other: Model) -> pa.Table:
    """The logged outputs of the file's `table`, and beside them those of `other`."""
    scores = other.score_batch(layout.inputs_of(table, file.model().input_names))
    outputs = [layout.SCORE, layout.PREDICTION, layout.PROBABILITY]
    again = output_columns(scores, other)
    columns = {name: table[name] for name in (layout.ID, layout.TIME, layout.VERSION)}
    for name in filter(again.__contains__, outputs):
        columns[name], columns[other_column(name)] = table[name], again[name]
    return pa.table(columns)


def other_column(name: str) -> str:
    """Where `rescored` puts the other model's output `name`."""
    return name.replace("calm_", "other_")


def as_matrix(column: pa.ChunkedArray) -> NDArray[Any]:
    """A row for each of a column's numbers or lists."""
    values = compute.list_flatten(column) if pa.types.is_list(column.type) else column
    return np.asarray(values).reshape(len(column), -1)


def _alike(table: pa.Table) -> Iterator[tuple[tuple[Any, ...], NDArray[Any]]]:
    """The places of the rows that have each revision, number of reasons and direction."""
    keys = {
        "revision": table[layout.REVISION],
        "reasons": compute.list_value_length(table[layout.REASONS]),
        "direction": table[layout.DIRECTION],
    }
    places = pa.table(keys | {"place": np.arange(len(table))})
    groups = places.group_by(list(keys)).aggregate([("place", "list")])
    for key, rows in zip(groups.select(list(keys)).to_pylist(), groups["place_list"], strict=True):
        yield tuple(key.values()), rows.values.to_numpy()


def _differs(logged: pa.Array, again: pa.Array) -> NDArray[Any]:
    if pa.types.is_list(logged.type):
        places = _differs(logged.flatten(), again.flatten())
        return np.asarray(places.reshape(len(logged), -1).any(axis=1))
    if pa.types.is_struct(logged.type):
        return np.asarray(np.any(list(map(_differs, logged.flatten(), again.flatten())), axis=0))
    ours, theirs = (array.to_numpy(zero_copy_only=False) for array in (logged, again))
    if ours.dtype == theirs.dtype == np.float64:
        ours, theirs = ours.view(np.int64), theirs.view(np.int64)
    return np.asarray(ours != theirs)
