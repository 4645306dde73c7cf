"""Errors that name the file which they are about."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from calm_service.errors import InputError
from calm_service.files.addresses import scrubbed, shown
from calm_service.files.sources import STANDARD_STREAM, Location, Source


class FileError(InputError):
    """An `InputError` whose message names the file, and counts its data rows from 1."""

    def __init__(self, reason: str, row: int | None, column: str | None, file: str = "") -> None:
        super().__init__(reason, row, column)
        self.args = (f"{file}: {reason}" if row is None else f"{file}, row {row + 1}: {reason}",)
        self.file = file

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return type(self), (self.reason, self.row, self.column, self.file)


@contextmanager
def naming_file(file: Location, first_row: int = 0) -> Iterator[None]:
    """Make an `InputError` about a table, which starts at the file's `first_row`, name the file."""
    try:
        yield
    except FileError:
        raise
    except InputError as error:
        name = "standard input" if file == STANDARD_STREAM else shown(file)
        row = None if error.row is None else first_row + error.row
        raise FileError(error.reason, row, error.column, name) from None


@contextmanager
def reading_from(source: Source) -> Iterator[None]:
    """As `naming_file`, for the failures of pyarrow and of the system too."""
    with naming_file(source.name):
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            reason = scrubbed(error, source.address)
            raise InputError(f"the file cannot be read: {reason}") from None
