"""The rows that a command measures a model on, with their weights."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from calm_service.errors import CalmError, InputError, quoted
from calm_service.files.options import TableOptions

if TYPE_CHECKING:
    from calm_service.definition.arrays import Floats
    from calm_service.definition.definition import Definition
    from calm_service.definition.schema import Schema


def weight_like_the_fit(definition: "Definition", weight: str | None) -> str | None:
    """The column of `--weight` or else that of the model's fit. An empty name stands for none."""
    from calm_service.editing.revision import weight_column

    if weight is None and (weight := weight_column(definition)) == "":
        raise CalmError('the model\'s fit was weighted: give --weight COLUMN, or --weight ""')
    return weight


def read_weighted_rows(
    data: str | None,
    options: TableOptions,
    schema: "Schema",
    weight: str | None,
    extra: Sequence[str] = (),
) -> "tuple[Any, Floats | None]":
    """The table at `data` and its column `weight`. Either is `None` if it is not named."""
    import numpy as np

    from calm_service.data.coding import encode
    from calm_service.definition.schema import Feature
    from calm_service.files.reading import naming_file, read_table

    if data is None:
        if weight:
            raise CalmError("--weight names a column of --data, which is not given")
        return None, None
    try:
        table = read_table(data, options, schema, extra=[*extra, weight] if weight else extra)
    except InputError as error:
        if weight and error.column == weight and error.row is None:
            raise CalmError(
                f'{error}; give the weights\' column with --weight, or --weight ""'
            ) from None
        raise
    if not weight:
        return table, None if weight is None else np.ones(len(table))
    with naming_file(data):
        weights = encode(table, [Feature(weight)])[:, 0]
        if not (is_sound := (weights >= 0) & (weights < float("inf"))).all():
            raise InputError(
                f"{quoted(weight)} needs a weight of 0 or more", int(is_sound.argmin())
            )
    return table, weights
