"""Times as callers hold them, turned into the seconds since 1970 that messages carry."""

from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa

from calm_service.calibration.events import flat, numbers
from calm_service.definition.arrays import Floats
from calm_service.errors import InputError

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def epoch_seconds(times: Any, rows: int, name: str) -> Floats:
    """From dates, timestamps, ISO 8601 text or seconds. A single time stands for all `rows`.

    A time with no zone is in UTC, and a missing one becomes NaN. An error calls them `name`.
    """
    if isinstance(times, date) or np.isscalar(times):
        one = np.array([times]) if isinstance(times, np.generic) else [times]
        return np.repeat(epoch_seconds(one, 1, name), rows)
    column = flat(times)
    try:
        if not isinstance(column, pa.Array | pa.ChunkedArray):
            is_polars = hasattr(column, "to_arrow")
            column = column.to_arrow() if is_polars else pa.array(column, from_pandas=True)
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return numbers(column, name)
        if not pa.types.is_timestamp(column.type):
            # Text that has a zone can be cast only to a type with one, and other text only to none.
            with suppress(pa.ArrowInvalid):
                column = column.cast(pa.timestamp("us", "UTC"))
            column = column.cast(pa.timestamp("us"))
    except (pa.ArrowException, TypeError) as error:
        reason = f"{name} needs timestamps, ISO 8601 text or seconds since 1970: {error}"
        raise InputError(reason, column=name) from None
    ticks = column.cast(pa.int64()).cast(pa.float64(), safe=False)
    return numbers(ticks, name) / _PER_SECOND[column.type.unit]
