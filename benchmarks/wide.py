"""A generated model of 100 continuous features, and columns for it."""

import numpy as np

from calm_service import Curve, FeatureTerms, Interval, Model, ModelTerms, Rule

FEATURES = 100
CUTS = 1023
SPLIT_FEATURES = 10


def wide_columns(rows: int, *, skewed: bool = False, seed: int = 0) -> dict[str, np.ndarray]:
    """Normal columns or, when `skewed`, log-normal, Cauchy and Pareto ones in turn."""
    rng = np.random.default_rng(seed)
    tails = (lambda n: rng.lognormal(0, 2, n), rng.standard_cauchy, lambda n: rng.pareto(1, n))
    draws = tails if skewed else (rng.standard_normal,)
    return {f"x{j}": draws[j % len(draws)](rows) for j in range(FEATURES)}


def wide_model(*, skewed: bool = False) -> Model:
    """Step curves on 1,023 quantile cuts. Ten features have two regions each, so K is 10."""
    rng = np.random.default_rng(1)
    sample = wide_columns(20_000, skewed=skewed, seed=1)
    features = []
    for j, values in enumerate(sample.values()):
        cuts = np.unique(np.quantile(values, np.arange(1, CUTS + 1) / (CUTS + 1)))
        curves = [Curve(cuts, rng.normal(0, 0.02, len(cuts) + 1).cumsum()) for _ in range(2)]
        if j < SPLIT_FEATURES:
            k = j + SPLIT_FEATURES
            middle = np.median(sample[f"x{k}"])
            rules = [Rule({k: Interval(hi=middle)}), Rule({k: Interval(lo=middle)})]
            features.append(FeatureTerms(j, curves, rules, Curve.constant(0.0)))
        else:
            features.append(FeatureTerms.unsplit(j, curves[0]))
    return Model(ModelTerms(0.0, "identity", features), sample)
