"""A text file, in pieces that end where lines do."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from calm_service.errors import InputError
from calm_service.files.sources import Source

BLOCK_CHARACTERS = 2 << 20
ROW_LIMIT = 16 << 20
# How Parquet, gzip, bzip2, Zstandard and LZ4 begin.
_PACKED = (b"PAR1", b"\x1f\x8b", b"BZh", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")


class TextLines:
    def __init__(self, text: io.TextIOBase, size: int) -> None:
        self._text = text
        self._size = size
        self._read = 0

    def line(self, begun: int = 0) -> str:
        """The rest of the line, of a row that has `begun` characters. Empty at the file's end."""
        line = self._text.readline(max(ROW_LIMIT + 1 - begun, 0))
        if begun + len(line) > ROW_LIMIT:
            raise InputError(
                f"a row is longer than the limit of {ROW_LIMIT:,} characters, "
                "or a quote is not closed"
            )
        self._read += len(line)
        return line

    def block(self) -> str:
        text = self._text.read(BLOCK_CHARACTERS)
        self._read += len(text)
        return text + self.line(len(text) - 1 - max(text.rfind("\n"), text.rfind("\r")))

    @property
    def progress(self) -> float:
        return min(1.0, self._read / self._size) if self._size else 0.0


@contextmanager
def open_text(source: Source, encoding: str) -> Iterator[TextLines]:
    size = 0 if source.compression else source.size
    try:
        with source.open() as stream, io.TextIOWrapper(stream, encoding, newline="") as text:
            yield TextLines(text, size)
    except UnicodeError as error:
        if getattr(error, "object", b"").startswith(_PACKED):
            raise InputError(
                "it is compressed or Parquet, and is read only from a file whose extension says so"
            ) from None
        raise InputError(
            f"the file is not {encoding} text: give its --encoding, such as cp1252, latin-1 or "
            "utf-16, or its --format"
        ) from None
