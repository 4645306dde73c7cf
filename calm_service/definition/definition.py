"""Everything that a model is but its calibrator, checked as a whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from calm_service.definition.background import Background
from calm_service.definition.curve import Curve
from calm_service.definition.inputs import Inputs
from calm_service.definition.levels import on_levels
from calm_service.definition.output import Output
from calm_service.definition.provenance import Provenance
from calm_service.definition.schema import Feature, Schema
from calm_service.definition.summary import Summary
from calm_service.definition.terms import FeatureTerms, Link, ModelTerms
from calm_service.errors import ModelError, quoted

MAX_LOGITS = 256
"""The most classes of a calibrator alone, whose tables grow with the square of this."""


class ReasonGroup(NamedTuple):
    """Features, by index, whose contributions are added up and given as one reason."""

    name: str
    features: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Definition:
    """`terms` has one output's terms or, under the softmax link, each class's.

    `baseline` describes the rows that contributions are measured against, where those are not the
    training rows.
    """

    inputs: Inputs
    terms: tuple[ModelTerms, ...]
    output: Output
    summary: Summary | None = None
    baseline: Background | None = None
    reason_groups: tuple[ReasonGroup, ...] = ()
    provenance: Provenance | None = None

    def __post_init__(self) -> None:
        terms = tuple(on_levels(one, self.schema) for one in self.terms)
        if not terms or any(_layout(one) != _layout(terms[0]) for one in terms[1:]):
            raise ModelError("the classes' terms must share their link, regions and pairs' axes")
        if self.summary is not None and not self.summary.fits(self.schema, terms[0]):
            raise ModelError("the summary does not fit the model's features and regions")
        vars(self).update(terms=terms)
        if self.classes is None and self.link in ("logit", "softmax"):
            classes = tuple(range(max(len(terms), 2)))
            vars(self).update(output=replace(self.output, classes=classes))
        if len(set(names := self.reason_names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ModelError(f"two reasons would be named {quoted(twice)}")

    @classmethod
    def of_logits(
        cls, source: str, columns: Sequence[str] = (), classes: Sequence[Any] | None = None
    ) -> "Definition":
        """The model whose scores are its inputs: `columns`, one for each class, or else `logit`."""
        identity = Curve(np.zeros(1), np.zeros(1), "linear", slopes=(1.0, 1.0))
        if not columns:
            terms = ModelTerms(0.0, "logit", [FeatureTerms.unsplit(0, identity)])
            return cls(Inputs((Feature("logit"),)), (terms,), Output(logit_source=source))
        if (count := len(columns)) > MAX_LOGITS:
            raise ModelError(f"a calibrator alone has at most {MAX_LOGITS} classes, not {count}")
        zeros = [FeatureTerms.unsplit(j, Curve.constant(0.0)) for j in range(count)]
        each = tuple(
            ModelTerms(
                0.0, "softmax", [*zeros[:j], FeatureTerms.unsplit(j, identity), *zeros[j + 1 :]]
            )
            for j in range(count)
        )
        output = Output(None if classes is None else tuple(classes), logit_source=source)
        return cls(Inputs(tuple(map(Feature, columns))), each, output)

    @property
    def schema(self) -> Schema:
        return self.inputs.schema

    @property
    def link(self) -> Link:
        return self.terms[0].link

    @property
    def classes(self) -> tuple[Any, ...] | None:
        return self.output.classes

    @property
    def target(self) -> str | None:
        return self.output.target

    @property
    def logit_source(self) -> str | None:
        return self.output.logit_source

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(feature.name for feature in self.schema)

    @cached_property
    def term_names(self) -> tuple[str, ...]:
        """The features, and then each pair as `a & b`."""
        names = self.feature_names
        pairs = (" & ".join(names[j] for j in pair.features) for pair in self.terms[0].pairs)
        return (*names, *pairs)

    @cached_property
    def reasons(self) -> tuple[ReasonGroup, ...]:
        """The groups and the features that are in none, in the order of their first features."""
        grouped = {j for group in self.reason_groups for j in group.features}
        alone = [ReasonGroup(n, (j,)) for j, n in enumerate(self.feature_names) if j not in grouped]
        groups = [*self.reason_groups, *alone]
        return tuple(sorted(groups, key=lambda group: min(group.features, default=0)))

    @cached_property
    def reason_names(self) -> tuple[str, ...]:
        return tuple(group.name for group in self.reasons)

    def on_codes(self, baseline: Background | None) -> "Definition":
        """The same terms for a matrix of coded values, explained against `baseline`."""
        schema = tuple(
            Feature(f.name, tuple(range(len(f.levels)))) if f.levels and f.kind == "text" else f
            for f in self.schema
        )
        return Definition(Inputs(schema), self.terms, Output(), self.summary, baseline)


def _layout(terms: ModelTerms) -> tuple[Any, ...]:
    leaves = [term.leaves for term in terms.features]
    return terms.link, leaves, [(p.features, p.axes, p.values.shape) for p in terms.pairs]
