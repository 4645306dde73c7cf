"""Tables whose true regions are known, and small fitters and teachers for them."""

import numpy as np
import pandas as pd

from calm_service.engine import AdditiveTerms, Curve, MaskedFitter

THRESHOLD = 0.3


def truth(X):
    """Feature 0 has one slope below `THRESHOLD` in feature 1, and another from there on."""
    X = np.asarray(X, dtype=float)
    return np.where(X[:, 1] < THRESHOLD, -3, 3) * X[:, 0] + np.sin(3 * X[:, 2])


def truth_jac(X):
    zeros = np.zeros(len(X))
    return np.column_stack([np.where(X[:, 1] < THRESHOLD, -3, 3), zeros, 3 * np.cos(3 * X[:, 2])])


def regional(rows=1000, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, 3))
    return X, truth(X) + rng.normal(0, 0.1, rows)


def shops(rows=800, seed=0):
    """`price` acts by `kind`. Only `age` has missing values, which add 2."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": rng.uniform(-1, 1, rows),
            "kind": rng.choice(["cafe", "bar", "deli"], rows, p=[0.6, 0.25, 0.15]),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.uniform(0, 1, rows)),
            "open": rng.random(rows) < 0.5,
            "floor": pd.Categorical(rng.choice([1, 2, 5], rows)),
        }
    )
    sales = np.where(frame["kind"] == "bar", -3, 3) * frame["price"] + frame["age"].fillna(2)
    return frame, (sales + frame["open"] + rng.normal(0, 0.1, rows)).rename("sales")


class Lines(MaskedFitter):
    """A straight line in each column, by least squares. It has no `curves()`."""

    def fit(self, X, y, mask):
        self.rows = X
        self.beta = np.linalg.lstsq(self._design(X, mask), y, rcond=1e-9)[0]

    def predict(self, X, mask):
        return self._design(X, mask) @ self.beta

    def _design(self, X, mask):
        return np.column_stack([np.ones(len(X)), np.nan_to_num(X, posinf=0), ~mask])


class DrawnLines(Lines):
    def curves(self):
        slopes, inactive = np.split(self.beta[1:], 2)
        return AdditiveTerms(self.beta[0], [self._line(slope) for slope in slopes], inactive)

    def _line(self, slope):
        return Curve([0], [0], "linear", slopes=(slope, slope))
