import datetime
import decimal
import pickle
import queue

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from calm_service import Client, InputError, Model, RemoteError
from tests.models import (
    churn_model,
    churn_table,
    random_model,
    random_rows,
    rides_model,
    rides_table,
)
from tests.workers import assert_same_scores, start_worker, wait_until

RIDES, CHURN = rides_model(), churn_model()
EVERYTHING = {"contributions": True, "reasons": 2, "direction": "either"}


def odd_churn_table(rows=60):
    table = churn_table(rows)
    table.loc[::7, "minutes"] = np.nan
    table.loc[::5, "plan"] = "gold"
    table.loc[::11, "country"] = None
    return table


FORMS = {
    "pandas": lambda t: t,
    "categories": lambda t: t.astype({"plan": "category", "country": "category"}),
    "objects": lambda t: t.astype(object),
    "nullable": lambda t: t.convert_dtypes(),
    "polars": lambda t: pl.from_pandas(t),
    "polars categories": lambda t: pl.from_pandas(t).with_columns(
        pl.col("plan").cast(pl.Categorical)
    ),
    "arrow table": lambda t: pa.concat_tables([pa.table(t)[:9], pa.table(t)[9:]]),
    "arrow batch": lambda t: pa.RecordBatch.from_pandas(t)[3:],
    "lists": lambda t: {name: t[name].tolist() for name in t},
    "reordered and recased": lambda t: t.iloc[:, ::-1].rename(columns=lambda n: f" {n.upper()}"),
    "a twin of another case": lambda t: t.assign(CALLS=99),
    "numbers as text": lambda t: t.assign(calls=t.calls.astype(str)),
    "decimals": lambda t: t.assign(calls=[decimal.Decimal(int(n)) for n in t.calls]),
    "float32": lambda t: t.astype({"minutes": "float32", "calls": "uint8"}),
    "object matrix": lambda t: t.iloc[:, :4].to_numpy(),
    "frame of a matrix": lambda t: pd.DataFrame(t.iloc[:, :4].to_numpy()),
    "one row": lambda t: t[:1],
    "no rows": lambda t: t[:0],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_scores_as_it_does_in_process(client, form):
    X = FORMS[form](odd_churn_table())
    remote = client.score_batch("churn", X, **EVERYTHING)
    assert_same_scores(remote, CHURN.score_batch(X, **EVERYTHING))


@pytest.mark.parametrize("seed", range(8))
def test_matrices_of_any_type_and_order_score_as_they_do_in_process(client, seed):
    model = random_model(seed)
    rows = random_rows(model)
    integers = np.nan_to_num(rows).clip(-9, 9).astype(np.int16)
    for X in (
        rows,
        rows.astype(np.float32),
        np.asfortranarray(rows),
        rows[::-2],
        rows[:0],
        integers,
    ):
        remote = client.score_batch(f"random{seed}", X, contributions=True, reasons=1)
        assert_same_scores(remote, model.score_batch(X, contributions=True, reasons=1))


def test_columns_that_the_model_ignores_may_hold_anything_and_are_not_sent(client):
    table = rides_table(3)
    X = {name: table[name] for name in table}
    X |= {"thing": [object(), {1}, datetime.UTC], "essay": ["x" * 20_000_000] * 3, 7: None}
    assert_same_scores(client.score_batch("rides", X), RIDES.score_batch(table))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda t: t.drop(columns="calls"), {}),
        (lambda t: t.assign(calls=["1"] * 59 + ["many"]), {}),
        (lambda t: t.rename(columns={"calls": "Calls"}).assign(CALLS=1), {}),
        (lambda t: t.assign(calls=[[1]] * 60), {}),
        (lambda t: np.zeros((2, 3)), {}),
        (lambda t: t, {"strict": True}),
        (lambda t: t, {"reasons": 5}),
        (lambda t: t, {"reasons": 1, "direction": "sideways"}),
    ],
)
def test_bad_input_raises_what_it_does_in_process(client, change, options):
    X = change(odd_churn_table())
    with pytest.raises(InputError) as local:
        CHURN.score_batch(X, **options)
    with pytest.raises(InputError) as remote:
        client.score_batch("churn", X, **options)
    assert vars(remote.value) == vars(local.value)


def test_a_batch_and_a_reply_far_over_the_message_limit_are_split_and_joined(client):
    X = odd_churn_table(600_000)
    remote = client.score_batch("churn", X, **EVERYTHING)
    assert remote.contributions.nbytes > client.info().limits.max_message_bytes
    assert_same_scores(remote, CHURN.score_batch(X, **EVERYTHING))


def test_an_error_in_a_later_piece_names_its_row_in_the_whole_batch(client):
    X = churn_table(400_000)
    X.loc[399_998, "plan"] = "gold"
    with pytest.raises(InputError, match='row 399998: "plan" is "gold"'):
        client.score_batch("churn", X, strict=True)


