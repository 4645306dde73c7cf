"""What pandas keeps of a frame in an Arrow schema's metadata: periods, intervals and an index."""

import json

import pyarrow as pa

from calm_service.data.text_arrays import text_array
from calm_service.extras import needs_extra

_SPANS = ("pandas.period", "pandas.interval")


def range_indexes(schema: pa.Schema) -> dict[str, range]:
    """Each named index that is a mere range, and so is stored as no column."""
    try:
        indexes = json.loads((schema.metadata or {})[b"pandas"])["index_columns"]
        return {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in indexes
            if isinstance(index, dict) and index["name"] not in (None, *schema.names)
        }
    except (KeyError, TypeError, ValueError):
        return {}


def with_span_type(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    """pyarrow gives a period as its bare ordinal until pandas has told it of the type."""
    if (field.metadata or {}).get(b"ARROW:extension:name", b"").decode() not in _SPANS:
        return column
    with needs_extra("fit"):
        import pandas as pd
    pa.array(pd.array([pd.Period("2000")]))  # This registers its types.
    kind = pa.ipc.read_schema(pa.schema([field]).serialize()).field(0).type
    return pa.chunked_array([kind.wrap_array(chunk) for chunk in column.chunks], kind)


def is_span(kind: pa.DataType) -> bool:
    held = kind.value_type if pa.types.is_dictionary(kind) else kind
    return getattr(held, "extension_name", "") in _SPANS


def span_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Periods and intervals as pandas prints them, which is how a model knows them."""
    chunks = (c.dictionary_decode() if hasattr(c, "indices") else c for c in column.chunks)
    texts = []
    for chunk in chunks:
        spans = chunk.type.to_pandas_dtype().__from_arrow__(chunk)
        pairs = zip(spans, spans.isna(), strict=True)
        texts.append(text_array([None if is_null else str(span) for span, is_null in pairs]))
    return pa.chunked_array(texts, pa.string())
