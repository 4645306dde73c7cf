import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="package")
def trips():
    """A frame with each kind of column, and a target in which they interact."""
    random, rows = np.random.default_rng(0), 500
    X = pd.DataFrame(
        {
            "temp": random.normal(15, 8, rows),
            "season": pd.Categorical(random.integers(1, 5, rows), categories=[4, 2, 3, 1]),
            "working": random.random(rows) < 0.6,
            "city": random.choice(["Oslo", "007", "NA"], rows),
            "doors": random.choice([2, 4, 5], rows),
            "wind": random.gamma(2, 3, rows),
        }
    )
    y = (
        X.temp * np.where(X.season == 4, -3, 2)
        + X.wind * np.where(X.doors == 4, 6, -2) * np.where(X.temp > 15, 1, -1)
        + 25 * X.working * np.where(X.city == "007", 1, -1)
    )
    return X, (y + 100 + random.normal(size=rows)).rename("riders")
