import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import combinations, islice, product

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calm_service import (
    CategoryCalibrator,
    Curve,
    FeatureTerms,
    Interval,
    Model,
    ModelTerms,
    PairTerm,
    Rule,
    _kernels,
)
from tests.capped import capped_python
from tests.models import (
    churn_model,
    churn_table,
    on,
    random_model,
    random_model_with_pairs,
    random_rows,
)
from tests.reference import score_row
from tests.workers import assert_same_scores

pytestmark = pytest.mark.filterwarnings("ignore::calm_service.errors.InputWarning")
BACK_ENDS = _kernels.available_backends()


def plainly(model, X):
    rows = [score_row(model.terms(), row) for row in X.tolist()]
    return map(np.array, zip(*rows, strict=True))


@pytest.mark.parametrize("seed", range(60))
def test_every_back_end_gives_the_references_bits(seed):
    model = random_model(seed) if seed % 3 else random_model_with_pairs(seed)
    X = random_rows(model, 200, seed)
    score, amounts, _ = plainly(model, X)
    known = [np.isin(X[:, j], f.codes) | (f.levels is None) for j, f in enumerate(model.schema)]
    unseen = ~np.column_stack(known) & ~np.isnan(X)
    for backend in BACK_ENDS:
        on(model, backend)
        for scores in (model.score_batch(X), model.score_batch(X, reasons=1, term_values=True)):
            assert_array_equal(scores.score, score)
            assert_array_equal(scores.flags, np.isnan(X).any(1) + 2 * unseen.any(1))
            for counts, odd in ((scores.missing, np.isnan(X)), (scores.unseen, unseen)):
                assert counts == {f"x{j}": n for j, n in enumerate(odd.sum(0)) if n}
        assert_array_equal(scores.term_values, amounts)
        if model.link == "logit":
            expected = np.exp(-np.logaddexp(0, -score))
            assert_allclose(scores.probability, expected, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("classes", [("n", "yes"), ("no", "ye"), (True, False), (7, -1), (0.5, 2)])
@pytest.mark.parametrize("link", ["logit", "identity"])
def test_every_piece_of_a_table_gets_its_labels(classes, link):
    term = FeatureTerms.unsplit(0, Curve([0], [-2, 2]))
    model = Model(ModelTerms(0, link, [term]), ["x"], classes=classes)
    X = pa.table({"x": pa.chunked_array([[1, -1, -1], [1, 1], [-1]])})
    assert model.predict(X).tolist() == [classes[i] for i in (1, 0, 0, 1, 1, 0)]
    assert link == "logit" or model.predict_proba(X)[:, 1].tolist() == [1, 0, 0, 1, 1, 0]


def unaligned(X):
    raw = np.empty(X.nbytes + 1, np.uint8)[1:].view(X.dtype).reshape(X.shape[::-1]).T
    raw[...] = X
    return raw


def read_only(X):
    copy = X.copy()
    copy.flags.writeable = False
    return copy


def as_columns(X):
    return {f"x{j}": column.copy() for j, column in enumerate(X.T)}


LAYOUTS = {
    "column-major": np.asfortranarray,
    "strided": lambda X: np.repeat(np.repeat(X, 3, 0), 2, 1)[::3, ::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "read-only": read_only,
    "big-endian": lambda X: X.astype(">f8"),
    "objects": lambda X: X.astype(object),
    "masked": lambda X: np.ma.array(np.where(np.isnan(X), 1, X), mask=np.isnan(X)),
    "columns": as_columns,
    "text": lambda X: as_columns(X.astype(str)),
    "arrow": lambda X: pa.table(as_columns(X)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [0, 1, 131])
def test_the_layout_of_the_input_changes_nothing(layout, rows):
    for seed in range(4):
        model = random_model(seed)
        X = random_rows(model, rows, seed)
        expected = [score_row(model.terms(), row)[0] for row in X.tolist()]
        for backend in BACK_ENDS:
            scores = on(model, backend).score_batch(
                LAYOUTS[layout](X), contributions=True, reasons=1
            )
            assert scores.score.tolist() == expected
            assert scores.contributions.shape == X.shape


@pytest.mark.parametrize("dtype", "?bhiqBHIQefg")
def test_every_numeric_width_is_widened_exactly(dtype):
    identity = Curve([0], [0], "linear", slopes=(1, 1), missing=-99.0)
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, identity)]), ["x"])
    values = np.random.default_rng(0).integers(0, 256, 1600, dtype=np.uint8)
    values = values > 99 if dtype == "?" else values.view("f4" if dtype == "g" else dtype)
    with np.errstate(invalid="ignore"):
        values = values.astype(dtype)
        expected = np.nan_to_num(values.astype(np.float64), nan=-99, posinf=0, neginf=0)
    assert_array_equal(model.decision_function(values[:, None]), expected)


def test_a_score_does_not_depend_on_the_batch_or_the_threads():
    model = random_model(0)
    few = random_rows(model, 1009)
    alone = np.concatenate([model.decision_function(row[None]) for row in few])
    many = np.tile(few, (300, 1))
    for threads in (1, 2, 5):
        scores = on(model, threads=threads).score_batch(many, contributions=True, reasons=2)
        assert_array_equal(scores.score, np.tile(alone, 300))
        assert_array_equal(scores.contributions[-1009:], model.contributions(few))
        assert_array_equal(scores.reasons.amount[-1009:], scores.reasons.amount[:1009])
        assert scores.missing["x0"] == np.isnan(many[:, 0]).sum()


