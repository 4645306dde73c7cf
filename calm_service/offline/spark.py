"""Scoring a Spark data frame."""

from typing import Any

import pyarrow as pa

from calm_service.data.columns import match_names
from calm_service.extras import needs_extra
from calm_service.files.sources import Location
from calm_service.model import Model
from calm_service.offline.shipped import ShippedModel
from calm_service.scoring.scores import Direction, Options

with needs_extra("spark"):
    from pyspark.sql import DataFrame, functions
    from pyspark.sql.pandas.types import from_arrow_schema

__all__ = ["score"]

_RESULT = "__calm_scores"


def score(
    frame: DataFrame,
    model: Model | Location,
    *,
    contributions: bool = False,
    term_values: bool = False,
    reasons: int = 0,
    direction: Direction = "up",
    strict: bool = False,
) -> DataFrame:
    """`frame` with the score columns added. Only the model's inputs leave the JVM.

    Parameters
    ----------
    frame : pyspark.sql.DataFrame
        The rows to score.
    model : Model, str or Path
        A model or its file, which only the driver needs.
    contributions, term_values, reasons, direction, strict
        As in `Model.score_batch`.
    """
    shipped = ShippedModel.of(
        model, Options(contributions, term_values, reasons, direction, strict)
    )
    names = frame.columns
    inputs = [names[index] for index in match_names(names, shipped.scorer.input_names)]
    added = shipped.scorer.output_schema(beside=names)
    # Spark has no unsigned types.
    added = added.set(added.get_field_index("flags"), pa.field("flags", pa.int8()))

    def scores(*columns: pa.Array) -> pa.Array:
        result = shipped.columns(columns)
        result["flags"] = result["flags"].view(pa.int8())
        return pa.StructArray.from_arrays(list(result.values()), list(result))

    function = functions.arrow_udf(scores, from_arrow_schema(added))
    scored = frame.withColumn(_RESULT, function(*map(_column, inputs)))
    return scored.select("*", f"{_RESULT}.*").drop(_RESULT)


def _column(name: str) -> Any:
    """In backticks, since Spark would take a dot for a step into a struct."""
    return functions.col("`" + name.replace("`", "``") + "`")
