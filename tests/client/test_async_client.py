import asyncio
import inspect

import pytest

from calm_service import AsyncClient, Client, InputError
from tests.models import churn_model, churn_table
from tests.workers import assert_same_scores

CHURN = churn_model()


def run(worker, scenario):
    async def main():
        async with AsyncClient(worker.address) as client:
            await scenario(client)

    asyncio.run(main())


def test_batches_small_and_split_are_scored_at_once(worker):
    async def scenario(client):
        batches = [churn_table(rows) for rows in (1, 300_000, 50)]
        calls = (client.score_batch("churn", X, contributions=True) for X in batches)
        for remote, X in zip(await asyncio.gather(*calls), batches, strict=True):
            assert_same_scores(remote, CHURN.score_batch(X, contributions=True))
        assert (await client.describe("churn")).classes == ("no", "yes")
        assert "churn" in [status.name for status in await client.list_models()]

    run(worker, scenario)


def test_an_asynchronous_source_may_wait_for_the_previous_reply(worker):
    async def scenario(client):
        lengths, turn = [], asyncio.Queue()

        async def source():
            for rows in range(6):
                yield churn_table(rows)
                await turn.get()

        async for scores in client.score_stream("churn", source()):
            lengths.append(len(scores))
            turn.put_nowait(None)
        assert lengths == list(range(6))

    run(worker, scenario)


def test_a_bad_batch_has_its_own_error_and_the_stream_goes_on(worker):
    async def scenario(client):
        good = churn_table(3)
        batches = [good.assign(calls="many"), good.drop(columns="plan"), good]
        stream = client.score_stream("churn", batches, return_errors=True)
        text, absent, scores = [result async for result in stream]
        assert (text.column, absent.column) == ("calls", "plan")
        assert_same_scores(scores, CHURN.score_batch(good))
        with pytest.raises(InputError, match="many"):
            await anext(client.score_stream("churn", batches))

    run(worker, scenario)


@pytest.mark.parametrize("name", ["__init__", *(n for n in vars(Client) if n[0] != "_")])
def test_each_method_takes_what_the_blocking_clients_does(name):
    def parameters(kind):
        listed = inspect.signature(getattr(kind, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed]

    assert parameters(AsyncClient) == parameters(Client)
