"""The last steps of a fit whose loss leaves the scores' level open or unbalanced."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats
from calm_service.definition.curve import Curve
from calm_service.definition.terms import ModelTerms
from calm_service.engine.data.training import TrainingData

# The classes' intercepts are corrected until each class's total is right to this share.
_TOLERANCE = 1e-6
_MOST_STEPS = 30


def balanced(outputs: Sequence[ModelTerms], data: TrainingData) -> tuple[ModelTerms, ...]:
    """`outputs` with intercepts under which the training rows' predictions add up to the target.

    Under a log link the curves were centred by exposure, and are centred again over the rows.
    """
    link, weights = outputs[0].link, data.row_weights
    if link == "softmax":
        scores = np.column_stack([terms.intercept + sum(_values(terms, data)) for terms in outputs])
        shifts = _class_shifts(scores, data.y.astype(np.intp), weights)
        intercepts = np.array([terms.intercept for terms in outputs]) + shifts
        intercepts -= intercepts.mean()
        return tuple(replace(t, intercept=i) for t, i in zip(outputs, intercepts, strict=True))
    if link != "log":
        return tuple(outputs)
    (terms,), scores, features = outputs, np.zeros(len(weights)), []
    for own, values in zip(terms.features, _values(terms, data), strict=True):
        mean = float(values @ weights / weights.sum())
        features.append(replace(own.shifted(-mean), average=0.0))
        scores += values - mean
    assert data.target is not None
    if (offsets := data.target.offsets) is not None:
        scores += offsets
    top = float(scores.max())
    intercept = math.log(weights @ data.y) - math.log(weights @ np.exp(scores - top)) - top
    return (ModelTerms(intercept, "log", features),)


def _values(terms: ModelTerms, data: TrainingData) -> Iterator[Floats]:
    return (own.value(data.X) for own in terms.features)


def _class_shifts(scores: Floats, labels: NDArray[np.intp], weights: Floats) -> Floats:
    """What to add to each class's scores, by Newton's method on the log loss."""
    count = scores.shape[1]
    totals, shifts = np.bincount(labels, weights, count), np.zeros(count)
    # A class whose rows all have weight 0 would want minus infinity, and is left as it is.
    seen = np.flatnonzero(totals)
    for _ in range(_MOST_STEPS):
        shifted = scores + shifts
        chances = np.exp(shifted - shifted.max(axis=1, keepdims=True))[:, seen]
        chances /= chances.sum(axis=1, keepdims=True)
        expected = weights @ chances
        if np.allclose(expected, totals[seen], rtol=_TOLERANCE, atol=0):
            break
        hessian = np.diag(expected * (1 + _TOLERANCE)) - (chances.T * weights) @ chances
        step = np.linalg.solve(hessian, totals[seen] - expected)
        shifts[seen] += step / max(np.abs(step).max(), 1)
    return shifts


def centred_over_classes(curves: Sequence[Curve]) -> list[Curve]:
    """The classes' `curves` of one feature and region, less their mean.

    That changes no probability, and lets one class's curve be compared with another's.
    """
    if curves[0].kind == "step":
        x = np.unique(np.concatenate([curve.x for curve in curves]))
        curves = [_cut_at(curve, x) for curve in curves]
    count, y = len(curves), np.mean([curve.y for curve in curves], axis=0)
    other = math.fsum(curve.other for curve in curves) / count
    missing = math.fsum(curve.missing or 0.0 for curve in curves) / count
    variance = sum(curve.spread**2 for curve in curves if curve.spread is not None) / count**2

    def centred(curve: Curve) -> Curve:
        own = curve.spread
        return replace(
            curve,
            y=curve.y - y,
            other=curve.other - other,
            missing=None if curve.missing is None else curve.missing - missing,
            spread=None if own is None else np.sqrt(own**2 * (1 - 2 / count) + variance),
        )

    return list(map(centred, curves))


def _cut_at(curve: Curve, x: Floats) -> Curve:
    """The same step curve, on the cuts `x` that include its own."""
    steps = np.r_[0, np.searchsorted(curve.x, x, side="right")]
    spread = None if curve.spread is None else curve.spread[steps]
    return replace(curve, x=x, y=curve.y[steps], spread=spread)
