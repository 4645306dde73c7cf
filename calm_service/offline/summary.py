"""What a job did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

NAMING_FIELDS = ("passed_over", "kept_results")
"""They are about a whole run, so no manifest holds them."""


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
    passed_over: dict[str, str] = field(default_factory=dict)
    """Files that were not read, each with its cause, such as "empty"."""
    kept_results: dict[str, str | None] = field(default_factory=dict)
    """Earlier results that stay in the output folder, and that another model may have made.

    Each has the cause for which its input was passed over or, if it is in `other_files`, `None`.
    """

    def __add__(self, other: "JobSummary") -> "JobSummary":
        def added(name: str, a: Any) -> Any:
            b = vars(other)[name]
            if name in NAMING_FIELDS:
                return a | b
            return dict(Counter(a) + Counter(b)) if isinstance(a, dict) else a + b

        return JobSummary(**{name: added(name, a) for name, a in vars(self).items()})
