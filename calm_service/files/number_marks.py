"""Whether a point or a comma marks decimals, where a file's own numbers have to say."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import pyarrow as pa

from calm_service.data.columns import folded
from calm_service.data.text_arrays import null_where, text_bytes
from calm_service.errors import InputError, quoted

SPACES = " \u00a0\u202f"
CURRENCIES = "$€£¥₹₩₽₺₪"
OTHER_MARK = {".": ",", ",": "."}
_AROUND = f"[-+−()%{CURRENCIES}{SPACES}]*"
NUMBER_LIKE = (
    f"^{_AROUND}([0-9]+([.,'{SPACES}][0-9]{{3}})*([.,][0-9]*)?|[.,][0-9]+)"
    f"([eE][-+]?[0-9]+)?{_AROUND}$"
)
"""What a person would take for a number, whether or not we can read it."""

MONTH = r"^\s*((0?[1-9]|1[0-2])\.(19|20)[0-9]{2}|(19|20)[0-9]{2}\.(0[1-9]|1[0-2]))\s*$"
_ENOUGH_VOTES = 100
# Three decimals with their last zeros dropped leave a tenth of the numbers beyond doubt.
_DOUBTS_PER_VOTE = 50


def _doubtful(marks: str) -> str:
    return f"^{_AROUND}[1-9][0-9]{{0,2}}[{marks}][0-9]{{3}}{_AROUND}$"


def _telling(mark: str) -> str:
    """Numbers of which `mark` may be the decimal mark, and the other cannot."""
    other = OTHER_MARK[mark]
    digits = "[0-9]*" if mark == "," else "0?|[1-9][0-9]*"  # 03.12 may be a day or a code.
    whole = f"{digits}|[1-9][0-9]{{0,2}}([{other}'{SPACES}][0-9]{{3}})+"
    millions = f"[1-9][0-9]{{0,2}}([{other}][0-9]{{3}}){{2,}}"
    return f"^{_AROUND}(({whole})[{mark}][0-9]+([eE][-+]?[0-9]+)?|{millions}){_AROUND}$"


@dataclass
class Votes:
    """How many cells speak for each mark, and how many are like 1.250 and could have either."""

    sure: Counter[str] = field(default_factory=Counter)
    doubtful: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, tables: Iterable[pa.Table]) -> "Votes":
        """Reads no further than it takes to be certain."""
        from pyarrow import compute

        def count(column: pa.ChunkedArray, pattern: str) -> int:
            return int(compute.sum(compute.match_substring_regex(column, pattern)).as_py() or 0)

        votes = cls()
        for table in tables:
            for column in filter(has_mark, table.columns):
                # Months such as 03.2024 are not numbers, and say nothing of how those are written.
                if 2 * count(column, MONTH) > count(column, "[.]"):
                    continue
                for mark in OTHER_MARK:
                    doubtful = count(column, _doubtful(mark))
                    votes.doubtful[mark] += doubtful
                    votes.sure[mark] += count(column, _telling(mark)) - doubtful
                if votes.is_certain:
                    return votes
        return votes

    @property
    def is_certain(self) -> bool:
        return self.sure.total() >= _ENOUGH_VOTES and self.decimal is not None

    @property
    def decimal(self) -> str | None:
        """The mark that most cells speak for, unless a few odd ones would decide many others."""
        mark = max(OTHER_MARK, key=self.sure.__getitem__)
        sure, doubtful = self.sure[mark], self.doubtful[mark]
        if not sure or (sure == self.sure[OTHER_MARK[mark]] and self.doubtful.total()):
            return None
        return mark if sure >= min(doubtful, max(2, doubtful / _DOUBTS_PER_VOTE)) else None


def has_mark(text: pa.ChunkedArray) -> bool:
    # A comma and a point differ in one bit.
    return any((text_bytes(chunk) | 2 == ord(".")).any() for chunk in text.chunks)


def refuse_doubtful(table: pa.Table) -> None:
    """For numbers whose mark nothing has settled."""
    from pyarrow import compute

    for name, column in zip(table.column_names, table.columns, strict=True):
        doubtful = compute.match_substring_regex(column, _doubtful(".,"))
        if compute.any(doubtful).as_py():
            row = doubtful.to_pylist().index(True)
            value = column[row].as_py().strip()
            mark = "." if "." in value else ","
            raise InputError(
                f"{quoted(name)} is {quoted(value)}, which can be read in two ways: "
                f'give --decimal "{mark}" or --thousands "{mark}"',
                row,
                name,
            )


def refuse_doubtful_money(table: pa.Table) -> None:
    """Money seldom has three decimals, so for 3.380 € only its own column can settle the mark."""
    from pyarrow import compute

    for name, column in zip(table.column_names, table.columns, strict=True):
        is_money = compute.match_substring_regex(column, f"[{CURRENCIES}]")
        if compute.any(is_money).as_py():
            is_doubtful = compute.and_(
                is_money, compute.match_substring_regex(column, _doubtful("."))
            )
            if compute.any(is_doubtful).as_py() and not Votes.of([table.select([name])]).decimal:
                refuse_doubtful(pa.table({name: null_where(compute.invert(is_doubtful), column)}))


def as_written(error: InputError, cells: pa.Table, plain: pa.Table) -> InputError:
    """An error about a cell of `plain`, with the file's own text and the flags that may help."""
    if error.row is None or error.column not in cells.column_names:
        return error
    try:
        written, seen = (table[error.column][error.row].as_py() for table in (cells, plain))
    except UnicodeDecodeError:  # Damaged text in a Parquet file, which is what the error says.
        return error
    if not isinstance(written, str):
        return error
    reason = error.reason.replace(quoted(seen), quoted(written))
    if re.match(NUMBER_LIKE, written.strip()) and re.search(f"[0-9][.,'{SPACES}][0-9]", written):
        reason += "; --decimal and --thousands say how numbers are written"
    elif folded(written) == folded(error.column or ""):
        reason += "; this row looks like a header"
    elif re.fullmatch(
        r"(?i)[-–.*/_]+|none|nil|missing|unknown|\\N|n\.?[ad]\.?|#\S+", written.strip()
    ):
        reason += "; --missing names the marks of a missing value"
    return InputError(reason, error.row, error.column)
