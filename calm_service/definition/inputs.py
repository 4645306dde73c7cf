"""A model's named inputs, each with its role."""

from dataclasses import dataclass

from calm_service.definition.schema import Feature, Schema, checked_schema
from calm_service.errors import InputError, ModelError

MAX_FEATURES = 1 << 16


def check_table_width(features: int) -> None:
    """Refuse to fit a table that has more `features` than a model can."""
    if features > MAX_FEATURES:
        raise InputError(f"a model has at most {MAX_FEATURES:,} features, not {features:,}")


@dataclass(frozen=True)
class Inputs:
    """The features, and the names of the columns that hold an offset and an exposure.

    The offset is added to the score as it is. The exposure multiplies the prediction.
    """

    schema: Schema
    offset: str | None = None
    exposure: str | None = None

    def __post_init__(self) -> None:
        schema = checked_schema(self.schema)
        if not 1 <= len(schema) <= MAX_FEATURES:
            raise ModelError(f"a model has 1 to {MAX_FEATURES} features, not {len(schema)}")
        vars(self).update(schema=schema)
        checked_schema(self.columns)

    @property
    def columns(self) -> Schema:
        """The features, then the offset and the exposure."""
        further = (Feature(name) for name in (self.offset, self.exposure) if name is not None)
        return (*self.schema, *further)
