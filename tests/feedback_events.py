"""A real PostgreSQL and batches of feedback, for tests."""

import numpy as np
import pytest

from benchmarks.calibration_settings import World
from benchmarks.postgres import find_binaries, running_postgres
from calm_service.feedback.ledger import LedgerKey

COUNTRIES = np.array(["DE", "NA", "US"])
KEY = LedgerKey("churn", "abc", "origin")


@pytest.fixture(scope="module")
def postgres():
    pytest.importorskip("psycopg")
    if find_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


def events(seed, each=100):
    """The keywords of a batch, in one world. Each seed has ids of its own."""
    world = World(0, categories=3)
    world.rng = np.random.default_rng(seed)
    logits, labels, category, _ = world.draw(each)
    ids = [f"{seed}-é'\"{row}" for row in range(len(logits))]
    return {"ids": ids, "logits": logits, "labels": labels, "category": COUNTRIES[category]}
