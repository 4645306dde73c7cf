"""Putting another curve in the place of one of a model's."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from calm_service.data.columns import match_names
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature
from calm_service.definition.special import overridden
from calm_service.definition.terms import FeatureTerms
from calm_service.editing.revision import check_has_terms, with_terms
from calm_service.errors import InputError, ModelError, quoted
from calm_service.scoring.predictor import Predictor


def with_curve(
    parent: Predictor, feature: str | int, curve: Curve, region: int | None, output: int | None
) -> Predictor:
    """See `Model.with_curve`."""
    check_has_terms(parent)
    definition = parent.definition
    j, outputs = _feature_index(definition, feature), list(definition.terms)
    if output is None and len(outputs) > 1:
        raise ModelError("each class has its own curves, so give the class's index as `output`")
    terms = outputs[_checked(output or 0, range(len(outputs)), "output")]
    term, own = terms.features[j], definition.schema[j]
    _check_curve(curve, own)
    if region is not None:
        _checked(
            region, range(-bool(term.leaves), len(term.curves)), f"region of {quoted(own.name)}"
        )
    if region is None or not term.leaves:
        shares = parent.summary.features[j].region_shares if parent.summary else np.zeros(1)
        curve = _completed(curve, own, term, term.curves, shares if shares.any() else None)
        # The classes share their regions, so those stay while another class may need them.
        leaves = term.leaves if len(outputs) > 1 else ()
        term = replace(term, curves=[curve] * (len(leaves) or 1), leaves=leaves, fallback=curve)
    else:
        curves = [*term.curves, term.fallback]
        curves[region] = _completed(curve, own, term, [curves[region]], None)
        term = replace(term, curves=curves[:-1], fallback=curves[-1])
    features = [*terms.features[:j], term, *terms.features[j + 1 :]]
    outputs[output or 0] = replace(terms, features=features)
    return with_terms(parent, outputs, f"given another curve for {quoted(own.name)}")


def _feature_index(definition: Definition, feature: str | int) -> int:
    if not isinstance(feature, str):
        return _checked(feature, range(len(definition.schema)), "feature")
    try:
        return match_names(definition.feature_names, [feature])[0]
    except InputError:
        known = ", ".join(map(quoted, definition.feature_names[:10]))
        raise ModelError(f"the model has no feature {quoted(feature)}; it has {known}") from None


def _checked(index: int, allowed: range, what: str) -> int:
    if not isinstance(index, int | np.integer) or index not in allowed:
        raise ModelError(f"the {what} is from {allowed[0]} to {allowed[-1]}, not {index!r}")
    return int(index)


def _check_curve(curve: Curve, feature: Feature) -> None:
    if not isinstance(curve, Curve):
        raise ModelError(f"expected a Curve, not a {type(curve).__name__}")
    if feature.levels is not None and curve.kind == "levels":
        for code in np.setdiff1d(curve.x, feature.codes):
            raise ModelError(f"{quoted(feature.name)} has no level with the code {code:g}")


def _completed(
    curve: Curve, feature: Feature, term: FeatureTerms, olds: Sequence[Curve], shares: Floats | None
) -> Curve:
    """`curve`, with the old curves' values for the missing and special values that it omits."""

    def old_value(at: float) -> float:
        heights = [term.heights(old, np.array([at]))[0] for old in olds]
        return float(heights[0] if len(set(heights)) == 1 else np.average(heights, weights=shares))

    # A band of confidence belongs to the values that were fitted.
    curve = replace(curve, spread=None, coverage=None)
    if curve.missing is None and any(old.missing is not None for old in olds):
        curve = replace(curve, missing=old_value(np.nan))
    special = {code for old in olds for code in old.special} - {*curve.special, *curve.unseen}
    unseen = {code for old in olds for code in old.unseen} - {*curve.special, *curve.unseen}
    if not (codes := sorted(special | unseen)):
        return curve
    if curve.kind != "step":
        raise ModelError(
            f"{quoted(feature.name)} has the special value {codes[0]:g}, "
            "which only a step curve can keep apart"
        )
    omitted = [
        code for code in codes if not np.isin([code, np.nextafter(code, np.inf)], curve.x).all()
    ]
    x, y = overridden(curve.x, curve.y, {code: old_value(code) for code in omitted})
    special, unseen = special.union(curve.special), unseen.union(curve.unseen)
    return replace(curve, x=x, y=y, special=tuple(special), unseen=tuple(unseen))
