"""Reading interpret's explainable boosting machines."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.data.coding import encode
from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.background import (
    Background,
    FeatureStatistics,
    OutputStatistics,
    PairStatistics,
)
from calm_service.definition.curve import Curve
from calm_service.definition.provenance import Provenance
from calm_service.definition.schema import Feature
from calm_service.definition.summary import FeatureSummary, Summary
from calm_service.definition.terms import FeatureTerms, ModelTerms, PairTerm
from calm_service.errors import ModelError, quoted
from calm_service.importers.check import Answers, level_positions, objects
from calm_service.importers.ebm_terms import (
    EbmTerm,
    axis_of,
    bins_of,
    feature_of,
    is_used,
    places_of,
)
from calm_service.importers.ebm_training import fit_settings, row_count, shows_init_score
from calm_service.model import Model

_LINKS: dict[str, Any] = {
    "identity": "identity",
    "log": "log",
    "logit": "logit",
    "mlogit": "softmax",
}
# A level that no model has, whether its levels are numbers or text.
_UNSEEN = "-1.2345678e+123"
# Drift is measured over the deciles, so they are among these.
_QUANTILES = np.r_[0.005, np.arange(1, 30) / 30, 0.995]


class Ebm:
    """A fitted EBM, and our model of it.

    Parameters
    ----------
    ebm : estimator
        It is read, and never changed.
    offset, exposure : str or None
        The inputs that make up its `init_score`, which is `offset + log(exposure)`.
    """

    def __init__(self, ebm: Any, offset: str | None, exposure: str | None) -> None:
        _refuse_what_cannot_be_held(ebm, has_init_score=bool(offset or exposure))
        self._ebm, self._offset, self._exposure = ebm, offset, exposure
        # An unused category has no levels left, so every value of it would be reported as unseen.
        kinds = enumerate(ebm.feature_types_in_)
        self._columns = [c for c, kind in kinds if kind == "continuous" or is_used(ebm, c)]
        pairs = dict.fromkeys(tuple(sorted(f)) for f in ebm.term_features_ if len(f) == 2)
        # In the order of our own terms: one for each feature, then the pairs.
        self._terms = {
            columns: EbmTerm.of(ebm, columns) for columns in [*zip(self._columns), *pairs]
        }
        self._features = {column: self._feature(column) for column in self._columns}
        terms, statistics = zip(*map(self._output, range(np.size(ebm.intercept_))), strict=True)
        summaries = tuple(map(self._summary, self._columns))
        self.model = Model(
            terms,
            self._features.values(),
            classes=getattr(ebm, "classes_", None),
            summary=Summary(row_count(ebm), summaries, Background(statistics)),
            offset=offset,
            exposure=exposure,
            provenance=Provenance(settings=fit_settings(ebm), rows=row_count(ebm)),
        )

    def own_rows(self) -> dict[str, NDArray[Any]]:
        """Every level, every cut and the float below it, ±infinity, missing and unseen values."""
        columns: dict[str, NDArray[Any]] = {}
        for column, feature in self._features.items():
            bins = bins_of(self._ebm, column)
            if isinstance(bins, dict):
                columns[feature.name] = objects([*map(str, bins), None, _UNSEEN])
            else:
                cuts = np.union1d(bins, bins_of(self._ebm, column, 2))
                beyond = [0.0, np.nan, -np.inf, np.inf]
                columns[feature.name] = np.concatenate([cuts, np.nextafter(cuts, -np.inf), beyond])
        for name in filter(None, (self._offset, self._exposure)):
            columns[name] = np.array([0.5, 1.0, 2.0])
        # Each column is shuffled on its own, so that the rows spread over a pair's cells.
        rows, shuffler = max(map(len, columns.values())), np.random.default_rng(0)
        return {name: shuffler.permutation(np.resize(c, rows)) for name, c in columns.items()}

    def answers(self, X: TableLike, coded: Floats) -> Answers:
        """Ask the EBM about the table `X`, whose features our model reads as `coded`."""
        ebm, names = self._ebm, list(self.model.feature_names)
        # Where interpret can read the user's own table it does, so that the check also covers
        # how each side spells and matches levels.
        if hasattr(X, "iloc") and set(names) <= set(X.columns):
            table = X[names].reindex(columns=ebm.feature_names_in_)
        else:
            table = np.full((len(coded), len(ebm.feature_names_in_)), None)
            for j, column in enumerate(self._columns):
                is_array = type(X) is np.ndarray
                table[:, column] = X[:, j] if is_array else self._spelled(column, coded[:, j])
        by_term = ebm.eval_terms(table)
        term_values = [by_term[:, places_of(ebm, columns)].sum(axis=1) for columns in self._terms]
        predict = ebm.predict if self.model.classes is None else ebm.predict_proba
        outputs = predict(table, init_score=self._init_score(X))
        if self.model.link == "logit":
            outputs = outputs[:, 1]
        return Answers(np.arange(len(coded)), outputs, np.stack(term_values, axis=1))

    def _init_score(self, X: TableLike) -> Floats | None:
        if not (self._offset or self._exposure):
            return None
        inputs = dict(zip(self.model.input_names, encode(X, self.model.inputs).T, strict=True))
        offset, exposure = inputs.get(self._offset or "", 0), inputs.get(self._exposure or "", 1)
        return np.asarray(offset + np.log(exposure))

    def _spelled(self, column: int, coded: Floats) -> NDArray[np.object_]:
        bins = bins_of(self._ebm, column)
        if not isinstance(bins, dict):
            return coded.astype(object)
        positions = level_positions(self._features[column], coded)
        spelled = objects([*map(str, bins), _UNSEEN])[positions]
        spelled[np.isnan(coded)] = None
        return spelled

    def _feature(self, column: int) -> Feature:
        feature = feature_of(self._ebm, column)
        # To an EBM, "" and "NA" are text like any other, and do not take its missing bin.
        if feature.kind == "text" and self._shares(column)[1][0]:
            return replace(feature, verbatim=True)
        return feature

    def _shares(self, column: int) -> tuple[int, Floats]:
        """How many sides the finest term on a column has, and the share of rows in its bins."""
        for columns, term in self._terms.items():
            if column in columns and term.shares.any():
                others = tuple(side for side, c in enumerate(columns) if c != column)
                return len(columns), term.shares.sum(axis=others)
        return 1, self._terms[column,].shares

    def _output(self, output: int) -> tuple[ModelTerms, OutputStatistics]:
        """One output's terms, and their statistics over the training rows."""
        features, pairs, feature_statistics, pair_statistics = [], [], [], []
        for columns, term in self._terms.items():
            scores = term.scores[..., output]
            axes = [axis_of(self._ebm, c, self._features[c], len(columns)) for c in columns]
            indexes = [self._columns.index(column) for column in columns]
            if len(columns) == 2:
                pairs.append(PairTerm((indexes[0], indexes[1]), (axes[0], axes[1]), scores))
                pair_statistics.append(PairStatistics.of(pairs[-1], term.shares))
                continue
            bins = axes[0].y.astype(np.intp)
            # A missing bin that held no row was not learned. As the average, it scores the same.
            is_learned = self._shares(columns[0])[1][0] or not is_used(self._ebm, columns[0])
            curve = Curve(
                axes[0].x,
                scores[bins],
                axes[0].kind,
                other=scores[-1],
                spread=None if term.spread is None else term.spread[bins, output],
                missing=scores[0] if is_learned else None,
            )
            features.append(FeatureTerms.unsplit(indexes[0], curve, average=scores[0]))
            feature_statistics.append(FeatureStatistics(float(scores @ term.shares)))
        intercept, link = np.ravel(self._ebm.intercept_)[output], _LINKS[self._ebm.link_]
        return (
            ModelTerms(intercept, link, features, tuple(pairs)),
            OutputStatistics(tuple(feature_statistics), tuple(pair_statistics)),
        )

    def _summary(self, column: int) -> FeatureSummary:
        term, (sides, shares) = self._terms[column,], self._shares(column)
        bins = bins_of(self._ebm, column, sides)
        if isinstance(bins, dict):
            indexes = np.array(
                [bins.get(level, len(shares) - 1) for level in bins_of(self._ebm, column)], np.intp
            )
            # Levels that the user grouped share a bin.
            edges, histogram = np.empty(0), shares[indexes] / np.bincount(indexes)[indexes]
        else:
            edges, histogram = _histogram(bins, shares)
            if len(bins) == 1 and self._ebm.feature_bounds_[column].tolist() == [0, 1]:
                edges = np.array([0, *bins, 1])  # It may have been a boolean.
        importance = np.mean(term.shares @ np.abs(term.scores - term.shares @ term.scores))
        return FeatureSummary(float(importance), np.ones(1), edges, histogram, float(shares[0]))


