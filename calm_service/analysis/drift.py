"""How far a table's columns are from the training histograms."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from calm_service.analysis.rows import effective_rows, named_columns, pooled_share
from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.histogram import DECILES, holds_a_quantile, quantile_ends
from calm_service.definition.levels import level_places
from calm_service.definition.schema import Feature
from calm_service.definition.summary import FeatureSummary
from calm_service.errors import InputError
from calm_service.scoring.predictor import Predictor

SOME_SHIFT, LARGE_SHIFT = 0.1, 0.25
"""The customary thresholds of the population stability index."""

_MOST_LEVELS = 50
_LARGEST_FLOAT32 = 3.4e38
# A bin with more of the rows than this cannot stand for deciles.
_COARSE_SHARE = 0.16
# An empty group is given this share, so that it has a logarithm.
_LEAST_SHARE = 1e-4
# A histogram ends at the fifth training value from each extreme, so new rows pass it at about
# five for each training set's worth. Twice as many is still chance.
_USUAL_ROWS_BEYOND = 10


@dataclass(frozen=True)
class FeatureDrift:
    """One feature's values in new rows, against its training values.

    Attributes
    ----------
    histogram : ndarray
        The share of the new rows in each bin of the training histogram.
    missing, missing_before : float
        The shares of the new rows, and of the training rows, that lack a value.
    novel : float
        The share of the new rows with an unseen level, or with a number beyond an end of the
        histogram if that is more often passed than chance would have it.
    novel_before : float
        The share of the training rows with a level so rare that it counts as unseen.
    index : float
        The population stability index.
    chance : float
        An index that so many rows seldom exceed by sampling alone.
    is_lower_bound : bool
        Whether one bin of the training histogram spans several deciles, as it may in a file of
        format 1. A move within that bin is not seen.
    """

    histogram: Floats
    missing: float
    missing_before: float
    novel: float
    novel_before: float
    index: float
    chance: float
    is_lower_bound: bool

    @property
    def verdict(self) -> str:
        """What the index amounts to. It is empty for a stable feature."""
        return verdict(self.index, self.chance, self.is_lower_bound)


@dataclass(frozen=True)
class Drift:
    """The drift in a table of `rows`, for each feature whose training histogram is kept."""

    rows: int
    features: dict[str, FeatureDrift]

    @property
    def is_in_sample(self) -> bool:
        """Whether the rows are spread so exactly as the training rows that they must be those."""
        return bool(self.features) and all(each.index < 1e-9 for each in self.features.values())


def measure_drift(predictor: Predictor, X: TableLike, weights: Floats | None = None) -> Drift:
    """Compare each feature of `X`, its rows counting by their `weights`, with the training rows."""
    coded = encode(named_columns(predictor, X), predictor.definition.schema)
    if not len(coded):
        raise InputError("there are no rows to report on")
    return drift_of_coded(predictor, coded, np.ones(len(coded)) if weights is None else weights)


def drift_of_coded(predictor: Predictor, coded: Floats, weights: Floats) -> Drift:
    """The same for rows that are coded already."""
    schema, summary = predictor.definition.schema, predictor.summary
    if summary is None:
        return Drift(len(coded), {})
    usual_beyond = _USUAL_ROWS_BEYOND / summary.rows if summary.rows else 0.0
    shares, rows = weights / weights.sum(), effective_rows(weights)
    features, terms = {}, predictor.definition.terms[0].features
    for feature, kept, term, values in zip(schema, summary.features, terms, coded.T, strict=True):
        if not kept.histogram.any() and not math.isclose(kept.missing_share, 1):
            continue
        if feature.levels is None:
            found = _number_shares(kept, values, shares, usual_beyond, term.curves[0].special)
        else:
            found = _level_shares(feature, kept, values, shares)
        before = np.append(found.before, kept.missing_share)
        features[feature.name] = FeatureDrift(
            found.histogram,
            found.missing,
            kept.missing_share,
            found.novel,
            found.novel_before,
            *stability_index(before, np.append(found.after, found.missing), rows, summary.rows),
            found.is_coarse,
        )
    return Drift(len(coded), features)


def stability_index(
    before: Floats, after: Floats, rows: float, trained: int
) -> tuple[float, float]:
    """The index between two sets of shares, and one that so many `rows` seldom exceed by chance.

    `trained` is the number of rows that `before` is of, or 0 where that is not known.
    """
    before, after = np.maximum([before, after], _LEAST_SHARE)
    # Without drift, the index times the rows is about chi-squared. The rest leaves room for
    # its tail, which is longer where a group is empty.
    chance = min(6 * len(before), 2.5 * len(before) + 42) / rows
    chance += 2 * len(before) / trained if trained else 0
    return float((after - before) @ np.log(after / before)), chance


def verdict(index: float, chance: float, is_lower_bound: bool = False) -> str:
    """What an index amounts to. It is empty for a stable one."""
    if index < SOME_SHIFT:
        return "cannot tell" if is_lower_bound else ""
    if index < chance:
        return "too few rows to tell"
    if index < LARGE_SHIFT:
        return "some shift or more" if is_lower_bound else "some shift"
    return "large shift"


class _Shares(NamedTuple):
    """The groups' shares of the training rows and of the new ones, and some of `FeatureDrift`."""

    before: Floats
    after: Floats
    histogram: Floats
    missing: float
    novel: float
    novel_before: float = 0.0
    is_coarse: bool = False


