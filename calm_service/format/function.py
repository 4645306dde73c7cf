"""A model's inputs and terms as the message that its digest is taken of, and back."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from calm_service.definition.curve import Curve
from calm_service.definition.inputs import MAX_FEATURES, Inputs
from calm_service.definition.rules import MAX_LEAVES, Condition, Interval, Leaf, LevelSet, Rule
from calm_service.definition.schema import Feature
from calm_service.definition.terms import FeatureTerms, Link, ModelTerms, PairTerm
from calm_service.errors import ModelError, quoted
from calm_service.generated import model_pb2 as pb

_KINDS: dict[int, Literal["step", "linear", "levels"]] = {
    pb.Curve.KIND_STEP: "step",
    pb.Curve.KIND_LINEAR: "linear",
    pb.Curve.KIND_LEVELS: "levels",
}
# The two fields that spell each link.
_LINKS: dict[Link, tuple[bool, pb.Function.Link]] = {
    "identity": (False, pb.Function.LINK_UNSPECIFIED),
    "logit": (True, pb.Function.LINK_UNSPECIFIED),
    "log": (False, pb.Function.LINK_LOG),
    "softmax": (False, pb.Function.LINK_SOFTMAX),
}


def function_message(inputs: Inputs, outputs: Sequence[ModelTerms]) -> pb.Function:
    logit_link, link = _LINKS[outputs[0].link]
    return pb.Function(
        intercept=outputs[0].intercept,
        logit_link=logit_link,
        features=map(_feature_message, inputs.schema, *(terms.features for terms in outputs)),
        link=link,
        further_intercepts=[terms.intercept for terms in outputs[1:]],
        pairs=map(_pair_message, *(terms.pairs for terms in outputs)),
        offset=inputs.offset,
        exposure=inputs.exposure,
    )


def read_function(message: pb.Function) -> tuple[Inputs, tuple[ModelTerms, ...]]:
    links = [
        link for link, fields in _LINKS.items() if fields == (message.logit_link, message.link)
    ]
    if not links:
        raise ModelError("its link is one that this release does not know")
    intercepts = [message.intercept, *message.further_intercepts]
    features = [_feature_terms(j, f, len(intercepts)) for j, f in enumerate(message.features)]
    pairs = [_pair_terms(pair, len(intercepts)) for pair in message.pairs]
    inputs = Inputs(
        tuple(Feature(f.name, read_values(f, "levels"), f.verbatim) for f in message.features),
        message.offset if message.HasField("offset") else None,
        message.exposure if message.HasField("exposure") else None,
    )
    return inputs, tuple(
        ModelTerms(intercept, links[0], [f[output] for f in features], [p[output] for p in pairs])
        for output, intercept in enumerate(intercepts)
    )


def _feature_message(feature: Feature, first: FeatureTerms, *further: FeatureTerms) -> pb.Feature:
    return pb.Feature(
        name=feature.name,
        levels=values_message(feature.levels),
        leaves=map(_leaf_message, first.leaves, first.curves, *(term.curves for term in further)),
        fallback=_curve_message(first.fallback),
        average=first.average,
        further_fallbacks=[_curve_message(term.fallback) for term in further],
        further_averages=[term.average for term in further],
        verbatim=feature.verbatim,
    )


def _feature_terms(index: int, message: pb.Feature, outputs: int) -> list[FeatureTerms]:
    try:
        if len(message.leaves) > MAX_LEAVES:
            raise ModelError(f"it has more than {MAX_LEAVES} leaves")
        averages = [message.average, *message.further_averages]
        fallbacks = [message.fallback, *message.further_fallbacks]
        in_leaves = [[leaf.curve, *leaf.further_curves] for leaf in message.leaves]
        if {len(averages), len(fallbacks), *map(len, in_leaves)} != {outputs}:
            raise ModelError("each output needs its curves and an average")
        leaves, terms = [_leaf(leaf) for leaf in message.leaves], []
        for output, fallback in enumerate(map(_curve, fallbacks)):
            curves = [_curve(of_leaf[output]) for of_leaf in in_leaves] or [fallback]
            terms.append(FeatureTerms(index, curves, leaves, fallback, averages[output]))
    except ModelError as error:
        raise ModelError(f"in {quoted(message.name)}, {error}") from None
    return terms


def _pair_message(*outputs: PairTerm) -> pb.Pair:
    return pb.Pair(
        features=outputs[0].features,
        axes=map(_curve_message, outputs[0].axes),
        shape=outputs[0].values.shape,
        values=np.ravel([pair.values for pair in outputs]).tolist(),
    )


def _pair_terms(message: pb.Pair, outputs: int) -> list[PairTerm]:
    if {len(message.features), len(message.axes), len(message.shape)} != {2}:
        raise ModelError("a pair needs two features, two axes and two lengths")
    if not 0 < len(message.values) == outputs * message.shape[0] * message.shape[1]:
        raise ModelError("a pair needs a value for each cell and output")
    features = message.features[0], message.features[1]
    axes = _curve(message.axes[0]), _curve(message.axes[1])
    tables = np.reshape(message.values[:], (outputs, *message.shape))
    return [PairTerm(features, axes, table) for table in tables]


def values_message(values: Sequence[Any] | None) -> pb.Values | None:
    if values is None:
        return None
    types = {type(value) for value in values}
    if float in types:
        return pb.Values(floats=values)
    if int in types:
        return pb.Values(integers=values)
    return pb.Values(booleans=values) if bool in types else pb.Values(texts=values)


def read_values(parent: Any, field: str) -> Any:
    if not parent.HasField(field):
        return None
    filled = getattr(parent, field).ListFields()
    if len(filled) > 1:
        raise ModelError(f"its {field} are of more than one type")
    return tuple(filled[0][1]) if filled else ()


def _leaf_message(leaf: Leaf, first: Curve, *further: Curve) -> pb.Leaf:
    message = pb.Leaf(curve=_curve_message(first), further_curves=map(_curve_message, further))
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
        coverage=curve.coverage,
        special=curve.special,
        unseen=curve.unseen,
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
        coverage=message.coverage if message.HasField("coverage") else None,
        special=tuple(message.special),
        unseen=tuple(message.unseen),
    )