def _refuse_what_cannot_be_held(ebm: Any, *, has_init_score: bool) -> None:
    if ebm.link_ == "monoclassification":
        raise ModelError("cannot import a classifier of one class")
    if ebm.link_ not in _LINKS:
        raise ModelError(f"cannot import the link {quoted(ebm.link_)}: only {', '.join(_LINKS)}")
    for name, features in zip(ebm.term_names_, ebm.term_features_, strict=True):
        if len(features) > 2 or len(set(features)) < len(features):
            raise ModelError(
                f"cannot import the term {quoted(name)}: a term has one feature, or two that differ"
            )
    if shows_init_score(ebm) and not has_init_score:
        raise ModelError(
            "this EBM's intercept is outside its targets' range, so its fit diverged or had an "
            "init_score: name that column as the offset or, if it was the log of a column, name "
            "that one as the exposure"
        )


def _histogram(cuts: Floats, shares: Floats) -> tuple[Floats, Floats]:
    """The shares between a term's `cuts`, which are quantiles, joined into a few dozen bins.

    The EBM's own histogram ends at single rows' values, and one outlier empties most of its bins.
    """
    if not len(cuts):
        return np.empty(0), np.empty(0)
    widths = np.diff(cuts)[[0, -1]] if len(cuts) > 1 else (1.0, 1.0)
    edges = np.array([cuts[0] - widths[0], *cuts, cuts[-1] + widths[1]])
    reached = np.cumsum([0, *shares[1:-1]])
    kept = np.arange(len(edges))
    if len(edges) > 2 * len(_QUANTILES):
        kept = np.unique([0, *reached.searchsorted(_QUANTILES * reached[-1]), kept[-1]])
    if not np.isfinite(edges).all():
        return np.empty(0), np.empty(0)
    return edges[kept], np.diff(reached[kept])
