"""Which columns of an Arrow schema the kernels can read as they are."""

from typing import NamedTuple

import pyarrow as pa

from calm_service._kernels import BatchType

LARGEST_REMEMBERED_SCHEMA = 1 << 18
VIEWS = (pa.string_view().id, pa.binary_view().id)

_recent_layouts: list[tuple[pa.Schema, "SchemaLayout"]] = []


class SchemaLayout(NamedTuple):
    names: tuple[str, ...]
    unusual: frozenset[int]
    """The columns that are nested, or views, or of an extension type."""
    plain: BatchType | None
    """The type of its batches, where no column is unusual."""


def layout_of(schema: pa.Schema) -> SchemaLayout:
    """Looking at each field takes longer than scoring a row, so recent schemas are remembered."""
    for known, layout in _recent_layouts[:]:
        if schema.equals(known):
            return layout
    unusual = frozenset(index for index, kind in enumerate(schema.types) if is_unusual(kind))
    layout = SchemaLayout(tuple(schema.names), unusual, None if unusual else BatchType(schema))
    if schema.serialize().size <= LARGEST_REMEMBERED_SCHEMA:
        _recent_layouts[:] = [(schema, layout), *_recent_layouts[:7]]
    return layout


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def is_numeric(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def is_unusual(kind: pa.DataType) -> bool:
    values = value_type(kind)
    return values.id in VIEWS or bool(values.num_fields) or isinstance(values, pa.BaseExtensionType)
