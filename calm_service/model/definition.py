"""Everything that a model is but its calibrator, checked as a whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calm_service.errors import ModelError, quoted
from calm_service.model.curve import Curve
from calm_service.model.levels import on_levels
from calm_service.model.schema import Feature, Schema, checked_schema
from calm_service.model.summary import Summary
from calm_service.model.terms import FeatureTerms, ModelTerms

MAX_FEATURES = 1 << 16


@dataclass(frozen=True, eq=False)
class Definition:
    """`classes` are a classifier's negative and positive label. `logit_source` is set only
    where there is no model of ours, and names whatever produces the logits."""

    terms: ModelTerms
    schema: Schema
    classes: tuple[Any, Any] | None = None
    summary: Summary | None = None
    target: str | None = None
    logit_source: str | None = None

    def __post_init__(self) -> None:
        schema = checked_schema(self.schema)
        if not 1 <= len(schema) <= MAX_FEATURES:
            raise ModelError(f"a model has 1 to {MAX_FEATURES} features, not {len(schema)}")
        terms = on_levels(self.terms, schema)
        if self.summary is not None and not self.summary._fits(schema, terms):
            raise ModelError("the summary does not fit the model's features and regions")
        classes = (0, 1) if self.classes is None and terms.link == "logit" else self.classes
        vars(self).update(schema=schema, terms=terms, classes=checked_classes(classes))

    @classmethod
    def of_logits(cls, source: str) -> "Definition":
        """The model whose score is its one input, `logit`."""
        identity = Curve(np.zeros(1), np.zeros(1), "linear", slopes=(1.0, 1.0))
        terms = ModelTerms(0.0, "logit", [FeatureTerms.unsplit(0, identity)])
        return cls(terms, (Feature("logit"),), logit_source=source)


def checked_classes(classes: Any) -> tuple[Any, Any] | None:
    """Two distinct labels as Python values, if a file and a reply can hold them as they are."""
    if classes is None:
        return None
    labels = [
        v.item() if isinstance(v, np.generic) and v.dtype.kind in "biufU" else v for v in classes
    ]
    shown = ", ".join(f"{quoted(label)} ({type(label).__name__})" for label in labels[:3])
    if len(labels) != 2 or labels[0] == labels[1]:
        raise ModelError(f"a classifier has two distinct classes, not [{shown}]")
    if (types := set(map(type, labels))) in ({str}, {bool}, {int}, {float}, {int, float}):
        stored = np.array(labels)
        if stored.dtype.kind in ("f" if float in types else "biU") and stored.tolist() == labels:
            return tuple(stored.tolist())
    raise ModelError(f"classes must be two texts, two booleans or two 64-bit numbers, not {shown}")
