"""Importing optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from calm_service.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into one line that names the install command."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in calm-service\'s folder'
        ) from None
