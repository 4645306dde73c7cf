from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pytest

from calm_service import InputError
from calm_service.calibration.table import CalibrationTable
from calm_service.protocol.feedback import calibration_request, feedback_request, streamed_request
from tests.capped import capped_python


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
    assert (request.ids, request.category, request.labels) == (texts, texts, [0, 1])


def test_one_event_needs_no_lists():
    request = feedback_request("churn", "abc", "order-1", 0.5, 1, "US")
    assert (request.ids, request.logits, request.category) == (["order-1"], [0.5], ["US"])


@pytest.mark.parametrize("kind", ["float16", "float32", "float64"])
@pytest.mark.parametrize("coded", [False, True])
def test_a_float_category_is_learned_under_the_text_that_scoring_matches(kind, coded):
    column = np.array([0.1, 1e-7, 3], kind)
    if coded and kind != "float16":
        column = pd.Categorical(column)
    learned = feedback_request("churn", "abc", range(3), [0] * 3, [0] * 3, column).category
    table = CalibrationTable(list(learned), np.ones(4), np.array([1.0, 2, 3, 0]))
    assert table.apply(np.zeros(3), column) == pytest.approx(1 / (1 + np.exp([-1, -2, -3])))


@pytest.mark.parametrize(("kind", "first"), [("float32", 2**24), ("float64", 2**53)])
def test_float_ids_that_may_have_run_together_are_refused(kind, first):
    exact = feedback_request("churn", "abc", np.array([first - 1], kind), [0], [0])
    assert exact.ids == [str(first - 1)]
    with pytest.raises(InputError, match=f"too large for {kind}"):
        feedback_request("churn", "abc", np.array([first, first + 1], kind), [0, 0], [0, 0])


GOOD = {"digest": "abc", "ids": ["a"], "logits": [0], "labels": [1]}


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        ({"digest": "abc", "ids": ["a"], "logits": [0]}, 'one lacks "labels"'),
        (GOOD | {"categories": ["US"]}, 'one has "categories"'),
        ("digest", "a batch is a dict of digest, ids, .* not a str"),
        (GOOD | {"digest": b"abc"}, "digest must be text"),
        (GOOD | {"ids": ["\ud800"]}, "not valid Unicode"),
    ],
)
def test_a_batch_that_cannot_be_sent_is_refused_with_its_cause(batch, message):
    with pytest.raises(InputError, match=message):
        streamed_request("churn", batch)


@pytest.mark.parametrize("revision", [-1, 2**64, 1.5, "3"])
def test_a_revision_that_cannot_exist_is_refused(revision):
    assert calibration_request("churn", None, np.int64(3)).revision == 3
    with pytest.raises(InputError, match="revision must be a whole number from 0"):
        calibration_request("churn", None, revision)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("ids=range(2**17 + 1), logits=np.zeros(2**17 + 1)", "131,072 events"),
        ("ids=['x' * 129]", "1 to 128 characters"),
        ("category=['x' * 1001]", "over 1000 characters"),
        ("weights=[1e9 + 1]", "from 0 to 1e9"),
        ("ids=(n := range(10_001)), category=n, logits=n, labels=[0] * 10_001", "10000 categories"),
    ],
)
def test_a_batch_just_past_a_limit_is_refused_quickly(tmp_path, change, message):
    snippet = f"""
        import numpy as np, calm_service as calm
        from calm_service.feedback.store import FeedbackStore, LedgerKey
        from calm_service.protocol.feedback import read_batch, streamed_request
        store, key = FeedbackStore("state", 10), LedgerKey("churn", "abc", "origin")
        store.attach(key, calm.StreamingCalibrator(), "country")
        store.add(key, read_batch(streamed_request("churn", {GOOD} | dict({change}))))
    """
    last = capped_python(snippet, cwd=tmp_path).stderr.splitlines()[-1]
    assert "InputError" in last
    assert message in last
