"""Scoring a Ray dataset."""

from typing import Any

import pyarrow as pa

from calm_service.extras import needs_extra
from calm_service.offline.scorer import Request, check_no_clash
from calm_service.offline.shipped import ShippedModel
from calm_service.scoring.model import Model
from calm_service.scoring.scores import Direction
from calm_service.tables.columns import match_names
from calm_service.tables.sources import Location

with needs_extra("ray"):
    from ray.data import Dataset

__all__ = ["score"]


def score(
    dataset: Dataset,
    model: Model | Location,
    *,
    contributions: bool = False,
    reasons: int = 0,
    direction: Direction = "up",
    strict: bool = False,
    **map_options: Any,
) -> Dataset:
    """`dataset` with the score columns added. `map_options` go to Ray's `map_batches`."""
    shipped = ShippedModel.of(model, Request(contributions, reasons, direction, strict))

    def calm_score(batch: pa.Table) -> pa.Table:
        indexes = match_names(batch.column_names, shipped.scorer.input_names)
        columns = shipped.columns([batch.column(index) for index in indexes])
        check_no_clash(batch.column_names, columns)
        return pa.table([*batch.columns, *columns.values()], [*batch.column_names, *columns])

    options = {"batch_size": None, "zero_copy_batch": True} | map_options
    return dataset.map_batches(calm_score, batch_format="pyarrow", **options)
