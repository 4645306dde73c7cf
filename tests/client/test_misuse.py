"""What a caller gets for a slip: the right scores, or an error that names the slip."""

import asyncio
import os

import numpy as np
import pytest

import calm_service as calm
from tests.models import churn_model, churn_table
from tests.workers import assert_same_scores, wait_until

TABLE = churn_table(5)


def identity(column):
    terms = [calm.FeatureTerms.unsplit(0, calm.Curve([0, 100], [0, 100], "linear"))]
    return calm.Model(calm.ModelTerms(0.0, "identity", terms), [calm.Feature(column)])


@pytest.fixture(params=["blocking", "asyncio"])
def stream(request, worker, client):
    """Scores a stream with either client. Both draw a source ahead of the first reply."""

    async def in_a_loop(name, batches):
        async with calm.AsyncClient(worker.address) as client:
            return [r async for r in client.score_stream(name, batches, return_errors=True)]

    if request.param == "asyncio":
        return lambda name, batches: asyncio.run(in_a_loop(name, batches))
    return lambda name, batches: list(client.score_stream(name, batches, return_errors=True))


@pytest.fixture
def serve(repository, client):
    def swap_in(model):
        model.save(repository / "reused.calm")
        wait_until(lambda: model.digest in [status.digest for status in client.list_models()])

    yield swap_in
    (repository / "reused.calm").unlink()
    wait_until(lambda: "reused" not in [status.name for status in client.list_models()])


def test_a_reused_buffer_never_gives_a_later_batchs_scores_after_a_swap(stream, serve):
    serve(identity("a"))

    def source():
        serve(identity("b"))
        buffer = np.zeros(3)
        for value in range(8):
            buffer[:] = value
            yield {"a": buffer, "b": buffer}

    results = stream("reused", source())
    for value, result in enumerate(results):
        if isinstance(result, calm.InputError):
            assert "overwritten" in str(result)
        else:
            assert result.score == pytest.approx(value)
    assert len(results) == 8 and isinstance(results[-1], calm.Scores)


def test_a_refused_batch_stays_refused_when_its_table_is_refilled(stream, serve):
    serve(identity("a"))

    def source():
        table = {"z": [1.0]}
        yield table
        table["a"] = [2.0]
        yield table

    first, second = stream("reused", source())
    assert isinstance(first, calm.InputError) and 'no column "a"' in str(first)
    assert second.score == pytest.approx(2)


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda c: c.score_batch(TABLE, "churn"), "name comes first"),
        (lambda c: c.score_batch("churn", TABLE, version="1"), "whole number from 0, but is '1'"),
        (lambda c: c.describe("churn", version=-1), "whole number from 0"),
        (lambda c: next(c.score_stream("churn", TABLE)), "give one table to score_batch"),
        (lambda c: next(c.score_stream("churn", [TABLE], in_flight=0)), "at least 1"),
        (lambda c: calm.Client("http://127.0.0.1:1"), "with no scheme"),
        (lambda c: calm.Client(ca=calm.__file__), "is not a PEM file"),
    ],
)
def test_a_wrong_argument_is_named(client, slip, message):
    with pytest.raises(calm.CalmError, match=message):
        slip(client)


def test_an_asyncio_client_may_be_made_before_its_event_loop(worker):
    client = calm.AsyncClient(worker.address)

    async def score():
        async with client:
            return await client.score_batch("churn", TABLE)

    assert_same_scores(asyncio.run(score()), churn_model().score_batch(TABLE))


def test_only_a_client_that_was_used_before_a_fork_is_refused(worker, client, monkeypatch):
    client.info()
    with calm.Client(worker.address) as unused, monkeypatch.context() as patch:
        child = os.getpid() + 1
        patch.setattr(os, "getpid", lambda: child)
        assert len(unused.score_batch("churn", TABLE)) == 5
        with pytest.raises(calm.CalmError, match="before the process forked"):
            client.info()
