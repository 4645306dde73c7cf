import numpy as np
import pandas as pd
import polars as pl
import pytest

from calm_service import Feature, InputError
from calm_service.tables.inference import infer_schema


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
        ([*(f"{i:03}" for i in range(60)), "?"] * 2, (*(f"{i:03}" for i in range(60)), "?")),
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
    ("values", "what"),
    [
        (DAYS.strftime("%Y-%m-%d"), "dates"),
        (DAYS.strftime("%d/%m/%Y %H:%M"), "dates"),
        ([f"${i},000" for i in range(60)], "formatted numbers"),
        ([f"{i},5" for i in range(60)], "formatted numbers"),
        ([f"{i}%" for i in range(60)], "formatted numbers"),
    ],
)
def test_text_that_hides_an_order_gets_a_warning_unless_it_is_marked(values, what, recwarn):
    column = [*values] * 2
    infer_schema({"c": pd.Categorical(column), "zip": [f"{i % 60:05}" for i in range(120)]})
    infer_schema({"c": column}, None, [True])
    assert not recwarn
    with pytest.warns(UserWarning, match=f'"c" looks like {what}, .* 60 levels'):
        infer_schema({"c": column})
