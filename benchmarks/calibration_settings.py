"""Labelled logits with known true probabilities, and the plain methods to compare with."""

import math
from typing import NamedTuple

import numpy as np

from calm_service.calibration.metrics import sigmoid

RARE, BALANCED = -3.6, 0.0


class Rows(NamedTuple):
    logits: np.ndarray
    labels: np.ndarray
    category: np.ndarray
    truth: np.ndarray


class World:
    """Categories in which a model's logits, about `centre`, are off by a slope and a bias."""

    def __init__(self, seed, centre=BALANCED, shifted=True, categories=50):
        self.rng = np.random.default_rng(seed)
        self.centre = centre
        self.slopes = np.exp(self.rng.normal(0, 0.3, categories) * shifted)
        self.biases = self.rng.normal(0, 0.7, categories) * shifted

    def draw(self, each):
        """`each` rows of every category, shuffled."""
        category = self.rng.permutation(np.repeat(np.arange(len(self.slopes)), each))
        z = self.rng.normal(self.centre, 1.3, len(category))
        truth = sigmoid(
            self.centre + self.slopes[category] * (z - self.centre) + self.biases[category]
        )
        return Rows(z, (self.rng.random(len(z)) < truth).astype(float), category, truth)


def platt(logits, labels):
    """The slope and bias of greatest likelihood, by Newton's method."""
    design, line = np.column_stack([logits, np.ones(len(logits))]), np.zeros(2)
    for _ in range(15):
        p = sigmoid(design @ line)
        line += np.linalg.solve((design.T * (p * (1 - p))) @ design, design.T @ (labels - p))
    return line


class PlainAnchor:
    """`AnchorCalibrator(gate="fisher")` with one masked pass a category; `xp` is NumPy or torch."""

    def __init__(self, xp):
        self.xp = xp
        self.sigmoid = getattr(xp, "sigmoid", sigmoid)

    def temperature(self, z, y):
        def loss(log_t):
            p = self.sigmoid(z / math.exp(log_t)).clip(1e-9, 1 - 1e-9)
            return -float((y * self.xp.log(p) + (1 - y) * self.xp.log(1 - p)).sum())

        ratio, low, high = (math.sqrt(5) - 1) / 2, math.log(0.1), math.log(10)
        left, right = high - ratio * (high - low), low + ratio * (high - low)
        at_left, at_right = loss(left), loss(right)
        for _ in range(40):
            if at_left < at_right:
                high, right, at_right = right, left, at_left
                at_left = loss(left := high - ratio * (high - low))
            else:
                low, left, at_left = left, right, at_right
                at_right = loss(right := low + ratio * (high - low))
        return math.exp((low + high) / 2)

    def residual(self, z, y, t):
        return float((self.xp.where(y > 0.5, math.log(19), -math.log(19)) - z / t).mean())

    def fit(self, logits, labels, category):
        self.t = self.temperature(logits, labels)
        bias = self.residual(logits, labels, self.t)
        self.by_category = {}
        for c in self.xp.unique(category).tolist():
            mask = category == c
            z, y = logits[mask], labels[mask]
            u = z / self.t
            p = self.sigmoid(u)
            information = float((u * u * p * (1 - p)).sum() / (u * u / 4).sum())
            weight = 0.7 * information / (information + 0.1)
            t = weight * self.temperature(z, y) + (1 - weight) * self.t
            self.by_category[c] = t, 0.7 * self.residual(z, y, t) + 0.3 * bias
        return self

    def transform(self, logits, category):
        out = self.xp.empty_like(logits)
        for c in self.xp.unique(category).tolist():
            mask = category == c
            t, bias = self.by_category.get(c, (self.t, 0.0))
            out[mask] = self.sigmoid(logits[mask] / t + 0.5 * bias)
        return out.clip(0.02, 0.98)
