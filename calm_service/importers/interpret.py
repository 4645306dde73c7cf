"""Reading interpret's explainable boosting machines.

A term's scores are indexed by bin: the first is for a missing value, the last for an unseen one.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.errors import ModelError, quoted
from calm_service.importers.check import Answers, level_positions, objects
from calm_service.model.arrays import Floats
from calm_service.model.curve import Curve
from calm_service.model.schema import Feature, Level
from calm_service.model.summary import FeatureSummary, Summary
from calm_service.model.terms import FeatureTerms, ModelTerms
from calm_service.scoring.model import Model
from calm_service.tables.columns import TableLike

# A level that no model has, whether its levels are numbers or text.
_UNSEEN = "-1.2345678e+123"


class Ebm:
    """A fitted EBM, and our model of it."""

    def __init__(self, ebm: Any) -> None:
        _refuse_what_is_not_additive(ebm)
        self._ebm = ebm
        # An unused category has no levels left, so every value of it would be reported as unseen.
        kinds = enumerate(ebm.feature_types_in_)
        self._columns = [c for c, kind in kinds if kind == "continuous" or _terms_of(ebm, c)]
        schema = [_feature(ebm, column) for column in self._columns]
        read = [_read(ebm, c, j, schema[j]) for j, c in enumerate(self._columns)]
        rows = round(float(np.sum(ebm.bin_weights_[0]))) if ebm.bin_weights_ else 0
        self.model = Model(
            ModelTerms(np.ravel(ebm.intercept_)[0], ebm.link_, [terms for terms, _ in read]),
            schema,
            classes=ebm.classes_ if ebm.link_ == "logit" else None,
            summary=Summary(rows, tuple(summary for _, summary in read)),
        )

    def own_rows(self) -> dict[str, NDArray[Any]]:
        """Every level, every cut and the float below it, ±infinity, missing and unseen values."""
        columns: list[NDArray[Any]] = []
        for column in self._columns:
            bins = _bins(self._ebm, column)
            if isinstance(bins, dict):
                columns.append(objects([*map(str, bins), None, _UNSEEN]))
            else:
                beyond = [0.0, np.nan, -np.inf, np.inf]
                columns.append(np.concatenate([bins, np.nextafter(bins, -np.inf), beyond]))
        rows = max(map(len, columns))
        names = self.model.feature_names
        return {name: np.resize(c, rows) for name, c in zip(names, columns, strict=True)}

    def answers(self, X: TableLike, coded: Floats) -> Answers:
        ebm, names = self._ebm, list(self.model.feature_names)
        # Where interpret can read the user's own table it does, so that the check also covers
        # how each side spells and matches levels.
        if hasattr(X, "iloc") and set(names) <= set(X.columns):
            table = X[names].reindex(columns=ebm.feature_names_in_)
        else:
            table = np.full((len(coded), len(ebm.feature_names_in_)), None)
            for j, column in enumerate(self._columns):
                table[:, column] = (
                    X[:, j] if type(X) is np.ndarray else self._spelled(j, coded[:, j])
                )
        by_term = ebm.eval_terms(table)
        contributions = [by_term[:, _terms_of(ebm, c)].sum(axis=1) for c in self._columns]
        outputs = ebm.predict_proba(table)[:, 1] if ebm.link_ == "logit" else ebm.predict(table)
        return Answers(np.arange(len(coded)), outputs, np.column_stack(contributions))

    def _spelled(self, j: int, coded: Floats) -> NDArray[np.object_]:
        bins = _bins(self._ebm, self._columns[j])
        if not isinstance(bins, dict):
            return coded.astype(object)
        spelled = objects([*map(str, bins), _UNSEEN])[level_positions(self.model.schema[j], coded)]
        spelled[np.isnan(coded)] = None
        return spelled


def _refuse_what_is_not_additive(ebm: Any) -> None:
    classes = getattr(ebm, "classes_", None)
    if classes is not None and len(classes) != 2:
        raise ModelError(f"cannot import a classifier of {len(classes)} classes: it must have two")
    if ebm.link_ != ("identity" if classes is None else "logit"):
        raise ModelError(f"cannot import the link {quoted(ebm.link_)}: only identity and logit")
    terms = zip(ebm.term_names_, ebm.term_features_, strict=True)
    if pairs := [name for name, features in terms if len(features) > 1]:
        more = f" and {len(pairs) - 1} more" if len(pairs) > 1 else ""
        raise ModelError(
            f"cannot import the pair term {quoted(pairs[0])}{more}: fit with interactions=0"
        )


def _terms_of(ebm: Any, column: int) -> list[int]:
    """An excluded feature has no term."""
    return [t for t, (only,) in enumerate(ebm.term_features_) if only == column]


def _bins(ebm: Any, column: int) -> Any:
    """A number's cuts, or each level's bin."""
    return ebm.bins_[column][0] if _terms_of(ebm, column) else np.empty(0)


def _feature(ebm: Any, column: int) -> Feature:
    bins = _bins(ebm, column)
    name = str(ebm.feature_names_in_[column])
    return Feature(name, _levels(map(str, bins)) if isinstance(bins, dict) else None)


def _levels(spellings: Iterable[str]) -> tuple[Level, ...]:
    """The values behind interpret's levels, which it keeps as text.

    Version 0.6 writes 1.0 and True as "1.0" and "True", and 0.7 writes both as "1".
    What no number is written as, such as "007", was text.
    """
    texts = tuple(spellings)
    if texts and set(texts) <= {"False", "True"}:
        return tuple(text == "True" for text in texts)
    try:
        numbers = tuple(map(float, texts))
    except ValueError:
        return texts
    written_so = all(
        math.isfinite(number) and text in (repr(number), str(int(number)))
        for text, number in zip(texts, numbers, strict=True)
    )
    return numbers if written_so and len(set(numbers)) == len(numbers) else texts


def _read(ebm: Any, column: int, j: int, feature: Feature) -> tuple[FeatureTerms, FeatureSummary]:
    bins, terms = _bins(ebm, column), _terms_of(ebm, column)
    size = max(bins.values(), default=0) + 2 if isinstance(bins, dict) else len(bins) + 3
    scores = sum((ebm.term_scores_[t] for t in terms), np.zeros(size))
    # A private EBM's weights are noisy, and can be negative.
    weights = np.maximum(ebm.bin_weights_[terms[0]], 0) if terms else np.zeros(size)
    shares = weights / (weights.sum() or 1)
    deviations = ebm.standard_deviations_ if len(terms) == 1 else None
    spread = deviations[terms[0]] if deviations is not None else None

    if isinstance(bins, dict):
        indexes = np.array(list(bins.values()), dtype=np.intp)
        order = np.argsort(feature.codes)
        x, taken = feature.codes[order], indexes[order]
        # Levels that the user grouped share a bin.
        edges, histogram = np.empty(0), shares[indexes] / np.bincount(indexes)[indexes]
    else:
        x, taken = bins, np.arange(1, size - 1)
        edges, histogram = _histogram(ebm, column, shares)
    curve = Curve(
        x,
        scores[taken],
        "levels" if isinstance(bins, dict) else "step",
        other=scores[-1],
        spread=None if spread is None else spread[taken],
        missing=scores[0] if weights[0] or not terms else None,
    )
    importance = float(np.abs(scores - scores @ shares) @ shares)
    summary = FeatureSummary(importance, np.ones(1), edges, histogram, float(shares[0]))
    # A missing bin that held no row was not learned. As the average, it still scores the same.
    return FeatureTerms.unsplit(j, curve, average=scores[0]), summary


def _histogram(ebm: Any, column: int, shares: Floats) -> tuple[Floats, Floats]:
    """The EBM's own histogram of a number or, where it keeps none, the weights of its bins."""
    edges = getattr(ebm, "histogram_edges_", None)
    if edges is not None and edges[column] is not None and hasattr(ebm, "histogram_weights_"):
        weights = ebm.histogram_weights_[column]
        edges, shares = edges[column], weights / weights.sum()
    else:
        cuts, (low, high) = _bins(ebm, column), ebm.feature_bounds_[column]
        edges = np.array([min([low, *cuts]), *cuts, max([high, *cuts])])
    # Infinite or no training values leave nothing to draw.
    return (edges, shares[1:-1]) if np.isfinite(edges).all() else (np.empty(0), np.empty(0))
