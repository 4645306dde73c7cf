"""How much each feature, and each pair's table, matters to a model."""

import numpy as np

from calm_service.definition.arrays import Floats
from calm_service.definition.definition import Definition
from calm_service.definition.schema import Feature
from calm_service.definition.summary import FeatureSummary
from calm_service.definition.terms import ModelTerms, PairTerm
from calm_service.scoring.predictor import Predictor


def importances(predictor: Predictor) -> Floats:
    """Return each feature's mean absolute contribution over the baseline's rows.

    A model with no rows to go by gives the range of the terms that hold the feature.
    """
    if predictor.importances is not None:
        return np.array(predictor.importances, dtype=np.float64)
    return np.asarray(np.mean([_ranges(terms) for terms in predictor.definition.terms], axis=0))


def pair_heights(pair: PairTerm, first: Floats, second: Floats) -> Floats:
    """Return what a pair adds, with a row for each coded value of its first feature."""
    rows, columns = (
        axis(coded).astype(np.intp) for axis, coded in zip(pair.axes, (first, second), strict=True)
    )
    return np.asarray(pair.values[np.ix_(rows, columns)])


def pair_size(pair: PairTerm, definition: Definition) -> float:
    """Estimate a pair's mean absolute value or, where there is no summary, give its range.

    A summary has no joint histogram, so the estimate takes the two features as independent.
    """
    if definition.summary is None:
        return float(np.ptp(pair.values))
    (first, first_shares), (second, second_shares) = (
        _training_values(definition.schema[j], definition.summary.features[j])
        for j in pair.features
    )
    sizes = np.abs(pair_heights(pair, first, second))
    return float(first_shares @ sizes @ second_shares)


def _ranges(terms: ModelTerms) -> Floats:
    heights = (np.concatenate([curve.y for curve in f.curves]) for f in terms.features)
    ranges = np.array([np.ptp(each) if len(each) else 0.0 for each in heights])
    for pair in terms.pairs:
        ranges[list(pair.features)] += np.ptp(pair.values)
    return ranges


def _training_values(feature: Feature, summary: FeatureSummary) -> tuple[Floats, Floats]:
    """A coded value stands for each bin of the histogram, and NaN for the missing values."""
    middles = summary.edges[:-1] / 2 + summary.edges[1:] / 2
    values = middles if feature.levels is None else feature.codes
    return np.append(values, np.nan), np.append(summary.histogram, summary.missing_share)
