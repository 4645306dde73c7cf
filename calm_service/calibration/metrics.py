"""How well probabilities describe labels, over one or more rows. Less is better."""

import numpy as np

from calm_service.model.arrays import Floats

# Nearer to 0 or 1, float64 cannot hold both a probability and its complement.
_LEAST_PROBABILITY = 1e-15
_BINS = 10


def sigmoid(logits: Floats) -> Floats:
    probabilities: Floats = np.exp(-np.logaddexp(0, -logits))
    return probabilities


def row_log_losses(probabilities: Floats, labels: Floats) -> Floats:
    clipped = np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
    losses: Floats = (labels - 1) * np.log1p(-clipped) - labels * np.log(clipped)
    return losses


def log_loss(probabilities: Floats, labels: Floats) -> float:
    return float(row_log_losses(probabilities, labels).mean())


def brier_score(probabilities: Floats, labels: Floats) -> float:
    return float(np.mean((probabilities - labels) ** 2))


def calibration_error(probabilities: Floats, labels: Floats) -> float:
    """The mean gap between probability and outcome, over ten bins with about as many rows each.

    Bins of equal width would put nearly every row of a rare outcome into one.
    """
    edges = np.quantile(probabilities, np.arange(1, _BINS) / _BINS)
    gaps = np.bincount(np.searchsorted(edges, probabilities), probabilities - labels)
    return float(np.abs(gaps).sum() / len(labels))
