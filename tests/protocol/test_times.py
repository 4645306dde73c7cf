from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest

from calm_service import InputError
from calm_service.protocol.times import epoch_seconds

MIDNIGHT = datetime(2024, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    "times",
    [
        MIDNIGHT,
        date(2024, 3, 1),
        "2024-03-01",
        np.datetime64("2024-03-01"),
        int(MIDNIGHT.timestamp()),
        [MIDNIGHT.timestamp()] * 2,
        [MIDNIGHT.replace(tzinfo=None)] * 2,
        ["2024-03-01T01:00:00+01:00", "2024-03-01T00:00:00Z"],
        np.array([MIDNIGHT.date()] * 2, "datetime64[ns]"),
        pd.Series([MIDNIGHT] * 2).dt.tz_convert("Asia/Tokyo"),
        pl.Series([MIDNIGHT] * 2),
        pl.Series(["2024-03-01 00:00"] * 2),
    ],
)
def test_every_usual_form_of_a_time_gives_the_same_seconds(times):
    assert epoch_seconds(times, 2, "when").tolist() == [MIDNIGHT.timestamp()] * 2


def test_a_missing_time_is_nan_and_an_ambiguous_one_is_refused():
    assert np.isnan(epoch_seconds(pd.Series([MIDNIGHT, pd.NaT]), 2, "when")).tolist() == [0, 1]
    with pytest.raises(InputError, match=r"when needs timestamps.*01/03/2024"):
        epoch_seconds(["01/03/2024"], 1, "when")
