"""Scoring a Ray dataset."""

from typing import Any

import pyarrow as pa

from calm_service.data.columns import match_names
from calm_service.extras import needs_extra
from calm_service.files.sources import Location
from calm_service.model import Model
from calm_service.offline.scorer import check_no_clash
from calm_service.offline.shipped import ShippedModel
from calm_service.scoring.scores import Direction, Options

with needs_extra("ray"):
    from ray.data import Dataset

__all__ = ["score"]


def score(
    dataset: Dataset,
    model: Model | Location,
    *,
    contributions: bool = False,
    term_values: bool = False,
    reasons: int = 0,
    direction: Direction = "up",
    strict: bool = False,
    **map_options: Any,
) -> Dataset:
    """`dataset` with the score columns added.

    Parameters
    ----------
    dataset : ray.data.Dataset
        The rows to score.
    model : Model, str or Path
        A model or its file, which only the driver needs.
    contributions, term_values, reasons, direction, strict
        As in `Model.score_batch`.
    **map_options
        For Ray's `map_batches`.
    """
    shipped = ShippedModel.of(
        model, Options(contributions, term_values, reasons, direction, strict)
    )

    def calm_score(batch: pa.Table) -> pa.Table:
        indexes = match_names(batch.column_names, shipped.scorer.input_names)
        columns = shipped.columns([batch.column(index) for index in indexes])
        check_no_clash(batch.column_names, columns)
        return pa.table([*batch.columns, *columns.values()], [*batch.column_names, *columns])

    options = {"batch_size": None, "zero_copy_batch": True} | map_options
    return dataset.map_batches(calm_score, batch_format="pyarrow", **options)
