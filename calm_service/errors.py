"""What we raise and warn of. The command line prints a `CalmError` as one line."""

from typing import Any


class CalmError(Exception):
    """A failure whose message is meant for the user."""


class InputError(CalmError, ValueError):
    """A table that cannot be used.

    Parameters
    ----------
    reason : str
        What is wrong, without the row.
    row : int, optional
        Where, counted from 0.
    column : str, optional
        The column's name.
    """

    def __init__(self, reason: str, row: int | None = None, column: str | None = None) -> None:
        super().__init__(reason if row is None else f"row {row}: {reason}")
        self.reason = reason
        self.row = row
        self.column = column

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.reason, self.row, self.column)


class ModelError(CalmError, ValueError):
    """A model, or a setting of one, that is invalid or cannot be loaded, saved or imported."""


class MissingExtraError(CalmError, ImportError):
    """An optional dependency is not installed."""


class InputWarning(UserWarning):
    """Rows were scored with a missing value or a level that the model has not learned,
    or were fitted with a wild target.
    """


def quoted(value: object, limit: int = 80) -> str:
    """A user's text for a message: in double quotes, cut short, control characters escaped."""
    text = str(value)
    if len(text) > limit:
        text = text[:limit] + "…"
    return '"' + printable(text).replace('"', '\\"') + '"'


def printable(text: str) -> str:
    """`text` with whatever a terminal or a log would act on written as an escape."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
