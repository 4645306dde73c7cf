"""What a model remembers of its training rows: a few numbers for each feature, and no row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.errors import ModelError
from calm_service.model.arrays import Floats, frozen_floats
from calm_service.model.curve import Curve
from calm_service.model.schema import Feature
from calm_service.model.terms import FeatureTerms, ModelTerms

_HISTOGRAM_BINS = 32


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    """`importance` is the mean absolute contribution, about the feature's average.

    `region_shares` has the share of rows that take each curve; the rest take the fallback.
    `histogram` has the share in each level of a category, or between each two `edges` of a
    number. The last bin includes its upper edge. With `missing_share` it sums to 1.
    """

    importance: float
    region_shares: Floats
    edges: Floats
    histogram: Floats
    missing_share: float = 0.0

    def __post_init__(self) -> None:
        for name in ("region_shares", "edges", "histogram"):
            vars(self)[name] = frozen_floats(getattr(self, name), f"a summary's {name}")
        shares = [self.importance, self.missing_share, *self.region_shares, *self.histogram]
        if (frozen_floats(shares, "a summary") < 0).any() or (np.diff(self.edges) < 0).any():
            raise ModelError("a summary has a negative share or unsorted edges")

    def _fits(self, feature: Feature, terms: FeatureTerms) -> bool:
        bins = max(len(self.edges) - 1, 0) if feature.levels is None else len(feature.levels)
        return len(self.histogram) == bins and len(self.region_shares) == len(terms.curves)


@dataclass(frozen=True, eq=False)
class Summary:
    """How many `rows` a model was fitted on, and what it keeps of each feature."""

    rows: int
    features: tuple[FeatureSummary, ...]

    def _fits(self, schema: Sequence[Feature], terms: ModelTerms) -> bool:
        fitting = map(FeatureSummary._fits, self.features, schema, terms.features)
        return len(self.features) == len(schema) and all(fitting)


def summarize(
    terms: ModelTerms, schema: Sequence[Feature], X: Floats, weights: Floats | None = None
) -> Summary:
    """Summarize the coded rows `X`."""
    shares = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
    features = []
    for feature, term in zip(schema, terms.features, strict=True):
        values = X[:, term.feature]
        edges, histogram = _histogram(feature, values, shares)
        regions = _totals(term.regions(X) + 1, shares, len(term.curves) + 1)
        # Not a dot product, which wakes BLAS's threads and rounds by their number.
        importance = float((np.abs(term.contribution(X) - term.average) * shares).sum())
        missing = float(shares[np.isnan(values)].sum())
        features.append(FeatureSummary(importance, regions[1:], edges, histogram, missing))
    return Summary(len(X), tuple(features))


def _histogram(feature: Feature, values: Floats, shares: Floats) -> tuple[Floats, Floats]:
    if feature.levels is not None:
        order, count = np.argsort(feature.codes), len(feature.levels)
        places = Curve(feature.codes[order], order.astype(float), "levels", count, missing=count)
        return np.empty(0), _totals(places(values), shares, count + 1)[:-1]
    finite = values[np.isfinite(values)]
    if not len(finite):
        return np.empty(0), np.empty(0)
    lo, hi = finite.min(), finite.max()
    if hi - lo < _HISTOGRAM_BINS * 2 and (np.floor(finite) == finite).all() and abs(hi) < 2**50:
        edges = np.arange(lo - 0.5, hi + 1)
    else:
        # Equal widths would put a heavy-tailed column into one bin, so the outer
        # half percent at each end gets a bin of its own.
        first, last = np.quantile(finite, [0.005, 0.995])
        inner = np.linspace(first, last, _HISTOGRAM_BINS - 1)
        edges = np.unique([lo, *inner, hi]) if lo < hi else np.array([lo, hi])
    places = Curve(edges[1:-1], np.arange(len(edges) - 1.0), missing=len(edges) - 1)
    return edges, _totals(places(values), shares, len(edges))[:-1]


def _totals(bins: NDArray[Any], shares: Floats, count: int) -> Floats:
    return np.bincount(bins.astype(np.intp), shares, minlength=count).astype(np.float64)
