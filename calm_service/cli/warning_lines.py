"""Python's warnings, as a command shows them."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from calm_service.errors import printable


@contextmanager
def warning_lines() -> Iterator[None]:
    """Print each warning once, as one line that names no source file."""

    @cache
    def show(text: str) -> None:
        print(f"warning: {printable(text)}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: show(str(message))
        yield
