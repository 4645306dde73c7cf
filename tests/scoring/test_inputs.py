"""What an input means."""

import datetime
import decimal
import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from calm_service import (
    Curve,
    Feature,
    FeatureTerms,
    InputError,
    InputWarning,
    Model,
    ModelTerms,
    _kernels,
)
from tests.models import churn_model, churn_table, rides_model, rides_table

MISSING, UNSEEN = -1, -2


def level_of(levels, column):
    """The index of the level that each value matches."""
    feature = Feature("c", levels)
    order = np.argsort(feature.codes)
    curve = Curve(feature.codes[order], order, "levels", UNSEEN)
    model = Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve, MISSING)]), [feature])
    scores = model.score_batch({"c": column})
    assert_array_equal(scores.flags, (scores.score == MISSING) + 2 * (scores.score == UNSEEN))
    return scores.score.tolist()


def one_curve(curve):
    return Model(ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve, 7.0)]), ["x"])


@pytest.mark.parametrize(
    "column",
    [
        [1, 3],
        [1.0, 3.0],
        ["1", " 3.0 "],
        [1, "3"],
        np.float32([1, 3]),
        pd.Categorical([1, 3], [3, 2, 1]),
        pd.Series(["1", "3"], dtype="category"),
        pd.array([1, 3], "Int8"),
        pl.Series([1, 3], dtype=pl.Int128),
        pa.array([decimal.Decimal("1.00"), decimal.Decimal("3.00")]),
    ],
)
def test_a_level_fitted_as_an_integer_matches_by_value(column):
    assert level_of((3, 1, 2), column) == [1, 0]


def test_a_fractional_level_matches_across_float_widths():
    assert level_of((0.1, 0.7), np.float32([0.7, 0.1, 0.2])) == [1, 0, UNSEEN]
    assert level_of(tuple(np.float32([0.1, 0.7])), ["0.7", "0.1", "0.10001"]) == [1, 0, UNSEEN]


@pytest.mark.parametrize("dtype", "bhiqBHIQ")
@pytest.mark.parametrize("levels", [(5, -1, 0), (5, -1, 0, 10**6)])
def test_integers_of_every_width_find_their_level(levels, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, *range(max(limits.min, -3), 8)]
    expected = [levels.index(v) if v in levels else UNSEEN for v in values]
    column = pa.array([*values, None], pa.from_numpy_dtype(np.dtype(dtype)))
    assert level_of(levels, column) == [*expected, MISSING]


def test_only_a_whole_float_finds_an_integer_level():
    near = [np.nextafter(5, 6), 4.5, 1e-300, -2.0, 2.0**30 + 5, 2.0**32 + 5, 1e300, -np.inf]
    column = np.tile([5.0, -1.0, -0.0, np.nan, *near], 30)
    assert level_of((5, -1, 0), column) == [0, 1, 2, MISSING, *[UNSEEN] * 8] * 30


def test_an_integer_is_never_taken_for_its_neighbour():
    assert level_of((2**24 + 1,), [2**24, 2**24 + 1]) == [UNSEEN, 0]
    assert level_of((2**24 + 1,), np.float32([2**24 + 1])) == [0]
    assert level_of((2**60, 2**60 + 1), np.int64(2**60) + np.arange(3)) == [0, 1, UNSEEN]


@pytest.mark.parametrize(
    "column",
    [
        np.array([True, False]),
        ["true", "FALSE"],
        ["Yes", "no"],
        ["1", "0"],
        [1.0, 0.0],
        pa.array([False] * 11 + [True, False])[11:],
        pd.array([True, False], "boolean"),
        pl.Series([True, False]),
    ],
)
def test_a_boolean_level_matches_its_spellings(column):
    assert level_of((False, True), column) == [1, 0]


