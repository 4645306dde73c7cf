"""What a job did."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class JobSummary:
    """Counts over the whole output, with those of files that an earlier run finished."""

    rows: int = 0
    """Rows written. With `rejected`, they are all that were read."""
    rejected: int = 0
    blank_rows: int = 0
    """Rows with nothing in any cell, which were left out."""
    escaped: int = 0
    """Cells that got an apostrophe, so that no spreadsheet runs them."""
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    files: int = 0
    resumed_files: int = 0
    """Files that an earlier run had finished."""
    resumed_rows: int = 0
    removed_files: int = 0
    """Earlier results that were taken out of the output folder, or replaced by another input's."""
    other_files: int = 0
    """Results of other inputs that the output folder holds too. No other count includes them."""
    seconds: float = 0.0

    def __add__(self, other: "JobSummary") -> "JobSummary":
        def added(a: Any, b: Any) -> Any:
            return dict(Counter(a) + Counter(b)) if isinstance(a, dict) else a + b

        return JobSummary(**{name: added(a, vars(other)[name]) for name, a in vars(self).items()})
