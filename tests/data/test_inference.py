import numpy as np
import pandas as pd
import polars as pl
import pytest

from calm_service import Feature, InputError
from calm_service.data.inference import infer_schema


@pytest.mark.parametrize(
    ("column", "levels"),
    [
        ([3, 1, 2], None),
        (pd.array([1, None], "Int64"), None),
        ([True, False, None], (False, True)),
        (["b", "", None, "007", "NA"], ("007", "NA", "b")),
        (pd.Categorical([5, 2], categories=[9, 5, 2]), (2, 5)),
        (pd.Categorical(["high", "low"], ["low", "mid", "high"], ordered=True), ("low", "high")),
        (pl.Series(["b", "a", None]), ("a", "b")),
        (pl.Series(["high", "low"], dtype=pl.Enum(["low", "high"])), ("low", "high")),
        ([None, None], ()),
        ([f"{90000 + i % 60}" for i in range(600)], tuple(f"{90000 + i}" for i in range(60))),
        ([*map(str, np.linspace(0, 1, 60)), "?"], None),
        ([*map(str, range(60)), "?"], None),
        ([*(f"{i:03}" for i in range(60)), "?"] * 5, (*(f"{i:03}" for i in range(60)), "?")),
    ],
)
def test_a_columns_type_says_whether_it_has_levels(column, levels):
    assert infer_schema({"c": column}) == (Feature("c", levels),)


def test_declared_types_overrule_the_columns_own():
    schema = infer_schema({"a": [2.0, np.nan, 1.0], "b": ["1", "2", "3"]}, None, [True, False])
    assert schema == (Feature("a", (1, 2)), Feature("b"))


def test_an_arrays_columns_are_numbered():
    assert [feature.name for feature in infer_schema(np.zeros((2, 2)))] == ["x_0", "x_1"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (
            [f"customer {i}" for i in range(99)],
            '"c" has 99 different values in 99 rows, like an id',
        ),
        (pd.date_range("2020-01-01", periods=3), '"c" holds timestamp'),
        ([*np.linspace(0, 1, 60), "warm"], 'row 60: "c" needs a number, but is "warm"; if it'),
    ],
)
def test_a_column_that_cannot_be_learned_from_is_refused_by_name(column, message):
    with pytest.raises(InputError, match=message):
        infer_schema(pd.DataFrame({"c": column}))


def test_periods_are_refused_as_dates_are():
    with pytest.raises(InputError, match=r'"c" holds .*period'):
        infer_schema(pd.DataFrame({"c": pd.period_range("2020-01", periods=3, freq="M")}))


DAYS = pd.date_range("2020-01-01", periods=60)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (DAYS.strftime("%Y-%m-%d"), "holds dates"),
        (DAYS.strftime("%d/%m/%Y %H:%M"), "holds dates"),
        ([f"{i},5" for i in range(60)], "needs a number"),
        ([f"user{i}@example.com" for i in range(9)], "holds addresses or ids"),
        ([f"{i:08x}-0000-4000-8000-00000000abcd" for i in range(9)], "holds addresses or ids"),
    ],
)
def test_text_that_is_no_category_is_refused_unless_it_is_marked(values, message):
    column = [*values] * 5
    for marked in (
        infer_schema({"c": pd.Categorical(column)}),
        infer_schema({"c": column}, None, [True]),
    ):
        assert len(marked[0].levels) == len(values)
    with pytest.raises(InputError, match=f'"c" {message}.*give it a category type'):
        infer_schema({"c": column})


def test_amounts_of_money_are_never_fitted_as_levels():
    column = [f"${i},000" for i in range(1, 61)] * 5
    try:
        assert infer_schema({"c": column}) == (Feature("c"),)
    except InputError as error:
        assert error.column == "c"


@pytest.mark.parametrize("distinct", [3, 40, 200])
@pytest.mark.parametrize("step", [10, 0.25])
@pytest.mark.parametrize("spelled", [str, lambda value: value], ids=["text", "objects"])
def test_one_odd_cell_does_not_make_numbers_a_category(distinct, step, spelled):
    numbers = [spelled(700 + step * (i % distinct)) for i in range(400)]
    for odd in (["?"], ["N/A", "0750"]):
        assert infer_schema({"c": [*numbers, *odd]}) == (Feature("c"),)
    with pytest.raises(InputError, match='row 400: "c" needs a number, but is "warm"'):
        infer_schema({"c": [*numbers, "warm"]})


@pytest.mark.parametrize("odd", ["90001.0", "12", "0750"])
@pytest.mark.parametrize("codes", [[f"{90000 + i}" for i in range(60)], ["a", "b"]])
def test_one_odd_cell_does_not_make_a_category_numbers(codes, odd):
    assert set(infer_schema({"c": [*codes * 9, odd]})[0].levels) == {*codes, odd}


def test_numbers_beside_a_common_word_are_levels():
    assert infer_schema({"c": ["1", "2", "3", "4+"] * 9})[0].levels == ("1", "2", "3", "4+")


def test_a_column_in_which_no_value_has_five_rows_is_an_id():
    with pytest.raises(InputError, match='"c" has 60 different values in 240 rows'):
        infer_schema({"c": [f"customer {i}" for i in range(60)] * 4})


def test_spellings_of_one_word_are_one_level_unless_the_column_is_marked():
    column = ["Rent", "Rent", "RENT ", "rent", "own"]
    assert infer_schema({"c": column})[0].levels == ("Rent", "own")
    assert len(infer_schema({"c": pd.Categorical(column)})[0].levels) == 4


@pytest.mark.parametrize("codes", [("A", "a"), ("MW", "mW")])
def test_codes_that_differ_in_case_stay_apart(codes):
    with pytest.warns(UserWarning, match="differ only in case"):
        assert infer_schema({"c": list(codes)})[0].levels == codes
