"""What holds of every calibrator."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from benchmarks.calibration_settings import World
from calm_service import AnchorCalibrator, CategoryCalibrator, InputError, StreamingCalibrator
from tests.capped import capped_python

KINDS = [partial(AnchorCalibrator, "fisher"), CategoryCalibrator, StreamingCalibrator]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=["anchor", "category", "streaming"])
Z, Y, CATEGORY, _ = World(0, categories=4).draw(60)
NAMES = np.array(["north", "NA", "007", "é"])[CATEGORY]

CONTAINERS = {
    "list": lambda values: values.tolist(),
    "matrix": lambda values: values.reshape(-1, 8),
    "strided": lambda values: np.repeat(values, 2)[::2],
    "pandas": lambda values: pd.Series(values, index=range(len(values), 0, -1)),
    "nullable": lambda values: pd.Series(values).convert_dtypes(),
    "categorical": lambda values: pd.Series(values, dtype="category"),
    "polars": pl.Series,
    "arrow": pa.array,
    "chunked": lambda values: pa.chunked_array([values[:7], values[7:]]),
    "dictionary": lambda values: pa.array(values).dictionary_encode(),
}


@each_kind
@pytest.mark.parametrize("category", [CATEGORY, NAMES], ids=["integers", "text"])
@pytest.mark.parametrize("held", CONTAINERS.values(), ids=CONTAINERS)
def test_every_container_gives_the_same_answer(kind, category, held):
    expected = kind().fit_transform(Z, Y, CATEGORY, Z, CATEGORY)
    found = kind().fit_transform(held(Z), held(Y == 1), held(category), held(Z), held(category))
    np.testing.assert_array_equal(found.ravel(), expected)


def test_probabilities_keep_the_shape_and_type_of_the_logits():
    fit = AnchorCalibrator().fit(Z, Y, CATEGORY)
    narrow = fit.transform(Z.astype(np.float32).reshape(2, 3, -1), CATEGORY.reshape(2, 3, -1))
    assert (narrow.shape, narrow.dtype) == ((2, 3, 40), np.float32)
    assert fit.transform(np.array([1, 2]), 0).dtype == np.float64
    assert fit.transform(1.0, 0).shape == ()


def test_a_tensor_gives_a_tensor():
    torch = pytest.importorskip("torch")
    logits = torch.tensor(Z.reshape(8, -1), requires_grad=True)
    fit = AnchorCalibrator().fit(logits, torch.tensor(Y == 1), torch.tensor(CATEGORY))
    expected = AnchorCalibrator().fit_transform(Z, Y, CATEGORY, Z, CATEGORY)
    for dtype, tolerance in [(torch.float64, 0), (torch.float32, 1e-6), (torch.bfloat16, 0.01)]:
        found = fit.transform(logits.to(dtype), torch.tensor(CATEGORY))
        assert (found.dtype, found.shape, found.device) == (dtype, logits.shape, logits.device)
        np.testing.assert_allclose(found.double().ravel(), expected, rtol=0, atol=tolerance)


def test_calibrating_does_not_import_torch():
    script = (
        "import sys, calm_service as calm;"
        "calm.AnchorCalibrator().fit_transform([1, 2], [0, 1], 'a', [1], 'a');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@each_kind
def test_a_missing_or_unseen_category_takes_the_pooled_fit(kind):
    fit = kind().fit(Z, Y, [None if c == 0 else str(c) for c in CATEGORY])
    known, *others = fit.transform([1.0] * 4, ["1", None, "", "elsewhere"])
    assert set(others) == {fit.transform([1.0], "")[0]} != {known}


@each_kind
def test_a_pickled_one_gives_the_same_answers(kind):
    fit = kind().fit(Z, Y, NAMES)
    expected = fit.transform(Z, NAMES)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).transform(Z, NAMES), expected)


@each_kind
@pytest.mark.parametrize(
    ("logits", "labels", "category", "message"),
    [
        ([0, 1], [0, 1.5], ["a", "b"], "row 1: a label must be from 0 to 1, but is 1.5"),
        ([0, 1], [None, 1], ["a", "b"], "row 0: a label must be from 0 to 1, but is missing"),
        ([0, np.nan], [0, 1], ["a", "b"], "row 1: a logit must be a finite number"),
        ([np.inf, 0], [0, 1], ["a", "b"], "row 0: a logit must be a finite number"),
        ([0, "high"], [0, 1], ["a", "b"], 'row 1: "logit" needs a number, but is "high"'),
        ([0, 1], [0], ["a", "b"], "2 logits, but 1 labels"),
        ([0, 1], [0, 1], ["a"], "2 logits, but 1 categories"),
        ([0, 1], [0, 1], ["a", "b" * 1001], "row 1: .* over 1000 characters"),
        ([0, 1], [0, 1], pa.array([[1], [2]]), "numbers or UTF-8 text"),
    ],
)
def test_bad_input_is_refused_and_the_fit_is_kept(kind, logits, labels, category, message):
    fit = kind().fit(Z, Y, NAMES)
    expected = fit.transform(Z, NAMES)
    with pytest.raises(InputError, match=message):
        getattr(fit, "partial_fit", fit.fit)(logits, labels, category)
    np.testing.assert_array_equal(fit.transform(Z, NAMES), expected)


def test_a_nan_logit_is_not_transformed():
    with pytest.raises(InputError, match="row 1: a logit must be a number"):
        StreamingCalibrator().transform([0, np.nan])


LOGITS = st.sampled_from([-1e6, 1e6, 0.0, 1e-300, 50.0]) | st.floats(-30, 30)
ROWS = st.tuples(LOGITS, st.sampled_from([0, 1, 0.3]), st.sampled_from("abc"))


@each_kind
@settings(max_examples=80)
@given(rows=st.lists(ROWS, min_size=1, max_size=8), times=st.sampled_from([1, 300]))
def test_huge_logits_one_class_and_one_row_give_finite_answers(kind, rows, times):
    try:
        fit = kind().fit(*zip(*rows * times, strict=True))
    except InputError as error:
        assert "needs both outcomes" in str(error) and len({row[1] for row in rows}) == 1
        return
    probabilities = fit.transform([-1e6, 0, 1e6] * 4, list("aaabbbcccddd"))
    assert ((probabilities >= 0) & (probabilities <= 1)).all()


@pytest.mark.parametrize("kind", KINDS[1:])
def test_one_wild_logit_does_not_decide_the_fit(kind):
    z, y, _, _ = World(1, shifted=False).draw(100)
    assert kind().fit([*z, 1e6], [*y, 0]).pooled_slope_ == pytest.approx(1, abs=0.1)


@each_kind
def test_a_polars_categorical_is_its_text(kind):
    column = pl.Series(NAMES).cast(pl.Categorical)
    expected = kind().fit(Z, Y, NAMES).transform(Z, NAMES)
    np.testing.assert_array_equal(kind().fit(Z, Y, column).transform(Z, column), expected)


@each_kind
def test_probabilities_in_place_of_logits_get_a_warning(kind, recwarn):
    kind().fit(Z, Y)
    assert not recwarn
    with pytest.warns(UserWarning, match="if they are probabilities"):
        kind().fit(1 / (1 + np.exp(-Z)), Y)


@each_kind
def test_leaving_out_the_categories_gets_a_warning(kind, recwarn):
    calibrator = kind().fit(Z, Y, NAMES)
    pooled = calibrator.transform(Z, "")
    assert not recwarn
    with pytest.warns(UserWarning, match="none is given"):
        np.testing.assert_array_equal(calibrator.transform(Z), pooled)


@pytest.mark.parametrize(
    ("calibrator", "shown"),
    [
        (AnchorCalibrator("fisher", kappa=1), "AnchorCalibrator(gate='fisher', kappa=1)"),
        (CategoryCalibrator(), "CategoryCalibrator()"),
        (StreamingCalibrator(50), "StreamingCalibrator(half_life=50)"),
    ],
)
def test_it_shows_its_parameters_and_scikit_learn_can_clone_it(calibrator, shown):
    assert repr(calibrator) == repr(clone(calibrator.fit(Z, Y))) == shown


def test_a_category_past_a_million_is_refused_quickly():
    done = capped_python("""
        import numpy as np, calm_service as calm
        zeros = np.zeros(1_000_001)
        calm.CategoryCalibrator().fit(zeros, zeros, np.arange(1_000_001))
    """)
    assert 'row 1000000: "1000000" is past the limit of 1000000 categories' in done.stderr
