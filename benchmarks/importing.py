"""How closely imported models match their originals, and how much faster they score."""

import copy
import pickle
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.measure import Figure, paired, report
from benchmarks.peers import CACHE, cached_peer
from benchmarks.tables import NAMES, load_table
from calm_service.definition.rules import Interval
from calm_service.importers import import_model
from calm_service.model import Model

TITLE = "Imported models"
METHOD = (
    "calm-additive's default and a plain EBM are fitted on the first fold of each table, and "
    "interpret's default EBM, with its pairs, on up to 3,000 rows with two bags. A difference is "
    "the largest from the original in any raw score or term, relative to the largest score, on "
    "all of the table's rows and on rows with a value at each cut or threshold and one float "
    "either side of it. An EBM also gets missing values and unseen levels. A speed is that of "
    "`predict` over interpret's, on one thread, for the same pandas frame of 100,000 rows, and for "
    "one row in each side's fastest form: a frame, an array or, for us, an Arrow batch."
)
DEFAULT_EBM_TABLES = ("airfoil", "phoneme", "churn", "bike", "adult")
_REPEATS = 100


def default_ebm(name: str) -> Any:
    """interpret's default EBM, with its pairs, on a sample and two bags. It is cached."""
    from interpret import glassbox

    path = CACHE / f"{name}-pairs.pickle"
    if not path.exists():
        table = load_table(name)
        rows = np.random.default_rng(0).permutation(len(table.X))[:3000]
        role = "Classifier" if table.task == "classification" else "Regressor"
        ebm = getattr(glassbox, f"ExplainableBoosting{role}")(outer_bags=2, n_jobs=1)
        CACHE.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(ebm.fit(table.X.iloc[rows], table.y[rows])))
    return pickle.loads(path.read_bytes())


def rows_at_cuts(model: Model, X: pd.DataFrame) -> pd.DataFrame:
    """Rows of `X`, each with one number moved to a cut or a threshold, or a float beside it."""
    features = model.terms(0).features
    cuts = [[x for curve in terms.curves for x in curve.x] for terms in features]
    for leaf in (leaf for terms in features for leaf in terms.leaves):
        for j, condition in leaf.rule.conditions.items():
            if isinstance(condition, Interval):
                cuts[j] += filter(np.isfinite, (condition.lo, condition.hi))
    for pair in model.terms(0).pairs:
        for j, axis in zip(pair.features, pair.axes, strict=True):
            cuts[j] += axis.x.tolist()
    parts = []
    for j, feature in enumerate(model.schema):
        if feature.levels is None and cuts[j]:
            at = np.unique(cuts[j])
            values = np.concatenate([np.nextafter(at, -np.inf), at, np.nextafter(at, np.inf)])
            parts.append(X.sample(len(values), replace=True, random_state=j))
            parts[-1][X.columns[j]] = values
    return pd.concat(parts, ignore_index=True)


def rows_with_gaps(X: pd.DataFrame) -> pd.DataFrame:
    """Rows of `X` in which a fifth of the cells are missing, and a tenth of the levels unseen."""
    rows = X.sample(2000, replace=True, random_state=0, ignore_index=True)
    draws = np.random.default_rng(0).random(rows.shape).T
    for name, draw in zip(X.columns, draws, strict=True):
        if not pd.api.types.is_numeric_dtype(rows[name]):
            column = rows[name].astype("category")
            stranger = -77 if pd.api.types.is_numeric_dtype(column.cat.categories) else "stranger"
            rows[name] = column.cat.add_categories([stranger]).mask(draw > 0.9, stranger)
        rows[name] = rows[name].mask(draw < 0.2)
    return rows


def largest_difference(fitted: Any, model: Model, X: Any) -> float:
    """In a raw score or a term, relative to the largest score."""
    if hasattr(fitted, "eval_terms"):
        terms = fitted.eval_terms(X)
        scores = getattr(fitted, "decision_function", fitted.predict)(X)
        scores = np.log(scores) if model.link == "log" else scores
    else:
        fitted = copy.copy(fitted)
        terms = fitted.contributions(X)
        logit = model.link == "logit"
        scores = fitted.baseline_ + terms.sum(axis=1) if logit else fitted.predict_score(X)
    ours = model.score_batch(X, term_values=True)
    gaps = np.abs(ours.score - scores).max(), np.abs(ours.term_values - terms).max()
    return float(np.max(gaps) / np.abs(scores).max())


def default_ebm_figures(name: str) -> Iterable[Figure]:
    ebm, X = default_ebm(name), load_table(name).X
    model = import_model(ebm)
    model.predictor.kernel = model.predictor.kernel.on(None, 1)
    title = f"{name}, {len(model.terms().pairs)} pairs"
    tables = X, rows_at_cuts(model, X), rows_with_gaps(X)
    difference = max(largest_difference(ebm, model, rows) for rows in tables)
    checked = f"{sum(map(len, tables)):,} rows"
    yield Figure(title, checked, "interpret", difference, 1e-9, at_most=True, unit="")

    batch = X.sample(100_000, replace=True, random_state=0, ignore_index=True)
    ours, theirs = paired(lambda: model.predict(batch), lambda: ebm.predict(batch), 5)
    rates = (f"{len(batch) / seconds:,.0f} rows/s" for seconds in (ours, theirs))
    yield Figure(f"{title}, a batch", *rates, theirs / ours, 10)

    row = X[:1]
    # interpret takes no Arrow batch.
    forms = [(row, row), (row.to_numpy(),) * 2, (pa.record_batch(row), row)]
    times = [paired(partial(repeated, model, a), partial(repeated, ebm, b), 5) for a, b in forms]
    ours, theirs = np.min(times, axis=0) / _REPEATS
    yield Figure(
        f"{title}, one row", f"{ours * 1e6:.1f} µs", f"{theirs * 1e6:.0f} µs", theirs / ours, 50
    )


def repeated(model: Any, row: Any) -> None:
    for _ in range(_REPEATS):
        model.predict(row)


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
    for name in DEFAULT_EBM_TABLES:
        yield from default_ebm_figures(name)


if __name__ == "__main__":
    report(__name__)
