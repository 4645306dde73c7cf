"""How closely imported models match their originals."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.measure import Figure, report
from benchmarks.peers import cached_peer
from benchmarks.tables import NAMES, load_table
from calm_service.importers import import_model
from calm_service.model.rules import Interval
from calm_service.scoring.model import Model

TITLE = "Imported models"
METHOD = (
    "calm-additive's default and a plain EBM are fitted on the first fold of each table and "
    "imported. The figure is the largest difference from the original in any raw score or "
    "contribution, relative to the largest score, on all of the table's rows and on rows with a "
    "value at each cut or threshold and one float either side of it."
)


def rows_at_cuts(model: Model, X: pd.DataFrame) -> pd.DataFrame:
    """Rows of `X`, each with one number moved to a cut or a threshold, or a float beside it."""
    features = model.terms().features
    cuts = [[x for curve in terms.curves for x in curve.x] for terms in features]
    for leaf in (leaf for terms in features for leaf in terms.leaves):
        for j, condition in leaf.rule.conditions.items():
            if isinstance(condition, Interval):
                cuts[j] += filter(np.isfinite, (condition.lo, condition.hi))
    parts = []
    for j, feature in enumerate(model.schema):
        if feature.levels is None and cuts[j]:
            at = np.unique(cuts[j])
            values = np.concatenate([np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)])
            parts.append(X.sample(len(values), replace=True, random_state=j))
            parts[-1][X.columns[j]] = values
    return pd.concat(parts, ignore_index=True)


def largest_difference(fitted: Any, model: Model, X: Any) -> float:
    """In a raw score or a contribution, relative to the largest score."""
    if hasattr(fitted, "eval_terms"):
        terms = fitted.eval_terms(X)
        scores = getattr(fitted, "decision_function", fitted.predict)(X)
    else:
        fitted = copy.copy(fitted)
        terms = fitted.contributions(X)
        logit = model.link == "logit"
        scores = fitted.baseline_ + terms.sum(axis=1) if logit else fitted.predict_score(X)
    ours = model.score_batch(X, contributions=True)
    differences = np.abs(np.column_stack([ours.score - scores, ours.contributions - terms]))
    return float(differences.max() / np.abs(scores).max())


def measure() -> Iterable[Figure]:
    for name in NAMES:
        for kind, peer in (("calm", "calm-additive"), ("ebm", "interpret")):
            X = load_table(name, complete=kind == "calm").X
            fitted = cached_peer(name, kind).estimator
            model = import_model(fitted)
            rows = pd.concat([X, rows_at_cuts(model, X)], ignore_index=True)
            # Where a level is new to a rule, calm-additive has no sound answer to compare with.
            rows = rows[model.score_batch(rows).flags == 0] if kind == "calm" else rows
            difference = largest_difference(fitted, model, rows)
            yield Figure(name, f"{len(rows):,} rows", peer, difference, 1e-9, at_most=True, unit="")


if __name__ == "__main__":
    report(__name__)
