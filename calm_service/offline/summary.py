"""What a job did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    """Counts over the whole output, with those of files that an earlier run finished."""

    rows: int = 0
    """Rows written. With `rejected` and `left_out`, they are all that were read."""
    rejected: int = 0
    rejected_by: dict[str, int] = field(default_factory=dict)
    """The rejected rows by the column at fault. Those that could not be split have none."""
    left_out: dict[str, int] = field(default_factory=dict)
    """Lines that were no rows of the table, by cause, such as "repeated headers"."""
    blank_rows: int = 0
    """Those of `left_out` that held nothing."""
    escaped: int = 0
    """Cells that got an apostrophe, so that no spreadsheet runs them."""
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    files: int = 0
    resumed_files: int = 0
    """Files that an earlier run had finished."""
    resumed_rows: int = 0
    removed_files: int = 0
    """Earlier results that were removed, since their input has one of another name."""
    other_files: int = 0
    """Results of other or of archived inputs, in the output folder. No other count has them."""
    seconds: float = 0.0

    def __add__(self, other: "JobSummary") -> "JobSummary":
        def added(a: Any, b: Any) -> Any:
            return dict(Counter(a) + Counter(b)) if isinstance(a, dict) else a + b

        return JobSummary(**{name: added(a, vars(other)[name]) for name, a in vars(self).items()})
