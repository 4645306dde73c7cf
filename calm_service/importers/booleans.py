"""Boolean columns, which interpret 0.7 fits as numbers and does not remember."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from calm_service.model.schema import Feature
from calm_service.scoring.model import Model
from calm_service.tables.buffers import standardised
from calm_service.tables.columns import TableLike, select_columns


def zero_one_features(model: Model) -> list[str]:
    """The numbers whose training values were all at 0 or at 1, as far as the summary shows."""
    assert model.summary is not None
    return [
        feature.name
        for feature, seen in zip(model.schema, model.summary.features, strict=True)
        if seen.edges[:1].tolist() == [0] and seen.edges[-1] == 1 and not seen.histogram[1:-1].any()
    ]


def with_booleans_of(X: TableLike, model: Model) -> Model:
    """`model`, with those numbers made boolean that `X` holds so: they then take "true" too."""
    assert model.summary is not None
    schema, seen = list(model.schema), list(model.summary.features)
    _, columns = select_columns(X, model.feature_names)
    for name in zero_one_features(model):
        j = model.feature_names.index(name)
        column = standardised(
            columns[:, j] if isinstance(columns, np.ndarray) else columns[j], name
        )
        if column.dtype == bool if isinstance(column, np.ndarray) else column.type == pa.bool_():
            schema[j] = Feature(name, (False, True))
            seen[j] = replace(seen[j], edges=np.empty(0), histogram=seen[j].histogram[[0, -1]])
    summary = replace(model.summary, features=tuple(seen))
    return Model(model.terms(), schema, classes=model.classes, summary=summary, target=model.target)
