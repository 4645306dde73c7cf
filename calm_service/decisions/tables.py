"""The arrays that the server hands over, as Arrow tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from calm_service.decisions import layout
from calm_service.decisions.layout import Origin
from calm_service.model import Model
from calm_service.scoring.scores import Reasons, Scores


def input_table(kept: Mapping[str, Any]) -> pa.Table:
    """The inputs of some decisions or of a sample: float64, or text."""
    model, columns = kept["origin"].model, []
    for j, (numbers, texts) in enumerate(kept["inputs"]):
        if texts is None:
            columns.append(pa.array(numbers, mask=_if_any(np.isnan(numbers))))
        elif numbers is None:
            columns.append(_texts(texts, is_empty_null=True))
        else:
            levels = pa.array(model.schema[j].levels, pa.large_string())
            codes = pa.array(numbers, mask=_if_any(numbers < 0))
            entries = pa.concat_arrays([levels, _texts(texts)])
            column = pa.DictionaryArray.from_arrays(codes, entries, safe=False)
            # An unseen level has an entry each time that it came, and Parquet wants each once.
            is_distinct = len(entries) == len(levels)
            columns.append(column if is_distinct else entries.take(codes).dictionary_encode())
    return pa.table(columns, names=list(model.input_names))


def decision_table(kept: Mapping[str, Any]) -> pa.Table:
    """The log's rows for one element of `Server.take_decisions`."""
    origin: Origin = kept["origin"]
    model, rows, inputs = origin.model, len(kept["times"]), input_table(kept)
    first = pa.array(np.zeros(rows, np.int8))

    def repeated(text: str) -> pa.Array:
        return pa.DictionaryArray.from_arrays(first, pa.array([text]), safe=False)

    prediction = kept["prediction"] if len(kept["prediction"]) else kept["score"]
    if model.classes:
        prediction = pa.DictionaryArray.from_arrays(
            kept["class_index"].view(np.int32), pa.array(model.classes), safe=False
        )
    places = (kept[f"reason_{part}s"].reshape(rows, -1) for part in ("feature", "region", "amount"))
    columns = {
        layout.ID: _texts(kept["ids"], is_empty_null=True),
        layout.TIME: pa.array(kept["times"], pa.timestamp("us", "UTC")),
        layout.MODEL: repeated(origin.name),
        layout.VERSION: np.full(rows, origin.version),
        layout.DIGEST: repeated(model.digest),
        layout.REVISION: np.full(rows, model.calibrator_revision),
        **dict(zip(map(layout.column_of, inputs.column_names), inputs.columns, strict=True)),
        layout.SCORE: _by_row(kept["score"].reshape(rows, -1)),
        layout.PREDICTION: prediction,
        layout.FLAGS: kept["flags"],
        layout.DIRECTION: repeated(kept["direction"]),
        layout.REASONS: _reasons(Reasons(*places), model),
    }
    if model.classes:
        columns[layout.PROBABILITY] = _by_row(kept["probability"].reshape(rows, -1))
    # Parquet writes a column in half the time where it need not mark nulls.
    nullable = {layout.ID, *map(layout.column_of, inputs.column_names)}
    table = pa.table(columns)
    schema = pa.schema(field.with_nullable(field.name in nullable) for field in table.schema)
    return pa.Table.from_arrays(table.columns, schema=schema)


def output_columns(scores: Scores, model: Model) -> dict[str, pa.Array]:
    """What the log would hold of `scores`."""
    rows = len(scores)
    columns = {
        layout.SCORE: _by_row(scores.score.reshape(rows, -1)),
        layout.PREDICTION: pa.array(scores.prediction),
        layout.FLAGS: pa.array(scores.flags),
    }
    if scores.probability is not None:
        columns[layout.PROBABILITY] = _by_row(scores.probability.reshape(rows, -1))
    if scores.reasons is not None:
        columns[layout.REASONS] = _reasons(scores.reasons, model)
    return columns


def _reasons(reasons: Reasons, model: Model) -> pa.Array:
    """A list for each row, with a null name in an empty place."""
    features = reasons.feature.ravel()
    names = pa.array(model.reason_names).take(pa.array(features, mask=_if_any(features < 0)))
    fields = [names, pa.array(reasons.region.ravel()), pa.array(reasons.amount.ravel())]
    places = pa.StructArray.from_arrays(fields, ["name", "region", "amount"])
    return _lists(places, *reasons.feature.shape)


def _by_row(matrix: NDArray[Any]) -> pa.Array:
    """A number for each row or, with many classes, a list."""
    values = pa.array(matrix.ravel())
    return values if matrix.shape[1] == 1 else _lists(values, *matrix.shape)


def _lists(values: pa.Array, rows: int, length: int) -> pa.Array:
    return pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * length, values)


def _texts(spelled: tuple[NDArray[Any], NDArray[Any]], is_empty_null: bool = False) -> pa.Array:
    ends, data = spelled
    offsets = np.concatenate([[0], ends])
    has_value = np.packbits(offsets[1:] > offsets[:-1], bitorder="little")
    validity = pa.py_buffer(has_value) if is_empty_null else None
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(ends), buffers)


def _if_any(mask: NDArray[Any]) -> NDArray[Any] | None:
    return mask if mask.any() else None