def test_text_matches_exactly_else_by_its_only_fold():
    column = ["a", "A", " a", " ZÜRICH ", unicodedata.normalize("NFD", "Zürich")]
    assert level_of(("a", "A", "Zürich"), column) == [0, 1, UNSEEN, 2, 2]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([datetime.date(2024, 3, 1), datetime.date(1, 1, 1)], pa.date32()),
        pa.array([datetime.date(1969, 12, 31)], pa.date64()),
        *(pa.array([-1, 1_700_000_000], pa.timestamp(unit)) for unit in ("s", "ms", "us", "ns")),
        pa.array([1_700_000_000], pa.timestamp("s", "UTC")),
        pa.array([0, 45_296_789], pa.time32("ms")),
        pa.array(map(decimal.Decimal, ["-0.05", "120.00"]), pa.decimal128(9, 2)),
        pa.array([decimal.Decimal(-(10**60))], pa.decimal256(70, 0)),
        pa.array([b"ab", b"cd"], pa.binary(2)),
    ],
    ids=lambda column: str(column.type),
)
def test_decimals_dates_and_times_mean_what_pyarrow_spells(column):
    spelled = tuple(column.cast(pa.string()).to_pylist())
    with_null = pa.concat_arrays([column, column, pa.nulls(1, column.type)])[len(column) :]
    assert level_of(spelled, with_null) == [*range(len(column)), MISSING]


@pytest.mark.parametrize("levels", [("a", "1", "2.5", "true", "NA"), (0, 1, 2.5), (False, True)])
@pytest.mark.parametrize(
    "values",
    [["1", None, " 0", np.nan], [1, None, 0, 2**62], [2.5, np.nan, 1.0], [True, None], [None]],
)
def test_plain_objects_are_read_as_their_arrow_array_is(values, levels):
    objects = np.array(values, object).repeat(2)[::-2][::-1]
    assert _kernels.read_objects(objects) is not None
    assert level_of(levels, objects) == level_of(levels, pa.array(values, from_pandas=True))


def test_a_verbatim_feature_takes_only_a_null_for_missing():
    curve = Curve([0], [0], "levels", UNSEEN, missing=MISSING)
    terms = ModelTerms(0, "identity", [FeatureTerms.unsplit(0, curve)])
    model = Model.from_bytes(Model(terms, [Feature("c", ("a",), verbatim=True)]).to_bytes())
    scores = model.score_batch({"c": ["a", "NA", "", None]})
    assert scores.score.tolist() == [0, UNSEEN, UNSEEN, MISSING]


def test_a_text_level_of_digits_stays_text():
    assert level_of(("007", "8"), ["007", "7", "8"]) == [0, UNSEEN, 1]
    assert level_of(("007", "8"), [7.0, 8.0]) == [UNSEEN, 1]


def test_a_category_made_by_cutting_matches_its_text():
    assert level_of(("(0, 5]", "(5, 9]"), pd.cut([7, 2, 99], [0, 5, 9])) == [1, 0, MISSING]


def test_a_period_is_its_text_and_never_its_ordinal():
    months = pd.Series(pd.PeriodIndex(["2020-02", None], freq="M"))
    assert level_of(("2020-01", "2020-02"), months) == [1, MISSING]
    for column in (months, pa.array(months)):
        with pytest.raises(InputError, match=r'"x" (needs a number|holds extension)'):
            one_curve(Curve.constant(0)).predict({"x": column})


@pytest.mark.parametrize("width", [np.float16, np.longdouble])
def test_a_float_of_any_width_among_integers_keeps_its_fraction(width):
    assert level_of((0.5, 2048, 2049, 70001), [width(0.5), 2049, 70001]) == [0, 2, 3]


@pytest.mark.parametrize(
    "chunks",
    [
        [pa.array([v, None]).dictionary_encode(null_encoding="encode") for v in (1, 3)],
        [
            pa.DictionaryArray.from_arrays(pa.array([0, None], "i1"), np.arange(v, 500, 4))
            for v in (1, 3)
        ],
    ],
)
def test_chunks_whose_dictionaries_cannot_be_joined_are_read(chunks):
    assert level_of((1, 3), pa.chunked_array(chunks)) == [0, MISSING, 1, MISSING]


