"""A model's definition as a protobuf message, and back."""

import hashlib
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from calm_service.errors import ModelError, quoted
from calm_service.generated import model_pb2 as pb
from calm_service.model.curve import Curve
from calm_service.model.definition import MAX_FEATURES, Definition
from calm_service.model.rules import MAX_LEAVES, Condition, Interval, Leaf, LevelSet, Rule
from calm_service.model.schema import Feature
from calm_service.model.summary import FeatureSummary, Summary
from calm_service.model.terms import FeatureTerms, ModelTerms

_KINDS: dict[int, Literal["step", "linear", "levels"]] = {
    pb.Curve.KIND_STEP: "step",
    pb.Curve.KIND_LINEAR: "linear",
    pb.Curve.KIND_LEVELS: "levels",
}


def digest(definition: Definition) -> str:
    """The SHA-256 of whatever decides the raw score."""
    if definition.logit_source is not None:
        return hashlib.sha256(b"logits of " + definition.logit_source.encode()).hexdigest()
    function = _function_message(definition)
    for feature in function.features:
        for curve in (feature.fallback, *(leaf.curve for leaf in feature.leaves)):
            curve.ClearField("spread")
    return hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()


def to_message(definition: Definition) -> pb.ModelFile:
    if definition.logit_source is not None:
        return pb.ModelFile(logit_source=definition.logit_source)
    return pb.ModelFile(
        function=_function_message(definition),
        classes=_values_message(definition.classes),
        target=definition.target,
        summary=_summary_message(definition.summary) if definition.summary else None,
    )


def from_message(message: pb.ModelFile) -> Definition:
    if message.HasField("logit_source"):
        return Definition.of_logits(message.logit_source)
    function = message.function
    if max(len(function.features), len(message.summary.features)) > MAX_FEATURES:
        raise ModelError(f"it has more than {MAX_FEATURES} features")
    features = [_feature_terms(j, feature) for j, feature in enumerate(function.features)]
    return Definition(
        ModelTerms(function.intercept, "logit" if function.logit_link else "identity", features),
        tuple(Feature(f.name, _values(f, "levels")) for f in function.features),
        _values(message, "classes"),
        _summary(message.summary) if message.HasField("summary") else None,
        message.target if message.HasField("target") else None,
    )


def _function_message(definition: Definition) -> pb.Function:
    features = [
        pb.Feature(
            name=feature.name,
            levels=_values_message(feature.levels),
            leaves=map(_leaf_message, term.leaves, term.curves),
            fallback=_curve_message(term.fallback),
            average=term.average,
        )
        for feature, term in zip(definition.schema, definition.terms.features, strict=True)
    ]
    is_logit = definition.terms.link == "logit"
    return pb.Function(intercept=definition.terms.intercept, logit_link=is_logit, features=features)


def _feature_terms(index: int, message: pb.Feature) -> FeatureTerms:
    try:
        if len(message.leaves) > MAX_LEAVES:
            raise ModelError(f"it has more than {MAX_LEAVES} leaves")
        fallback = _curve(message.fallback)
        curves = [_curve(leaf.curve) for leaf in message.leaves] or [fallback]
        leaves = [_leaf(leaf) for leaf in message.leaves]
        return FeatureTerms(index, curves, leaves, fallback, message.average)
    except ModelError as error:
        raise ModelError(f"in {quoted(message.name)}, {error}") from None


def _values_message(values: Sequence[Any] | None) -> pb.Values | None:
    if values is None:
        return None
    types = {type(value) for value in values}
    if float in types:
        return pb.Values(floats=values)
    if int in types:
        return pb.Values(integers=values)
    return pb.Values(booleans=values) if bool in types else pb.Values(texts=values)


def _values(parent: Any, field: str) -> Any:
    if not parent.HasField(field):
        return None
    filled = getattr(parent, field).ListFields()
    if len(filled) > 1:
        raise ModelError(f"its {field} are of more than one type")
    return tuple(filled[0][1]) if filled else ()


def _leaf_message(leaf: Leaf, curve: Curve) -> pb.Leaf:
    message = pb.Leaf(curve=_curve_message(curve))
    for feature, c in leaf.rule.conditions.items():
        condition = message.conditions.add(feature=feature, missing=bool(c.missing))
        if isinstance(c, Interval):
            ends = {"lo_closed": bool(c.lo_closed), "hi_closed": bool(c.hi_closed)}
            condition.interval.CopyFrom(pb.Interval(lo=c.lo, hi=c.hi, **ends))
        else:
            condition.level_set.CopyFrom(pb.LevelSet(levels=sorted(c.levels), negated=c.negated))
    return message


def _leaf(message: pb.Leaf) -> Leaf:
    conditions: dict[int, Condition] = {}
    for c in message.conditions:
        if c.feature in conditions or c.feature >= MAX_FEATURES or c.WhichOneof("test") is None:
            raise ModelError(f"a condition on feature {c.feature} is repeated, empty or astray")
        span, among = c.interval, c.level_set
        conditions[c.feature] = (
            Interval(span.lo, span.hi, span.lo_closed, span.hi_closed, c.missing)
            if c.HasField("interval")
            else LevelSet(among.levels, c.missing, negated=among.negated)
        )
    return Leaf(Rule(conditions))


def _curve_message(curve: Curve) -> pb.Curve:
    return pb.Curve(
        kind=f"KIND_{curve.kind.upper()}",
        x=curve.x.tolist(),
        y=curve.y.tolist(),
        other=curve.other,
        missing=curve.missing,
        slope_below=curve.slopes[0],
        slope_above=curve.slopes[1],
        spread=None if curve.spread is None else curve.spread.tolist(),
    )


def _curve(message: pb.Curve) -> Curve:
    if message.kind not in _KINDS:
        raise ModelError(f"a curve is of the unknown kind {message.kind}")
    return Curve(
        np.array(message.x[:]),
        np.array(message.y[:]),
        _KINDS[message.kind],
        message.other,
        missing=message.missing if message.HasField("missing") else None,
        slopes=(message.slope_below, message.slope_above),
        spread=np.array(message.spread[:]) if message.spread else None,
    )


def _summary_message(summary: Summary) -> pb.Summary:
    features = [
        pb.FeatureSummary(**{name: np.asarray(value).tolist() for name, value in vars(f).items()})
        for f in summary.features
    ]
    return pb.Summary(rows=summary.rows, features=features)


def _summary(message: pb.Summary) -> Summary:
    features = []
    for f in message.features:
        shares, edges, histogram = map(np.array, (f.region_shares, f.edges, f.histogram))
        features.append(FeatureSummary(f.importance, shares, edges, histogram, f.missing_share))
    return Summary(message.rows, tuple(features))