@pytest.mark.parametrize("seed", range(8))
def test_a_chunk_may_end_inside_a_block(seed):
    model = random_model(seed)
    X = random_rows(model, 70_000, seed)
    table = pa.table(as_columns(X))
    chunked = pa.concat_tables([table[:9001], table[9001:9004], table[9004:]])
    for options in ({}, {"contributions": True, "reasons": 1}):
        assert_same_scores(model.score_batch(chunked, **options), model.score_batch(X, **options))


@pytest.mark.parametrize("leaves", [31, 32, 33, 64])
def test_many_leaves_and_a_fallback_are_told_apart(leaves):
    rules = [Rule({0: Interval(i, i + 1)}) for i in range(leaves)]
    term = FeatureTerms(0, [Curve.constant(i) for i in range(leaves)], rules, Curve.constant(-1))
    model = Model(ModelTerms(0, "identity", [term]), ["x"])
    X = np.tile(np.arange(leaves + 1.0), 3)[:, None]
    for backend in BACK_ENDS:
        assert on(model, backend).predict(X).tolist() == [*range(leaves), -1] * 3


def stepped_model(cuts, pairs=0):
    """A classifier with a step curve for each count of `cuts`, and last a flat one."""
    rng = np.random.default_rng(pairs)

    def steps(values):
        return Curve(np.sort(rng.normal(size=len(values) - 1)), values, missing=values[-1])

    curves = [steps(rng.normal(size=count + 1)) for count in cuts]
    features = [FeatureTerms.unsplit(j, c) for j, c in enumerate([*curves, Curve.constant(0.0)])]
    tables = [
        PairTerm(sides, [steps(np.arange(n)) for n in (5, 9)], rng.normal(size=(5, 9)))
        for sides in islice(combinations(range(len(cuts)), 2), pairs)
    ]
    names = [f"x{j}" for j in range(len(features))]
    return Model(ModelTerms(0.1, "logit", features, tables), names)


@pytest.mark.parametrize("pairs", [0, 4, 11])
def test_curves_of_every_size_and_many_pairs_give_the_references_bits(pairs):
    model = stepped_model([1, 15, 16, 31, 32, 63, 64, 127, 128], pairs)
    X = random_rows(model, 600)
    score, _, _ = plainly(model, X)
    for backend in BACK_ENDS:
        scores = on(model, backend).score_batch(X)
        assert_array_equal(scores.score, score)
        assert_array_equal(scores.flags, np.isnan(X).any(1))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_a_matrix_of_many_blocks_scores_and_calibrates_as_its_columns_do(dtype):
    model, rng = stepped_model([3, 40, 200, 7, 20], pairs=5), np.random.default_rng(0)
    X = np.column_stack([2 * rng.normal(size=(9003, 5)), rng.integers(3, size=9003)]).astype(dtype)
    logits, category = model.decision_function(X), X[:, 5]
    calibrator = CategoryCalibrator().fit(logits, rng.logistic(size=len(X)) < category, category)
    model = model.with_calibrator(calibrator, by="x5")
    for backend, rows in product(BACK_ENDS, (X, X[::-2])):
        score = partial(on(model, backend).score_batch, contributions=True, reasons=2)
        assert_same_scores(score(rows), score(as_columns(rows)))


def test_threads_share_one_model():
    model, tables = churn_model(), [churn_table(3000, seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for table, score in zip(tables, pool.map(model.decision_function, tables), strict=True):
            assert_array_equal(score, model.decision_function(table))


def test_a_forked_child_scores_after_its_parent():
    # In a process of its own, since gRPC's threads in this one do not survive a fork.
    done = capped_python(
        """
        import os
        import numpy as np
        from tests.models import random_model, random_rows

        model = random_model(0)
        X = np.tile(random_rows(model, 1000), (300, 1))
        expected = model.decision_function(X)
        if not os.fork():
            os._exit(not np.array_equal(model.decision_function(X), expected))
        print(os.wait()[1])
    """,
        env={"CALM_THREADS": "2"},
    )
    assert done.stdout.strip() == "0", done.stderr


@pytest.mark.parametrize(
    "method", ["decision_function", "predict", "predict_proba", "contributions", "term_values"]
)
def test_memory_beyond_the_output_does_not_grow_with_the_batch(method):
    rows = 3_000_000
    X = {name: np.broadcast_to(np.int8(1), rows) for name in ("minutes", "calls")}
    X["plan"] = X["country"] = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int8), ["US"])
    score = getattr(churn_model(), method)
    tracemalloc.start()
    out = score(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - out.nbytes < 8e6


@pytest.mark.parametrize(
    ("setting", "outcome"),
    [
        ({"CALM_SIMD": "scalar", "CALM_THREADS": "1"}, "scalar 1"),
        ({"CALM_SIMD": "mmx"}, 'CALM_SIMD is "mmx", but this CPU has only scalar'),
        ({"CALM_THREADS": "0"}, 'CALM_THREADS must be a positive integer, but is "0"'),
    ],
)
def test_the_environment_picks_the_back_end_and_caps_the_threads(setting, outcome):
    program = "from calm_service import _kernels as k; print(k.backend_name(), k.thread_limit())"
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, env=os.environ | setting, capture_output=True, text=True)
    assert outcome in done.stdout + done.stderr