def test_a_word_for_missing_is_missing_unless_it_is_a_level():
    column = ["NA", "N/A", "null", "?", "", "nan", None, np.nan, pd.NA]
    assert level_of(("NA", "US"), column) == [0] + [MISSING] * 8


@pytest.mark.parametrize(
    "column",
    [
        [None, 0],
        np.array([np.nan, 0]),
        *(
            [word, "0"]
            for word in ["nan", "NaN", "", " ", "NA", "n/a", "null", "?", "#N/A", "#div/0!"]
        ),
        pd.array([None, 0], "Int64"),
        pd.Categorical([None, 0]),
        pa.array([5] * 9 + [None, 0])[9:],
        pa.array([None, "0"]).dictionary_encode(),
        pa.chunked_array([[None], [], [0]], pa.int8()),
        pl.Series([None, "0"]),
    ],
)
def test_a_missing_value_is_never_zero(column):
    scores = one_curve(Curve([], [1.0], missing=5.0)).score_batch({"x": column})
    assert scores.score.tolist() == [5.0, 1.0]
    assert (scores.flags.tolist(), scores.missing) == ([1, 0], {"x": 1})


def test_float32_beside_a_cut_is_widened_not_the_cut_narrowed():
    model = one_curve(Curve([0.1, 0.7], [0, 1, 2]))
    # As float32, 0.1 rounds up and 0.7 rounds down.
    assert model.predict(np.float32([[0.1], [0.7]])).tolist() == [1, 1]
    assert model.predict(np.float64([[0.1], [0.7]])).tolist() == [1, 2]


def test_infinity_takes_a_sloping_curves_end_value():
    model = one_curve(Curve([0, 1], [3, 4], "linear", slopes=(2, 2)))
    assert model.predict({"x": ["-inf", "-1", "2", "inf"]}).tolist() == [3, 1, 6, 4]


TABLES = {
    "reordered": lambda f: f[f.columns[::-1]].assign(other=[[]] * len(f)),
    "renamed": lambda f: f.rename(columns=lambda name: f" {name.upper()} "),
    "categories": lambda f: f.astype("category"),
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "unnamed": lambda f: pd.DataFrame(f.to_numpy()),
    "array": lambda f: f.to_numpy(),
    "lists": lambda f: f.to_numpy().tolist(),
    "series": dict,
    "arrow": lambda f: pa.concat_tables([pa.table(f[:7]), pa.table(f[7:])]),
    "batch": pa.RecordBatch.from_pandas,
    "polars": pl.from_pandas,
    "polars categories": lambda f: pl.from_pandas(f).cast({"weather": pl.Categorical}),
}


@pytest.mark.parametrize("form", TABLES)
@pytest.mark.parametrize("rows", [20, 20_000])
def test_every_form_of_a_table_gives_the_same_scores(form, rows):
    model, table = rides_model(), rides_table(rows)
    codes = table.assign(weather=table.weather.map({"clear": 0, "mist": 1, "rain": 2}))
    amounts = [term.value(codes.to_numpy(float)) for term in model.terms().features]
    assert_array_equal(model.term_values(TABLES[form](table)), np.column_stack(amounts))


@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize(
    "kind",
    [*(k + w for k in "iu" for w in "1248"), "f4", "f8", "string", "large_string", "string_view"],
)
def test_a_batch_read_whole_scores_as_its_columns_do(kind, coded):
    model = one_curve(Curve([1.5, 2.5], [10, 20, 30], missing=5.0))
    values = pa.array([3, None, 1, 2, 2, None, 3, 1, 1, None, 2, 3])
    column = values.cast("string").cast(kind) if len(kind) > 2 else values.cast(kind)
    if coded and kind != "string_view":
        column = column.dictionary_encode()
    expected = [{1: 10, 2: 20, 3: 30, None: 5}[value] for value in values.to_pylist()]
    for start in (0, 1, 9, 10, 12):
        batch = pa.record_batch({"ignored": [[]] * 12, "X": column})[start:]
        assert model.predict(batch).tolist() == expected[start:]


