"""The kernels stay inside their inputs. `scripts/valgrind` runs these to watch their own memory."""

import ctypes
import mmap

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from calm_service import Curve, Feature, FeatureTerms, Model, ModelTerms, _kernels
from calm_service.data.coding import encode
from tests.models import on, random_model, random_rows

pytestmark = [
    pytest.mark.filterwarnings("ignore::calm_service.errors.InputWarning"),
    pytest.mark.parametrize("backend", _kernels.available_backends()),
]
LENGTHS = [1, 3, 4, 15, 17, 63, 64, 67, 257, 1025]


def guarded(array, at_end=True):
    """A copy that lies against a page which cannot be read, so that a stray read is a crash."""
    page = mmap.PAGESIZE
    size = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for guard in (0, page + size):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0)
    copy = memory[page + (size - array.nbytes) * at_end :][: array.nbytes].view(array.dtype)
    copy[:] = array.ravel()
    return copy.reshape(array.shape)


def guarded_arrow(array):
    buffers = [b and pa.py_buffer(guarded(np.frombuffer(b, np.uint8))) for b in array.buffers()]
    return pa.Array.from_buffers(array.type, len(array), buffers)


def echo(levels, backend):
    """A model that scores 0, 1 and 2 as themselves, and a missing value as −1."""
    curve = Curve([0.5, 1.5], [0, 1, 2], missing=-1)
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)])
    return on(Model(terms, [Feature("x", levels)]), backend)


@pytest.mark.parametrize("levels", [None, (0, 1, 2), (0, 1, 2, 1e9), ("0", "1", "2")])
def test_numpy_columns_of_every_width_length_and_stride(levels, backend):
    model = echo(levels, backend)
    for dtype in "?bhiqBHIQefd":
        for rows in LENGTHS:
            values = (np.arange(rows) % 3).astype(dtype)
            unaligned = guarded(np.append(values.view(np.uint8), np.uint8(0)))[:-1].view(dtype)
            for column in (
                guarded(values),
                guarded(values[::-1], at_end=False)[::-1],
                guarded(values.repeat(3))[2::3],
                unaligned,
            ):
                assert (model.decision_function({"x": column}) == values).all()


@pytest.mark.parametrize("levels", [None, (0, 1, 2), ("0", "1", "2")])
def test_arrow_columns_of_every_layout_and_offset(levels, backend):
    model = echo(levels, backend)
    for rows in LENGTHS:
        expected = np.arange(rows) % 4 - 1
        values = pa.array(expected, mask=expected < 0)
        columns = [guarded_arrow(values.cast(t)) for t in ("i1", "u8", "f8", "str", "large_str")]
        entries = guarded_arrow(pa.array(["0", "1", "2"]))
        columns += [pa.DictionaryArray.from_arrays(codes, entries) for codes in columns[:2]]
        for column in columns:
            for start in {0, rows // 2, rows - 1}:
                batch = pa.record_batch({"x": column})[start:]
                for X in (batch, {"x": batch["x"]}):
                    assert (model.decision_function(X) == expected[start:]).all()
                assert np.isnan(encode(batch, model.schema)).sum() == batch["x"].null_count


def test_tables_of_every_size_and_crowded_cuts_are_searched_to_their_ends(backend):
    for size in (0, 1, 2, 13, 14, 15, 30, 31, 62, 63, 130):
        # Clusters far apart share buckets, whatever the layout.
        for cuts in (np.arange(size), np.arange(size) // 11 * 1e9 + np.arange(size) * 1e-4):
            x = np.resize([-np.inf, *cuts, np.inf, np.nan], 199)
            curve = Curve(cuts, np.arange(size + 1), missing=size)
            levels = Curve(cuts, np.arange(1, size + 1), "levels")
            terms = [FeatureTerms.unsplit(0, curve), FeatureTerms.unsplit(1, levels)]
            schema = ["x", Feature("level", tuple(cuts))]
            model = on(Model(ModelTerms(0, "identity", terms), schema), backend)
            passed = np.searchsorted(cuts, x, "right")
            expected = passed + passed * np.isfinite(x)
            assert_array_equal(model.decision_function({"x": guarded(x), "level": x}), expected)
            assert_array_equal(curve(np.tile(x, 13)), np.tile(passed, 13))


@pytest.mark.parametrize("seed", range(6))
def test_every_output_is_written_whole_at_every_length(seed, backend):
    model = on(random_model(seed), backend)
    X, k = random_rows(model, LENGTHS[-1]), min(seed + 1, len(model.schema))
    whole = model.score_batch(X, contributions=True, reasons=k)
    for rows in LENGTHS:
        part = model.score_batch(guarded(X[:rows]), contributions=True, reasons=k)
        for name in ("score", "flags", "prediction", "contributions"):
            assert_array_equal(getattr(part, name), getattr(whole, name)[:rows])
        for name, ranked in vars(part.reasons).items():
            assert_array_equal(ranked, getattr(whole.reasons, name)[:rows])
