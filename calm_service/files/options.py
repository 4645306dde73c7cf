"""What a user can say about a table file, where the file does not settle it."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from calm_service.errors import InputError, quoted

Format: TypeAlias = Literal["csv", "parquet", "arrow", "jsonl"]
InputFormat: TypeAlias = Literal["csv", "parquet", "arrow", "jsonl", "xlsx"]
FORMATS = get_args(Format)
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": " "}


@dataclass(frozen=True)
class TableOptions:
    """One field for each command-line flag. `None` leaves the matter to the file."""

    separator: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    encoding: str = "utf-8"
    names: Sequence[str] = ()
    no_header: bool = False
    skip: int | None = None
    format: InputFormat | None = None
    missing: Sequence[str] = ()
    sheet: str | None = None

    def __post_init__(self) -> None:
        for field in ("separator", "thousands"):
            value = getattr(self, field)
            vars(self)[field] = _SPELLED_OUT.get(value, value)
        for field in ("names", "missing"):
            value = getattr(self, field)
            vars(self)[field] = (value,) if isinstance(value, str) else tuple(map(str, value))
        vars(self).update(no_header=self.no_header or bool(self.names))
        check_choice("--decimal", self.decimal, (".", ","))
        check_choice("--thousands", self.thousands, (",", ".", " ", "'"))
        check_choice("--format", self.format, get_args(InputFormat))
        if self.decimal is not None and self.decimal == self.thousands:
            raise InputError("--decimal and --thousands must differ")
        mark = self.separator
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n\0'):
            raise InputError(f"--separator needs one ASCII character or tab, but is {quoted(mark)}")
        if self.skip is not None and self.skip < 0:
            raise InputError(f"--skip needs a count of lines, but is {self.skip}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(f"--encoding {quoted(self.encoding)} is not known") from None


def check_choice(flag: str, value: str | None, choices: tuple[str, ...]) -> None:
    if value is not None and value not in choices:
        listed = ", ".join(map(quoted, choices))
        raise InputError(f"{flag} needs one of {listed}, but is {quoted(value)}")