def test_pieces_fit_small_limits_whatever_the_text_and_dictionaries(repository):
    X = churn_table(3000)
    X.loc[:20, "country"] = "x" * 20_000
    X["plan"] = pd.Categorical(X.plan, ["007", "basic", "plus", *map(str, range(50_000))])
    limits = ["--max-message-bytes", 1 << 16, "--max-rows", 100]
    with (
        start_worker(repository / "churn.calm", *limits) as worker,
        Client(worker.address) as small,
    ):
        for table in (X, pl.from_pandas(X)):
            assert_same_scores(small.score_batch("churn", table), CHURN.score_batch(X))


def test_a_stream_gives_each_batch_in_order(client):
    batches = [rides_table(rows, rows) for rows in (5, 0, 300_000, 1, 70, 2, 9)]
    streamed = client.score_stream("rides", batches, contributions=True)
    for remote, X in zip(streamed, batches, strict=True):
        assert_same_scores(remote, RIDES.score_batch(X, contributions=True))


def test_a_bad_batch_has_its_own_error_and_the_stream_goes_on(client):
    good = rides_table(4)
    batches = [good, good.assign(temp="warm"), good.drop(columns="hr"), good]
    first, text, absent, last = client.score_stream("rides", batches, return_errors=True)
    assert (text.row, text.column, absent.column) == (0, "temp", "hr")
    assert_same_scores(last, first)
    stream = client.score_stream("rides", batches)
    assert len(next(stream)) == 4
    with pytest.raises(InputError, match="warm"):
        next(stream)


def test_a_source_may_wait_for_the_previous_reply_and_reuse_its_memory(client):
    model, turn = random_model(0), queue.SimpleQueue()
    X = random_rows(model)

    def source():
        for seed in range(5):
            X[:] = random_rows(model, seed=seed)
            yield X
            turn.get(timeout=60)

    for seed, scores in enumerate(client.score_stream("random0", source())):
        assert_same_scores(scores, model.score_batch(random_rows(model, seed=seed)))
        turn.put(None)
    assert seed == 4


def test_a_stream_keeps_as_many_batches_in_flight_as_it_is_told(client):
    drawn = []
    source = (drawn.append(n) or rides_table(1) for n in range(100))
    stream = client.score_stream("rides", source, in_flight=3)
    next(stream)
    wait_until(lambda: len(drawn) >= 4)
    client.info()
    assert len(drawn) == 4


def test_a_failing_source_raises_after_the_batches_before_it(client):
    stream = client.score_stream("rides", (rides_table(6 // n) for n in (2, 1, 0)))
    assert [len(next(stream)), len(next(stream))] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(stream)


def test_a_swap_that_needs_other_columns_fails_no_request(client, repository):
    X = rides_table(10).join(churn_table(10))
    for model in (RIDES, CHURN, RIDES):
        model.save(repository / "swapped.calm")
        wait_until(
            lambda m=model: any(
                (s.name, s.digest) == ("swapped", m.digest) for s in client.list_models()
            )
        )
        if model is CHURN:
            for scores in client.score_stream("swapped", [X] * 6):
                assert_same_scores(scores, model.score_batch(X))
        else:
            assert_same_scores(client.score_batch("swapped", X), model.score_batch(X))


@pytest.mark.parametrize("classes", [(False, True), (-1, 1), (0.5, 2.0), ("yes", "no")])
def test_class_labels_keep_their_type(client, repository, classes):
    model, name = Model(CHURN.terms(), CHURN.schema, classes=classes), f"of{classes[0]}"
    model.save(repository / f"{name}.calm")
    wait_until(lambda: name in [status.name for status in client.list_models()])
    assert_same_scores(client.score_batch(name, churn_table()), model.score_batch(churn_table()))


def test_a_model_is_described(client):
    info = client.describe("rides")
    for member in ("schema", "input_names", "digest", "classes", "link", "intercept", "target"):
        assert getattr(info, member) == getattr(RIDES, member)
    assert info.regions[0][1] == "workingday is no and temp < 0.35"
    assert info.learned_missing == (False, True, False, False, False)


def test_an_unknown_model_is_an_error_that_lists_the_known_ones(client):
    with pytest.raises(RemoteError, match=r'no model is named "chum".*"churn"') as raised:
        client.score_batch("chum", churn_table())
    assert pickle.loads(pickle.dumps(raised.value)).code == grpc.StatusCode.NOT_FOUND


def test_chunks_with_float16_dictionaries_score_as_their_values(client):
    X, values = dict(churn_table(2)), np.float16([100, 300])
    expected = churn_model().score_batch(X | {"minutes": values})
    chunks = [pa.DictionaryArray.from_arrays([0], pa.array(values[i : i + 1])) for i in (0, 1)]
    X["minutes"] = pa.chunked_array(chunks)
    assert_same_scores(churn_model().score_batch(X), expected)
    assert_same_scores(client.score_batch("churn", X), expected)


def test_an_extension_type_is_refused_as_it_is_in_process(client):
    X = dict(churn_table(2)) | {"calls": pa.array(pd.period_range("2020", periods=2, freq="M"))}
    for score in (churn_model().score_batch, lambda X: client.score_batch("churn", X)):
        with pytest.raises(InputError, match='"calls" holds'):
            score(X)
