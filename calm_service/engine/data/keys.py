"""A fit's `groups` and `time`, checked once."""

import warnings
from typing import Any

import numpy as np

from calm_service.definition.arrays import Booleans, Floats
from calm_service.engine.data.folds import Numbering
from calm_service.errors import InputError, quoted
from calm_service.extras import needs_extra

with needs_extra("fit"):
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format


def read_groups(groups: Any, kept: Booleans) -> Numbering:
    """The group of each row that is `kept`, numbered from 0."""
    values, called = _column(groups, "groups", kept)
    numbers, names = pd.factorize(values)
    if len(names) < 2:
        raise InputError(f"{called} is {quoted(names[0])} in every row, so none can be held out")
    return np.asarray(numbers)


def read_time(time: Any, kept: Booleans) -> Floats:
    """The rank of each `kept` row's time. Text is numbers or dates."""
    values, called = _column(time, "time", kept)
    if isinstance(values.dtype, pd.CategoricalDtype) and not values.cat.ordered:
        values = values.astype(values.cat.categories.dtype)
    if values.dtype == object or isinstance(values.dtype, pd.StringDtype):
        values = _parsed(values.astype(str).str.strip(), called)
    ranks, times = pd.factorize(values, sort=True)
    if len(times) < 2:
        raise InputError(f"{called} is the same in every row, so none is later than another")
    return np.asarray(ranks, dtype=np.float64)


def _parsed(text: "pd.Series[str]", called: str) -> "pd.Series[Any]":
    """`text` as numbers, or as dates in the one spelling that fits them all."""
    spellings = {"ISO8601"}
    if not text.iloc[0][:4].isdigit():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            spellings |= {
                guess_datetime_format(text.iloc[0], day) or "ISO8601" for day in (False, True)
            }
    readings = [pd.to_numeric(text, errors="coerce")]
    if readings[0].isna().any():
        readings += [
            pd.to_datetime(text, errors="coerce", format=s, utc=True) for s in sorted(spellings)
        ]
    best, *others = sorted(readings, key=lambda reading: reading.isna().sum())
    if best.isna().any():
        row = int(best.isna().idxmax())
        raise InputError(f"{called} needs numbers or dates, but is {quoted(text[row])}", row)
    if any(other.notna().all() and not other.rank().equals(best.rank()) for other in others):
        reason = f"has dates like {quoted(text.iloc[0])}, whose day and month could be either way"
        raise InputError(f"{called} {reason}: write them like 2024-03-31")
    return best


def _column(given: Any, parameter: str, kept: Booleans) -> tuple["pd.Series[Any]", str]:
    """The `kept` values, indexed by their rows, and what to call them in a message."""
    name = getattr(given, "name", None)
    called = f"{parameter} ({quoted(name)})" if isinstance(name, str) and name else parameter
    if not isinstance(given, pd.Series | pd.Index | pd.Categorical):
        given = np.array(given, dtype=object) if isinstance(given, list) else np.asarray(given)
    if given.shape != kept.shape:
        wanted = f"a value for each of {len(kept):,} rows"
        raise InputError(f"{called} needs {wanted}, but has the shape {given.shape}")
    values = pd.Series(given).reset_index(drop=True)[kept]
    if (missing := values.isna() | (values.astype(object) == "")).any():
        count = f"{missing.sum():,} of {len(kept):,} rows"
        raise InputError(f"{called} is missing, as in {count}", int(missing.idxmax()))
    return values, called