def test_a_batch_read_whole_names_its_bad_row():
    with pytest.raises(InputError, match='row 1: "x" needs a number, but is "warm"'):
        one_curve(Curve.constant(0)).predict(pa.record_batch({"y": [0, 0], "x": ["1", "warm"]}))


def test_an_exact_name_wins():
    assert one_curve(Curve([0], [1, 2])).predict({"X": [-1], "x": [1]}).tolist() == [2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="temp"), 'no column "temp"'),
        (lambda f: f.assign(Hr=1, HR=2).drop(columns="hr"), 'any of the columns "Hr", "HR"'),
        (lambda f: pd.concat([f, f.hr], axis=1), 'any of the columns "hr", "hr"'),
        (
            lambda f: f.assign(temp=["1", "warm", "x"]),
            'row 1: "temp" needs a number, but is "warm"',
        ),
        (lambda f: f.assign(season=["1", "2", "fall"]), 'row 2: "season" needs a number'),
        (lambda f: f.assign(hr=pd.Timestamp("2020-01-01")), 'row 0: "hr" needs a number'),
        (lambda f: f.assign(weather=[b"mist", b"\xff", b""]), 'row 1: "weather" needs UTF-8'),
        (lambda f: f.assign(hr=[[1]] * 3), '"hr" holds list'),
        (lambda f: dict(f) | {"hr": pa.array([2**31 - 1] * 3, pa.date32())}, 'row 0: "hr" needs'),
        (lambda f: f.assign(hr=1j), '"hr" holds complex128'),
        (lambda f: dict(f) | {"temp": [1]}, '"temp" has 1 rows, but "hr" has 3'),
        (lambda f: dict(f.iloc[0]), '"hr" must be a column'),
        (lambda f: np.zeros((3, 4)), "X has 4 columns, but 5 are needed"),
        (lambda f: np.zeros(5), r"2-D array.*shape \(5,\)"),
    ],
)
def test_a_bad_table_is_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        rides_model().predict(change(rides_table(3)))


def test_a_code_outside_its_dictionary_is_refused():
    column = pa.DictionaryArray.from_arrays(pa.array([0, 9]), pa.array(["a"]), safe=False)
    with pytest.raises(InputError, match="row 1"):
        level_of(("a",), column)


def test_a_bad_row_is_numbered_within_the_whole_table():
    column = np.full(100_000, "1", dtype=object)
    column[99_998] = "\x1b[2J"
    with pytest.raises(InputError, match=r'row 99998: "x" needs a number, but is "\\x1b\[2J"'):
        one_curve(Curve.constant(0)).predict({"x": column})


def test_only_what_the_model_has_not_learned_is_warned_of_or_refused():
    model = churn_model()
    learned = churn_table(3).assign(calls=[1, None, 2])
    with warnings.catch_warnings(action="error"):
        model.predict(learned)
    assert model.score_batch(learned, strict=True).missing == {"calls": 1}

    odd = learned.assign(minutes=[1, 2, None], plan=["plus", "gold", "plus"])
    with pytest.warns(InputWarning, match='1 unseen in "plan", 1 missing in "minutes"$'):
        model.predict(odd)
    with pytest.raises(InputError, match='row 1: "plan" is "gold", a level that the model has not'):
        model.score_batch(odd, strict=True)
    faults = model.bad_rows(odd, strict=True)
    assert [(fault.row, fault.column) for fault in faults] == [(1, "plan"), (2, "minutes")]


def test_a_decimal_of_a_scale_that_arrow_forbids_is_refused():
    one = [None, pa.py_buffer(b"\1" + bytes(15))]
    plan = pa.Array.from_buffers(pa.decimal128(5, -(2**31)), 1, one)
    with pytest.raises(InputError, match="damaged"):
        churn_model().score_batch(dict(churn_table(1)) | {"plan": plan}, strict=True)
