from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from calm_service.wire.feedback import feedback_request


@pytest.mark.parametrize(
    ("values", "texts"),
    [
        (["007", " a"], ["007", " a"]),
        (np.array([2**63, 1], np.uint64), [str(2**63), "1"]),
        (pd.Series([12345678901, None]), ["12345678901", ""]),
        (pd.Series(["b", None], dtype="category"), ["b", ""]),
        (pl.Series(["x", "y"]), ["x", "y"]),
        (np.array([True, False]), ["true", "false"]),
        ([UUID(int=1), UUID(int=2)], [str(UUID(int=1)), str(UUID(int=2))]),
    ],
)
def test_ids_and_categories_travel_as_the_text_that_matches_them(values, texts):
    request = feedback_request("churn", "abc", values, [0, 1], [False, True], values)
    assert (request.ids, request.categories, request.labels) == (texts, texts, [0, 1])


def test_one_event_needs_no_lists():
    request = feedback_request("churn", "abc", "order-1", 0.5, 1, "US")
    assert (request.ids, request.logits, request.categories) == (["order-1"], [0.5], ["US"])
