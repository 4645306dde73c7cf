"""How well probabilities describe labels, over one or more rows. Less is better."""

import numpy as np
from numpy.typing import NDArray

from calm_service.definition.arrays import Floats

# Nearer to 0 or 1, float64 cannot hold both a probability and its complement.
_LEAST_PROBABILITY = 1e-15
_BINS = 10


def sigmoid(logits: Floats) -> Floats:
    """The probability of each logit, without overflow."""
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def softmax(logits: Floats) -> Floats:
    """The probabilities of each row of logits, without overflow."""
    probabilities: Floats = np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return probabilities


def row_class_losses(probabilities: Floats, labels: Floats) -> Floats:
    """Each row's negative log-likelihood, where `labels` index the columns of `probabilities`."""
    own = probabilities[np.arange(len(labels)), labels.astype(np.intp)]
    losses: Floats = -np.log(np.maximum(own, _LEAST_PROBABILITY))
    return losses


def row_deviances(predictions: Floats, labels: Floats) -> Floats:
    """Each row's Poisson deviance. For labels of any distribution, their mean is best."""
    ratios = np.divide(labels, predictions, np.ones(len(labels)), where=labels > 0)
    deviances: Floats = 2 * (labels * np.log(ratios) - labels + predictions)
    return deviances


def row_log_losses(probabilities: Floats, labels: Floats) -> Floats:
    """Each row's negative log-likelihood."""
    clipped = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    losses: Floats = (labels - 1) * np.log1p(-clipped) - labels * np.log(clipped)
    return losses


def log_loss(probabilities: Floats, labels: Floats, weights: Floats | None = None) -> float:
    """The mean negative log-likelihood."""
    return float(np.average(row_log_losses(probabilities, labels), weights=weights))


def brier_score(probabilities: Floats, labels: Floats, weights: Floats | None = None) -> float:
    """The mean squared gap between probability and label."""
    return float(np.average((probabilities - labels) ** 2, weights=weights))


def calibration_error(
    probabilities: Floats, labels: Floats, weights: Floats | None = None
) -> float:
    """The mean gap between probability and outcome, over ten bins with about as many rows each.

    Bins of equal width would put nearly every row of a rare outcome into one.
    """
    weights = np.ones(len(labels)) if weights is None else weights
    bins = quantile_bins(probabilities, weights, _BINS)
    return float(
        np.abs(np.bincount(bins, weights * (probabilities - labels))).sum() / weights.sum()
    )


def chance_margin(changes: Floats) -> float:
    """How far from zero chance may put the mean of the rows' `changes`: three standard errors."""
    return float(3 * changes.std() / len(changes) ** 0.5)


def quantile_bins(values: Floats, weights: Floats, count: int) -> NDArray[np.intp]:
    """Each row's bin, of `count` that have about the same weight. Equal values share a bin."""
    shares = np.arange(1, count) / count
    if weights.min() == weights.max():
        return np.searchsorted(np.quantile(values, shares), values)
    order = values.argsort()
    below = weights[order].cumsum()
    return np.searchsorted(values[order[np.searchsorted(below, shares * below[-1])]], values)
