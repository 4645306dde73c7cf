"""Reading calm-additive's estimators.

Their curves and rules hold a category's *code*, its position in the frame's categories.
"""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calm_service.data.columns import TableLike
from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.rules import Condition, Interval, Leaf, LevelSet, Rule
from calm_service.definition.schema import Feature
from calm_service.definition.terms import FeatureTerms, ModelTerms
from calm_service.errors import ModelError, quoted
from calm_service.importers.check import Answers, level_positions, objects
from calm_service.importers.surrogate import surrogate_curves
from calm_service.model import Model


@dataclass(frozen=True)
class _Column:
    """A feature and, for each of its levels, the peer's code and the value it expects."""

    feature: Feature
    their_codes: Floats
    their_values: NDArray[np.object_]

    def recoded(self, theirs: Floats) -> Floats:
        if self.feature.levels is None:
            return theirs
        return self.feature.codes[np.searchsorted(self.their_codes, theirs)]

    def condition(self, theirs: Any) -> Condition:
        if self.feature.levels is None:
            return Interval(theirs.lo, theirs.hi, theirs.lo_closed, theirs.hi_closed)
        return LevelSet(self.feature.codes[theirs.contains(self.their_codes)])

    def curve(self, theirs: Any) -> Curve:
        if self.feature.levels is not None:
            order = np.argsort(self.feature.codes)
            return Curve(self.feature.codes[order], theirs(self.their_codes)[order], "levels")
        if isinstance(theirs, Curve):
            return theirs
        if theirs.fn is not None:
            raise ModelError(
                f"cannot import the term {quoted(self.feature.name)}: "
                "its curve is a Python function, which has no exact stored form"
            )
        return Curve(theirs.x, theirs.y, theirs.kind, theirs.other)


class CalmAdditive:
    """A fitted calm-additive estimator, and our model of it."""

    def __init__(self, estimator: Any) -> None:
        # Asking for contributions fills a cache on the estimator.
        self._estimator = estimator = copy.copy(estimator)
        self._columns = [_column(estimator, j) for j in range(estimator.n_features_in_)]
        training = zip(self._columns, estimator._X_fit.T, strict=True)
        coded = np.array([column.recoded(values) for column, values in training]).T

        intercept, link, curves = _their_curves(estimator.model_)
        features = [self._feature_terms(j, theirs) for j, theirs in enumerate(curves)]
        centred = ModelTerms(intercept, link, features).centred(coded)
        terms = replace(
            centred, features=[self._for_new_values(f, coded) for f in centred.features]
        )
        schema = [column.feature for column in self._columns]
        target = estimator.effect_.feature_metadata.target_name
        self.model = Model(
            terms,
            schema,
            classes=(0, 1) if estimator.model_.task == "classification" else None,
            target=None if target == "y" else target,
        ).fitted_on(coded)

    def own_rows(self) -> dict[str, NDArray[Any]]:
        """The training rows."""
        table: dict[str, NDArray[Any]] = {}
        for column, values in zip(self._columns, self._estimator._X_fit.T, strict=True):
            if column.feature.kind == "text":
                levels = objects(column.feature.levels or ())
                table[column.feature.name] = levels[column.recoded(values).astype(np.intp)]
            else:
                table[column.feature.name] = column.recoded(values)
        return table

    def answers(self, X: TableLike, coded: Floats) -> Answers:
        """Ask the estimator about the rows that it accepts, of those that are `coded`."""
        (rows,) = np.nonzero(np.isfinite(coded).all(axis=1))
        if not len(rows):
            raise ValueError("every row has a missing, infinite or unseen value")
        named = {}
        for column, values in zip(self._columns, coded[rows].T, strict=True):
            feature = column.feature
            if feature.levels is not None:
                values = column.their_values[level_positions(feature, values)]
            named[feature.name] = values
        if self._estimator.encoding_ is None:
            table = np.column_stack(list(named.values()))
        else:
            import pandas as pd

            table = pd.DataFrame(named)
        outputs = self._estimator.predict_score(table)
        try:
            return Answers(rows, outputs, self._estimator.contributions(table))
        except ValueError:
            # It has none when one of its surrogate's regions lacks a level.
            return Answers(rows, outputs, None)

    def _feature_terms(self, j: int, theirs: Sequence[Any]) -> FeatureTerms:
        *curves, fallback = map(self._columns[j].curve, theirs)
        if not curves:
            return FeatureTerms.unsplit(j, fallback)
        leaves = [
            Leaf(Rule({k: self._columns[k].condition(c) for k, c in leaf.rule.conditions.items()}))
            for leaf in self._estimator.model_.partitions[j].leaves
        ]
        return FeatureTerms(j, curves, leaves, fallback)

    def _for_new_values(self, terms: FeatureTerms, coded: Floats) -> FeatureTerms:
        """Centred `terms`, with sound answers for the values that the peer never learned."""
        categorical = self._columns[terms.feature].feature.levels is not None
        *curves, fallback = (
            replace(curve, other=terms.average) if categorical else curve
            for curve in (*terms.curves, terms.fallback)
        )
        unclaimed, *counts = np.bincount(terms.regions(coded) + 1, minlength=len(curves) + 1)
        # A fallback that no training row took is the sum of the EBM's "inactive" bins,
        # and far from any real contribution.
        if terms.leaves and not unclaimed:
            fallback = _averaged(curves, np.array(counts) / len(coded))
        return replace(terms, curves=curves, fallback=fallback)


def _column(estimator: Any, j: int) -> _Column:
    """A number becomes a category where the model is defined at its training values only."""
    name, fitted = str(estimator.feature_names_in_[j]), estimator.model_
    encoded = estimator.encoding_.columns.get(j) if estimator.encoding_ else None
    rules = [leaf.rule for partition in fitted.partitions.values() for leaf in partition.leaves]
    in_level_sets = any(hasattr(rule.conditions.get(j), "levels") for rule in rules)
    if in_level_sets or (fitted.surrogate is not None and estimator.effect_._is_cat(j)):
        codes = np.unique(estimator._X_fit[:, j])
    elif encoded is not None:
        codes = np.arange(len(encoded.levels), dtype=np.float64)
    else:
        return _Column(Feature(name), np.empty(0), objects([]))
    values = codes.tolist() if encoded is None else [encoded.levels[int(code)] for code in codes]
    return _Column(Feature(name, tuple(values)), codes, objects(values))


def _their_curves(fitted: Any) -> tuple[float, Any, list[list[Any]]]:
    """The intercept, the link and, for each feature, its regions' curves and then its fallback."""
    if fitted.surrogate is not None:
        intercept, curves = surrogate_curves(fitted)
        return intercept, "identity", curves
    try:
        terms = fitted.terms()
    except (NotImplementedError, AttributeError) as error:
        fitter = type(fitted.curve_fitter).__name__
        raise ModelError(f"cannot import the curve fitter {fitter}: it has no curves()") from error
    curves = [[*f.curves, f.fallback] if f.leaves else [f.fallback] for f in terms.features]
    return terms.intercept, terms.link, curves


def _averaged(curves: Sequence[Curve], shares: Floats) -> Curve:
    x = np.unique(np.concatenate([curve.x for curve in curves]))
    kind = min((curve.kind for curve in curves), key=("linear", "step", "levels").index)
    at = np.concatenate([[-np.inf], x]) if kind == "step" else x
    other, low, high = shares @ [(curve.other, *curve.slopes) for curve in curves]
    return Curve(x, shares @ [curve(at) for curve in curves], kind, other, slopes=(low, high))
