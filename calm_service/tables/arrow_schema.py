"""Which columns of an Arrow schema the kernels can read as they are."""

from typing import NamedTuple

import pyarrow as pa

from calm_service._kernels import ArrowLayout

LARGEST_REMEMBERED_SCHEMA = 1 << 18
VIEWS = (pa.string_view().id, pa.binary_view().id)

_recent_layouts: list[tuple[pa.Schema, "Layout"]] = []


class Layout(NamedTuple):
    names: tuple[str, ...]
    unusual: frozenset[int]
    """The columns that are nested, or views, or of an extension type."""
    plain: ArrowLayout | None
    """Where every column is numbers, text or a dictionary of those."""


def layout_of(schema: pa.Schema) -> Layout:
    """Looking at each field takes longer than scoring a row, so recent schemas are remembered."""
    for known, layout in _recent_layouts[:]:
        if schema.equals(known):
            return layout
    unusual = frozenset(index for index, kind in enumerate(schema.types) if is_unusual(kind))
    plain = None if unusual else ArrowLayout.of(schema.remove_metadata().serialize().to_pybytes())
    layout = Layout(tuple(schema.names), unusual, plain)
    if schema.serialize().size <= LARGEST_REMEMBERED_SCHEMA:
        _recent_layouts[:] = [(schema, layout), *_recent_layouts[:7]]
    return layout


def value_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if isinstance(kind, pa.DictionaryType) else kind


def is_unusual(kind: pa.DataType) -> bool:
    values = value_type(kind)
    return values.id in VIEWS or bool(values.num_fields) or isinstance(values, pa.BaseExtensionType)
