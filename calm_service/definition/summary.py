"""What a model remembers of its training rows: a few numbers for each feature, and no row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Booleans, Floats, frozen_floats
from calm_service.definition.background import Background
from calm_service.definition.curve import Curve
from calm_service.definition.histogram import histogram_edges
from calm_service.definition.levels import level_places
from calm_service.definition.schema import Feature
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.errors import ModelError

MOST_CELLS = 1 << 22
"""The most values of a matrix that is made up, or held at once, to measure a model."""

_SCORE_GROUPS = 10


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    """How the training rows were spread over one feature.

    Attributes
    ----------
    importance : float
        The feature's mean absolute contribution.
    region_shares : array
        The share of rows that take each curve. The rest take the fallback.
    edges : array
        For a number, the edges of the histogram, among which are its deciles. The outer bins also
        count the few rows beyond.
    histogram : array
        The share of rows between each two edges, or in each level of a category.
    missing_share : float
        The share of rows with a missing value.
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

    @property
    def points(self) -> Booleans:
        """Which of a number's bins are at most one float wide, as a special value's is."""
        return np.asarray(self.edges[1:] <= np.nextafter(self.edges[:-1], np.inf))

    @property
    def is_whole(self) -> bool:
        """Whether all the training values were whole numbers, apart from any special ones."""
        points = self.points
        ends = np.append(self.edges[:-1][points], self.edges[1:][points])
        plain = np.setdiff1d(self.edges, ends)
        return self.is_yes_or_no or bool(len(plain) > 1 and (plain % 1 == 0.5).all())

    @property
    def is_yes_or_no(self) -> bool:
        """Whether the training values were 0 and 1. An imported model has the second spelling."""
        return self.edges.tolist() in ([-0.5, 0.5, 1.5], [0, 0.5, 1])

    @property
    def singles(self) -> Booleans:
        """Which of a number's bins can hold only one value."""
        return np.asarray(self.points | (self.is_whole & (np.diff(self.edges) <= 1)))


@dataclass(frozen=True, eq=False)
class ScoreHistogram:
    """How the training rows' scores were spread, in groups of about a tenth of them.

    Attributes
    ----------
    cuts : array
        Where each group after the first begins.
    shares : array
        The share of rows in each group.
    """

    cuts: Floats
    shares: Floats

    def __post_init__(self) -> None:
        for name in ("cuts", "shares"):
            vars(self)[name] = frozen_floats(getattr(self, name), f"the scores' {name}")
        is_sorted = (np.diff(self.cuts) > 0).all()
        if not is_sorted or len(self.shares) != len(self.cuts) + 1 or (self.shares < 0).any():
            raise ModelError(
                "the histogram of scores needs sorted cuts, and a share for each group"
            )

    @classmethod
    def of(cls, scores: Floats, shares: Floats) -> "ScoreHistogram":
        """From each row's score and share. A cut lies between two scores, and so is no row's."""
        values, places = np.unique(np.nan_to_num(scores), return_inverse=True)
        reached = np.cumsum(np.bincount(places, shares))
        below = np.unique(reached.searchsorted(np.arange(1, _SCORE_GROUPS) / _SCORE_GROUPS))
        below = np.unique(below.clip(max=len(values) - 2)) if len(values) > 1 else below[:0]
        cuts = np.unique(values[below] / 2 + values[below + 1] / 2)
        return cls(cuts, _totals(cuts.searchsorted(scores, "right"), shares, len(cuts) + 1))

    def groups(self, scores: Floats) -> NDArray[Any]:
        """The group of each score."""
        return self.cuts.searchsorted(scores, "right")


@dataclass(frozen=True, eq=False)
class Summary:
    """How the training rows were spread.

    Attributes
    ----------
    rows : int
        How many there were, or 0 where that is not known.
    features : tuple of FeatureSummary
        One for each feature.
    background : Background or None
        Their statistics for contributions. Without them, those are estimated from the histograms.
    digest : str or None
        The model that this was measured on. Given to another model, only the histograms count,
        and the rest is estimated from them.
    scores : tuple of ScoreHistogram
        For each output, of the sum of the terms. It is empty where that was not measured.
    """

    rows: int
    features: tuple[FeatureSummary, ...]
    background: Background | None = None
    digest: str | None = None
    scores: tuple[ScoreHistogram, ...] = ()

    def fits(self, schema: Sequence[Feature], terms: ModelTerms) -> bool:
        """Whether it has the shape of that `schema`'s levels and those `terms`' regions."""
        return len(self.features) == len(schema) and all(
            len(summary.region_shares) == len(term.curves)
            and len(summary.histogram)
            == (max(len(summary.edges) - 1, 0) if feature.levels is None else len(feature.levels))
            for summary, feature, term in zip(self.features, schema, terms.features, strict=True)
        )


def summarize_feature(
    feature: Feature, term: FeatureTerms, importance: float, X: Floats, shares: Floats
) -> FeatureSummary:
    """Summarize the coded rows `X`, whose `shares` sum to 1."""
    values = X[:, term.feature]
    edges, histogram = _histogram(feature, values, shares, term.curves[0].special)
    missing = float(shares[np.isnan(values)].sum())
    return FeatureSummary(importance, region_shares(term, X, shares), edges, histogram, missing)


def region_shares(term: FeatureTerms, X: Floats, shares: Floats) -> Floats:
    return _totals(term.regions(X) + 1, shares, len(term.curves) + 1)[1:]


def typical_rows(summary: Summary, schema: Sequence[Feature], most: int) -> tuple[Floats, Floats]:
    """Coded rows that are spread as the histograms are, each feature on its own, and their shares.

    A model of many features gets fewer rows than `most`.
    """
    rows = min(most, max(MOST_CELLS // len(schema), 64))
    random, quantiles = np.random.default_rng(0), (np.arange(rows) + 0.5) / rows
    columns = []
    for feature, spread in zip(schema, summary.features, strict=True):
        reached = np.cumsum([0, *spread.histogram])
        if feature.levels is not None:
            values = np.append(feature.codes, np.inf)[reached[1:].searchsorted(quantiles)]
        elif len(edges := spread.edges):
            values = np.interp(quantiles, reached, edges)
            bins = reached[1:-1].searchsorted(quantiles)
            values = values.round() if spread.is_whole else values
            values = np.where(spread.points[bins], edges[bins], values)
        else:
            values = np.zeros(rows)
        values[quantiles > 1 - spread.missing_share] = np.nan
        columns.append(random.permutation(values))
    return np.array(columns).T, np.full(rows, 1 / rows)


def _histogram(
    feature: Feature, values: Floats, shares: Floats, special: Sequence[float]
) -> tuple[Floats, Floats]:
    if feature.levels is not None:
        totals = _totals(level_places(feature, values), shares, len(feature.levels) + 1)
        return np.empty(0), totals[:-1]
    edges = histogram_edges(values, shares, special)
    if not len(edges):
        return np.empty(0), np.empty(0)
    places = Curve(edges[1:-1], np.arange(len(edges) - 1.0), missing=len(edges) - 1)
    return edges, _totals(places(values), shares, len(edges))[:-1]


def _totals(bins: NDArray[Any], shares: Floats, count: int) -> Floats:
    return np.bincount(bins.astype(np.intp), shares, minlength=count).astype(np.float64)
