"""The exact curves behind calm-additive's surrogate.

Its `terms()` gives each as a function and a sampling to draw, and fails when a SHAP region lacks
a level. So the knots are read from the parameters that the surrogate froze.
"""

from typing import Any

import numpy as np

from calm_service.definition.curve import Curve
from calm_service.errors import ModelError

# Past its last bin an accumulated effect is flat up to here, and then takes that bin's slope.
_ALE_RESUMES = 1e8


def surrogate_curves(fitted: Any) -> tuple[float, list[list[Curve]]]:
    """The intercept and, for each feature, its regions' curves and then its fallback."""
    surrogate, partitions = fitted.surrogate, fitted.partitions
    effect = surrogate._effect
    intercept, *amounts = surrogate._beta if partitions else [surrogate._intercept_only]
    regions = zip(surrogate._offset_features, surrogate._offset_parts, strict=True)
    offsets = dict(zip([(j, rule) for j, rules in regions for rule in rules], amounts, strict=True))

    features = []
    for j in range(effect.dim):
        root = surrogate._root_terms.get(j)
        frozen = {rule: (params, centre) for rule, params, centre in surrogate._terms.get(j, [])}
        rules = [leaf.rule for leaf in partitions[j].leaves] if j in partitions else []
        curves = [
            _curve(effect, j, frozen.get(rule, root)).shifted(offsets.get((j, rule), 0.0))
            for rule in rules
        ]
        features.append([*curves, _curve(effect, j, root)])
    return float(intercept), features


def _curve(effect: Any, j: int, frozen: tuple[dict[str, Any], float] | None) -> Curve:
    if frozen is None:
        return Curve(np.empty(0), np.zeros(1))
    params, centre = frozen

    def at(x: Any) -> Any:
        # A teacher such as XGBoost leaves float32 here, which must be widened before any sum.
        return effect._eval_payload(j, params, x).astype(np.float64) - centre

    if effect._is_cat(j):
        levels = np.sort(params["levels"])
        return Curve(levels, at(levels), "levels")
    ancestors = {c.__name__ for c in type(effect).__mro__}
    slopes = (0.0, 0.0)
    if "PDPBase" in ancestors:
        knots = params["grid"]
    elif "ALEBase" in ancestors:
        end = params["limits"][-1]
        # Bins that reach past that point make the curve jump at their end.
        turn = _ALE_RESUMES if end <= _ALE_RESUMES else np.nextafter(end, -np.inf)
        knots, slopes = [*params["limits"], turn], (0.0, params["bin_effect"][-1])
    elif "ShapDP" in ancestors:
        knots = (params["limits"][:-1] + params["limits"][1:]) / 2
        if len(knots) > 1:
            low, high = (np.diff(params["bin_effect"].astype(np.float64)) / np.diff(knots))[[0, -1]]
            slopes = (low, high)
    else:
        raise ModelError(f"cannot import the surrogate curves of a {type(effect).__name__}")
    knots = np.unique(knots)
    return Curve(knots, at(knots), "linear", slopes=slopes)