def _level_shares(
    feature: Feature, summary: FeatureSummary, values: Floats, shares: Floats
) -> _Shares:
    """Each of the commonest levels is a group. So are the others together, and the unseen."""
    trained, pooled = summary.histogram, pooled_share(feature, summary)
    places = level_places(feature, values) + np.isnan(values)
    found = np.bincount(places, shares, len(trained) + 2).astype(np.float64)
    histogram, (unseen, missing) = found[:-2], found[-2:].tolist()
    groups = np.minimum(np.argsort(np.argsort(-trained, kind="stable")), _MOST_LEVELS)
    before = np.append(np.bincount(groups, trained), pooled)
    after = np.append(np.bincount(groups, histogram), unseen)
    return _Shares(before, after, histogram, missing, unseen, pooled)


def _number_shares(
    summary: FeatureSummary, values: Floats, shares: Floats, usual: float, special: Sequence[float]
) -> _Shares:
    """The groups are the training deciles, each with its upper end. A `special` value is a group by
    itself, and so is one that most rows have, which would else hide every move below it.

    An outer bin takes the share `usual` from beyond its end, as it did in training.
    """
    edges, trained = summary.edges, summary.histogram
    missing = float(shares[np.isnan(values)].sum())
    if not len(edges):
        return _Shares(np.zeros(1), np.array([1 - missing]), np.empty(0), missing, 1 - missing)
    for point in edges[:-1][summary.points & (trained >= _LEAST_SHARE)].tolist():
        if abs(point) < _LARGEST_FLOAT32 and (rounded := float(np.float32(point))) != point:
            values = np.where(values == rounded, point, values)
    places = edges[1:-1].searchsorted(values, "right") + np.isnan(values)
    histogram = np.bincount(places, shares, len(edges))[:-1].astype(np.float64)
    known = trained / (trained.sum() or 1.0)
    codes = np.array(special)[:, None]
    is_special = ((edges[:-1] <= codes) & (codes < edges[1:])).any(axis=0)
    is_apart = summary.singles & (is_special | (known >= 0.5))
    # The outer groups are open, unless one is a single value or ends with a decile.
    is_closed = is_apart[0], is_apart[-1] or (summary.singles & holds_a_quantile(known))[-1]
    is_last = is_apart | np.append(is_apart[1:], True)
    is_last[quantile_ends(trained, DECILES)] = True
    groups = np.cumsum(is_last) - is_last
    after, beyond, novel = np.bincount(groups, histogram), np.zeros(2), 0.0
    for end, outside in ((0, values < edges[0]), (-1, values > edges[-1])):
        if (share := float(shares[outside].sum())) > usual:
            novel += share
            histogram[end] -= share - usual
            beyond[end] = (share - usual) * is_closed[end]
            after[end] -= beyond[end]
    is_coarse = bool((known[~summary.singles] > _COARSE_SHARE).any())
    before = np.append(np.bincount(groups, trained), [0, 0]).astype(np.float64)
    return _Shares(before, np.append(after, beyond), histogram, missing, novel, 0.0, is_coarse)
