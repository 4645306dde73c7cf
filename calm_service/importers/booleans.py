"""Boolean columns, which interpret 0.7 fits as numbers and does not remember."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from calm_service.data.buffers import standardised
from calm_service.data.columns import TableLike, select_columns
from calm_service.definition.curve import Curve
from calm_service.definition.schema import Feature
from calm_service.definition.terms import ModelTerms
from calm_service.model import Model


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
    _, columns = select_columns(X, model.input_names)
    for name in zero_one_features(model):
        j = model.feature_names.index(name)
        column = standardised(
            columns[:, j] if isinstance(columns, np.ndarray) else columns[j], name
        )
        if column.dtype == bool if isinstance(column, np.ndarray) else column.type == pa.bool_():
            schema[j] = Feature(name, (False, True))
            seen[j] = replace(seen[j], edges=np.empty(0), histogram=seen[j].histogram[[0, -1]])
    if schema == list(model.schema):
        return model
    inputs = model.definition.inputs
    return Model(
        [_on_booleans(terms, schema) for terms in model.definition.terms],
        schema,
        classes=model.classes,
        # Every row scores as before, so the statistics hold although the digest changes.
        summary=replace(model.summary, features=tuple(seen), digest=None),
        target=model.target,
        offset=inputs.offset,
        exposure=inputs.exposure,
        provenance=model.provenance,
    )


def _on_booleans(terms: ModelTerms, schema: list[Feature]) -> ModelTerms:
    """The same terms, with the pairs' axes listing the levels of what were numbers."""

    def listed(feature: Feature, axis: Curve, size: int) -> Curve:
        if feature.levels is None or axis.kind == "levels":
            return axis
        # The last bin is the EBM's for an unseen value.
        return Curve(feature.codes, axis(feature.codes), "levels", size - 1, missing=axis.missing)

    pairs = []
    for pair in terms.pairs:
        features = (schema[j] for j in pair.features)
        first, second = map(listed, features, pair.axes, pair.values.shape)
        pairs.append(replace(pair, axes=(first, second)))
    return replace(terms, pairs=pairs)
